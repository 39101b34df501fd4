"""Detecting that other code has used a shared environment, which invalidates our episode."""

from typing import Any

from gymnasium.vector import VectorEnv

from coachable.envs.contract import Env

_METHODS = ("reset", "step")


class UsageMonitor:
    """Intercepts the next `reset` or `step` of the innermost environment, and then detaches."""

    def __init__(self, env: Env | VectorEnv[Any, Any, Any]) -> None:
        self._was_used = False
        self._env = env.unwrapped
        attributes = vars(self._env)
        self._shadowed = {name: attributes[name] for name in _METHODS if name in attributes}
        # Bound methods, unlike closures, follow the environment through `deepcopy` and `pickle`.
        attributes.update(reset=self.reset, step=self.step)

    def detach(self) -> bool:
        """Restore the environment's methods, and return whether either was called."""
        attributes = vars(self._env)
        for name in _METHODS:
            if attributes.get(name) == getattr(self, name):
                del attributes[name]
                if name in self._shadowed:
                    attributes[name] = self._shadowed[name]
        return self._was_used

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        return self._record_use().reset(*args, **kwargs)

    def step(self, *args: Any, **kwargs: Any) -> Any:
        return self._record_use().step(*args, **kwargs)

    def _record_use(self) -> Any:
        self._was_used = True
        self.detach()
        return self._env
