"""A Stable-Baselines3 model as a source: where it acts, and what its rules refer to."""

from dataclasses import replace
from typing import Any

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.envs.contract import list_layers
from coachable.envs.episode_log import History
from coachable.envs.masks import sample_uniform_actions
from coachable.envs.pool import EnvFactory, EnvPool
from coachable.envs.transitions import TransitionBatch
from coachable.envs.vector import call_in_env, has_base_class
from coachable.errors import CoachableError
from coachable.rules.guide import Guide
from coachable.runs import model_env
from coachable.runs.evaluation import build_advice_policy, collect_transitions
from coachable.runs.model_policy import ModelPolicy, list_vec_wrappers
from coachable.runs.model_rollout import ModelRolloutEnv, probe_same_actions
from coachable.runs.naming import find_name_mismatch
from coachable.runs.task import Task
lazy from coachable.deep.sb3_internals import has_raw_observations


class SourceModel:
    """Acts in copies of its environment or, without any, in `task`. `self.task` names the states.

    Args:
        is_own_task: `task` was given as `source_task`, and is not merely the target.
    """

    def __init__(self, model: Any, task: Task, *, is_own_task: bool) -> None:
        if not hasattr(model, "observation_space"):
            raise CoachableError(
                f"expected a Stable-Baselines3 model, got {type(model).__name__}: "
                "give a function from observation to action instead"
            )
        self.task, self._depth, self._has_same_actions = task, 0, True
        self._make_copy: EnvFactory | None = None
        envs = getattr(model, "env", None)
        vec_wrappers, unknown_wrapper = list_vec_wrappers(model)
        if unknown_wrapper and not is_own_task:
            raise _build_error(f"the VecEnv wrapper {unknown_wrapper} cannot be copied")
        if not unknown_wrapper and (copier := call_in_env(envs, model_env.build_env_copier)):
            self._select_layer(copier, is_own_task=is_own_task)
        if self._make_copy is None:
            vec_wrappers = _select_vec_wrappers(model, vec_wrappers, task)
            _validate_wrappers(model, task)
        if not is_own_task and self._make_copy is None:
            _validate_target(model, task)
        has_normalizer = any(has_base_class(item, "VecNormalize") for item in vec_wrappers)
        if not is_own_task and not has_normalizer and _was_normalized(model):
            raise _build_error("the model was trained under VecNormalize, and loaded without it")
        self._policy = ModelPolicy(model, vec_wrappers)

    def collect_labels(
        self, steps: int, seed: int, guide: Guide | None
    ) -> tuple[TransitionBatch, History, Ints]:
        """Roll out `guide`, or else the model. A label is the model's action's index, or -1."""
        rng = np.random.default_rng(seed)
        policy = None if guide is None else build_advice_policy(guide, seed)

        def select_actions(states: Floats, masks: Bools) -> Ints:
            view.mask = masks[0]
            return policy(states, masks) if policy else sample_uniform_actions(masks, rng)

        with self._make_copy() if self._make_copy else self.task.pool.borrow() as env:
            view = ModelRolloutEnv(env, self._depth, self._policy, self._has_same_actions)
            view.follows_model = guide is None
            task = replace(self.task, pool=EnvPool(lambda: view))
            batch, history = collect_transitions(task, select_actions, steps, seed)
        first = task.schema.first_action
        labels = [-1 if label is None else int(label) - first for label in view.labels]
        return batch, history, np.array(labels)

    def _select_layer(self, make_copy: EnvFactory, *, is_own_task: bool) -> None:
        with make_copy() as env:
            depth = model_env.find_matching_depth(env, self.task)
            if is_own_task and (depth is None or not model_env.list_active_wrappers(env)):
                return
            if depth is None:
                depth, spec = model_env.find_named_depth(env), env.unwrapped.spec
                task = Task.create(list_layers(env)[depth])
                self.task = replace(task, name=spec.id if spec else None)
            self._make_copy, self._depth = make_copy, depth
            self._has_same_actions = not depth or probe_same_actions(env, depth)


def _select_vec_wrappers(model: Any, wrappers: list[Any], task: Task) -> list[Any]:
    """Return those of `wrappers` that turn `task`'s observations into the model's."""
    for start, consumer in enumerate([*wrappers, model]):
        if model_env.has_task_shapes(getattr(consumer, "venv", None) or consumer, task):
            return wrappers[start:]
    raise _build_error(f"the model's observations or actions are not those of {task.label}")


def _validate_wrappers(model: Any, task: Task) -> None:
    wrappers = call_in_env(getattr(model, "env", None), model_env.list_active_wrappers)
    if wrappers is None:
        wrappers = getattr(model, "env_wrappers", [])  # The classes of `coachable.deep` save them.
    with task.pool.borrow() as env:
        missing = set(wrappers) - set(model_env.list_active_wrappers(env))
    if missing:
        raise _build_error(f"{task.label} lacks the model's wrappers {sorted(missing)}")


def _validate_target(model: Any, target: Task) -> None:
    """Check what a model without a copyable environment shows of its task."""
    envs = getattr(getattr(model, "env", None), "unwrapped", model)
    if getattr(envs, "closed", False):
        raise _build_error("the model's SubprocVecEnv is closed")
    with target.pool.borrow() as env:
        if envs.observation_space != env.observation_space:
            raise _build_error(f"the model observes {envs.observation_space}, not {target.label}")
    names = getattr(model, "env_names", None)
    if names and (mismatch := find_name_mismatch(names, target.env_names, is_strict=True)):
        raise _build_error(f"the model learned another task than {target.label}: {mismatch}")


def _was_normalized(model: Any) -> bool:
    if getattr(model, "_saved_normalizer", None):
        return bool(model._saved_normalizer.norm_obs)
    return has_base_class(model, "OnPolicyAlgorithm") and has_raw_observations(model)


def _build_error(cause: str) -> CoachableError:
    return CoachableError(
        f"{cause}: give as source_task= an environment with the observations that it was trained on"
    )
