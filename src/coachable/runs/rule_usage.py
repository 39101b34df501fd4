"""A bounded record of training: how often each rule was followed, and the latest states."""

import operator
from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from coachable.arrays import Actions, Bools, Floats, Ints
from coachable.envs.transitions import TransitionBatch
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot
from coachable.storage.validation import CorruptStateError, validate_structure

_RECENT_STATE_COUNT = 4000
_PERIOD_COUNT = 64
_MAX_CHUNK_VOTES = 4_000_000


class RuleCompliance(NamedTuple):
    """Each is (states, rules). An action that a rule omits may neither follow nor overrule it."""

    fired: Bools
    followed: Bools
    overruled: Bools


def compute_compliance(
    guide: Guide, states: Floats, masks: Bools, actions: Actions
) -> RuleCompliance:
    """Compare `actions` with each rule. Only allowed actions count as alternatives."""
    masks = guide.hard_constraints.restrict_stored_masks(states, masks)
    fired = guide.compute_fired(states)
    if vector := guide.schema.vector:
        is_same = vector.match(guide.compute_assignments(states, masks), actions).T
        return RuleCompliance(fired, fired & is_same, fired & ~is_same)
    followed, overruled = np.empty_like(fired), np.empty_like(fired)
    groups = guide.action_groups
    chunk_size = max(1, _MAX_CHUNK_VOTES // max(1, len(groups.rule_indices)))
    for start in range(0, len(states), chunk_size):
        rows = slice(start, start + chunk_size)
        votes = guide.compute_group_votes(states[rows], masks[rows])
        taken = np.take_along_axis(votes, groups.group_indices.T[actions[rows]], axis=1)
        allowed = groups.find_allowed_groups(masks[rows])
        best = np.maximum.reduceat(np.where(allowed, votes, -1), groups.first_group_indices, axis=1)
        worst = np.minimum.reduceat(votes, groups.first_group_indices, axis=1)
        followed[rows] = fired[rows] & (taken == best)
        # A lower bound on Q votes against no action, so any other action overrules it.
        overruled[rows] = (taken < best) & (taken == worst)
    return RuleCompliance(fired, followed, overruled)


@dataclass
class RuleUsage:
    text: str
    location: str
    counts: Ints
    """(periods, 3): the decisions at which the rule fired, was followed and was overruled."""

    @classmethod
    def empty(cls, text: str, location: str) -> Self:
        return cls(text, location, np.zeros((_PERIOD_COUNT, len(RuleCompliance._fields)), np.int64))


class RuleUsageLog:
    def __init__(self, schema: Schema) -> None:
        self.rules: dict[str, RuleUsage] = {}
        """By key, withdrawn rules included."""
        self.binding_counts = Counter[str]()
        """By key, the decisions at which a FORBID removed an action from the mask."""
        self.steps = 0
        self.period = 1
        """The steps that one row of a rule's counts covers. It doubles as the run grows."""
        empty = TransitionBatch.empty(schema)
        self._recent = deque([(empty.states, empty.masks)])
        self._recent_count = 0

    def record_batch(self, batch: TransitionBatch, guide: Guide) -> None:
        self._append_states(batch.states, batch.masks)
        self.steps += len(batch)
        while self.steps > self.period * _PERIOD_COUNT:
            self._double_period()
        if not guide:
            return
        step_periods = np.arange(self.steps - len(batch), self.steps) // self.period
        periods, starts = np.unique(step_periods, return_index=True)
        compliance = compute_compliance(guide, batch.states, batch.masks, batch.actions)
        counts = np.add.reduceat(np.stack(compliance, axis=2), starts, axis=0, dtype=np.int64)
        for index, rule in enumerate(guide.rules):
            if rule.key not in self.rules:
                self.rules[rule.key] = RuleUsage.empty(rule.text, rule.location)
            self.rules[rule.key].counts[periods] += counts[:, index]
        if constraints := guide.hard_constraints:
            totals = constraints.compute_binding(batch.states, batch.masks).sum(axis=0)
            for rule, total in zip(constraints.rules, totals.tolist(), strict=True):
                self.binding_counts[rule.key] += total

    def get_recent_states(self) -> tuple[Floats, Bools]:
        """Return the latest states and their action masks."""
        states, masks = map(np.concatenate, zip(*self._recent, strict=True))
        return states[-_RECENT_STATE_COUNT:], masks[-_RECENT_STATE_COUNT:]

    def snapshot(self) -> Snapshot:
        return {
            "steps": self.steps,
            "period": self.period,
            "rules": [[key, rule.text, rule.location] for key, rule in self.rules.items()],
            "counts": np.array([rule.counts for rule in self.rules.values()], dtype=np.int64),
            "binding_counts": list(map(list, self.binding_counts.items())),
            "recent": self.get_recent_states(),
        }

    @classmethod
    def restore(cls, snapshot: Snapshot, schema: Schema) -> Self:
        log = cls(schema)
        log.steps, log.period = (operator.index(snapshot[key]) for key in ("steps", "period"))
        if log.period < 1 or not 0 <= log.steps <= log.period * _PERIOD_COUNT:
            raise CorruptStateError(
                f"rule_usage.period {log.period} cannot cover {log.steps} steps"
            )
        for (key, text, location), counts in zip(
            snapshot["rules"], snapshot["counts"], strict=True
        ):
            usage = log.rules[key] = RuleUsage(text, location, counts)
            validate_structure(vars(usage), vars(RuleUsage.empty("", "")), "rule_usage.rules")
        for key, count in snapshot["binding_counts"]:
            log.binding_counts[key] = operator.index(count)
        states, masks = snapshot["recent"]
        template = TransitionBatch.empty(schema).snapshot()
        validate_structure({"states": states, "masks": masks}, template, "rule_usage.recent")
        log._append_states(states, masks)
        return log

    def _append_states(self, states: Floats, masks: Bools) -> None:
        self._recent.append((states, masks))
        self._recent_count += len(states)
        while self._recent_count - len(self._recent[0][0]) >= _RECENT_STATE_COUNT:
            self._recent_count -= len(self._recent.popleft()[0])

    def _double_period(self) -> None:
        self.period *= 2
        for rule in self.rules.values():
            merged = rule.counts[0::2] + rule.counts[1::2]
            rule.counts = np.concatenate([merged, np.zeros_like(merged)])
