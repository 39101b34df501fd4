"""The default learner, for Discrete actions."""

import math

import numpy as np

from coachable.advice import effects
from coachable.advice.calibration import calibrate_advice_weight
from coachable.advice.sources import (
    AdviceSources,
    InitialValues,
    Ranks,
    apply_advice,
    find_best_ranked,
)
from coachable.arrays import Bools, Floats, Ints
from coachable.envs.masks import select_greedy_actions
from coachable.envs.transitions import TransitionBatch
from coachable.learning.default.base import ControlledLearner
from coachable.learning.default.neural import NeuralModel
from coachable.learning.default.policies import GreedyPolicy
from coachable.learning.default.q_model import AdviceHooks, QEstimate, QFunction, QModel
from coachable.learning.default.settings import DefaultSettings
from coachable.learning.default.table import TableModel, is_tabular
from coachable.learning.default.tuning import EXPLORATION
from coachable.learning.replay_buffer import ReplaySample
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot


class DefaultLearner(ControlledLearner[QFunction]):
    """Fitted Q-learning with an exploration bonus."""

    sources: AdviceSources
    _model: QModel

    def __init__(
        self,
        schema: Schema,
        settings: DefaultSettings,
        rng: np.random.Generator,
        initial_values: InitialValues | None = None,
    ) -> None:
        self.sources = AdviceSources(schema, initial_values, 2 * settings.memory)
        self._advice_weight = math.inf
        super().__init__(schema, settings, rng)

    def values(self, states: Floats, masks: Bools | None = None) -> Floats:
        return self._compute_scores(self.deployed_policy, states, masks)

    def find_advised_actions(self, states: Floats, masks: Bools | None) -> Ints | None:
        if not self._controller.is_advice_in_use:
            return None
        actions, tie_count = find_best_ranked(self.sources.compute_ranks(states, masks), masks)
        return None if tie_count else actions

    def explore(self, states: Floats, masks: Bools) -> Ints:
        role, rng = self._controller.role, self._rng
        # Until there is a checkpoint, the explorer breaks the advice's ties.
        if role != "explorer" and self._controller.checkpoints.steps:
            scores = self._compute_scores(self._get_policy(role), states, masks)
            return select_greedy_actions(scores, masks)
        states = np.ascontiguousarray(states, np.float64)
        ranks = self.sources.compute_ranks(states, masks)
        scores = np.add(*self._model.estimate(states, ranks))
        age = self._buffer.total_steps / EXPLORATION.epsilon_halving_steps
        scores[rng.random(len(states)) < EXPLORATION.initial_epsilon / (1 + age)] = 0
        if self.sources.keys:
            may_override = role == "explorer" and rng.random() < self._override_fraction
            scores = apply_advice(scores, ranks, self._advice_weight if may_override else math.inf)
        return select_greedy_actions(scores, masks, rng)

    def accepts_demonstration(self) -> bool:
        """A demonstrator plays the advice's rounds, and those that the explorer leaves to it."""
        controller = self._controller
        # Multiples of the golden ratio spread those rounds evenly, with no state to store.
        draw = (controller.explorer_round_count + 1) * (1 + 5**0.5) / 2 % 1
        is_left = controller.role == "explorer" and draw >= controller.override_rate
        return self.sources.cloner is None or controller.role == "advice" or is_left

    def snapshot(self, *, training_state: bool = True) -> Snapshot:
        cloner = self.sources.cloner
        return super().snapshot(training_state=training_state) | {
            "cloner": cloner and cloner.snapshot(training_state=training_state),
            "advice_weight": self._advice_weight,
        }

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot["cloner"] is not None:
            self.sources.get_or_create_cloner(self._rng).restore(snapshot["cloner"])
        super().restore(snapshot)
        self._advice_weight = snapshot["advice_weight"]

    @property
    def _override_fraction(self) -> float:
        """The override rate is this fraction of the steps, times this fraction of their gains.

        Selecting by gain alone would let an overestimate override at every step of an episode.
        """
        return math.sqrt(self._controller.override_rate)

    def _create_model(self) -> QModel:
        model_class = TableModel if is_tabular(self.schema) else NeuralModel
        return model_class(self.schema, self._settings, self._rewards, self._rng)

    def _needs_new_model(self) -> bool:
        return super()._needs_new_model() or is_tabular(self.schema)  # A table forgets slowly.

    def _store(self, batch: TransitionBatch) -> None:
        super()._store(batch)
        if demonstrated_count := int(batch.demonstrated.sum()):
            self._clone_demonstrator(demonstrated_count)
        elif self._controller.is_advice_demonstrated and self.accepts_demonstration():
            self._controller.end_demonstration()

    def _fit(self, batch: TransitionBatch) -> None:
        rate = self._controller.override_rate
        hooks = AdviceHooks(self._compute_ranks, self._calibrate_advice, rate)
        self._model.fit(batch, self._buffer, hooks)

    def _get_advice_weight(self) -> float:
        return self._advice_weight

    def _count_ties(self, sample: ReplaySample) -> int:
        rows = slice(len(sample.actions))
        return find_best_ranked(self._compute_ranks(sample)[rows], sample.masks[rows])[1]

    def _compute_state_values(self, states: Floats) -> Floats:
        ranks = np.zeros((len(states), len(self.schema.actions)), np.uint8)
        return np.asarray(self._model.q.compute_values(states, ranks).max(axis=1))

    def _estimate_effects(self, sample: ReplaySample) -> dict[str, effects.RuleEffect]:
        values, errors = self._model.compute_td_errors(sample, self._compute_ranks(sample))
        rows = slice(len(errors))
        states, masks = sample.states[rows], sample.masks[rows]
        steps = effects.ScoredSteps(states, masks, sample.actions, values[rows], errors)
        return effects.estimate_rule_effects(self.sources, steps)

    def _compute_scores(
        self, policy: GreedyPolicy[QFunction], states: Floats, masks: Bools | None
    ) -> Floats:
        states = np.ascontiguousarray(states, np.float64)
        ranks = self.sources.compute_ranks(states, masks)
        values = policy.q.compute_values(states, ranks)
        return apply_advice(values, ranks, policy.advice_weight) if self.sources.keys else values

    def _clone_demonstrator(self, new_step_count: int) -> None:
        is_new = self.sources.cloner is None
        cloner = self.sources.get_or_create_cloner(self._rng)
        cloner.fit(*self._buffer.get_demonstrations(), new_step_count)
        self.sources.clear_cache()
        if is_new:
            self.reset_evidence()

    def _compute_ranks(self, sample: ReplaySample) -> Ranks:
        return self.sources.compute_ranks(sample.states, sample.masks, sample.state_ids)

    def _calibrate_advice(self, sample: ReplaySample, ranks: Ranks, estimate: QEstimate) -> Floats:
        """Update the advice weight from `sample`, and return its values with the advice."""
        if not self.sources.keys:
            self._advice_weight = 0.0
            return estimate.values
        arguments = np.add(*estimate), ranks, sample.masks, self._override_fraction
        self._advice_weight = calibrate_advice_weight(*arguments)
        return apply_advice(estimate.values, ranks, self._advice_weight)
