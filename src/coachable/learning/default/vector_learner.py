"""The default learner, for actions that have dimensions."""

import math

import numpy as np

from coachable.advice import effects
from coachable.advice.vector_sources import VectorSources
from coachable.arrays import Bools, Floats
from coachable.envs.transitions import TransitionBatch
from coachable.learning.default.actor_critic import ActorCriticModel, predict_codes
from coachable.learning.default.base import ControlledLearner
from coachable.learning.default.policies import GreedyPolicy
from coachable.learning.default.settings import DefaultSettings
from coachable.learning.replay_buffer import ReplaySample
from coachable.nn.network import Network
from coachable.rules.schema import Schema


def compute_override_rate(policy: GreedyPolicy[Network]) -> float:
    """The advice weight is the odds against an override."""
    return 1 / (1 + policy.advice_weight)


class VectorLearner(ControlledLearner[Network]):
    """An actor's action is blended with the advised one, at the controller's override rate."""

    sources: VectorSources
    _model: ActorCriticModel

    def __init__(self, schema: Schema, settings: DefaultSettings, rng: np.random.Generator) -> None:
        self.sources = VectorSources(schema, 2 * settings.memory)
        super().__init__(schema, settings, rng)

    def values(self, states: Floats, masks: Bools | None = None) -> Floats:
        return self._select_actions(self.deployed_policy, states, masks)

    def explore(self, states: Floats, masks: Bools) -> Floats:
        controller, model = self._controller, self._model
        if controller.role != "explorer" and controller.checkpoints.steps:
            return self._select_actions(self._get_policy(controller.role), states, masks)
        codes, guidance = (
            self._predict_codes(model.q, states),
            self.sources.compute_guidance(states, masks),
        )
        noise = self._settings.curiosity * model.noise.sample(codes, self.sources.codec, self._rng)
        if controller.role != "explorer":
            return guidance.blend(codes, 0, noise)
        if guidance.advised is None or controller.override_rate == 1:
            return guidance.blend(codes, 1, noise)
        advantages = model.compute_advantages(
            states, guidance.blend(codes, 1), guidance.blend(codes, 0)
        )
        return guidance.blend(codes, controller.compute_override_rates(advantages)[:, None], noise)

    def _create_model(self) -> ActorCriticModel:
        return ActorCriticModel(self.sources, self._settings, self._rewards, self._rng)

    def _fit(self, batch: TransitionBatch) -> None:
        self._model.fit(len(batch), self._buffer, self._controller.override_rate)

    def _get_advice_weight(self) -> float:
        return 1 / self._controller.override_rate - 1

    def _count_ties(self, sample: ReplaySample) -> int:
        guidance = self.sources.compute_guidance(sample.states, sample.masks, sample.state_ids)
        assert guidance.advised is not None
        return math.ceil(np.isnan(guidance.advised[: len(sample.actions)]).mean(axis=1).sum())

    def _compute_state_values(self, states: Floats) -> Floats:
        actions = self.sources.codec.decode(predict_codes(self._model.q, states), None, None)
        return self._model.compute_values(states, actions)

    def _estimate_effects(self, sample: ReplaySample) -> dict[str, effects.RuleEffect]:
        model, step_count = self._model, len(sample.actions)
        greedy = self._select_actions(GreedyPolicy(model.q, 0.0), sample.states, sample.masks)
        errors = model.compute_td_errors(sample, greedy)
        columns = sample.states[:step_count], sample.masks[:step_count], sample.actions
        steps = effects.ScoredSteps(*columns, greedy[:step_count], errors)
        return effects.estimate_assignment_effects(self.sources.guide, steps, model.compute_values)

    def _select_actions(
        self, policy: GreedyPolicy[Network], states: Floats, masks: Bools | None
    ) -> Floats:
        guidance = self.sources.compute_guidance(states, masks)
        return guidance.blend(self._predict_codes(policy.q, states), compute_override_rate(policy))

    def _predict_codes(self, actor: Network, states: Floats) -> Floats:
        codes = predict_codes(actor, states)
        return codes if self.sources.codec.vector.is_categorical else codes.clip(-1, 1)
