"""`coachable.transfer`."""

import contextlib
import logging
import os
from pathlib import Path
from typing import Any

from coachable.errors import CoachableError
from coachable.knowledge.base import Knowledge
from coachable.knowledge.mapping.file import MappingLike
from coachable.rules.syntax import Advice
from coachable.runs.agent import Agent, PathLike
from coachable.runs.naming import SchemaLike
from coachable.runs.task import Task, TaskLike
from coachable.runs.transfer.external import ADVICE_SUFFIX, distill_source
from coachable.runs.transfer.selection import transfer_agent
from coachable.runs.transfer.target import MappedTarget

_logger = logging.getLogger(__name__)


def transfer(
    agent: Agent | PathLike | Any,
    to: TaskLike,
    method: str | None = None,
    mapping: MappingLike | None = None,
    *,
    check_mapping: bool = False,
    seed: int = 0,
    source_task: TaskLike | None = None,
    schema: SchemaLike | None = None,
    task_options: dict[str, Any] | None = None,
    **options: Any,
) -> Knowledge:
    """Return what `agent` has learned, in a form that `Agent(to, start_from=...)` takes.

    Args:
        agent: The source, or its run directory. It is not modified. A Stable-Baselines3 model, a
            function from observation to action or a CSV log gives a short list of rules. An
            `.advice` file or `parse_advice(text)` gives the same rules in the target's names.
        to: A TASK name, an `Env`, or a function that makes one.
        method: network, model, value, skill, macro or mln. With no method or option, those that
            apply are measured in at most 2,000 steps of the target, beside no transfer.
        mapping: A file, the name of a shipped mapping, a file's tables as dicts, or "auto" to
            search for one. Without one, it is the one that ships for these two tasks, or else is
            proposed from their names.
        check_mapping: Warn of the lines of `mapping` that random play in both tasks contradicts.
        seed: Seeds any rollout. The same arguments give the same knowledge.
        source_task: The source's own task, if it is not `to` and the source does not name it.
        schema: Names for the target's features and actions.
        task_options: Keyword arguments for a named target's environment.
        options: The method's own, such as `delta`.
    """
    with contextlib.ExitStack() as stack:
        task = stack.enter_context(Task.create(to, schema, task_options, seed))
        target = MappedTarget(task, mapping, seed, check_mapping=check_mapping)
        if is_external_source(agent):
            rules = distill_source(agent, source_task, target, method, options)
            for note in rules.notes:
                _logger.warning(note)
            return rules
        if isinstance(agent, str | os.PathLike):
            agent = stack.enter_context(Agent.load(agent, source_task))
        if not isinstance(agent, Agent):
            raise CoachableError(
                "the source must be an Agent, a run directory, a model, a function or a CSV log, "
                f"got {type(agent).__name__}"
            )
        report = transfer_agent(agent, target, method, options)
    for line in (*report.format_trials(), report.format_method(), *report.format_unmatched()):
        _logger.info(line)
    for firing in report.firing_rates:
        _logger.info("%4.0f%%  %s", 100 * firing.rate, firing.text)
    for warning in report.warnings:
        _logger.warning(warning)
    return report.knowledge


def is_external_source(source: object) -> bool:
    """Return whether a source is rules, a model, a function or a log, and not an agent or run."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        return path.is_file() or (
            path.suffix.lower() in (".csv", ADVICE_SUFFIX) and not path.exists()
        )
    is_policy = callable(source) or hasattr(source, "predict")
    return isinstance(source, Advice) or (is_policy and not isinstance(source, Agent))
