"""Batch SARSA(λ) with 1-norm support-vector regression, and advice as soft constraints."""

from dataclasses import replace

import numpy as np

from coachable.advice.sources import InitialValues
from coachable.arrays import Bools, Floats, Ints
from coachable.envs.masks import sample_uniform_actions, select_greedy_actions
from coachable.envs.transitions import TransitionBatch
from coachable.learning.outliers import has_rare_rewards
from coachable.learning.protocols import BatchSize
from coachable.learning.svr.advice import AdviceEncoder
from coachable.learning.svr.design import FIRST_FLAG_COLUMN
from coachable.learning.svr.examples import TrainingSet
from coachable.learning.svr.highs import solve_exactly
from coachable.learning.svr.model import LinearQFunction, fit_tile_coder
from coachable.learning.svr.program import NO_ACTION, StateConstraints, SvrProgram
from coachable.learning.svr.settings import SvrSettings
from coachable.learning.svr.solver import solve_approximately
from coachable.learning.svr.tiles import TileCoder
from coachable.learning.targets import compute_lambda_returns
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot
from coachable.storage.validation import CorruptStateError, validate_structure

MAX_STEPS_PER_EPISODE = 1000  # Bounds the size of a batch, because some tasks never terminate.
TIE_TOLERANCE = 1e-3  # Of the value range. Smaller differences are solver error.
ZERO_TOLERANCE = 0.01  # Of the value range. Smaller targets count as zero.
SPARSE_REWARD_FRACTION = 0.25  # Rewards are sparse if fewer of the targets are nonzero.
REFERENCE_EXAMPLE_COUNT = 1000  # At this count, an action's C is independent of `C_sharing`.
MIN_EXAMPLE_COUNT = 10


