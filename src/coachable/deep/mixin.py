"""What `advice=` adds to any Stable-Baselines3 algorithm."""

import io
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from stable_baselines3.common.utils import check_for_correct_spaces
from stable_baselines3.common.vec_env import VecEnv

from coachable.advice.sources import AdviceSources
from coachable.arrays import Actions, Bools, Floats
from coachable.deep import legacy
from coachable.deep.advice_state import AdviceState
from coachable.deep.masks import MaskMixin
from coachable.deep.observations import (
    attach_stub_env,
    build_task,
    expand_clipped,
    find_vec_env_schema,
    flatten_observations,
    unnormalize_states,
)
from coachable.deep.recorder import TransitionRecorder, find_truncations
from coachable.deep.sb3_internals import SETUP_KEYWORD
from coachable.envs.transitions import TransitionBatch
from coachable.envs.vector import call_in_env
from coachable.errors import CoachableError
from coachable.rules.guide import AdviceSource, Guide
from coachable.rules.hard_constraints import HardConstraints
from coachable.runs import advice_inputs
from coachable.runs.advice_inputs import AdviceLike, NamedFunction, parse_advice_inputs
from coachable.runs.model_env import list_active_wrappers
from coachable.runs.naming import EnvNames, SchemaLike, find_name_mismatch, list_names
from coachable.runs.task import Task
from coachable.storage.archive import Snapshot, read_archive, write_archive
from coachable.storage.validation import catch_corruption, validate_keys

_AS_SAVED: Any = object()
_ARCHIVE_KIND = "advice state"
_MAX_LOGGED_RULES = 20
_ALL_ACTIONS = np.ones((1, 1), np.bool_)  # A mask that broadcasts.


