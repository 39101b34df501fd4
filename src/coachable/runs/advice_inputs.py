"""The advice that an agent has been given: files, parsed rules and Python functions."""

import itertools
import logging
import os
import reprlib
from collections.abc import Callable, Container, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coachable.arrays import Actions, Floats
from coachable.errors import CoachableError
from coachable.rules.guide import FunctionAdvice
from coachable.rules.parser import parse_advice, read_advice
from coachable.rules.syntax import Advice
from coachable.runs.stateful_advice import AnswerLog
from coachable.runs.task import Task
from coachable.storage.archive import Snapshot
from coachable.storage.validation import validate_structure

type AdviceFunction = Callable[[Any], Any]
"""From an observation to an action (its number or its name), or to None for no advice."""
LOGGED_POLICY_NAME = "<the logged policy>"

type AdviceInput = Advice | NamedFunction
type _SingleAdvice = str | os.PathLike[str] | AdviceInput | AdviceFunction
type AdviceLike = _SingleAdvice | Sequence[_SingleAdvice] | None


class MissingFunctionsError(CoachableError):
    """A stored run was advised by Python functions, and not all of them were given again."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        super().__init__(
            f"this run was advised by the Python function {' and '.join(names)}, and code is never "
            "stored: give it again with --function MODULE:NAME (advice= in Python)"
        )


class AmbiguousFunctionsError(CoachableError):
    """The functions that were given again cannot be matched to a stored run's."""


class NamedFunction(NamedTuple):
    name: str
    function: AdviceFunction

    def bind(self, task: Task, logs: dict[str, AnswerLog] | None = None) -> FunctionAdvice:
        """Adapt the function to flat states and `Actions`.

        Args:
            logs: By name, the answers of functions with state. This one's are added if it is new.
        """
        vector = task.schema.vector
        no_answer = np.full(len(vector), np.nan) if vector else np.array(-1)

        def ask(function: AdviceFunction, state: Floats) -> Any:
            if (action := function(task.codec.unflatten(state))) is None:
                return no_answer
            return (
                self._parse_vector(action, len(vector))
                if vector
                else self._parse_action(action, task)
            )

        def select_actions(states: Floats) -> Actions:
            actions = np.array([ask(self.function, state) for state in states], no_answer.dtype)
            return actions.reshape(-1, *no_answer.shape)

        if not callable(getattr(self.function, "reset", None)):
            return FunctionAdvice(self.name, select_actions)
        logs = {} if logs is None else logs
        log = logs.setdefault(self.name, AnswerLog(self.function, ask, no_answer))
        return FunctionAdvice(self.name, log.get_answers, log.consult)

    def _parse_vector(self, action: Any, dimension_count: int) -> Floats:
        try:
            return np.array(action, np.float64).reshape(dimension_count)
        except TypeError, ValueError:
            raise CoachableError(
                f"the function {self.name} returned {reprlib.repr(action)}; expected None, or "
                f"{dimension_count} values that are each a number or None"
            ) from None

    def _parse_action(self, action: Any, task: Task) -> int:
        if isinstance(action, str):
            return task.schema.get_action_index(action)
        number, first = np.asarray(action), task.schema.first_action
        action_count = len(task.schema.actions)
        is_scalar = number.size == 1 and number.dtype.kind in "biuf"
        if is_scalar and number.item() - first in range(action_count):
            return int(number.item() - first)
        raise CoachableError(
            f"the function {self.name} returned {action!r}; expected an action's name, "
            f"a number from {first} to {first + action_count - 1}, or None"
        )


