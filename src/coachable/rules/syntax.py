"""The syntax tree of advice. `str` of any node is text that parses back to an equal node."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from coachable.rules.locations import UNKNOWN_LOCATION, SourceLocation
from coachable.rules.names import ASCII_SYMBOL_TABLE, Term

MAX_NAME_LENGTH = 1_000

_LETTER = r"[^\x00-\x40\[-^`{-\x9f\s\d≤≥≠⩽⩾≦≧∧∨¬]"
_INDEX = r"\s*\[\s*-?\d+\s*(?:,\s*\d+\s*){0,99}\]"
# Without the repetition limit, matching a very long name would use a gigabyte of memory.
WORD_PATTERN = rf"{_LETTER}(?:{_LETTER}|\d|\.(?={_LETTER}|\d)|{_INDEX}){{0,{MAX_NAME_LENGTH}}}"
"""A name that needs no quotes: `timeLeft`, `угол`, `agent.position[0]`."""
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?")

KEYWORDS = frozenset(
    {"always", "and", "avoid", "by", "elif", "else", "elseif", "false", "if", "let"}
    | {"not", "or", "over", "prefer", "then", "to", "true"}
)
RESERVED_FUNCTIONS = {"abs": 1, "sqrt": 1, "sin": 1, "cos": 1, "min": None, "max": None}
"""By name, the number of arguments. None is two or more."""
CONTEXTUAL_FUNCTIONS = {"log": 1, "exp": 1, "floor": 1, "round": 1, "atan2": 2, "clip": 3}
"""A feature or a LET, such as `floor(Elevator)`, takes precedence over these."""
FUNCTIONS = RESERVED_FUNCTIONS | CONTEXTUAL_FUNCTIONS
AGGREGATES = ("sum", "mean", "min", "max", "count")

# Operator precedence, lowest first. It determines where `str` inserts parentheses.
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(9)


@dataclass(frozen=True)
class _Node:
    location: SourceLocation = field(
        default=UNKNOWN_LOCATION, compare=False, repr=False, kw_only=True
    )


@dataclass(frozen=True)
class Number(_Node):
    value: float

    def __str__(self) -> str:
        return format_number(self.value)


@dataclass(frozen=True)
class Boolean(_Node):
    value: bool

    def __str__(self) -> str:
        return "TRUE" if self.value else "FALSE"


@dataclass(frozen=True)
class Name(_Node):
    """A feature, an action, an object, a variable or a reference to a LET definition.

    `log(x)` is a name too, since only the task tells whether it is a feature or a call.
    """

    predicate: str
    arguments: tuple[str, ...] = ()

    @classmethod
    def from_text(cls, name: str) -> Name:
        return cls(*Term.parse(name))

    @property
    def term(self) -> Term:
        return Term(self.predicate, self.arguments)

    def __str__(self) -> str:
        if not self.arguments:
            return _format_word(self.predicate)
        is_reserved = self.predicate.casefold() in RESERVED_FUNCTIONS
        head = _quote_text(self.predicate) if is_reserved else _format_word(self.predicate)
        if len(self.arguments) == CONTEXTUAL_FUNCTIONS.get(self.predicate) and self.arguments[1:]:
            texts = [x if _NUMBER.fullmatch(x) else _format_argument(x) for x in self.arguments]
            return f"{head}({', '.join(texts)})"  # Most likely a call, so 0.5 is not quoted.
        return f"{head}({', '.join(map(_format_argument, self.arguments))})"

    def to_call(self) -> Call | None:
        """Return this name read as a call of a contextual function, if it has that form."""
        if not self.arguments or self.predicate.casefold() not in CONTEXTUAL_FUNCTIONS:
            return None
        operands = tuple(
            replace(
                Number(float(text)) if _NUMBER.fullmatch(text) else Name.from_text(text),
                location=self.location,
            )
            for text in self.arguments
        )
        return Call(self.predicate.casefold(), operands, location=self.location)


@dataclass(frozen=True)
class Call(_Node):
    function: str
    operands: tuple[Expression, ...]

    def __str__(self) -> str:
        return f"{self.function}({', '.join(map(str, self.operands))})"


@dataclass(frozen=True)
class Conditional(_Node):
    condition: Condition
    if_true: Expression
    if_false: Expression

    def __str__(self) -> str:
        return f"if({self.condition}, {self.if_true}, {self.if_false})"


@dataclass(frozen=True)
class Aggregate(_Node):
    function: str
    operand: Formula
    """A condition for `count`, and otherwise an expression."""
    variable: str
    where: Condition | None = None

    def __str__(self) -> str:
        where = "" if self.where is None else f" WHERE {self.where}"
        return f"{self.function}({self.operand} FOR {_format_word(self.variable)}{where})"


@dataclass(frozen=True)
class Negative(_Node):
    operand: Expression

    def __str__(self) -> str:
        return f"-{_format_operand(self.operand, _SIGN)}"


@dataclass(frozen=True)
class Arithmetic(_Node):
    """A left-associative chain of `+` and `-`, or of `*`, `/` and `%`; or a single `^`."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]

    def __str__(self) -> str:
        first, *tail = (_format_operand(node, _get_precedence(self) + 1) for node in self.operands)
        return " ".join([first, *map(" ".join, zip(self.operators, tail, strict=True))])


