"""Advice as readable Python source, which imports only the standard library."""

import inspect
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from coachable.envs.masks import find_mask_columns
from coachable.envs.spaces import ObservationCodec
from coachable.exports import python_vectors, runtime
from coachable.exports.errors import require_no_function
from coachable.exports.python_expressions import ExpressionPrinter
from coachable.rules.effects import ActionGuards
from coachable.rules.graph import FALSE, TRUE
from coachable.rules.guide import Guide
from coachable.rules.rule import Rule, abbreviate_rule
from coachable.rules.schema import Schema

_LOCAL_NAMES = (
    *("predict", "observation", "action_mask", "features", "mask", "allowed", "costs", "tally"),
    *(*ActionGuards._fields, "ACTIONS", *python_vectors.LOCAL_NAMES),
)
_HEADER = '''"""A policy that follows rules. Exported by coachable."""

import math
from typing import Any

ACTIONS = {actions!r}
{constants}

def predict(observation, action_mask=None):
'''
_FEATURE_LINES = """\
    features = flatten({parts})
    if len(features) != {feature_count} or not all(map(math.isfinite, features)):
        raise ValueError(f"expected {feature_count} finite features, got {{features}}")
"""
_ARGUMENT_MASK_LINES = """\
    mask = [1] * {0} if action_mask is None else flatten(action_mask)
    if len(mask) != {0}:
        raise ValueError(f"expected an action_mask of length {0}, got {{len(mask)}}")
    mask = mask if any(mask) else [1] * {0}
"""
_DISCRETE_BODY = '''\
    """Return the number of the allowed action with the fewest votes against, then the most for.

    Larger margins break a tie, and then the lower number.
    """
{prologue}    allowed = {{action for action in range(len(ACTIONS)) if mask[action]}}
    costs = [(0, 0, 0)] * len(ACTIONS)
    # Over all other actions, over some, with a lower bound on its value, and rejected.
    preferred, favored, raised, avoided = set(), set(), set(), set()

    def tally(margin=0):
        """Count one rule's votes. Opposite votes on an action cancel."""
        for action, (against, in_favor, margins) in enumerate(costs):
            is_better = action in preferred or action in favored
            is_worse = action in avoided or bool(preferred and not is_better)
            vote = (is_better or action in raised) - is_worse
            costs[action] = against + (vote < 0), in_favor - (vote > 0), margins - vote * margin
        for actions in (preferred, favored, raised, avoided):
            actions.clear()

{rules}
    if not allowed:
        raise ValueError(f"constraints leave no action in the state {{features}}")
    return {offset}min(sorted(allowed), key=costs.__getitem__)
'''
_MASK_LINES = """\
    if any(features[{0}:{1}]):
        mask = [first and second for first, second in zip(mask, features[{0}:{1}])]
"""


class _Call(NamedTuple):
    guard: int
    text: str
    value: int | None
    """The node whose source replaces the {} in `text`."""
    action: int


def format_source(guide: Guide, codec: ObservationCodec) -> str:
    """Names and rules appear only in comments, string literals and sanitized identifiers."""
    require_no_function(guide)
    schema, tables = guide.schema, [_list_calls(guide, index) for index in range(len(guide.rules))]
    calls = [*table for table in tables]
    guards = [*dict.fromkeys(call.guard for call in table) for table in tables]
    roots = guards + [call.value for call in calls if call.value is not None]
    printer = ExpressionPrinter(guide.graph, schema, roots, _LOCAL_NAMES)
    pairs = zip(guide.rules, tables, strict=True)
    blocks = ["\n".join(_format_rule(schema, rule, table, printer)) for rule, table in pairs]
    rules = textwrap.indent("".join(f"{block}\n\n" for block in blocks)[:-1], "    ")
    prologue, constants = _format_prologue(schema, codec), ""
    if schema.vector:
        constants = python_vectors.format_constants(schema)
        body = python_vectors.format_body(schema, prologue, rules)
    else:
        offset = f"{schema.first_action} + " * bool(schema.first_action)
        body = _DISCRETE_BODY.format(prologue=prologue, rules=rules, offset=offset)
    source = _HEADER.format(actions=list(schema.actions), constants=constants) + body
    functions = runtime.flatten, *printer.functions.values()
    return "\n\n".join([source, *map(inspect.getsource, functions)])


def _format_prologue(schema: Schema, codec: ObservationCodec) -> str:
    parts = ["observation" + "".join(f"[{key!r}]" for key in leaf.path) for leaf in codec.parts]
    text = _FEATURE_LINES.format(
        parts=parts[0] if len(parts) == 1 else f"[{', '.join(parts)}]",
        feature_count=len(schema.features),
    )
    if schema.mask_size:
        text += _ARGUMENT_MASK_LINES.format(schema.mask_size)
    if columns := find_mask_columns(codec, schema.mask_size):
        text += _MASK_LINES.format(columns.start, columns.stop)
    return text


def _list_calls(guide: Guide, index: int) -> list[_Call]:
    effects = guide.effects[index]
    if guide.schema.vector:
        calls = list(map(_Call._make, python_vectors.iterate_calls(guide.schema, effects)))
    else:
        entries = [("allowed.discard", *entry) for entry in effects.forbidden_nodes.items()]
        if guide.rules[index].is_soft:
            roles = effects.build_action_guards()._asdict().items()
            entries += [(f"{role}.add", *x) for role, nodes in roles for x in enumerate(nodes)]
        calls = [_Call(node, f"{name}({action})", None, action) for name, action, node in entries]
    return [call for call in calls if call.guard != FALSE]


def _format_rule(
    schema: Schema, rule: Rule, calls: list[_Call], printer: ExpressionPrinter
) -> Iterator[str]:
    yield _format_comment(abbreviate_rule(rule.text))
    statements: dict[int, list[str]] = {}
    for guard, text, value, action in calls:
        text = text if value is None else text.format(printer.format_node(value))
        statements.setdefault(guard, []).append(
            f"{text}  {_format_comment(schema.actions[action])}"
        )
    conditions = {node: printer.format_node(node) for node in statements}
    yield from printer.pop_assignments()
    for node, lines in statements.items():
        yield from (
            lines if node == TRUE else [f"if {conditions[node]}:", *(f"    {x}" for x in lines)]
        )
    if rule.is_soft and not schema.vector:
        yield f"tally({f'margin={rule.margin!r}' if rule.margin else ''})"


def _format_comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)