class SvrLearner:
    """The learner of both papers. `Learner` documents the public methods."""

    def __init__(
        self,
        schema: Schema,
        settings: SvrSettings,
        rng: np.random.Generator,
        initial_values: InitialValues | None = None,
    ) -> None:
        self.schema, self.settings = schema, settings
        self._rng, self._initial_values = rng, initial_values
        self._advice = AdviceEncoder(Guide(schema), settings)
        self._rule_start_episodes: dict[str, int] = {}
        self._examples: TrainingSet | None = None
        self._episode_count = self._step_count = 0
        self._value_range = 1.0
        coder = fit_tile_coder(schema, settings.tiles, np.empty(0))
        shape = len(schema.actions), FIRST_FLAG_COLUMN + coder.column_count
        self.model = LinearQFunction(coder, np.zeros(shape, np.float32))

    def advise(self, guide: Guide) -> None:
        previous_keys, starts = self._advice.rule_keys, self._rule_start_episodes
        self._advice = advice = AdviceEncoder(guide, self.settings)
        if (keys := advice.rule_keys) == previous_keys:
            return
        self._rule_start_episodes = {key: starts.get(key, self._episode_count) for key in keys}
        if (examples := self._examples) is None:
            # Without examples to refit, the advice's weights are added to the current ones.
            model = self.model.reset_flag_weights(advice.flag_count)
            advice_weights = self._fit_model(model.coder).weights
            self.model = replace(model, weights=model.weights + advice_weights)
        else:
            examples = examples.restrict_masks(guide.hard_constraints)
            flags = advice.compute_flags(examples.states)  # Their masks are not stored.
            next_flags = advice.compute_flags(examples.next_states, examples.next_masks)
            self._examples = replace(examples, flags=flags, next_flags=next_flags)
            self.model = self._fit_model(self.model.coder)

    @property
    def flag_nodes(self) -> list[int]:
        """The conditions, in the guide's graph, that are columns of the model."""
        return self._advice.flag_nodes

    @property
    def adds_initial_values(self) -> bool:
        """Initial values count until the first fit, which takes them as targets."""
        return self._initial_values is not None and self._step_count == 0

    def get_batch_size(self) -> BatchSize:
        episodes = self.settings.batch_games
        return BatchSize(episodes * MAX_STEPS_PER_EPISODE, episodes, env_count=min(episodes, 100))

    def values(self, states: Floats, masks: Bools | None = None) -> Floats:
        return self._compute_values(states, self._advice.compute_flags(states, masks))

    def explore(self, states: Floats, masks: Bools) -> Ints:
        values = np.where(masks, self.values(states, masks), -np.inf)
        is_greedy = values >= values.max(axis=1, keepdims=True) - TIE_TOLERANCE * self._value_range
        is_random = self._rng.random((len(states), 1)) < self.settings.epsilon
        return sample_uniform_actions(np.where(is_random, masks, is_greedy), self._rng)

    def update(self, batch: TransitionBatch) -> None:
        settings = self.settings
        finished_count = int((batch.terminated | batch.truncated).sum())
        self._episode_count += finished_count or settings.batch_games
        examples = self._merge_batch(batch)
        examples = replace(examples, targets=self._compute_targets(examples))
        self._step_count += len(batch)
        examples = examples.sample_recent(settings.examples, settings.memory_games, self._rng)
        self._examples = examples
        # Before the first reward, targets are bootstrapped from advice and must not set the scale.
        observed = np.append(examples.rewards, examples.targets[examples.has_fixed_target])
        if observed.any():
            self._value_range = float(np.ptp(np.concatenate([observed, examples.targets, [0]])))
        self.model = self._fit_model(fit_tile_coder(self.schema, settings.tiles, examples.states))

    def get_losses(self) -> dict[str, float]:
        if not (examples := self._examples):
            return {}
        values = self.model.compute_values(examples.states, examples.flags)
        errors = values[np.arange(len(examples)), examples.actions] - examples.targets
        return {"absolute_error": float(np.abs(errors).mean())}

    def revise_reward(self, age: int, reward: float) -> None:
        if (examples := self._examples) is not None:
            rewards = np.where(examples.steps == self._step_count - age, reward, examples.rewards)
            self._examples = replace(examples, rewards=rewards)

    def accepts_demonstration(self) -> bool:
        return True

    def snapshot(self, *, training_state: bool = True) -> Snapshot:
        return {
            "model": self.model.snapshot(),
            "episode_count": self._episode_count,
            "steps": self._step_count,
            "value_range": self._value_range,
            "advice_start_episodes": list(self._rule_start_episodes.items()),
            "examples": self._examples.snapshot() if training_state and self._examples else None,
        }

    def restore(self, snapshot: Snapshot) -> None:
        model = LinearQFunction.restore(snapshot["model"])
        expected, actual = self.model.fixed_sizes, model.fixed_sizes
        if actual != expected:
            raise CorruptStateError(f"model: expected sizes {expected}, got {actual}")
        self.model, self._value_range = model, snapshot["value_range"]
        self._episode_count, self._step_count = snapshot["episode_count"], snapshot["steps"]
        self._rule_start_episodes |= dict(snapshot["advice_start_episodes"])
        if (examples := snapshot["examples"]) is not None:
            actions = range(len(self.schema.actions))
            ranges = {"actions": actions, "next_actions": range(NO_ACTION, len(actions))}
            validate_structure(examples, self._build_empty_set().snapshot(), "examples", **ranges)
            self._examples = TrainingSet(**examples)

    def build_program(self, coder: TileCoder) -> SvrProgram:
        """Return the program for the stored examples and the advice. Draws random samples."""
        examples = self._examples or self._build_empty_set()
        starts = [self._rule_start_episodes[key] for key in self._advice.rule_keys]
        rule_ages = self._episode_count - np.array(starts, np.int64)
        rows, regions = self._advice.build_constraints(
            examples.states, examples.flags, coder, rule_ages, self._value_range, self._rng
        )
        if examples:
            indices, actions = np.arange(len(examples)), examples.actions
            costs = self._compute_c_per_action(examples, coder)[actions]
            if has_rare_rewards(examples.rewards):
                # The 1-norm fits a median, which ignores a rare reward unless it has more weight.
                magnitudes = np.abs(examples.rewards)
                costs *= np.maximum(magnitudes / np.median(magnitudes[magnitudes > 0]), 1)
            data = StateConstraints.from_arrays(indices, actions, examples.targets, costs, costs)
            rows = StateConstraints.concatenate([data, rows])
        design = coder.build_design(examples.states, examples.flags)
        return SvrProgram(design, len(self.schema.actions), self.settings.nu, rows, regions)

    def _build_empty_set(self) -> TrainingSet:
        flags = np.zeros((0, self._advice.flag_count), np.bool_)
        return TrainingSet.from_batch(TransitionBatch.empty(self.schema), flags, flags, 0, 0)

    def _compute_c_per_action(self, examples: TrainingSet, coder: TileCoder) -> Floats:
        settings = self.settings
        feature_count = coder.column_count if settings.count_tiles else len(self.schema.features)
        # Median regression ignores sparse rewards unless C is high enough to fit them one by one,
        # so zero targets do not count towards lowering C while nearly all targets are zero.
        nonzero_fraction = np.mean(np.abs(examples.targets) > ZERO_TOLERANCE * self._value_range)
        counts = np.bincount(examples.actions) * min(1.0, nonzero_fraction / SPARSE_REWARD_FRACTION)
        ratios: Floats = REFERENCE_EXAMPLE_COUNT / counts.clip(MIN_EXAMPLE_COUNT)
        return ratios**settings.C_sharing * settings.compute_c(self._episode_count, feature_count)

    def _fit_model(self, coder: TileCoder) -> LinearQFunction:
        program, tolerance = self.build_program(coder), self.settings.tolerance
        is_exact = self.settings.solver == "highs"
        weights = solve_exactly(program) if is_exact else solve_approximately(program, tolerance)
        return LinearQFunction(coder, weights.astype(np.float32))

    def _compute_values(self, states: Floats, flags: Bools) -> Floats:
        values = self.model.compute_values(states, flags)
        if self._initial_values and self.adds_initial_values:
            values += np.nan_to_num(self._initial_values(states))
        return values

    def _merge_batch(self, batch: TransitionBatch) -> TrainingSet:
        """Return the stored examples, followed by those of `batch`."""
        flags = self._advice.compute_flags(batch.states, batch.masks)
        next_flags = self._advice.compute_flags(batch.next_states, batch.next_masks)
        fixed = batch.demonstration_values
        if self._initial_values and self.adds_initial_values:
            # A batch tries one action per state, so Q₀ supplies temporary targets for the others.
            untried = np.arange(fixed.shape[1]) != batch.actions[:, None]
            fixed = np.where(untried & np.isnan(fixed), self._initial_values(batch.states), fixed)
        counts = self._step_count, self._episode_count
        new = TrainingSet.from_batch(batch, flags, next_flags, *counts).add_fixed_targets(fixed)
        if self._examples is None:
            return new
        if new.has_fixed_target.any():
            return self._examples + new
        return self._examples.drop_fixed_targets(len(batch), self._rng) + new

    def _compute_targets(self, examples: TrainingSet) -> Floats:
        """Return y = (1 − α)·Q + α·G, where G is the λ-return under the current model."""
        settings, rows = self.settings, np.arange(len(examples))
        ages = self._episode_count - examples.episode_counts
        next_values = self._compute_values(examples.next_states, examples.next_flags)
        # SARSA bootstraps from the policy's next action, which is stale in older transitions.
        on_policy = (ages == 0) & (examples.next_actions != NO_ACTION)
        greedy_actions = select_greedy_actions(next_values, examples.next_masks)
        targets = compute_lambda_returns(
            examples.rewards,
            next_values[rows, np.where(on_policy, examples.next_actions, greedy_actions)],
            examples.terminated,
            examples.continues,
            discount=settings.gamma,
            trace_decay=settings.trace * np.exp(-ages / settings.trace_games),
        )
        if settings.alpha < 1:
            values = self._compute_values(examples.states, examples.flags)[rows, examples.actions]
            targets = values + settings.alpha * (targets - values)
        return np.where(examples.has_fixed_target, examples.targets, targets)
