"""`--learner ppo`."""

import numpy as np
import torch
from scipy.special import log_softmax, softmax

from coachable.advice.sources import InitialValues
from coachable.arrays import Bools, Floats
from coachable.deep.learners.base import DeepLearner
from coachable.deep.learners.settings import PpoSettings
from coachable.deep.ppo import PPO
from coachable.envs.transitions import TransitionBatch
from coachable.errors import CoachableError
from coachable.learning.outliers import has_rare_rewards
from coachable.learning.protocols import BatchSize
from coachable.learning.targets import compute_lambda_returns
from coachable.rules.schema import Schema

_MASKED_LOGIT = -1e4  # Finite, so that the entropy's gradient is finite.


class PpoLearner(DeepLearner[PPO]):
    def __init__(
        self,
        schema: Schema,
        settings: PpoSettings,
        rng: np.random.Generator,
        initial_values: InitialValues | None = None,
    ) -> None:
        if initial_values is not None:
            raise CoachableError(
                "ppo has no action values to initialize: use a transfer method other than "
                "'value', or the learner dqn"
            )
        super().__init__(PPO, schema, settings, rng, None)
        self._network = self.model.policy

    def get_batch_size(self) -> BatchSize:
        return BatchSize(self.model.n_steps)

    def values(self, states: Floats, masks: Bools | None = None) -> Floats:
        """Return logits, since PPO has no action values."""
        advice_logits = self._advice_state.compute_policy_logits(states, masks, is_training=False)
        return self._compute_logits(states) + advice_logits

    def _compute_logits(self, states: Floats) -> Floats:
        policy = self.model.policy
        with torch.no_grad():
            features = policy.features_extractor(torch.from_numpy(self._build_observations(states)))
            logits = policy.action_net(policy.mlp_extractor.forward_actor(features))
        return np.array(logits.numpy(), np.float64)

    def _compute_state_values(self, states: Floats) -> Floats:
        observations = torch.from_numpy(self._build_observations(states))
        with torch.no_grad():
            return self.model.policy.predict_values(observations).numpy()[:, 0].astype(np.float64)

    def _compute_policy(self, states: Floats, masks: Bools) -> Floats:
        logits = self._advice_state.compute_policy_logits(states, masks, is_training=True)
        return softmax(np.where(masks, self._compute_logits(states) + logits, -np.inf), axis=1)

    def _train(self, batch: TransitionBatch, logits: Floats) -> None:
        def compute_returns(rewards: Floats, next_values: Floats, decay: float) -> Floats:
            columns = rewards, next_values, batch.terminated, batch.continues
            return compute_lambda_returns(*columns, discount=self.model.gamma, trace_decay=decay)

        # The root mean square return, as a scale, keeps the critic's targets of order 1.
        self._reward_moments.update(compute_returns(batch.rewards, np.zeros(len(batch)), 1.0) ** 2)
        reward_scale = float(np.sqrt(self._reward_moments.mean)) or 1.0
        values, next_values = map(self._compute_state_values, (batch.states, batch.next_states))
        returns = compute_returns(batch.rewards / reward_scale, next_values, self.model.gae_lambda)
        logits = np.maximum(logits, _MASKED_LOGIT)
        log_probabilities = log_softmax(self._compute_logits(batch.states) + logits, axis=1)
        buffer = self.model.rollout_buffer
        buffer.reset()
        buffer.observations[:, 0] = self._build_observations(batch.states)
        buffer.actions[:, 0, 0] = batch.actions
        buffer.log_probs[:, 0] = log_probabilities[np.arange(len(batch)), batch.actions]
        buffer.values[:, 0], buffer.returns[:, 0] = values, returns
        buffer.advantages[:, 0], buffer.full = returns - values, True
        self.model.blend_advantages(batch, reward_scale)
        # Normalizing each minibatch would give those without a rare reward the same weight.
        self.model.normalize_advantage = not has_rare_rewards(batch.rewards, min_count=1)
        self.model.rollout_logits = logits
        self.model.train()
