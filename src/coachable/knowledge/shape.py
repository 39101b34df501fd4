"""Restricting rules that use positional names (`obs[2]`, action `1`) to tasks of the same shape.

Such names resolve in almost any task, with a different meaning in each. So the file records its
task's counts of unnamed features and actions, in a comment so that it remains valid advice.
"""

import re

from coachable.errors import CoachableError
from coachable.rules.schema import Schema

_SHAPE_COMMENT = r"(?m)^\s*# Only for a task with (\d+ unnamed features and \d+ unnamed actions)"


def is_positional(name: str) -> bool:
    return name.startswith(("obs[", "action[")) or name.lstrip("-").isdecimal()


def build_shape_comment(schema: Schema) -> list[str]:
    """Return the comment's lines, which are none if all features and actions are named."""
    has_positional_names = any(map(is_positional, schema.features + schema.actions))
    return [f"Only for a task with {_format_shape(schema)}."] if has_positional_names else []


def validate_task_shape(text: str, source: str, schema: Schema) -> None:
    if (match := re.search(_SHAPE_COMMENT, text)) and match[1] != (shape := _format_shape(schema)):
        raise CoachableError(
            f"{source} was made for a task with {match[1]}, but this task has {shape}, so "
            "positional names such as obs[0] and 1 are invalid: run `transfer` again for this task"
        )


def _format_shape(schema: Schema) -> str:
    counts = (sum(map(is_positional, names)) for names in (schema.features, schema.actions))
    return "{} unnamed features and {} unnamed actions".format(*counts)
