"""The parts of exported Python source that are particular to actions with dimensions."""

from collections.abc import Iterator

from coachable.rules.effects import BranchEffects
from coachable.rules.schema import Schema

LOCAL_NAMES = "action", "low", "high", "assign", "limit", "LOW", "HIGH", "COLUMNS"

_ASSIGN = '''\
    """Return the action as a flat list. The first rule that sets a dimension decides it."""
{prologue}    action = [math.nan] * len(ACTIONS)

    def assign(dimension, value):
        if math.isnan(action[dimension]):
            action[dimension] = value
'''
_CONTINUOUS_BODY = """
    low, high = list(LOW), list(HIGH)

    def limit(dimension, sign, value):
        \"\"\"Require sign * action <= value.\"\"\"
        if sign > 0:
            high[dimension] = min(high[dimension], value)
        else:
            low[dimension] = max(low[dimension], -value)

{rules}
    for dimension in range(len(ACTIONS)):
        if low[dimension] > high[dimension]:
            raise ValueError(f"constraints leave no action in the state {{features}}")
        assign(dimension, (LOW[dimension] + HIGH[dimension]) / 2)
        action[dimension] = {cast}(min(max(action[dimension], low[dimension]), high[dimension]))
    return action
"""
_CATEGORICAL_BODY = """
    allowed = set()
    for columns in COLUMNS:
        allowed.update([column for column in columns if mask[column]] or columns)

{rules}
    for dimension, columns in enumerate(COLUMNS):
        values = [LOW[dimension] + i for i, column in enumerate(columns) if column in allowed]
        if not values:
            raise ValueError(f"constraints leave no action in the state {{features}}")
        assign(dimension, values[0])
        target = min(max(action[dimension], values[0]), values[-1])
        action[dimension] = round(min(values, key=lambda value: abs(value - target)))
    return action
"""


def format_constants(schema: Schema) -> str:
    vector = schema.vector
    assert vector is not None
    lines = f"LOW, HIGH = {list(vector.low)}, {list(vector.high)}\n"
    if not vector.is_categorical:
        return lines
    starts = vector.first_columns.tolist()
    columns = map(range, starts, [*starts[1:], schema.mask_size], strict=True)
    return f"{lines}COLUMNS = {list(columns)}  # Of each dimension, in an action mask.\n"


def format_body(schema: Schema, prologue: str, rules: str) -> str:
    vector = schema.vector
    assert vector is not None
    template = _ASSIGN + (_CATEGORICAL_BODY if vector.is_categorical else _CONTINUOUS_BODY)
    return template.format(
        prologue=prologue, rules=rules, cast="round" if vector.is_integer else "float"
    )


def iterate_calls(
    schema: Schema, effects: BranchEffects
) -> Iterator[tuple[int, str, int | None, int]]:
    """Yield each call's guard, its text, the node of the value that fills it, and its dimension."""
    vector = schema.vector
    assert vector is not None
    for column, guard in effects.forbidden_nodes.items():
        yield guard, f"allowed.discard({column})", None, int(vector.column_dimensions[column])
    for (dimension, sign, value), guard in effects.limits.items():
        yield guard, f"limit({dimension}, {sign}, {{}})", value, dimension
    for (dimension, value), guard in effects.assignments.items():
        yield guard, f"assign({dimension}, {{}})", value, dimension
