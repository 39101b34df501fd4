"""The Gymnasium environments inside a Stable-Baselines3 `VecEnv`, without importing it."""

import inspect
from collections.abc import Callable
from typing import Any

import cloudpickle

from coachable.envs.contract import Env
from coachable.errors import CoachableError

_WORKER_METHOD = "coachable_call"


def has_base_class(instance: object, *names: str) -> bool:
    return any(base.__name__ in names for base in type(instance).__mro__)


def call_in_env[T](envs: Any, function: Callable[[Env], T], index: int = 0) -> T | None:
    """Return `function(env)`, or None for a `VecEnv` that has no Gymnasium environment to reach.

    `get_attr` is no substitute: a worker exits if the value, such as a spec, holds a lambda.
    """
    envs = getattr(envs, "unwrapped", None)
    if has_base_class(envs, "DummyVecEnv"):
        return function(envs.envs[index])
    if not has_base_class(envs, "SubprocVecEnv") or envs.closed:
        return None
    envs.set_attr(_WORKER_METHOD, _call_in_worker, index)
    (reply,) = envs.env_method(_WORKER_METHOD, cloudpickle.dumps(function), indices=index)
    if isinstance(reply, CoachableError):
        raise reply
    result: T = cloudpickle.loads(reply)
    return result


def _call_in_worker(function: bytes) -> bytes | CoachableError:
    try:
        # No command of the worker passes its environment to a function, so read it from the caller.
        env = inspect.stack(0)[1].frame.f_locals["env"]
        delattr(env, _WORKER_METHOD)
        return bytes(cloudpickle.dumps(cloudpickle.loads(function)(env)))
    except Exception as error:
        return CoachableError(f"a SubprocVecEnv worker raised {error!r}")
