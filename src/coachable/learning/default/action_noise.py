"""Exploration noise on an action's code: correlated in time, and limited by what it costs."""

from dataclasses import dataclass

import numpy as np

from coachable.advice.vector_sources import ActionCodec
from coachable.arrays import Floats
from coachable.learning.default.tuning import NOISE, TARGETS
from coachable.learning.replay_buffer import ReplayBuffer

_SIGNAL_TEST_STEPS = 256


@dataclass
class ActionNoise:
    """Until a reward depends on more than the action, the noise is wide and slow."""

    values: list[float]  # An Ornstein-Uhlenbeck process with unit variance.
    informative_steps: int = 0  # Since that first reward.
    is_searching: bool = False
    curvature: float = 0.0  # The loss in value, in stds, per mean squared change of the code.

    def advance(self, rng: np.random.Generator) -> None:
        correlation = NOISE.correlations[self.is_searching]
        changes = rng.normal(0, (1 - correlation**2) ** 0.5, len(self.values))
        self.values = (correlation * np.array(self.values) + changes).tolist()

    def sample(self, codes: Floats, codec: ActionCodec, rng: np.random.Generator) -> Floats:
        """Return what to add to `codes`. Rows after the first belong to other episodes."""
        noise = np.vstack([self.values, rng.normal(size=(len(codes) - 1, codes.shape[1]))])
        if self.is_searching:
            return np.asarray(noise - codes)
        min_std, max_std = NOISE.stds
        std = max(max_std / (1 + self.informative_steps / NOISE.halving_steps), min_std)
        if codec.vector.is_categorical:
            return np.asarray(NOISE.categorical_factor * std * noise)
        affordable_std = (NOISE.max_cost / self.curvature) ** 0.5 if self.curvature > 0 else std
        return np.asarray(min(std, affordable_std) * noise)

    def record_steps(self, step_count: int, buffer: ReplayBuffer, codec: ActionCodec) -> None:
        if not self.informative_steps:
            sample = buffer.get_latest(max(_SIGNAL_TEST_STEPS, step_count))
            codes = codec.encode(sample.actions)
            design = np.column_stack([codes, codes**2, np.abs(codes), np.ones(len(codes))])
            errors = sample.rewards - design @ np.linalg.lstsq(design, sample.rewards)[0]
            # An episode's end is information too, even under a constant reward.
            has_signal = (
                np.abs(errors).max() > NOISE.signal_tolerance * np.abs(sample.rewards).max()
            )
            self.is_searching = not (has_signal or sample.terminated.any())
        self.informative_steps += step_count * (not self.is_searching)

    def record_costs(self, gaps: Floats, deviations: Floats, value_std: float) -> None:
        """Account for the value `gaps` of actions whose codes deviate from the policy's."""
        if scale := value_std * float(np.square(deviations).mean()):
            self.curvature += TARGETS.smoothing * (float(gaps.mean()) / scale - self.curvature)
