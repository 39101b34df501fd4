"""Q-values from a Markov logic network: Table 2 of the 2008 paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coachable.arrays import Bools, Floats, Ints
from coachable.envs.masks import select_greedy_actions
from coachable.induction.mln import Network
from coachable.learning.protocols import Demonstration
from coachable.rules.formulas import GroundingCounts
from coachable.rules.schema import Schema
from coachable.rules.scope import Scope
from coachable.rules.syntax import Boolean, Condition, Definition, Name
from coachable.storage.archive import Snapshot
from coachable.storage.validation import validate_structure

PRECONDITION_NAME = Name("applies")
"""The LET that restricts a network to some states."""


class MlnExamples(NamedTuple):
    """Training examples, sorted by bin. Examples that satisfy the same formulas share a row."""

    signs: NDArray[np.int8]
    """(examples, formulas): +1 if the formula holds and -1 if not; 0 for other bins' formulas."""
    bins: Ints
    values: Floats

    @classmethod
    def from_counts(cls, counts: Floats, bins: Ints, values: Floats, formula_bins: Ints) -> Self:
        signs = (np.where(counts > 0, 1, -1) * (bins[:, None] == formula_bins)).astype(np.int8)
        keys = np.column_stack([bins.astype(np.uint8), np.packbits(signs > 0, axis=1)])
        _, rows, groups = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return cls(signs[rows], bins[rows], np.bincount(groups, values) / np.bincount(groups))

    @classmethod
    def restore(cls, snapshot: Snapshot) -> Self:
        _, formula_count = snapshot["signs"].shape
        template = cls(np.zeros((0, formula_count), np.int8), np.zeros(0, np.int64), np.zeros(0))
        validate_structure(snapshot, template._asdict(), "examples")
        return cls(**snapshot)

    def is_consistent_with(self, network: Network) -> bool:
        return bool(
            np.array_equal(np.sort(self.bins), self.bins)
            and np.array_equal(np.unique(self.bins), np.arange(network.bin_count))
            and np.isfinite(self.values).all()
            and np.array_equal(self.signs != 0, self.bins[:, None] == network.formula_bins)
        )


@dataclass(frozen=True)
class ActionNetwork:
    """The network of one action or action class, not yet grounded in a task."""

    action: Name
    bodies: Sequence[Condition]
    network: Network
    bin_means: Floats
    """Each bin's mean Q, ascending."""
    definitions: Sequence[Definition] = ()
    examples: MlnExamples | None = None
    """If None, E[Q | bin] is the bin's mean."""

    def compute_q_values(self, counts: Floats) -> Floats:
        """Return Σ p(bin) · E[Q | bin] from (states, formulas) grounding counts."""
        bin_values = self.bin_means if self.examples is None else self._find_nearest_values(counts)
        return np.asarray((self.network.probabilities(counts) * bin_values).sum(axis=1))

    def _find_nearest_values(self, counts: Floats) -> Floats:
        """Return (states, bins): the Q of the most similar example, averaged over ties."""
        assert self.examples is not None
        _, bins, values = self.examples
        starts = np.searchsorted(bins, np.arange(len(self.bin_means)))
        similarity = np.where(counts > 0, 1.0, -1.0) @ self._sign_matrix
        is_nearest = similarity == np.maximum.reduceat(similarity, starts, axis=1)[:, bins]
        totals = np.add.reduceat(is_nearest * values, starts, axis=1)
        return np.asarray(totals / np.add.reduceat(is_nearest, starts, axis=1, dtype=np.int64))

    @cached_property
    def _sign_matrix(self) -> Floats:
        assert self.examples is not None
        return self.examples.signs.T.astype(np.float64)


class _GroundedNetwork:
    def __init__(self, schema: Schema, lifted: ActionNetwork) -> None:
        scope = Scope(schema, lifted.definitions)
        scope.get_action_variables(lifted.action)
        groundings = schema.list_groundings(str(lifted.action.term))
        precondition = (
            PRECONDITION_NAME if scope.find_definition(PRECONDITION_NAME) else Boolean(True)
        )
        bodies, bindings = [precondition, *lifted.bodies], [binding for binding, _ in groundings]
        self.lifted, self.actions = lifted, [action for _, action in groundings]
        self._counter = GroundingCounts(schema, bodies, bindings, lifted.definitions)

    def count_groundings(self, states: Floats) -> tuple[Bools, Floats]:
        """Return the precondition, (states, actions), and counts, (states, actions, formulas)."""
        counts = self._counter.evaluate(states).transpose(0, 2, 1)
        return counts[:, :, 0] > 0, counts[:, :, 1:]

    def compute_q_values(self, states: Floats) -> Floats:
        is_applicable, counts = self.count_groundings(states)
        q_values = self.lifted.compute_q_values(counts.reshape(-1, counts.shape[-1]))
        return np.where(is_applicable, q_values.reshape(is_applicable.shape), np.nan)


class MlnQFunction:
    """A stateless demonstrator that selects the action with the highest Q."""

    def __init__(self, schema: Schema, networks: Sequence[ActionNetwork], episodes: int) -> None:
        self.episodes, self._action_count = episodes, len(schema.actions)
        self.networks = [_GroundedNetwork(schema, network) for network in networks]

    def compute_q_values(self, states: Floats) -> Floats:
        """Return (states, actions): the maximum over the applicable networks, or NaN if none."""
        q_values = np.full((len(states), self._action_count), np.nan)
        for network in self.networks:
            columns = network.actions
            q_values[:, columns] = np.fmax(q_values[:, columns], network.compute_q_values(states))
        return q_values

    def demonstrate(
        self, states: Floats, masks: Bools, nodes: Ints, rng: np.random.Generator
    ) -> Demonstration:
        q_values = np.where(masks, self.compute_q_values(states), np.nan)
        has_value = ~np.isnan(q_values)
        actions = select_greedy_actions(q_values, has_value, rng)
        return Demonstration(np.where(has_value.any(axis=1), actions, -1), q_values, nodes)
