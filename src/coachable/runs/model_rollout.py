"""A source model that acts through its own wrappers, observed at one layer inside them."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from coachable.arrays import Bools
from coachable.envs.contract import Env, list_layers
from coachable.envs.masks import MASK_KEYS, MASK_METHOD, intersect_masks, read_mask_method
from coachable.envs.seeding import GlobalRngScope
from coachable.runs.model_policy import ModelPolicy

_PROBE_STEPS = 50


class _LayerTap(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Records what passes through `env`'s layer at `depth`. It is inserted, so `env` is a copy."""

    def __init__(self, env: Env, depth: int) -> None:
        layers: list[Any] = list_layers(env)
        super().__init__(layers[depth])
        if depth:
            layers[depth - 1].env = self
        self.outermost = env if depth else self
        self._actions: list[Any] = []
        self._replace_action: Callable[[Any], Any] | None = None

    def reset(self, **kwargs: Any) -> Any:
        self.observation, self.info = self.env.reset(**kwargs)
        return self.observation, self.info

    def step(self, action: Any) -> Any:
        if self._replace_action is not None:
            self._actions.append(action)
            action = self._replace_action(action)
        result = self.env.step(action)
        self.observation, *_, self.info = result
        return result

    def step_outermost(self, action: Any, replace_action: Callable[[Any], Any]) -> tuple[Any, Any]:
        """Return the step's result, and the action that arrived at this layer, if any did."""
        self._actions, self._replace_action = [], replace_action
        result = self.outermost.step(action)
        self._replace_action = None
        return result, next(iter(self._actions), None)


def probe_same_actions(env: Env, depth: int) -> bool:
    """Return whether the wrappers above `depth` pass each action on unchanged."""
    tap, rng = _LayerTap(env, depth), np.random.default_rng(0)
    if env.action_space != tap.action_space:
        return False

    def sample_action(layer: Any, info: Any) -> Any:
        return layer.action_space.start + rng.choice(np.flatnonzero(_read_mask(layer, info)))

    def keep_allowed(action: Any) -> Any:
        is_allowed = _read_mask(tap, tap.info)[action - tap.action_space.start]  # type: ignore[attr-defined]
        return action if is_allowed else sample_action(tap, tap.info)

    has_ended = True
    with GlobalRngScope(0):
        for seed in range(_PROBE_STEPS):
            if has_ended:
                _, info = tap.outermost.reset(seed=seed)
            action = sample_action(env, info)
            (_, _, *flags, info), arrived = tap.step_outermost(action, keep_allowed)
            if arrived != action:
                return False
            has_ended = any(flags)
    return True


class ModelRolloutEnv(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Has the spaces of `env`'s layer at `depth`, and asks the model at every step.

    Attributes:
        follows_model: Take the model's action, and the one given to `step` only if that is masked.
        mask: The actions that the layer allows now. The caller sets it before each step.
        labels: The model's action at the layer in each step, or None if a wrapper withheld it.
    """

    follows_model: bool
    mask: Bools

    def __init__(self, env: Env, depth: int, policy: ModelPolicy, has_same_actions: bool) -> None:
        self._tap = _LayerTap(env, depth)
        super().__init__(self._tap.outermost)
        self.observation_space = self._tap.observation_space
        self.action_space: Any = self._tap.action_space
        self._policy, self._has_same_actions = policy, has_same_actions
        self.labels: list[Any] = []

    def action_masks(self) -> Any:
        masks = [_read_mask(self._tap, self._tap.info)]
        if self._has_same_actions:
            masks.append(_read_mask(self.env, self._info))
        return intersect_masks(masks, self.action_space.n)[0]

    def reset(self, **kwargs: Any) -> Any:
        self._policy.reset()
        self._observation, self._info = self.env.reset(**kwargs)
        return self._tap.observation, {}

    def step(self, action: Any) -> Any:
        def select_action(label: Any) -> Any:
            is_allowed = self.follows_model and self.mask[label - self.action_space.start]
            return label if is_allowed else action

        if self._has_same_actions:
            # A wrapper may observe the last action, so it gets the one that is taken.
            label = self._policy.select_action(self._observation, self.mask)
            result = self.env.step(select_action(label))
        else:
            is_discrete = isinstance(self.env.action_space, gymnasium.spaces.Discrete)
            mask = _read_mask(self.env, self._info) if is_discrete else None
            proposal = self._policy.select_action(self._observation, mask)
            result, label = self._tap.step_outermost(proposal, select_action)
        self.labels.append(label)
        self._observation, *outcome, self._info = result
        return self._tap.observation, *outcome, {}


def _read_mask(env: Any, info: Any) -> Bools:
    """Return the mask of `info` and of the method. One of another size is another layer's."""
    masks = [info.get(key) for key in MASK_KEYS]
    if env.has_wrapper_attr(MASK_METHOD):
        masks.append(read_mask_method(env))
    size = env.action_space.n
    fitting = [mask for mask in masks if mask is not None and np.size(mask) == size]
    mask: Bools = intersect_masks([np.ones(size, np.bool_), *fitting], size)[0]
    return mask