@dataclass(frozen=True)
class Comparison(_Node):
    left: Expression
    operator: str
    right: Expression

    def __str__(self) -> str:
        return f" {self.operator} ".join(_format_operand(node, _SUM) for node in get_children(self))


@dataclass(frozen=True)
class Membership(_Node):
    operand: Expression
    options: tuple[Expression, ...]
    is_negated: bool = False

    @functools.cached_property
    def expansion(self) -> And | Or:
        """The equivalent comparisons."""
        connective, operator = (And, "!=") if self.is_negated else (Or, "==")
        comparisons = tuple(
            Comparison(self.operand, operator, option, location=self.location)
            for option in self.options
        )
        return connective(comparisons, location=self.location)

    def __str__(self) -> str:
        keyword = "NOT IN" if self.is_negated else "IN"
        return f"{self.operand} {keyword} ({', '.join(map(str, self.options))})"


@dataclass(frozen=True)
class Not(_Node):
    operand: Condition

    def __str__(self) -> str:
        return f"NOT {_format_operand(self.operand, _NOT)}"


@dataclass(frozen=True)
class And(_Node):
    operands: tuple[Condition, ...]

    def __str__(self) -> str:
        return " AND ".join(_format_operand(operand, _NOT) for operand in self.operands)


@dataclass(frozen=True)
class Or(_Node):
    operands: tuple[Condition, ...]

    def __str__(self) -> str:
        # An AND operand does not require parentheses, but is more readable with them.
        return " OR ".join(_format_operand(operand, _NOT) for operand in self.operands)


# Plain unions, since `isinstance` does not accept a `type` alias.
Expression = Number | Boolean | Name | Call | Conditional | Aggregate | Negative | Arithmetic
Condition = Boolean | Name | Comparison | Membership | Not | And | Or
type Formula = Expression | Condition


@dataclass(frozen=True)
class Objective(_Node):
    value: Expression
    is_maximized: bool = False

    def __str__(self) -> str:
        return f"{'MAXIMIZING' if self.is_maximized else 'MINIMIZING'} {self.value}"


@dataclass(frozen=True)
class Prefer(_Node):
    actions: tuple[Name, ...]
    alternatives: tuple[Name, ...] = ()
    """The actions after TO. Empty means all other actions."""
    margin: float | None = None
    objective: Objective | None = None

    def __str__(self) -> str:
        objective = f" {self.objective}" if self.objective else ""
        to_clause = f" TO {_format_actions(self.alternatives)}" if self.alternatives else ""
        clauses = objective + to_clause + _format_margin(self.margin)
        return f"PREFER {_format_actions(self.actions)}{clauses}"


