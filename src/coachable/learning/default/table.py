"""A tabular Q-function for small discrete state spaces: value iteration on the empirical model."""

import copy
import math
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from coachable.advice.controller import Round
from coachable.advice.returns import ReturnNoise
from coachable.advice.reward_statistics import RewardStatistics
from coachable.advice.sources import Ranks
from coachable.arrays import Bools, Floats, Ints
from coachable.envs.masks import select_greedy_actions
from coachable.envs.transitions import Transition, TransitionBatch
from coachable.learning.default import sparse_table
from coachable.learning.default.q_model import AdviceHooks, QEstimate
from coachable.learning.default.settings import DefaultSettings
from coachable.learning.default.sparse_table import TableLayout
from coachable.learning.default.tuning import TARGETS
from coachable.learning.replay_buffer import ReplayBuffer, ReplaySample
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot
from coachable.storage.validation import CorruptStateError

_MAX_STATES = 10_000
_MAX_FACTORED_STATES = 1_024  # For several features. Above this, generalization is faster.
_MIN_FIT_INTERVAL, _FIT_INTERVAL_FRACTION = 16, 0.004
_SWEEP_COUNT = 20
_UNCERTAINTY = 0.3  # The probability that one visit missed the best outcome. It decays as 1/n².
_EPSILON = 1e-3
_MIN_NOISE_STDS = 0.1  # Even a deterministic step leads to uncertain values.


def is_tabular(schema: Schema) -> bool:
    if not schema.categorical.all():
        return False
    max_states = _MAX_STATES if len(schema.features) == 1 else _MAX_FACTORED_STATES
    return bool(math.prod((schema.high + 1 - schema.low).tolist()) <= max_states)


class _EmpiricalModel(NamedTuple):
    """The observed dynamics of the tried cells. An outcome is a next state with its action mask."""

    layout: TableLayout
    visit_counts: Floats
    rewards: Floats
    transitions: sparse.csr_array  # (tried cells, outcomes): discounted probabilities.
    outcome_states: Ints
    outcome_masks: Bools

    def compute_outcome_values(self, table: Floats) -> Floats:
        """Return the maximum over the allowed tried actions, or -inf if there are none."""
        outcomes = self.outcome_states, self.outcome_masks
        return sparse_table.compute_max_tried(self.layout, table, *outcomes)

    def compute_backup(self, outcome_values: Floats) -> Floats:
        next_values: Floats = self.transitions @ outcome_values
        return self.rewards + next_values


class TableQ:
    """Its values are a vector of entries, as `sparse_table` describes."""

    def __init__(self, schema: Schema) -> None:
        self._low, self._sizes = schema.low, (schema.high + 1 - schema.low).astype(np.int64)
        self._strides = np.cumprod(self._sizes) // self._sizes
        self.action_count, self.state_count = len(schema.actions), int(self._sizes.prod())
        self.layout = TableLayout.from_cells(np.zeros(0, np.int64), self.state_count)
        self.values = np.zeros(self.state_count)

    def compute_values(self, states: Floats, ranks: Ranks) -> Floats:
        return self.values[self.find_entries(states)]

    def compute_indices(self, states: Floats) -> Ints:
        return np.asarray((states - self._low).astype(np.int64) % self._sizes @ self._strides)

    def find_entries(self, states: Floats) -> Ints:
        indices = self.compute_indices(states)
        return sparse_table.find_row_entries(self.layout, indices, self.action_count)

    def freeze(self) -> Self:
        return copy.copy(self)  # A fit replaces the layout and the values with new ones.

    def snapshot(self, *, training_state: bool) -> Snapshot:
        tried, untried = np.split(self.values, [len(self.layout.cells)])
        return {"cells": self.layout.cells, "values": tried, "untried_values": untried}

    def restore(self, snapshot: Snapshot) -> None:
        cells, cell_count = snapshot["cells"], self.action_count * self.state_count
        if (np.diff(cells, prepend=-1, append=cell_count) <= 0).any():
            raise CorruptStateError(f"model.cells: expected increasing indices below {cell_count}")
        self.layout = TableLayout.from_cells(cells, self.state_count)
        self.values = np.append(snapshot["values"], snapshot["untried_values"])


