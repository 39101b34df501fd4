"""The entry point `export`."""

import contextlib
import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from coachable.envs.masks import find_mask_columns
from coachable.errors import CoachableError
from coachable.exports.errors import build_function_error
from coachable.exports.python_source import format_source
from coachable.knowledge.reading import AdviceKnowledge, read_knowledge
from coachable.rules.guide import Guide
from coachable.rules.syntax import Advice
from coachable.runs.advice_inputs import MissingFunctionsError
from coachable.runs.agent import Agent, PathLike
from coachable.runs.naming import SchemaLike
from coachable.runs.task import Task, TaskLike
from coachable.storage.outputs import write_output
lazy from coachable.advice.sources import AdviceSources
lazy from coachable.deep.exporting import serialize_model
lazy from coachable.exports.policy_tensors import PolicyGraph


def export(
    source: Any,
    path: PathLike,
    task: TaskLike | None = None,
    *,
    schema: SchemaLike | None = None,
    task_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write a policy that runs without this library.

    Args:
        source: An `Agent`, a run directory, a model of `coachable.deep`, an advice file, or
            `parse_advice(text)`.
        path: It ends in `.onnx` or, for rules, in `.py`.
        task: That of the rules, with their `schema` and `task_options`.
        overwrite: Needed to replace a file that the user wrote or edited.
    """
    path = Path(path)
    is_python = path.suffix.lower() == ".py"
    if not is_python and path.suffix.lower() != ".onnx":
        raise CoachableError(f"the file must end in .onnx or .py, got {path}")
    if not is_python and importlib.util.find_spec("onnx") is None:
        raise CoachableError(
            "an .onnx file needs the extra `export`: pip install 'coachable[export]'"
        )
    with contextlib.ExitStack() as stack:
        source = _open_source(source, stack)
        if isinstance(source, AdviceKnowledge):
            if task is None:
                raise CoachableError("give the rules' task with --task (task= in Python)")
            data = _export_rules(
                source, stack.enter_context(Task.create(task, schema, task_options)), is_python
            )
        elif is_python:
            raise CoachableError(
                f"only rules are exported as Python: give an advice file, or {path.stem}.onnx"
            )
        else:
            data = _export_agent(source) if isinstance(source, Agent) else _export_model(source)
    write_output(path, data, overwrite=overwrite)


def _open_source(source: Any, stack: contextlib.ExitStack) -> Any:
    if not isinstance(source, str | os.PathLike):
        return AdviceKnowledge(source) if isinstance(source, Advice) else source
    if not Path(source).is_dir():
        if not isinstance(knowledge := read_knowledge(Path(source)), AdviceKnowledge):
            raise CoachableError(
                f"{source} is no plain advice: train with --from, and export that run"
            )
        return knowledge
    try:
        return stack.enter_context(Agent.load(source))
    except MissingFunctionsError as error:
        raise build_function_error(error.names[0]) from None


def _export_rules(rules: AdviceKnowledge, task: Task, is_python: bool) -> bytes:
    guide = Guide(task.schema, rules.bind(task.schema).advice)
    if is_python:
        return format_source(guide, task.codec).encode()
    graph = PolicyGraph(guide, None, find_mask_columns(task.codec, task.schema.mask_size))
    if task.schema.vector:
        return graph.serialize_greedy(graph.tensors.guidance.blend(None, 0))
    sources = AdviceSources(task.schema)
    sources.set_guide(guide)
    return graph.serialize_greedy(graph.tensors.build_ranks(sources) * -1)


def _export_agent(agent: Agent) -> bytes:
    mask_columns = find_mask_columns(agent.task.codec, agent.schema.mask_size)
    graph = PolicyGraph(agent.guide, agent.knowledge, mask_columns)
    return graph.serialize_greedy(graph.tensors.build_scores(agent.learner))


def _export_model(model: Any) -> bytes:
    if not hasattr(model, "advice_state"):
        kind = type(model).__name__
        raise CoachableError(
            f"expected an Agent, a run, rules or a model of coachable.deep, got {kind}"
        )
    return serialize_model(model)
