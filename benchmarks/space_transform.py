"""A randomly transformed copy of a task, and the mapping that inverts the transform."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

NOISE_FEATURE_COUNT = 3


class SpaceTransform:
    """Permutes, scales and shifts features, adds noise features, and permutes actions from 1."""

    def __init__(self, feature_count: int, action_count: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.observation_size = feature_count + NOISE_FEATURE_COUNT
        self.feature_indices = rng.permutation(self.observation_size)[:feature_count]
        self.scales = rng.choice([-1, 1], feature_count) * 10 ** rng.uniform(-2, 2, feature_count)
        self.shifts = rng.normal(size=feature_count) * self.scales
        self.action_numbers = 1 + rng.permutation(action_count)

    def transform_states(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        observations = rng.normal(size=(*states.shape[:-1], self.observation_size))
        observations[..., self.feature_indices] = states * self.scales + self.shifts
        return observations

    def build_mapping(
        self, feature_order: np.ndarray | None = None, action_order: np.ndarray | None = None
    ) -> dict[str, Any]:
        """Return the inverse mapping. The two orders, if set, permute its right-hand sides."""
        parameters = zip(self.feature_indices, self.shifts, self.scales, strict=True)
        inverses = [f"(obs[{index}] - {shift}) / {scale}" for index, shift, scale in parameters]
        if feature_order is not None:
            inverses = [inverses[index] for index in feature_order]
        actions = self.action_numbers if action_order is None else self.action_numbers[action_order]
        return {
            "features": {f"obs[{index}]": inverse for index, inverse in enumerate(inverses)},
            "actions": dict(enumerate(actions.tolist())),
        }


class TransformedEnv(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, transform: SpaceTransform) -> None:
        super().__init__(env)
        self._transform = transform
        actions = transform.action_numbers.tolist()
        self._original_actions = {action: index for index, action in enumerate(actions)}
        shape = (transform.observation_size,)
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float64)
        self.action_space = spaces.Discrete(len(actions), start=1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        self._noise_rng = np.random.default_rng(None if seed is None else [seed, 1])
        observation, info = self.env.reset(seed=seed, options=options)
        return self._transform.transform_states(observation, self._noise_rng), info

    def step(self, action: int) -> tuple:
        observation, *rest = self.env.step(self._original_actions[action])
        return self._transform.transform_states(observation, self._noise_rng), *rest
