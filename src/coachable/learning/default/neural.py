"""Exploration with a neural Q-function, and fitting it to the replay buffer."""

from dataclasses import asdict

import numpy as np
from pydantic import TypeAdapter

from coachable.advice.controller import Round
from coachable.advice.returns import ReturnNoise
from coachable.advice.reward_statistics import RewardStatistics
from coachable.advice.sources import Ranks
from coachable.arrays import Float32s, Floats, Ints
from coachable.envs.masks import select_greedy_actions
from coachable.envs.transitions import Transition, TransitionBatch
from coachable.learning.default import curiosity, pruning
from coachable.learning.default.horizon import HorizonSelector
from coachable.learning.default.neural_q import NeuralQ
from coachable.learning.default.q_model import AdviceHooks, QEstimate
from coachable.learning.default.repeats import RepeatCounter
from coachable.learning.default.settings import DefaultSettings
from coachable.learning.default.tuning import EXPLORATION, REPLAY, TARGETS
from coachable.learning.default.value_targets import MIN_STD, ValueTargets
from coachable.learning.default.view_targets import (
    PooledFit,
    RowTargets,
    assign_pooled_targets,
    assign_targets,
)
from coachable.learning.default.visits import VisitCounter
from coachable.learning.replay_buffer import ReplayBuffer, ReplaySample
from coachable.nn.network import MINIBATCH_SIZE
from coachable.nn.objects import ObjectViews
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot

_SHORT_HEAD, _NOVELTY_HEAD = 0, -1
_MAX_SCALING_ROWS = 200_000


