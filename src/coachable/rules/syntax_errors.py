"""Syntax error messages that name the probable cause."""

import difflib
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Literal

from lark import Token

from coachable.errors import CoachableError
from coachable.rules.locations import SourceLocation
from coachable.rules.syntax import AGGREGATES, FUNCTIONS, KEYWORDS, Call, Formula

DECIMAL_COMMA_HINT = "a comma inside a number; use a decimal point and no other separator: 1000.5"
Q_COMPARISON_HINT = "to compare the Q-values of two actions, write PREFER a TO b BY margin"
CONSEQUENCE_HINT = "expected PREFER, AVOID, FORBID, SET or a bound such as Q(action) >= 1"
AGGREGATE_HINT = f"write {', '.join(AGGREGATES)} over objects as in sum(queue(Server) FOR Server)"

_CONSEQUENCE_STARTS = ("THEN", "ELSE", "ALWAYS")
_CLAUSE_STARTS = (*_CONSEQUENCE_STARTS, "IF", "ELIF", "ELSEIF", "LET")
_OPERAND_ENDS = ("WORD", "QUOTED", "NUMBER", "RPAR", "TRUE", "FALSE", "TO_ALL", "SEMICOLON")
_CHARACTER_HINTS = {
    "\"'`": "a quoted name must end on the same line",
    "[]": "square brackets contain an integer index after a name, as in obs[2]",
    "°": "numbers take no unit",
    "{}:": "a rule has the form IF condition THEN PREFER action",
}
_SUGGESTIONS = (
    *("THEN", "PREFER", "AVOID", "FORBID", "IF", "ALWAYS", "LET", "ELSE", "AND"),
    *("MINIMIZING", "MAXIMIZING", "WHERE", "FOR", "SET"),
)
_PREFER_CLAUSES = ("TO", "OVER", "BY", "MINIMIZING", "MAXIMIZING")


def is_decimal_comma(location: SourceLocation) -> bool:
    start = location.column - 2
    return start >= 0 and re.match(r"\d,\d", location.line_text[start : start + 3]) is not None


def build_type_error(formula: Formula, expected: Literal["condition", "number"]) -> CoachableError:
    if expected == "number":
        return formula.location.build_error(f"'{formula}' is a condition; expected a number")
    return formula.location.build_error(f"'{formula}' is a number; expected a comparison")


def validate_arity(call: Call) -> Call:
    arity, count = FUNCTIONS[call.function], len(call.operands)
    if arity is None and count < 2:
        problem = f"{call.function} expects at least 2 arguments, got {count}; {AGGREGATE_HINT}"
        raise call.location.build_error(problem)
    if arity not in (None, count):
        expected = f"{arity} argument{'s' * (arity != 1)}"
        raise call.location.build_error(f"{call.function} expects {expected}, got {count}")
    return call


def build_character_error(location: SourceLocation, character: str) -> CoachableError:
    label = repr(character) if character.isprintable() else unicodedata.name(character, "character")
    hints = [hint for characters, hint in _CHARACTER_HINTS.items() if character in characters]
    return location.build_error("; ".join([f"unexpected {label}", *hints]))


def build_token_error(
    origin: SourceLocation,
    tokens: Sequence[Token],
    expected: Collection[str],
    is_valid_prefix: Callable[[Sequence[Token]], bool],
) -> CoachableError:
    """Return the error for the last of `tokens`, which is none of the `expected` terminals."""
    if set(expected) == {"LPAR"} and tokens[-2].type == "IF":
        tokens = tokens[:-1]  # It was taken for the function `if`.
    token = tokens[-1]
    if len(tokens) == 1 and token.type == "$END":
        return origin.build_error("the input is empty; expected a condition or an expression")
    location, problem = origin.locate_token(token), f"unexpected '{token}'"
    if token.type == "$END":
        location = origin._replace(line=tokens[-2].end_line or 1, column=tokens[-2].end_column or 1)
        problem = "unexpected end of input"
    elif is_decimal_comma(location):
        return location.build_error(DECIMAL_COMMA_HINT)
    for index, typo in reversed(list(enumerate(tokens))[-2:]):
        keyword = _find_similar_keyword(typo)
        if keyword and is_valid_prefix([*tokens[:index], Token(keyword, ""), *tokens[index + 1 :]]):
            message = f"unexpected '{typo}'; did you mean '{keyword}'?"
            return origin.locate_token(typo).build_error(message)
    calls = {index for index in range(1, len(tokens) - 1) if _is_if_function(tokens, index)}
    if calls and token.type in ("RPAR", "COMMA", "THEN") and _is_open(tokens[max(calls) : -1]):
        return location.build_error(f"{problem}; write if(condition, value, other value)")
    clause_starts = [
        index
        for index, t in enumerate(tokens[:-1])
        if t.type in _CLAUSE_STARTS and index not in calls
    ]
    clause = tokens[max(clause_starts, default=0) : -1]
    if _is_consequence(clause) and (name := _find_bare_action(clause)):
        return origin.locate_token(name).build_error(f"unexpected '{name}'; {CONSEQUENCE_HINT}")
    hint = _find_misplaced_keyword_hint(clause, token) or _find_notation_hint(tokens, expected)
    return location.build_error(f"{problem}; {hint or _get_continuation_hint(clause, token)}")


