"""Conversion of advice to constraints of the linear program.

Every distinct condition becomes a Boolean column, its flag. The program treats columns as
independent, so a rule stated on a raw feature would also constrain tile patterns that no state
has. Stated on its flag, it constrains exactly the states where the rule applies.
"""

from typing import NamedTuple

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.learning.svr.design import FIRST_FLAG_COLUMN, OFFSET_COLUMN
from coachable.learning.svr.examples import select_top_k
from coachable.learning.svr.program import NO_ACTION, Region, StateConstraints
from coachable.learning.svr.settings import SvrSettings
from coachable.learning.svr.tiles import TileCoder
from coachable.rules.guide import Guide

# A sampled state costs the solver constraints × features. Above this, fewer states are sampled.
_MAX_STATE_COST = 1600
_MIN_SAMPLE_COUNT = 10


class _Parameters(NamedTuple):
    """The penalties and the margin of each constraint in one fit."""

    mu1: Floats
    mu2: Floats
    margin: Floats


class AdviceEncoder:
    """The ground constraints of a guide, and the flag of each."""

    def __init__(self, guide: Guide, settings: SvrSettings) -> None:
        self._guide, self._settings = guide, settings
        self.rule_keys = [rule.key for rule in guide.rules]
        items = guide.constraints
        conditions = [ground.guard_node for ground in guide.compiled_constraints]
        indices = {condition: index for index, condition in enumerate(dict.fromkeys(conditions))}
        self.flag_nodes, self.flag_count = list(indices), len(indices)
        self._flag_indices = np.array([indices[condition] for condition in conditions], np.int64)
        self._first_constraints = np.unique(self._flag_indices, return_index=True)[1]
        self._rule_indices = np.array([item.rule_index for item in items], np.int64)
        self._is_bound = is_bound = np.array([item.kind == "bound" for item in items], np.bool_)
        self._actions = np.array([item.action for item in items], np.int64)
        self._others = np.where(is_bound, NO_ACTION, [item.worse_action for item in items]).astype(
            int
        )
        self._signs = np.where(is_bound, [item.sign for item in items], 1)
        self._margins = np.array([item.margin for item in items], np.float64)
        fraction = min(_MAX_STATE_COST / max(len(items) * len(guide.schema.features), 1), 1)
        max_count = settings.advice_samples
        self._sample_count = max(int(fraction * max_count), min(max_count, _MIN_SAMPLE_COUNT))
        self._linear_bounds = [guide.find_affine_bound(index) for index in range(len(items))]
        self._is_nonlinear = is_bound & np.array([x is None for x in self._linear_bounds], bool)

    def compute_flags(self, states: Floats, masks: Bools | None = None) -> Bools:
        """Return (states, flags)."""
        if not self.flag_count:
            return np.zeros((len(states), 0), np.bool_)
        return self._guide.compute_applicable(states, masks)[:, self._first_constraints]

    def build_constraints(
        self,
        states: Floats,
        flags: Bools,
        coder: TileCoder,
        rule_ages: Ints,
        value_range: float,
        rng: np.random.Generator,
    ) -> tuple[StateConstraints, list[Region]]:
        """Return the constraints on sampled states and on regions. `rule_ages` is in episodes."""
        settings = self._settings
        decay = np.exp(-rule_ages[self._rule_indices] / settings.mu_games)
        margin = np.where(np.isnan(self._margins), settings.margin * value_range, self._margins)
        parameters = _Parameters(settings.mu1 * decay, settings.mu2 * decay, margin)
        use_samples = settings.advice_form == "samples"
        is_sampled = self._is_nonlinear | (flags.any(axis=0)[self._flag_indices] & use_samples)
        regions = [
            self._build_point_region(index, coder, parameters)
            if use_samples and not self._is_bound[index]
            else self._build_box_region(index, flags, coder, parameters)
            for index in np.flatnonzero(~is_sampled).tolist()
        ]
        return self._sample_constraints(is_sampled, states, flags, parameters, rng), regions

    def _sample_constraints(
        self,
        is_sampled: Bools,
        states: Floats,
        flags: Bools,
        parameters: _Parameters,
        rng: np.random.Generator,
    ) -> StateConstraints:
        """Sample states per flag, and divide each constraint's μ among its states."""
        rows, columns = np.nonzero(flags)
        sample = np.zeros_like(flags)
        sample[rows, columns] = select_top_k(columns, rng.random(len(rows)), self._sample_count)
        (state_indices,) = np.nonzero(sample.any(axis=1))
        applies = sample[state_indices][:, self._flag_indices] & is_sampled

        targets = np.tile(np.where(self._is_bound, np.nan, parameters.margin), (len(applies), 1))
        if (applies & self._is_bound).any():
            bounds = self._guide.compute_bounds(states[state_indices])
            targets[bounds.state_indices, bounds.constraint_indices] = bounds.values
        rows, indices = np.nonzero(applies & ~np.isnan(targets))
        costs = np.minimum(parameters.mu1, parameters.mu2)[indices] / np.bincount(indices)[indices]
        return StateConstraints.from_arrays(
            state_indices[rows],
            self._actions[indices],
            targets[rows, indices],
            cost_below=costs * (self._signs[indices] > 0),
            cost_above=costs * (self._signs[indices] < 0),
            other_action=self._others[indices],
        )

    def _build_box_region(
        self, index: int, flags: Bools, coder: TileCoder, parameters: _Parameters
    ) -> Region:
        """Apply a constraint wherever its flag is 1 and every column is in [0, 1]."""
        first_feature, flag_index = FIRST_FLAG_COLUMN + self.flag_count, self._flag_indices[index]
        low, high, bound = np.zeros((3, first_feature + coder.column_count))
        high[first_feature:] = 1
        # Flags that never occur with this one are fixed at 0, or IF and ELSE would conflict.
        high[FIRST_FLAG_COLUMN:first_feature] = flags[flags[:, flag_index]].any(axis=0)
        fixed_columns = [OFFSET_COLUMN, FIRST_FLAG_COLUMN + flag_index]
        low[fixed_columns] = high[fixed_columns] = 1
        if (linear := self._linear_bounds[index]) is None:
            bound[OFFSET_COLUMN] = parameters.margin[index]
        else:
            encoded = coder.encode_linear(linear.weights, linear.offset)
            bound[first_feature:], bound[OFFSET_COLUMN] = encoded
        if self._signs[index] < 0:
            low, high = -high, -low
        mu1, mu2 = parameters.mu1[index], parameters.mu2[index]
        return Region(self._actions[index], self._others[index], low, high, bound, mu1, mu2)

    def _build_point_region(self, index: int, coder: TileCoder, parameters: _Parameters) -> Region:
        """Apply a preference to its flag's weight, so that it acts before any state is stored."""
        point = np.zeros(FIRST_FLAG_COLUMN + self.flag_count + coder.column_count)
        point[FIRST_FLAG_COLUMN + self._flag_indices[index]] = 1
        mu1, mu2, margin = (values[index] for values in parameters)
        mu, bound = min(mu1, mu2), margin * point
        return Region(self._actions[index], self._others[index], point, point, bound, mu, mu)
