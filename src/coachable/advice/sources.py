"""Rules, initial values and a cloned demonstrator, all represented as votes on actions."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from coachable.advice.cloning import BehaviorCloner
from coachable.advice.state_cache import StateCache
from coachable.arrays import Bools, Float32s, Floats, Ints
from coachable.jit import kernel
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema

type InitialValues = Callable[[Floats], Floats]
"""Q₀: (states, features) to (states, actions). NaN where it has no value for an action."""
type Votes = NDArray[np.int8]
"""+1 for, -1 against and 0 for no vote."""
type Ranks = NDArray[np.uint8]
"""(states, actions): 0 for the actions that the advice prefers most, 1 for the next, and so on."""

INITIAL_VALUES_KEY, DEMONSTRATOR_KEY = "starting values", "demonstrator"
MAX_RANK = 255


def compute_greedy_votes(values: Floats) -> Votes:
    """Vote for each row's maximum and against the rest. Abstain on NaN, and if all values tie."""
    is_finite = np.isfinite(values)
    max_values = np.where(is_finite, values, -np.inf).max(axis=1, keepdims=True)
    rejected = is_finite & (values < max_values)
    preferred = (values == max_values) & rejected.any(axis=1, keepdims=True)
    votes: Votes = preferred.astype(np.int8) - rejected
    return votes


class AdviceSources:
    """A guide's soft rules, then any initial values, then any cloned demonstrator.

    Masks are (states, actions), and None allows every action.

    Attributes:
        keys: One for each source, in that order.
        group_indices: (sources, actions): the column of `compute_group_votes` for each vote.
    """

    def __init__(
        self, schema: Schema, initial_values: InitialValues | None = None, cache_size: int = 0
    ) -> None:
        self.schema, self.initial_values, self._cache_size = schema, initial_values, cache_size
        self.cloner: BehaviorCloner | None = None
        self.set_guide(Guide(schema))

    def set_guide(self, guide: Guide) -> None:
        self.guide, groups = guide, guide.action_groups
        self.rules = [rule for rule in guide.rules if rule.is_soft]
        self.keys = [rule.key for rule in self.rules]
        self.margins = np.array([rule.margin or 0 for rule in self.rules], np.float32)
        self.group_indices = groups.group_indices[np.array([x.is_soft for x in guide.rules], bool)]
        self._group_count = len(groups.rule_indices)
        if self.initial_values is not None:
            self._append_source(INITIAL_VALUES_KEY)
        self.clear_cache()
        if self.cloner is not None:
            self._append_source(DEMONSTRATOR_KEY)

    def get_or_create_cloner(self, rng: np.random.Generator) -> BehaviorCloner:
        if self.cloner is None:
            self.cloner = BehaviorCloner(self.schema, rng)
            self._append_source(DEMONSTRATOR_KEY)
        return self.cloner

    def clear_cache(self) -> None:
        self._cache = StateCache(self._cache_size, np.zeros(len(self.schema.actions), np.uint8))

    def compute_ranks(
        self, states: Floats, masks: Bools | None, state_ids: Ints | None = None
    ) -> Ranks:
        """Rank the actions as `Guide.select_actions` does, with ties broken by `BY` margins.

        Sources may be slow, so `state_ids` enables a cache.
        """
        if not self.keys:
            return np.zeros((len(states), len(self.schema.actions)), np.uint8)
        return self._cache.compute(self._rank_actions, states, masks, state_ids)

    def compute_votes(self, states: Floats, masks: Bools | None) -> Votes:
        """Return votes of shape (states, sources, actions)."""
        return np.asarray(self.compute_group_votes(states, masks).take(self.group_indices, 1))

    def compute_group_votes(self, states: Floats, masks: Bools | None) -> Votes:
        """Return votes of shape (states, groups)."""
        votes = [self.guide.compute_group_votes(states, masks)]
        if self.initial_values is not None:
            values = self.initial_values(states)
            values = values if masks is None else np.where(masks, values, np.nan)
            votes.append(compute_greedy_votes(values))
        if self.cloner is not None:
            votes.append(compute_greedy_votes(self.cloner.predict(states)[:, 0].astype(np.float64)))
        return np.hstack(votes) if len(votes) > 1 else votes[0]

    def _rank_actions(self, states: Floats, masks: Bools | None) -> Ranks:
        return _rank_actions(
            self.compute_group_votes(states, masks), self.group_indices, self.margins
        )

    def _append_source(self, key: str) -> None:
        """Add a source that has a group for each action."""
        groups = self._group_count + np.arange(len(self.schema.actions))
        self.keys, self.group_indices = [*self.keys, key], np.vstack([self.group_indices, groups])
        self.margins = np.append(self.margins, np.float32(0))
        self._group_count += len(groups)


@kernel
def find_best_ranked(ranks: Ranks, masks: Bools | None) -> tuple[Ints, int]:
    """Return each state's first allowed action of the best rank, and how many states have a tie."""
    actions, tie_count = np.zeros(len(ranks), np.int64), 0
    for row in range(len(ranks)):
        best_rank, is_tied = MAX_RANK + 1, False
        for action in range(ranks.shape[1]):
            if (masks is None or masks[row, action]) and ranks[row, action] <= best_rank:
                is_tied = ranks[row, action] == best_rank
                best_rank, actions[row] = ranks[row, action], actions[row] if is_tied else action
        tie_count += is_tied
    return actions, tie_count


def apply_advice(values: Floats, ranks: Ranks, weight: float) -> Floats:
    """Subtract `weight` per rank. If it is infinite, `values` only break the advice's ties."""
    if np.isfinite(weight):
        return values - weight * ranks
    is_finite = np.isfinite(values)  # A masked action may be -inf.
    spans = values.max(axis=1, keepdims=True) - values.min(
        axis=1, keepdims=True, where=is_finite, initial=np.inf
    )
    return np.asarray(values - np.where(spans > 0, 2 * spans, 1) * ranks)


@kernel
def _rank_actions(votes: Votes, group_indices: Ints, margins: Float32s) -> Ranks:
    """Order by the fewest votes against, then the most in favor, then the sum of the margins."""
    source_count, action_count = group_indices.shape
    ranks = np.zeros((len(votes), action_count), np.uint8)
    # Each row is a count of votes and a sum of margins. Distinct ones are few, so they are listed.
    costs, levels = np.empty((action_count, 2)), np.empty((action_count, 2))
    for row in range(len(votes)):
        level_count = 0
        for action in range(action_count):
            count, margin = 0, 0.0
            for source in range(source_count):
                vote = votes[row, group_indices[source, action]]
                count += (source_count + 1) * (vote < 0) - (vote > 0)
                margin -= vote * margins[source]
            costs[action, 0], costs[action, 1], is_new = count, margin, True
            for level in range(level_count):
                is_new &= levels[level, 0] != count or levels[level, 1] != margin
            levels[level_count, 0], levels[level_count, 1] = count, margin
            level_count += is_new
        for action in range(action_count):
            cost, rank = (costs[action, 0], costs[action, 1]), 0
            for level in range(level_count):
                rank += (levels[level, 0], levels[level, 1]) < cost
            ranks[row, action] = min(rank, MAX_RANK)
    return ranks
