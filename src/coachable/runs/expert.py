"""An external policy (a function or a Stable-Baselines3 model) as an expert for distillation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.envs.episode_log import History
from coachable.envs.masks import sample_uniform_actions
from coachable.envs.transitions import TransitionBatch
from coachable.knowledge.distillation import LabeledStates
from coachable.rules.guide import Guide
from coachable.rules.syntax import Advice
from coachable.runs.advice_inputs import NamedFunction
from coachable.runs.evaluation import build_advice_policy, collect_transitions
from coachable.runs.source_model import SourceModel
from coachable.runs.task import Task


class ExpertPolicy:
    """Implements `distillation.Expert`.

    Args:
        source: A Stable-Baselines3 model, or a function from observation to action.
        task: The source's own task. Without one it is the model's, or else `target`.
    """

    def __init__(
        self, source: Any, task: Task | None, target: Task, constraints: Sequence[Advice] = ()
    ) -> None:
        name = getattr(source, "__name__", type(source).__name__)
        if hasattr(source, "predict"):
            model = SourceModel(source, task or target, is_own_task=task is not None)
            model.task = model.task.with_constraints(constraints)
            self.task, self.label = model.task, f"a {name} model"
            self._collect = model.collect_labels
        else:
            self.task, self.label = task or target, f"the function {name}"
            self._select_actions = NamedFunction(name, source).bind(self.task).select_actions
            self._collect = self._collect_function_labels
        self.task_label, self.schema = self.task.label, self.task.schema

    def collect_labels(self, steps: int, seed: int, guide: Guide | None = None) -> LabeledStates:
        batch, history, labels = self._collect(steps, seed, guide)
        labeled = batch[labels >= 0]
        mean_return = history.returns.mean()
        return LabeledStates(labeled.states, labeled.masks, labels[labels >= 0], mean_return)

    def _collect_function_labels(
        self, steps: int, seed: int, guide: Guide | None
    ) -> tuple[TransitionBatch, History, Ints]:
        rng = np.random.default_rng(seed)
        recorded_actions: list[int] = []

        def act_as_expert(states: Floats, masks: Bools) -> Ints:
            actions = self._select_actions(states)
            recorded_actions.extend(actions)
            return (
                actions
                if actions[0] >= 0 and masks[0, actions[0]]
                else sample_uniform_actions(masks, rng)
            )

        policy = act_as_expert if guide is None else build_advice_policy(guide, seed)
        batch, history = collect_transitions(self.task, policy, steps, seed)
        labels = np.array(recorded_actions) if guide is None else self._select_actions(batch.states)
        return batch, history, labels
