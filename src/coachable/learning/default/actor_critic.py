"""A critic that takes the action as input, and an actor that follows the critic's gradient."""

from dataclasses import asdict, replace

import numpy as np
from pydantic import TypeAdapter

from coachable.advice.controller import Round
from coachable.advice.returns import ReturnNoise
from coachable.advice.reward_statistics import RewardStatistics
from coachable.advice.vector_sources import Guidance, VectorSources
from coachable.arrays import Floats
from coachable.envs.transitions import Transition
from coachable.learning.default.action_noise import ActionNoise
from coachable.learning.default.horizon import HorizonSelector
from coachable.learning.default.settings import DefaultSettings
from coachable.learning.default.tuning import (
    ACTOR,
    LONG_REGIME,
    REPLAY,
    SHORT_REGIME,
    VECTOR_TARGETS,
    Regime,
)
from coachable.learning.default.value_heads import ValueHeads
from coachable.learning.default.value_targets import ValueTargets
from coachable.learning.replay_buffer import ReplayBuffer, ReplaySample
from coachable.nn.network import MINIBATCH_SIZE, Network
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot


def build_network(
    schema: Schema, extra_input_count: int, output_count: int, rng: np.random.Generator
) -> Network:
    """Return a network over a state and further inputs, with one head for each output."""
    padding = (0, extra_input_count)
    inputs = Schema(
        [f"x{index}" for index in range(len(schema.features) + extra_input_count)],
        ["output"],
        low=np.pad(schema.low, padding),
        high=np.pad(schema.high, padding),
        categorical=np.pad(schema.categorical, padding),
    )
    return Network(inputs, output_count, rng)


def predict_codes(actor: Network, states: Floats) -> Floats:
    return actor.predict(np.ascontiguousarray(states, np.float64))[:, :, 0].astype(np.float64)