def _find_similar_keyword(token: Token) -> str | None:
    candidates = [
        keyword
        for keyword in _SUGGESTIONS
        if keyword[0] == token[:1].upper() and len(token) <= 1.5 * len(keyword)
    ]
    matches = difflib.get_close_matches(token.upper(), candidates, n=1, cutoff=0.65)
    return matches[0] if matches and token.type == "WORD" else None


def _is_if_function(tokens: Sequence[Token], index: int) -> bool:
    return tokens[index].type == "IF" and tokens[index - 1].type not in (*_OPERAND_ENDS, "ELSE")


def _is_open(call: Sequence[Token]) -> bool:
    depths = itertools.accumulate((t.type == "LPAR") - (t.type == "RPAR") for t in call[1:])
    return all(depths)


def _is_consequence(clause: Sequence[Token]) -> bool:
    return bool(clause) and clause[0].type in _CONSEQUENCE_STARTS


def _find_bare_action(clause: Sequence[Token]) -> Token | None:
    """Find an action directly after THEN or AND, which the grammar parses as the Q of a bound."""
    for previous, token in itertools.pairwise(clause):
        starts_consequence = previous.type in (*_CONSEQUENCE_STARTS, "AND")
        if starts_consequence and token.type == "WORD" and token.lower() != "q":
            return token
    return None


def _find_notation_hint(tokens: Sequence[Token], expected: Collection[str]) -> str | None:
    """Return a hint if the last two tokens use the notation of another language."""
    types, text = [token.type for token in tokens[-2:]], "".join(tokens[-2:])
    if text in ("=<", "=>"):
        return f"write {text[::-1]}"
    if text == "//" or (tokens[-1] in ("/", "%") and "ALWAYS" in expected):
        return "a comment starts with #"
    if types[0] == "MODULO":
        return "numbers take no unit, % is the remainder, and a comment starts with #"
    if types[0] == "IN" or re.match(r"(?i)in\s*\[", tokens[-1]):
        return "IN takes a list in parentheses, as in IN (7, 8, 9)"
    if tokens[-1] == "|":
        return "for an absolute value, write abs(x)"
    if types == ["NUMBER", "WORD"] and tokens[-2].end_pos == tokens[-1].start_pos:
        return "numbers take no unit, and multiplication requires *"
    if types == ["WORD", "WORD"] and tokens[-2].line == tokens[-1].line:
        return f'a name with spaces must be quoted, as in "{tokens[-2]} {tokens[-1]}"'
    return None


def _find_misplaced_keyword_hint(clause: Sequence[Token], token: Token) -> str | None:
    types = [clause_token.type for clause_token in clause]
    if _is_consequence(clause) and "SET" in types[-2:] and types[-1] != "EQUALS":
        return "write SET action = expression"
    if token.type in _PREFER_CLAUSES and {"AVOID", "FORBID", "SET"} & set(types):
        return f"{token.upper()} goes with PREFER{' or AVOID' * (token.type == 'BY')}"
    if _is_consequence(clause) and "FORBID" in types and token.type in ("IN", "COMPARATOR"):
        return "FORBID takes a list of actions, or one comparison such as action > 2"
    if token.type in ("FOR", "WHERE") and types.count("LPAR") == types.count("RPAR"):
        return f"a rule's condition goes after IF; {AGGREGATE_HINT}"
    return None


def _get_continuation_hint(clause: Sequence[Token], token: Token) -> str:
    """Describe what may follow `clause`. LALR lookahead sets merge contexts, so are too broad."""
    types = [clause_token.type for clause_token in clause]
    if _is_consequence(clause) and types[-1] in (*_CONSEQUENCE_STARTS, "AND"):
        return CONSEQUENCE_HINT
    if types and types[-1] not in _OPERAND_ENDS:
        hint = " (quote a name that is also a keyword)" if token.casefold() in KEYWORDS else ""
        return f"expected a name or a number{hint}"
    if types.count("LPAR") != types.count("RPAR") + (token.type == "RPAR"):
        return "it has no matching '('" if token.type == "RPAR" else "expected ')'"
    if types[:1] in (["IF"], ["ELIF"], ["ELSEIF"]):
        return "expected a comparison, AND, OR or THEN"
    if types[:1] == ["LET"] and "EQUALS" not in types:
        return "expected '='"
    if types and types[0] not in _CLAUSE_STARTS:
        return "expected an operator"
    if token.type in ("ELSE", "ELIF", "ELSEIF"):
        return "ELSE requires a preceding IF that has no final ELSE"
    if _is_consequence(clause) and token.type == "MINUS" and types[1] == "WORD":
        return Q_COMPARISON_HINT
    if _is_consequence(clause) and token.type == "OR":
        return "separate actions with commas"
    return "a rule starts with IF or ALWAYS, and a comment with #"