class AdviceMixin(MaskMixin):
    """Precedes the algorithm in a class's bases. Without advice or masks it changes nothing."""

    gamma: float
    _latest_observations: Any = None  # Raw. `last_observations` is stale after a stopped rollout.
    counter_names: ClassVar[tuple[str, ...]] = ()  # Attributes that are saved with the advice.
    unsaved_attributes: ClassVar[tuple[str, ...]] = (
        "advice",
        "schema",
        "advice_state",
        "advice_task",
        "_latest_observations",
        "_function_names",
        "_saved_function_names",
    )

    def __init__(
        self, *args: Any, advice: AdviceLike = None, schema: SchemaLike | None = None, **kwargs: Any
    ) -> None:
        # `load` builds an empty model, and then sets the saved attributes and its own keywords.
        is_loading = advice is None and not kwargs.get(SETUP_KEYWORD, True)
        self.advice: AdviceLike = _AS_SAVED if is_loading else advice
        self.schema = schema
        self.advice_state: AdviceState | None = None
        self._advice_archive: bytes | None = None
        self._advice_functions: list[Any] = []
        self._function_names: dict[object, str] = {}
        self.env_names: EnvNames = {}  # Those of the training environment.
        self.env_wrappers: list[str] = []  # For `transfer`, once there is no environment.
        self._saved_function_names: dict[object, str] = {}  # By code object.
        super().__init__(*args, **kwargs)

    def set_advice(self, advice: AdviceLike) -> None:
        """Replace the advice, also from a callback. An unchanged rule keeps its trust."""
        inputs = parse_advice_inputs(advice)
        for function in (item.function for item in inputs if isinstance(item, NamedFunction)):
            if name := self._saved_function_names.get(_get_code(function)):
                self._function_names.setdefault(function, name)
        inputs = advice_inputs.assign_unique_names(inputs, self._function_names)
        if self.advice_state is None and inputs:
            self._create_advice_state(build_task(self, self.normalizer, self.schema))
        if self.advice_state is not None:
            guide = Guide(
                self.advice_task.schema, advice_inputs.bind_advice(inputs, self.advice_task)
            )
            self.advice_state.sources.set_guide(guide)
            self.advice_state.sync_sources()
        self.advice = inputs

    @property
    def hard_constraints(self) -> HardConstraints | None:
        state = self.advice_state
        return None if state is None else state.sources.guide.hard_constraints or None

    @property
    def advice_sources(self) -> Sequence[AdviceSource]:
        return () if self.advice_state is None else self.advice_state.sources.guide.sources

    def record_masks(self, observations: Any, infos: Sequence[Any], starts: Bools) -> None:
        super().record_masks(observations, infos, starts)
        normalizer = self.get_vec_normalize_env()
        self._latest_observations = normalizer.old_obs if normalizer else observations
        if self.advice_state and (guide := self.advice_state.sources.guide).is_stateful:
            guide.consult(self._get_current_states(observations), range(self.n_envs), starts)

    def consult_for_prediction(self, observation: Any, episode_start: Any) -> None:
        """Advice that keeps state is copied for this, since a callback may predict in training."""
        if self.advice_state and (guide := self.advice_state.sources.guide).is_stateful:
            states = self._compute_raw_states(observation)
            starts = np.broadcast_to(np.asarray(episode_start, np.bool_), len(states))
            guide.consult(states, range(self.n_envs, self.n_envs + len(states)), starts)

    def read_current_masks(self, *, is_decision: bool = True) -> Bools | None:
        """Unless `is_decision`, the masks are only stored, so no action need remain."""
        masks = super().read_current_masks()
        if not (constraints := self.hard_constraints):
            return masks
        if self._latest_observations is None:
            states = self._get_current_states(self.last_observations)
        else:
            states = flatten_observations(self.advice_task.codec, self._latest_observations)
        restrict = constraints.restrict_masks if is_decision else constraints.restrict_stored_masks
        return restrict(states, self.fill_masks(masks))

    def read_terminal_mask(self, info: Any) -> Bools | None:
        mask = super().read_terminal_mask(info)
        if not (constraints := self.hard_constraints):
            return mask
        states = self._compute_raw_states(info["terminal_observation"])
        return constraints.restrict_stored_masks(states, _ALL_ACTIONS if mask is None else mask)

    def build_predict_masks(self, observation: Any, *masks: Any) -> Bools | None:
        allowed = super().build_predict_masks(observation, *masks)
        if not (constraints := self.hard_constraints):
            return allowed
        states = self._compute_raw_states(observation)
        allowed = constraints.restrict_masks(states, _ALL_ACTIONS if allowed is None else allowed)
        if (normalizer := self.normalizer) and normalizer.norm_obs:
            limits = self._compute_raw_states(expand_clipped(observation, normalizer))
            for row in np.flatnonzero((limits != states).any(axis=1)):
                bounds = np.sort([states[row], limits[row]], axis=0)
                allowed[row] = constraints.restrict_for_range(bounds[0], bounds[1], allowed[row])
        return allowed

    def trust(self) -> dict[str, float]:
        """Return each rule's trust by its text: initially 1, and 0 once it is dropped."""
        if self.advice_state is None:
            return {}
        trust = self.advice_state.trust
        return {rule.text: trust[rule.key] for rule in self.advice_state.sources.rules}

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Save the model with its advice, the advice's state and any `VecNormalize` statistics."""
        if normalizer := self.normalizer:
            attach_stub_env(normalizer)
        self._saved_normalizer = normalizer
        if self.advice_state is not None:
            write_archive(file := io.BytesIO(), _ARCHIVE_KIND, self._snapshot_advice_state())
            self._advice_archive = file.getvalue()
            inputs = parse_advice_inputs(self.advice)
            self._advice_functions = [x.function for x in inputs if isinstance(x, NamedFunction)]
        super().save(*args, **kwargs)

    @classmethod
    def load(
        cls,
        path: Any,
        env: Any = None,
        device: Any = "auto",
        custom_objects: dict[str, Any] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Self:
        """Load a model that any release saved. `advice=` replaces its advice."""
        custom_objects = legacy.read_legacy_objects(path) | (custom_objects or {})
        return super().load(path, env, device, custom_objects, *args, **kwargs)

    def set_env(self, env: Any, force_reset: bool = True) -> None:
        """Replace the environment with one whose features and actions have the same names."""
        envs = self.wrap_env(env)
        check_for_correct_spaces(envs, self.observation_space, self.action_space)
        self._match_env(envs)
        super().set_env(envs, force_reset)

    def prepare_rollouts(self, *, has_reset: bool) -> None:
        super().prepare_rollouts(has_reset=has_reset)
        if self.advice_state is not None and has_reset:
            self.advice_state.controller.episodes.clear()

    def finish_setup(self) -> None:
        super().finish_setup()
        self._restore_advice_state()
        if self.env is not None:
            self._match_env(self.env)

    def _match_env(self, envs: VecEnv) -> None:
        """Check the names of `envs` against those in training, and record its wrappers."""
        self.env_wrappers = call_in_env(envs, list_active_wrappers) or []
        if (schema := find_vec_env_schema(envs)) is None:
            return
        live = list_names(schema)
        # Format 1 has only the names that the rules use, and a schema file may have chosen those.
        is_format_1 = self.advice_state and not self.advice_task.env_names
        stored = self.env_names or (list_names(self.advice_task.schema) if is_format_1 else live)
        is_strict = bool(self.env_names and (self.advice_state or self.hard_constraints))
        if mismatch := find_name_mismatch(stored, live, is_strict=is_strict):
            raise CoachableError(
                f"the model learned another environment than env: {mismatch}. "
                "Use transfer to carry the model over"
            )
        self.env_names = self.env_names or live

    def _restore_advice_state(self) -> None:
        with catch_corruption():
            snapshot = legacy.pop_legacy_snapshot(vars(self), is_dqn=bool(self.counter_names))
        if self._advice_archive is not None:
            file = io.BytesIO(self._advice_archive)
            snapshot = read_archive(file, _ARCHIVE_KIND, name="the saved model's advice")
        if snapshot is None:
            self.set_advice(None if self.advice is _AS_SAVED else self.advice)
            return
        with catch_corruption():
            task, advice = Task.restore(snapshot["task"]), self.advice
            if advice is _AS_SAVED:
                functions = parse_advice_inputs(self._advice_functions)
                advice = advice_inputs.restore_advice(snapshot["advice"], functions)
            # A function that is given again is another object than its unpickled copy.
            names = [entry["function"] for entry in snapshot["advice"] if "function" in entry]
            codes = list(map(_get_code, self._advice_functions))
            self._saved_function_names = {
                code: name
                for code, name in zip(codes, names, strict=False)
                if codes.count(code) == 1
            }
        advice_state = self._create_advice_state(Task.create(task, self.schema))
        self.set_advice(advice)
        with catch_corruption():
            advice_state.restore(snapshot["advice_state"])
            vars(self).update({name: snapshot["counters"][name] for name in self.counter_names})
        # The keywords of `load` may have replaced the schema and the advice.
        replaceable = {"task": task.snapshot(), "advice": None}
        validate_keys(snapshot, self._snapshot_advice_state() | replaceable, "model")

    @property
    def _reward_scale(self) -> float:
        """The raw reward that the network sees as 1."""
        normalizer = self.get_vec_normalize_env()
        return float(normalizer.unnormalize_reward(np.ones(()))) if normalizer else 1.0

    def _create_advice_state(self, task: Task) -> AdviceState:
        self.advice_task, self.advice_state = task, self._build_advice_state(task)
        return self.advice_state

    def _build_advice_state(self, task: Task) -> AdviceState:
        if task.schema.vector:
            raise CoachableError(
                f"{type(self).__name__} takes no advice on {self.action_space}: use coachable.Agent"
            )
        return AdviceState(AdviceSources(task.schema), self.gamma)

    def _snapshot_advice_state(self) -> Snapshot:
        assert self.advice_state is not None
        return {
            "task": self.advice_task.snapshot(),
            "advice": advice_inputs.snapshot_advice(parse_advice_inputs(self.advice)),
            "advice_state": self.advice_state.snapshot(training_state=False),
            "counters": {name: getattr(self, name) for name in self.counter_names},
        }

    def _get_current_states(self, observations: Any) -> Floats:
        """Return the raw states for the training environments' latest `observations`."""
        normalizer, codec = self.get_vec_normalize_env(), self.advice_task.codec
        return flatten_observations(codec, normalizer.old_obs if normalizer else observations)

    def _get_current_rewards(self, rewards: np.ndarray) -> Floats:
        normalizer = self.get_vec_normalize_env()
        return np.array(normalizer.old_reward if normalizer else rewards, np.float64)

    def _compute_raw_states(self, observations: Any) -> Floats:
        return unnormalize_states(self.advice_task.codec, observations, self.normalizer)

    def _record_step(
        self,
        recorder: TransitionRecorder,
        states: Floats,
        masks: Bools | None,
        actions: Actions,
        *outcome: Any,
    ) -> None:
        rewards, dones, infos = outcome
        terminal_states = {
            index: self._compute_raw_states(info["terminal_observation"])[0]
            if "terminal_observation" in info
            else states[index]
            for index, info in find_truncations(dones, infos).items()
        }
        masks = self.fill_masks(masks)
        recorder.add(
            states, masks, actions, self._get_current_rewards(rewards), dones, terminal_states
        )

    def _update_advice_state(
        self, recorder: TransitionRecorder, probabilities: Floats, current_states: Floats
    ) -> TransitionBatch:
        assert self.advice_state is not None
        steps = recorder.build_batch(current_states, self.num_timesteps)
        self.advice_state.update(steps, probabilities, self.n_envs)
        for number, trust in enumerate(list(self.trust().values())[:_MAX_LOGGED_RULES], start=1):
            self.logger.record(f"advice/trust_{number}", trust)
        return steps


def _get_code(function: Any) -> object:
    return getattr(function, "__code__", function)