def parse_advice_inputs(advice: AdviceLike) -> list[AdviceInput]:
    """Read the files and name the functions that a user gives as `advice=`."""
    if advice is None:
        return []
    if isinstance(advice, Advice | NamedFunction):
        return [advice]
    if isinstance(advice, str) and advice.lstrip().upper().startswith(("IF ", "ALWAYS ", "LET ")):
        raise CoachableError("a string given as advice is a path: give rules as parse_advice(text)")
    if isinstance(advice, str | os.PathLike):
        rules = read_advice(Path(advice))
        if not rules.statements:
            logging.getLogger(__name__).warning("warning: %s holds no rules", advice)
        return [rules]
    if callable(advice):
        return [NamedFunction(getattr(advice, "__name__", type(advice).__name__), advice)]
    if isinstance(advice, list | tuple):
        return [*parse_advice_inputs(item) for item in advice]
    raise CoachableError(
        "advice must be a path, parse_advice(text), a function or a list of these, "
        f"got {type(advice).__name__}"
    )


def index_by_identity(inputs: Iterable[AdviceInput]) -> dict[object, AdviceInput]:
    """Key rules by their normalized text and functions by identity. The first duplicate stays."""
    index: dict[object, AdviceInput] = {}
    for item in inputs:
        index.setdefault(str(item) if isinstance(item, Advice) else item.function, item)
    return index


def assign_unique_names(
    inputs: Iterable[AdviceInput], names: dict[object, str], reserved: Container[str] = ()
) -> list[AdviceInput]:
    """Number functions that share a name, such as lambdas, since statistics are kept by name.

    Args:
        names: The name that each function has had so far. New functions are added to it.
        reserved: The names of functions that are no longer at hand.
    """
    unique: list[AdviceInput] = []
    for item in inputs:
        if isinstance(item, NamedFunction):
            candidates = (f"{item.name} #{n}" if n > 1 else item.name for n in itertools.count(1))
            free = (
                name for name in candidates if name not in reserved and name not in names.values()
            )
            item = item._replace(name=names.setdefault(item.function, next(free)))
        unique.append(item)
    return unique


def bind_advice(
    inputs: Sequence[AdviceInput], task: Task, logs: dict[str, AnswerLog] | None = None
) -> list[Advice | FunctionAdvice]:
    return [item if isinstance(item, Advice) else item.bind(task, logs) for item in inputs]


def snapshot_advice(inputs: Sequence[AdviceInput]) -> list[Snapshot]:
    return [
        {"source": item.source, "text": item.text}
        if isinstance(item, Advice)
        else {"function": item.name}
        for item in inputs
    ]


def restore_advice(stored: Sequence[Snapshot], inputs: Sequence[AdviceInput]) -> list[AdviceInput]:
    """Return the stored advice. Code is never stored, so its functions come from `inputs`.

    They are matched by name, and in order where names are equal or have changed.
    """
    validate_structure(stored, [{"source": "", "text": "", "function": ""}], "advice")
    names = [entry["function"] for entry in stored if "text" not in entry]
    unmatched = [item for item in inputs if isinstance(item, NamedFunction)]
    if len(unmatched) < len(names):
        raise MissingFunctionsError(names)

    for name in names:
        base_name, _, number = name.partition(" #")
        stored_count = sum(other.partition(" #")[0] == base_name for other in names)
        given_count = sum(item.name == base_name for item in unmatched)
        # After a withdrawal the numbers have gaps, so an extra namesake makes the order ambiguous.
        if number.isdecimal() and stored_count < min(int(number), given_count):
            raise AmbiguousFunctionsError(
                f"advice has {given_count} functions named {base_name}, and the run has "
                f"{stored_count}: omit any that was withdrawn, and add new ones with advise()"
            )

    def pop_namesake(name: str) -> NamedFunction | None:
        function_names = [item.name for item in unmatched]
        base_name = name if name in function_names else name.partition(" #")[0]
        return (
            unmatched.pop(function_names.index(base_name)) if base_name in function_names else None
        )

    namesakes = [pop_namesake(name) for name in names]
    functions = ((item or unmatched.pop(0)).function for item in namesakes)
    return [
        parse_advice(entry["text"], entry["source"])
        if "text" in entry
        else NamedFunction(entry["function"], next(functions))
        for entry in stored
    ]