class TableModel:
    """Value iteration has no approximation error for a short horizon to reduce, so it has one γ."""

    def __init__(
        self,
        schema: Schema,
        settings: DefaultSettings,
        rewards: RewardStatistics,
        rng: np.random.Generator,
    ) -> None:
        self.q, self._settings, self._rewards, self._rng = TableQ(schema), settings, rewards, rng
        self._gamma = max(TARGETS.gammas) if settings.gamma is None else settings.gamma
        self._mask_hashes = np.random.default_rng(0).integers(2**62, size=len(schema.actions))
        self._optimistic_q, self._visit_counts = np.zeros((2, self.q.state_count))
        self.td_error = self._value_std = self._next_fit_step = 0.0

    def estimate(self, states: Floats, ranks: Ranks) -> QEstimate:
        entries = self.q.find_entries(states)
        values, novelty = self.q.values[entries], 1 / (1 + self._visit_counts[entries])
        bonus = self._optimistic_q[entries] - values + self.td_error * np.sqrt(novelty)
        return QEstimate(values, self._settings.curiosity * bonus)

    def compute_td_errors(self, sample: ReplaySample, ranks: Ranks) -> tuple[Floats, Floats]:
        values = self.q.compute_values(sample.states, ranks)
        greedy = select_greedy_actions(values, sample.masks)
        return values, sample.compute_td_errors(values, greedy, self._gamma)

    def observe(self, step: Transition) -> None:
        """Do nothing: optimism already leads the table out of a cycle."""

    def record_round(self, finished: Round, noise: ReturnNoise) -> None:
        """Do nothing: there is no horizon to select."""

    def fit(self, batch: TransitionBatch, buffer: ReplayBuffer, advice: AdviceHooks) -> None:
        if buffer.total_steps < self._next_fit_step:
            return
        interval = max(_MIN_FIT_INTERVAL, _FIT_INTERVAL_FRACTION * len(buffer))
        self._next_fit_step = buffer.total_steps + interval
        q, model = self.q, self._build_empirical_model(buffer)
        if not len(q.layout.cells):
            q.values = q.values + buffer.compute_constant_value(self._gamma)
        entries, q.layout = q.layout.find_entries(model.layout), model.layout
        q.values, self._optimistic_q = q.values[entries], self._optimistic_q[entries]
        self._visit_counts = np.append(model.visit_counts, np.zeros(q.state_count))
        sweep_count = math.ceil(_SWEEP_COUNT * self._settings.effort)
        self._iterate_values(model, sweep_count)
        self._iterate_optimistic_q(model, sweep_count)

        sample = buffer.sample(self._rng)
        ranks = advice.compute_ranks(sample)
        advice.compute_scores(sample, ranks, self.estimate(sample.states, ranks))
        self.td_error = float(self.compute_td_errors(sample, ranks)[1].std())

    def snapshot(self, *, training_state: bool) -> Snapshot:
        tried = slice(len(self.q.layout.cells))
        return {
            "q": self.q.snapshot(training_state=training_state),
            "visit_counts": self._visit_counts[tried].astype(np.uint32),
            "optimistic_q": self._optimistic_q[tried].copy() if training_state else 0.0,
            "upper_bound": float(self._optimistic_q[-1]) if training_state else 0.0,
            "noise": self.td_error,
            "value_std": self._value_std,
            "next_fit_step": self._next_fit_step,
        }

    def restore(self, snapshot: Snapshot) -> None:
        self.q.restore(snapshot["q"])
        tried = slice(len(self.q.layout.cells))
        self._visit_counts = np.zeros(len(self.q.values))
        self._optimistic_q = np.full(len(self.q.values), float(snapshot["upper_bound"]))
        self._visit_counts[tried] = snapshot["visit_counts"]
        self._optimistic_q[tried], self.td_error = snapshot["optimistic_q"], snapshot["noise"]
        self._value_std, self._next_fit_step = snapshot["value_std"], snapshot["next_fit_step"]

    def _build_empirical_model(self, buffer: ReplayBuffer) -> _EmpiricalModel:
        rows = slice(len(buffer))
        keys = buffer.actions[rows] * self.q.state_count + self.q.compute_indices(
            buffer.states[rows]
        )
        cells, entries, counts = np.unique(keys, return_inverse=True, return_counts=True)
        weights = 1 / counts[entries]
        probabilities = self._gamma * weights * ~buffer.terminated[rows]
        next_indices = self.q.compute_indices(buffer.next_states[rows])
        # Unlike a matrix product, this does not first cast all masks to int64.
        hashes = next_indices + np.einsum("sa,a->s", buffer.next_masks[rows], self._mask_hashes)
        _, unique_rows, outcomes = np.unique(hashes, return_index=True, return_inverse=True)
        masks, shape = buffer.next_masks[unique_rows], (len(cells), len(unique_rows))
        return _EmpiricalModel(
            TableLayout.from_cells(cells, self.q.state_count),
            counts.astype(np.float64),
            np.bincount(entries, weights * buffer.rewards[rows]).astype(np.float64),
            sparse.csr_array((probabilities, (entries, outcomes)), shape=shape),
            next_indices[unique_rows],
            masks | ~masks.any(axis=1, keepdims=True),
        )

    def _iterate_values(self, model: _EmpiricalModel, sweep_count: int) -> None:
        """Run value iteration over the tried actions. The others get their state's minimum."""
        values, default_value = self.q.values, 0.0
        for _ in range(sweep_count):
            outcome_values = model.compute_outcome_values(values)
            is_known = np.isfinite(outcome_values)
            default_value = outcome_values[is_known].mean() if is_known.any() else 0.0
            values = model.compute_backup(np.where(is_known, outcome_values, default_value))
        self._value_std = max(float(np.std(values)), self._rewards.resolution)
        min_values = np.where(np.diff(model.layout.starts) > 0, np.inf, default_value)
        np.minimum.at(min_values, model.layout.states, values)
        self.q.values = np.append(values, min_values - _EPSILON * self._value_std)

    def _iterate_optimistic_q(self, model: _EmpiricalModel, sweep_count: int) -> None:
        """Run value iteration in which an uncertain action may exceed every known value."""
        upper_bound = self.q.values.max() + (self._value_std or 1)
        uncertainty = _UNCERTAINTY / model.visit_counts**2
        if self._value_std and not self._rewards.lacks_reward_signal:
            uncertainty *= min(self.td_error / (_MIN_NOISE_STDS * self._value_std), 1)
        self._optimistic_q = table = np.clip(self._optimistic_q, self.q.values, upper_bound)
        tried_q, untried_q = np.split(table, [len(uncertainty)])
        states, masks = model.outcome_states, model.outcome_masks
        allowed_tried = sparse_table.count_allowed_tried(model.layout, states, masks)
        untried_penalties = np.where(masks.sum(axis=1) > allowed_tried, 0, -np.inf)
        for _ in range(sweep_count):
            untried_values = untried_q[states] + untried_penalties
            outcome_values = np.maximum(model.compute_outcome_values(table), untried_values)
            backup = model.compute_backup(outcome_values)
            tried_q[:], untried_q[:] = backup + uncertainty * (upper_bound - backup), upper_bound