class NeuralModel:
    def __init__(
        self,
        schema: Schema,
        settings: DefaultSettings,
        rewards: RewardStatistics,
        rng: np.random.Generator,
    ) -> None:
        self._settings, self._rewards, self._rng = settings, rewards, rng
        self._gammas = np.array(TARGETS.gammas if settings.gamma is None else [settings.gamma])
        self._views = ObjectViews(schema, share_weights=settings.share_weights)
        self.q = NeuralQ(self._views, len(self._gammas), rng)
        self._targets = ValueTargets(self.q, self._gammas, rewards, TARGETS)
        self._visits = VisitCounter(self._views.schema)
        self._repeats = RepeatCounter(len(schema.actions), rewards)
        self._horizon, self._intrinsic = HorizonSelector(), curiosity.IntrinsicScale()
        self._noise_scores = np.ones(self._views.identity_inputs.start)
        self._pending_replays = self._next_rescale_step = 0.0

    @property
    def td_error(self) -> float:
        return self._get_scales(self.q.horizon_weights)[1]

    def estimate(self, states: Floats, ranks: Ranks) -> QEstimate:
        inputs = self._views.encode(states)
        outputs, novelty = self.q.predict(inputs, ranks)[0], self._compute_novelty(inputs)
        weights = self._get_horizon_weights(self._horizon.is_long != self._horizon.is_probing)
        values = self.q.mix_horizons(self.q.decode(outputs), weights)
        repeats = self._repeats.get_counts(states)
        return QEstimate(values, self._compute_bonus(values, outputs, novelty, weights, repeats))

    def compute_td_errors(self, sample: ReplaySample, ranks: Ranks) -> tuple[Floats, Floats]:
        q = self.q
        heads = q.decode(q.predict(self._views.encode(sample.states), ranks)[0])
        greedy = select_greedy_actions(values := q.mix_horizons(heads), sample.masks)
        pairs = zip(heads, self._gammas, strict=True)
        errors = np.array([sample.compute_td_errors(head, greedy, gamma) for head, gamma in pairs])
        return values, q.mix_horizons(errors)

    def observe(self, step: Transition) -> None:
        self._repeats.add(step)

    def record_round(self, finished: Round, noise: ReturnNoise) -> None:
        self._horizon.update(finished.returns, noise)

    def fit(self, batch: TransitionBatch, buffer: ReplayBuffer, advice: AdviceHooks) -> None:
        self._horizon.set_prior(self._rewards)
        self.q.horizon_weights = self._get_horizon_weights(self._horizon.is_long)
        self._update_gate_scale(advice.override_rate)
        self._intrinsic.update(batch, self._rewards)
        self._add_visits(batch.states, batch.actions)
        if buffer.total_steps >= self._next_rescale_step:
            self._rescale_inputs(buffer)
        if not self.q.stds.any():
            self._initialize(buffer, advice)
        self._pending_replays += len(batch) * self._compute_replay_ratio(buffer.total_steps)
        while self._pending_replays > 0:
            self._pending_replays -= self._fit_sample(buffer.sample(self._rng), advice, len(buffer))

    def snapshot(self, *, training_state: bool) -> Snapshot:
        return {
            "q": self.q.snapshot(training_state=training_state),
            "visits": self._visits.snapshot(),
            "horizon": asdict(self._horizon),
            "intrinsic": asdict(self._intrinsic),
            "noise_scores": self._noise_scores,
            "errors": self._targets.errors,
            "pending_replays": self._pending_replays,
            "next_rescale_step": self._next_rescale_step,
        }

    def restore(self, snapshot: Snapshot) -> None:
        self.q.restore(snapshot["q"])
        self._visits.restore(snapshot["visits"])
        self._horizon = TypeAdapter(HorizonSelector).validate_python(snapshot["horizon"])
        self._intrinsic = curiosity.IntrinsicScale(**snapshot["intrinsic"])
        self._noise_scores, self._targets.errors = snapshot["noise_scores"], snapshot["errors"]
        self._pending_replays = snapshot["pending_replays"]
        self._next_rescale_step = snapshot["next_rescale_step"]

    def _get_horizon_weights(self, is_long: bool) -> Floats:
        # More data supports a longer horizon, so the short one lengthens too.
        mix = min(self._rewards.step_count / TARGETS.horizon_growth_steps, 0.5)
        weight = 1.0 if is_long else max(mix, TARGETS.short_horizon_mix)
        return np.array([1 - weight, weight] if len(self._gammas) > 1 else [1.0])

    def _get_scales(self, horizon_weights: Floats) -> tuple[float, float]:
        """Return the std of the values, and that of their errors."""
        std = float(horizon_weights @ self.q.stds) or MIN_STD
        return std, float(horizon_weights @ self._targets.errors)

    def _compute_noise_level(self) -> float:
        """Return 0 if the network explains the returns, and 1 if their noise is high."""
        std, noise = self._get_scales(self.q.horizon_weights)
        # An untrained network explains nothing, whatever the task.
        maturity = self._rewards.step_count / EXPLORATION.epsilon_halving_steps
        return min((noise / std) ** 2 / TARGETS.high_noise_fraction, maturity**2, 1)

    def _compute_replay_ratio(self, step_count: int) -> float:
        """Early replays speed up value propagation, but they overfit noisy returns."""
        noise_level = self._compute_noise_level()
        # Varying rewards suggest some noise even where it is small beside the values.
        min_noise_level = min(self._intrinsic.reward_change_rate, 0.5)
        max_factor = REPLAY.noise_factor ** (1 - 2 * max(noise_level, min_noise_level))
        factor = min((REPLAY.decay_start_step / step_count) ** 0.5, max_factor)
        min_ratio, ratio = REPLAY.ratios
        return float(max(ratio * factor, min_ratio) * self._settings.effort)

    def _update_gate_scale(self, override_rate: float) -> None:
        """Show the advice to a network that cannot match it alone. Others learn faster without."""
        # Noise hides a rule's sharp boundaries, unless shared weights pool the objects' evidence.
        noise_scale = self._compute_noise_level() ** 2 if self._views.view_count == 1 else 0
        scale = max(1 - 2 * override_rate, noise_scale)
        self.q.gate_scale += TARGETS.smoothing * (scale - self.q.gate_scale)

    def _add_visits(self, states: Floats, actions: Ints) -> None:
        self._visits.add(self._views.encode(states, actions), self._views.output_indices[actions])

    def _compute_novelty(self, inputs: Floats) -> Floats:
        return self._views.gather(self._visits.compute_novelty(inputs))

    def _compute_bonus(
        self,
        values: Floats,
        outputs: Float32s,
        novelty: Floats,
        horizon_weights: Floats,
        repeats: Floats | float = 0.0,
    ) -> Floats:
        (std, noise), multiplier = self._get_scales(horizon_weights), self._settings.curiosity
        intrinsic_q = curiosity.compute_intrinsic_q(outputs[:, _NOVELTY_HEAD], novelty)
        if self._rewards.is_survival_task:
            max_value = self._rewards.maximum * horizon_weights @ (1 / (1 - self._gammas))
            shortfalls = max_value - values.max(axis=1, keepdims=True)
            shortfalls = shortfalls if self._rewards.has_terminated else np.full(1, std)
            return intrinsic_q * curiosity.compute_survival_coefficients(
                shortfalls, std, multiplier
            )
        intrinsic_q -= EXPLORATION.repeat_penalty * repeats
        bonus = self._intrinsic.compute_coefficient(std, noise, self._rewards) * intrinsic_q
        return multiplier * (bonus + noise * curiosity.compute_untried_action_bonus(novelty))

    def _initialize(self, buffer: ReplayBuffer, advice: AdviceHooks) -> None:
        self.q.means = np.array(list(map(buffer.compute_constant_value, self._gammas)))
        is_advised = advice.compute_ranks(buffer.get_latest(len(buffer))).any()
        if is_advised and not self._rewards.is_survival_task:
            # From 0, future novelty would rise first for the advised actions, and favor them.
            self.q.network.initialize_head(len(self._gammas), EXPLORATION.discount)

    def _rescale_inputs(self, buffer: ReplayBuffer) -> None:
        """Refit the input scale, the noise scores and the visit counts to the stored states."""
        network, views = self.q.network, self._views
        rows = slice(0, len(buffer), 1 + len(buffer) * views.view_count // _MAX_SCALING_ROWS)
        inputs = views.encode(buffer.states[rows])
        network.fit_input_scale(inputs)
        deltas = (views.encode(buffer.next_states[rows]) - inputs) / network.stds
        self._noise_scores = pruning.compute_noise_scores(deltas[:, : views.identity_inputs.start])
        importances = network.compute_feature_importances() * (np.ptp(inputs, axis=0) > 0)
        self._visits.resample_grids(network.means, network.stds, importances, self._rng)
        self._add_visits(buffer.states[: len(buffer)], buffer.actions[: len(buffer)])
        self._next_rescale_step = buffer.total_steps + REPLAY.growth_between_rescales * len(buffer)

    def _fit_sample(self, sample: ReplaySample, advice: AdviceHooks, buffer_size: int) -> int:
        """Train on one sample, and return the number of replayed steps."""
        q, ranks = self.q, advice.compute_ranks(sample)
        inputs = self._views.encode(sample.states)
        (rows, targets), errors = self._compute_targets(sample, inputs, ranks, advice)
        std, noise = self._get_scales(q.horizon_weights)
        lasso = pruning.compute_lasso_penalties(
            q.network.compute_feature_importances(),
            self._noise_scores,
            (noise / std) ** 2,
            buffer_size,
            is_pooled=self._views.view_count > 1,
        )
        lasso[self._views.identity_inputs] *= pruning.compute_identity_factor(
            errors, self._views.view_indices[sample.actions]
        )
        replay_count = REPLAY.epochs[self._views.view_count > 1] * len(sample.actions)
        minibatch_count = max(replay_count // MINIBATCH_SIZE, REPLAY.min_minibatches)
        # Fast averaging propagates early values sooner. Slow averaging removes more noise.
        noise_level = max(self._compute_noise_level(), self._intrinsic.reward_change_rate)
        slowness = max(noise_level, buffer_size / REPLAY.decay_start_step)
        q.network.averaging_rate = float(np.interp(slowness, (0, 1), REPLAY.averaging_rates))
        q.network.train(inputs[rows], targets, minibatch_count, lasso, q.build_flags(ranks)[rows])
        return minibatch_count * MINIBATCH_SIZE

    def _compute_targets(
        self, sample: ReplaySample, inputs: Floats, ranks: Ranks, advice: AdviceHooks
    ) -> tuple[RowTargets, Floats]:
        """Also return each step's error."""
        q, stds = self.q, self.q.stds
        (outputs, pooled_terms), novelty = q.predict(inputs, ranks), self._compute_novelty(inputs)
        values = q.mix_horizons(heads := q.decode(outputs))
        bonus = self._compute_bonus(values, outputs, novelty, q.horizon_weights)
        scores = advice.compute_scores(sample, ranks, QEstimate(values, bonus))
        greedy, steps = select_greedy_actions(scores, sample.masks), np.arange(len(sample.actions))
        value_targets, errors = self._targets.compute(
            sample,
            heads[:, np.arange(len(greedy)), greedy],
            heads[:, steps, sample.actions],
            heads[:, steps].max(axis=2),
        )
        step_errors = q.mix_horizons(errors)
        if len(self._gammas) > 1 and not self._horizon.needs_short:
            value_targets[_SHORT_HEAD] = errors[_SHORT_HEAD] = np.nan  # It would only add noise.
        novelty_targets = curiosity.compute_future_novelty_targets(
            sample, outputs[:, _NOVELTY_HEAD], novelty, values + bonus
        )
        targets = np.column_stack([*value_targets, novelty_targets])
        if self._views.view_count == 1:
            return assign_targets(self._views, sample.actions, targets), step_errors
        pooled = PooledFit(
            pooled_terms * (stds / q.stds),
            errors.T,
            min(self._intrinsic.reward_change_rate / TARGETS.additive_change_rate, 1),
        )
        assigned = assign_pooled_targets(self._views, sample.actions, targets, pooled, self._rng)
        return assigned, step_errors