@dataclass(frozen=True)
class Avoid(_Node):
    actions: tuple[Name, ...]
    margin: float | None = None

    def __str__(self) -> str:
        return f"AVOID {_format_actions(self.actions)}{_format_margin(self.margin)}"


@dataclass(frozen=True)
class Bound(_Node):
    action: Name
    operator: str
    value: Expression

    def __str__(self) -> str:
        return f"Q({_format_actions((self.action,))}) {self.operator} {self.value}"


@dataclass(frozen=True)
class Forbid(_Node):
    actions: tuple[Name, ...]

    def __str__(self) -> str:
        return f"FORBID {_format_actions(self.actions)}"


@dataclass(frozen=True)
class ForbidRange(_Node):
    """Forbids the actions whose number satisfies a comparison."""

    dimension: Name
    operator: str
    value: Expression

    def __str__(self) -> str:
        return f"FORBID {self.dimension} {self.operator} {self.value}"


@dataclass(frozen=True)
class SetAction(_Node):
    dimension: Name
    value: Expression

    def __str__(self) -> str:
        return f"SET {self.dimension} = {self.value}"


type Consequence = Prefer | Avoid | Bound | SetAction | Forbid | ForbidRange


@dataclass(frozen=True)
class Branch(_Node):
    condition: Condition | None
    """None for ALWAYS, and for a final ELSE."""
    consequences: tuple[Consequence, ...]

    @property
    def action_names(self) -> Iterator[Name]:
        for node in self.consequences:
            yield from (node.action,) if isinstance(node, Bound) else ()
            yield from node.actions if isinstance(node, Prefer | Avoid | Forbid) else ()
            yield from node.alternatives if isinstance(node, Prefer) else ()

    @property
    def dimensions(self) -> Iterator[Name]:
        return (x.dimension for x in self.consequences if isinstance(x, SetAction | ForbidRange))

    @property
    def expressions(self) -> Iterator[Expression]:
        """Those of the consequences."""
        for node in self.consequences:
            holder = node.objective if isinstance(node, Prefer) else node
            if isinstance(holder, Objective | Bound | SetAction | ForbidRange):
                yield holder.value

    @property
    def hard_consequences(self) -> tuple[Forbid | ForbidRange, ...]:
        return tuple(node for node in self.consequences if isinstance(node, Forbid | ForbidRange))

    @property
    def max_margin(self) -> float | None:
        margins = [node.margin for node in self.consequences if isinstance(node, Prefer | Avoid)]
        return max((margin for margin in margins if margin is not None), default=None)

    def __str__(self) -> str:
        prefix = "" if self.condition is None else f"IF {self.condition} THEN "
        return prefix + " AND ".join(map(str, self.consequences))


@dataclass(frozen=True)
class Statement:
    """An IF with its ELSE branches, or an ALWAYS."""

    branches: tuple[Branch, ...]

    def __str__(self) -> str:
        prefix = "ALWAYS " if self.branches[0].condition is None else ""
        return prefix + "\nELSE ".join(map(str, self.branches))


@dataclass(frozen=True)
class Definition:
    name: Name
    body: Formula

    def __str__(self) -> str:
        return f"LET {self.name} = {self.body}"


@dataclass(frozen=True)
class Advice:
    """Rules that are not yet bound to a task."""

    statements: tuple[Statement, ...] = ()
    definitions: tuple[Definition, ...] = ()
    text: str = field(default="", compare=False, repr=False)
    """The original text, including comments."""
    source: str = field(default="<advice>", compare=False)

    def __post_init__(self) -> None:
        if not self.text:
            object.__setattr__(self, "text", str(self))

    def __str__(self) -> str:
        return "\n".join(map(str, (*self.definitions, *self.statements)))


