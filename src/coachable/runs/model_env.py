"""The environment that a source model trained on, and the layer of it that a task describes."""

import contextlib
import functools
import io
import pickle
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from coachable.envs.contract import Env, list_layers
from coachable.envs.pool import EnvFactory
from coachable.envs.vector import has_base_class
from coachable.errors import CoachableError
from coachable.rules.schema import Schema
from coachable.runs.evaluation import PolicyRollout, build_named_policy
from coachable.runs.naming import find_env_names
from coachable.runs.task import Task

_OUTPUT_WRAPPERS = "Monitor", "RecordVideo", "HumanRendering", "RenderCollection"
_PASSIVE_WRAPPERS = (
    *_OUTPUT_WRAPPERS,
    *("OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "TimeLimit"),
    *("RewardWrapper", "NormalizeReward"),
)
_PROBE_EPISODES, _PROBE_STEPS = 3, 30


def list_active_wrappers(env: Env) -> list[str]:
    """Return the class names of the wrappers that may change observations or actions."""
    wrappers = list_layers(env)[:-1]
    return [
        type(item).__name__ for item in wrappers if not has_base_class(item, *_PASSIVE_WRAPPERS)
    ]


class _EnvPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Unlike `deepcopy`, it copies a closure that refers to the environment."""

    def __init__(self, file: io.BytesIO, remade_env: Env | None) -> None:
        super().__init__(file)
        self._remade_env = remade_env
        self.classes: list[type] = []

    def persistent_id(self, item: Any) -> int | None:
        # Unpickling a script's class would replace the methods of the original.
        if not isinstance(item, type):
            return None
        self.classes.append(item)
        return len(self.classes) - 1

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, gymnasium.Wrapper) and has_base_class(item, *_OUTPUT_WRAPPERS):
            return list.pop, ([item.env],)
        if self._remade_env is not None and item is self._remade_env:
            return _make_unwrapped, (item.spec,)
        return super().reducer_override(item)


def _make_unwrapped(spec: EnvSpec) -> Env:
    return gymnasium.make(spec).unwrapped


def build_env_copier(env: Env) -> EnvFactory | None:
    """Return a factory of copies that write no file and open no window, or None if none can be."""
    # A base environment that holds a window or a lock is made again from its spec.
    for remade_env in (None, env.unwrapped):
        with contextlib.suppress(Exception):  # A `__reduce__` may raise anything.
            pickler = _EnvPickler(file := io.BytesIO(), remade_env)
            pickler.dump((env, env.unwrapped.spec))
            copier = functools.partial(_load_copy, file.getvalue(), pickler.classes)
            copier().close()
            return copier
    return None


def _load_copy(data: bytes, classes: list[type]) -> Env:
    unpickler: Any = pickle.Unpickler(io.BytesIO(data))
    unpickler.persistent_load = classes.__getitem__
    loaded: tuple[Env, EnvSpec | None] = unpickler.load()
    env, spec = loaded
    vars(env.unwrapped).update(spec=spec, render_mode=None)  # `EzPickle` drops the spec.
    for layer in list_layers(env):
        if isinstance(layer, gymnasium.wrappers.NormalizeObservation):
            layer.update_running_mean = False
    return env


def find_matching_depth(env: Env, task: Task) -> int | None:
    """Return the index of `env`'s outermost layer that has `task`'s features and actions."""
    candidates = {
        depth: layer for depth, layer in enumerate(list_layers(env)) if _fits_task(layer, task)
    }
    for depth, layer in candidates.items():
        if _has_same_trajectory(layer, task):
            return depth
    with task.pool.borrow() as other:
        wrappers = list_active_wrappers(other)
    if not candidates or not _has_same_origin(env.unwrapped, other.unwrapped):
        return None
    # The base environments may differ in an option, or be random beyond their seed.
    # Running statistics differ between instances, although their features mean the same.
    is_repeatable = bool(wrappers) and "NormalizeObservation" not in wrappers
    if not (is_repeatable and _has_same_base_trajectory(env, other)):
        for depth, layer in candidates.items():
            if list_active_wrappers(layer) == wrappers:
                return depth
    raise CoachableError(
        f"the wrappers of {task.label}, {wrappers}, do not give the observations and actions of "
        f"the model's, {list_active_wrappers(env)}: give the model's task as source_task="
    )


def find_named_depth(env: Env) -> int:
    """Return the index of the layer whose features a mapping refers to."""
    layers = list_layers(env)
    for depth, layer in enumerate(layers):
        if isinstance(getattr(layer, "schema", None), Schema):
            return depth
    if (wrappers := list_active_wrappers(env)) and find_env_names(layers[-1]) is None:
        raise CoachableError(
            f"the model's task has the wrappers {wrappers}, and no names that say which "
            "observations the rules should refer to: give it again as source_task="
        )
    return len(layers) - 1


def has_task_shapes(env: Any, task: Task) -> bool:
    """Return whether the spaces of `env`, or of a model, have the shapes of `task`'s."""
    task_shapes = {leaf.path: leaf.shape for leaf in task.codec.parts}
    with contextlib.suppress(CoachableError):
        leaves = task.codec.from_space(env.observation_space).parts
        if {leaf.path: leaf.shape for leaf in leaves} == task_shapes:
            return getattr(env.action_space, "n", 0) == len(task.schema.actions)
    return False


def _fits_task(env: Env, task: Task) -> bool:
    with contextlib.suppress(CoachableError):
        return has_task_shapes(env, task) and bool(task.with_environment(env))
    return False


def _has_same_origin(env: Env, other: Env) -> bool:
    if env.spec and other.spec:
        return env.spec.id == other.spec.id
    return isinstance(env, type(other)) or isinstance(other, type(env))


def _has_same_base_trajectory(env: Env, other: Env) -> bool:
    with contextlib.suppress(CoachableError):  # A base environment may have unsupported spaces.
        return _has_same_trajectory(env.unwrapped, Task.create(other.unwrapped))
    return False


def _has_same_trajectory(env: Env, task: Task) -> bool:
    """Return whether the same seeds and actions give the same observations in both."""
    policy = build_named_policy("random", task, 0)
    with PolicyRollout.open(task, policy, 0) as rollout:
        episodes = [list(rollout.run_episode(_PROBE_STEPS)) for _ in range(_PROBE_EPISODES)]
    with PolicyRollout.open(task, policy, 0, env) as replay:
        for episode in episodes:
            replay.slot.reset()
            for step in episode:
                if not np.array_equal(replay.slot.state, step.state):
                    return False
                if not replay.slot.mask[step.action]:
                    break
                replay.slot.step(step.action)
                if not replay.slot.is_active:
                    break
    return True