class ActorCriticModel:
    """Both networks see an action as its code. `policy` is the actor."""

    def __init__(
        self,
        sources: VectorSources,
        settings: DefaultSettings,
        rewards: RewardStatistics,
        rng: np.random.Generator,
    ) -> None:
        self._sources, self._settings, self._rewards, self._rng = sources, settings, rewards, rng
        self._gammas = np.array(
            VECTOR_TARGETS.gammas if settings.gamma is None else [settings.gamma]
        )
        schema, code_size, horizon_count = sources.schema, sources.codec.size, len(self._gammas)
        self.q = build_network(schema, 0, code_size, rng)
        critic = build_network(schema, code_size, horizon_count, rng)
        self._critic = ValueHeads(critic, horizon_count)
        self._targets = ValueTargets(self._critic, self._gammas, rewards, VECTOR_TARGETS)
        self._horizon, self.noise = HorizonSelector(), ActionNoise([0.0] * code_size)
        self._pending_replays = self._next_rescale_step = 0.0

    @property
    def td_error(self) -> float:
        return float(self._critic.horizon_weights @ self._targets.errors)

    def compute_values(self, states: Floats, actions: Floats) -> Floats:
        return self._critic.mix_horizons(self._predict_heads(self._build_inputs(states, actions)))

    def compute_advantages(self, states: Floats, actions: Floats, baselines: Floats) -> Floats:
        """Return the value of `actions` over that of `baselines`, in units of the TD error."""
        values = self.compute_values(np.vstack([states, states]), np.vstack([actions, baselines]))
        return (values[: len(states)] - values[len(states) :]) / (self.td_error or np.inf)

    def compute_td_errors(self, sample: ReplaySample, greedy: Floats) -> Floats:
        """Return each step's one-step error, for the policy whose actions are `greedy`."""
        next_values = self._predict_heads(self._build_inputs(sample.states, greedy))
        next_values = next_values[:, sample.next_rows] * ~sample.terminated
        values = self._predict_heads(self._build_inputs(sample.states, sample.actions))
        return self._critic.mix_horizons(
            sample.rewards + self._gammas[:, None] * next_values - values
        )

    def observe(self, step: Transition) -> None:
        self.noise.advance(self._rng)

    def record_round(self, finished: Round, noise: ReturnNoise) -> None:
        self._horizon.update(finished.returns, noise)

    def fit(self, step_count: int, buffer: ReplayBuffer, override_rate: float) -> None:
        """Refit, after `step_count` steps were added to `buffer`."""
        critic, horizon = self._critic, self._horizon
        horizon.set_prior(self._rewards)
        if len(self._gammas) > 1:
            critic.horizon_weights = np.eye(2)[int(horizon.is_long != (horizon.is_probing))]
        self._targets.constants = replace(VECTOR_TARGETS, lambdas=self._regime.lambdas)
        self.q.learning_rate = self._regime.learning_rate
        self.noise.record_steps(step_count, buffer, self._sources.codec)
        if buffer.total_steps >= self._next_rescale_step:
            self._rescale_inputs(buffer)
        if not critic.stds.any():
            critic.means = np.array(list(map(buffer.compute_constant_value, self._gammas)))
        override_rate = 1 if self._regime.ignores_advice else override_rate
        ratio = np.clip(ACTOR.replay_gain / buffer.total_steps**0.5, *ACTOR.replay_ratios)
        self._pending_replays += step_count * float(ratio) * self._settings.effort
        while self._pending_replays > 0:
            sample = buffer.sample(self._rng, self._regime.recency)
            self._pending_replays -= self._fit_sample(sample, override_rate)

    def snapshot(self, *, training_state: bool) -> Snapshot:
        return {
            "actor": self.q.snapshot(training_state=training_state),
            "critic": self._critic.snapshot(training_state=training_state),
            "horizon": asdict(self._horizon),
            "action_noise": asdict(self.noise),
            "errors": self._targets.errors,
            "pending_replays": self._pending_replays,
            "next_rescale_step": self._next_rescale_step,
        }

    def restore(self, snapshot: Snapshot) -> None:
        self.q.restore(snapshot["actor"])
        self._critic.restore(snapshot["critic"])
        self._horizon = TypeAdapter(HorizonSelector).validate_python(snapshot["horizon"])
        self.noise = TypeAdapter(ActionNoise).validate_python(snapshot["action_noise"])
        self.noise.values = np.reshape(self.noise.values, self._sources.codec.size).tolist()
        self._targets.errors, self._pending_replays = (
            snapshot["errors"],
            snapshot["pending_replays"],
        )
        self._next_rescale_step = snapshot["next_rescale_step"]

    @property
    def _regime(self) -> Regime:
        gamma = self._gammas[int(self._horizon.is_long) % len(self._gammas)]
        return LONG_REGIME if gamma > np.mean(VECTOR_TARGETS.gammas) else SHORT_REGIME

    def _build_inputs(self, states: Floats, actions: Floats) -> Floats:
        return np.hstack([states[: len(actions)], self._sources.codec.encode(actions)])

    def _predict_heads(self, inputs: Floats) -> Floats:
        return self._decode(self._critic.network.predict(inputs))

    def _decode(self, outputs: np.ndarray) -> Floats:
        """Return (horizons, rows) values in reward units."""
        return np.asarray((self._critic.means + self._critic.stds * outputs[:, :, 0]).T)

    def _rescale_inputs(self, buffer: ReplayBuffer) -> None:
        actor, critic, code_size = self.q, self._critic.network, self._sources.codec.size
        actor.fit_input_scale(buffer.states[: len(buffer)])
        critic.means = np.append(actor.means, np.zeros(code_size))
        critic.stds = np.append(actor.stds, np.full(code_size, ACTOR.code_std))
        self._next_rescale_step = buffer.total_steps + REPLAY.growth_between_rescales * len(buffer)

    def _fit_sample(self, sample: ReplaySample, override_rate: float) -> int:
        """Train on one sample, and return the number of replayed steps."""
        critic, states, rows = self._critic, sample.states, slice(len(sample.actions))
        guidance = self._sources.compute_guidance(states, sample.masks, sample.state_ids)
        codes, feature_count = predict_codes(self.q, states), states.shape[1]
        smoothed = self._rng.normal(codes, self._regime.smoothing_std)
        greedy_inputs = self._build_inputs(states, guidance.blend(smoothed, override_rate))
        inputs = self._build_inputs(states, sample.actions)
        deviations = (inputs - greedy_inputs[rows])[:, feature_count:]
        if guidance.codec.vector.is_categorical:
            state_values = self._predict_heads(greedy_inputs)
            code_targets = self._score_categories(greedy_inputs, critic.mix_horizons(state_values))[
                rows
            ]
        else:
            outputs, gradients = critic.network.compute_input_gradients(
                greedy_inputs, critic.horizon_weights, feature_count
            )
            state_values = self._decode(outputs)
            code_targets = self._improve_codes(codes, gradients, guidance, override_rate)[rows]
        action_values = self._predict_heads(inputs)
        gaps = critic.mix_horizons(state_values[:, rows] - action_values)
        self.noise.record_costs(gaps, deviations, float(critic.horizon_weights @ critic.stds))
        targets, _ = self._targets.compute(sample, state_values, action_values, action_values)
        if len(self._gammas) > 1 and not self._horizon.needs_short:
            targets[0] = np.nan  # It would only add noise.
        count = max(REPLAY.epochs[0] * len(inputs) // MINIBATCH_SIZE, REPLAY.min_minibatches)
        critic.network.train(inputs, targets.T[:, :, None].astype(np.float32), count)
        self.q.train(states[rows], code_targets[:, :, None].astype(np.float32), count // 2)
        return count * MINIBATCH_SIZE

    def _improve_codes(
        self, codes: Floats, gradients: Floats, guidance: Guidance, override_rate: float
    ) -> Floats:
        """Return a step up the gradient, and toward the advice while that is not overridden."""
        targets = (1 - self._regime.center_pull) * codes + ACTOR.step * _normalize(gradients)
        if guidance.advised is not None:
            offsets = np.nan_to_num(guidance.codec.encode(guidance.advised) - codes)
            targets += ACTOR.advice_pull * (1 - override_rate) * offsets
        low, high = (
            (-1, 1) if guidance.bounds is None else map(guidance.codec.encode, guidance.bounds)
        )
        return np.asarray(targets.clip(low - ACTOR.bound_margin, high + ACTOR.bound_margin))

    def _score_categories(self, inputs: Floats, values: Floats) -> Floats:
        """Return the advantage of a few random categories over those in `inputs`, and else NaN.

        A gradient would mislead, since the critic is only trained at the corners of a one-hot code.
        """
        dimensions = self._sources.codec.vector.column_dimensions
        codes, rows = inputs[:, -len(dimensions) :], np.arange(len(inputs))
        scores = np.where(codes > 0, 0, np.nan)
        for columns in self._rng.integers(len(dimensions), size=(ACTOR.category_trials, len(rows))):
            trial = inputs.copy()
            trial[:, -len(dimensions) :] *= dimensions != dimensions[columns, None]
            trial[rows, columns - len(dimensions)] = 1
            scores[rows, columns] = self._critic.mix_horizons(self._predict_heads(trial)) - values
        return _normalize(scores)


def _normalize(values: Floats) -> Floats:
    return np.asarray(values / (np.sqrt(np.nanmean(np.square(values))) or 1))