def build_conjunction(*conditions: Condition) -> Condition:
    return And(conditions) if len(conditions) > 1 else next(iter(conditions), Boolean(True))


def build_disjunction(*conditions: Condition) -> Condition:
    return Or(conditions) if len(conditions) > 1 else next(iter(conditions), Boolean(False))


def get_children(formula: Formula) -> tuple[Formula, ...]:
    match formula:
        case Call() | Arithmetic() | And() | Or():
            return formula.operands
        case Negative() | Not():
            return (formula.operand,)
        case Comparison():
            return (formula.left, formula.right)
        case Membership():
            return (formula.operand, *formula.options)
        case Conditional():
            return (formula.condition, formula.if_true, formula.if_false)
        case Aggregate():
            return (formula.operand, formula.where) if formula.where else (formula.operand,)
    return ()


def walk_tree(formula: Formula) -> Iterator[Formula]:
    """Yield `formula` and its descendants in preorder."""
    yield formula
    for child in get_children(formula):
        yield from walk_tree(child)


def find_names(formula: Formula) -> Iterator[Name]:
    return (node for node in walk_tree(formula) if isinstance(node, Name))


def replace_names(formula: Formula, transform: Callable[[Name], Formula]) -> Formula:
    if isinstance(formula, Name):
        return transform(formula)
    return map_children(formula, lambda child: replace_names(child, transform))


def map_children(formula: Formula, transform: Callable[[Formula], Formula]) -> Formula:
    children: Any = tuple(map(transform, get_children(formula)))
    match formula:
        case Call() | Arithmetic() | And() | Or():
            return replace(formula, operands=children)
        case Negative() | Not():
            return replace(formula, operand=children[0])
        case Comparison():
            return replace(formula, left=children[0], right=children[1])
        case Membership():
            return replace(formula, operand=children[0], options=children[1:])
        case Conditional():
            return Conditional(*children, location=formula.location)
        case Aggregate():
            return replace(formula, operand=children[0], where=formula.where and children[1])
    return formula


def format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def format_name(text: str) -> str:
    """Format a schema's name as it must be written in a rule, with quotes where required."""
    return str(Name.from_text(text))


def _get_precedence(formula: Formula) -> int:
    if isinstance(formula, Arithmetic):
        return {"+": _SUM, "-": _SUM, "^": _POWER}.get(formula.operators[0], _PRODUCT)
    if isinstance(formula, Number) and str(formula).startswith("-"):
        return _SIGN
    if isinstance(formula, Comparison | Membership):
        return _COMPARISON
    precedences = {Or: _OR, And: _AND, Not: _NOT, Negative: _SIGN}
    return precedences.get(type(formula), _ATOM)


def _format_operand(formula: Formula, min_precedence: int) -> str:
    return str(formula) if _get_precedence(formula) >= min_precedence else f"({formula})"


def _quote_text(text: str) -> str:
    text = " ".join(text.translate(ASCII_SYMBOL_TABLE).splitlines())
    quote = next((character for character in "\"'" if character not in text), "`")
    return f"{quote}{text}{quote}"


@functools.lru_cache(maxsize=4096)
def _format_word(text: str) -> str:
    is_word = re.fullmatch(WORD_PATTERN, text) and text == text.translate(ASCII_SYMBOL_TABLE)
    return text if is_word and text.casefold() not in KEYWORDS | {"all"} else _quote_text(text)


@functools.lru_cache(maxsize=4096)
def _format_argument(text: str) -> str:
    if _INTEGER.fullmatch(text):
        return text
    return format_name(text) if str(Term.parse(text)) == text else _quote_text(text)


def _format_actions(names: tuple[Name, ...]) -> str:
    texts = (name.predicate if _INTEGER.fullmatch(str(name.term)) else str(name) for name in names)
    return ", ".join(texts)


def _format_margin(margin: float | None) -> str:
    return "" if margin is None else f" BY {format_number(margin)}"
