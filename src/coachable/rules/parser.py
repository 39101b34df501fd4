"""The parser from advice text to syntax trees."""

import functools
import os
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from coachable.errors import CoachableError
from coachable.rules.builder import TreeBuilder, require_condition, require_expression
from coachable.rules.locations import SourceLocation
from coachable.rules.names import ASCII_SYMBOL_TABLE
from coachable.rules.syntax import MAX_NAME_LENGTH, WORD_PATTERN, Advice, Condition, Expression
from coachable.rules.syntax_errors import build_character_error, build_token_error
from coachable.storage.files import MAX_TEXT_BYTES, read_text

MAX_RULES = 10_000
MAX_TOKENS = 300_000
MAX_NESTING_DEPTH = 50


def parse_advice(text: str, source: str = "<advice>") -> Advice:
    """Parse rules. Their names are validated later, when they are bound to a task.

    Args:
        source: The name of the text in error messages.
    """
    statements, definitions = _parse_text(text, source, "advice")
    return Advice(statements, definitions, text, source)


def read_advice(path: str | os.PathLike[str]) -> Advice:
    text = read_text(Path(path))
    if "\n%% coachable " in f"\n{text}":
        raise CoachableError(f"{path} is a knowledge file; pass it as --from or start_from=")
    return parse_advice(text, str(path))


def parse_condition(text: str, source: str = "<condition>") -> Condition:
    return require_condition(_parse_text(text, source, "formula"))


def parse_expression(text: str, source: str = "<expression>") -> Expression:
    return require_expression(_parse_text(text, source, "formula"))


@functools.cache
def _load_parser() -> Lark:
    grammar = resources.files(__package__).joinpath("grammar.lark").read_text(encoding="utf-8")
    grammar += f"\nWORD: /{WORD_PATTERN}/\n"
    return Lark(grammar, parser="lalr", lexer="basic", start=["advice", "formula"])


def _parse_text(text: str, source: str, start_symbol: str) -> Any:
    if not isinstance(text, str):
        raise CoachableError(f"{source}: expected text of type str, got {type(text).__name__}")
    if len(text) > MAX_TEXT_BYTES:
        raise CoachableError(f"{source} is over the limit of {MAX_TEXT_BYTES:,} characters")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    origin = SourceLocation(source, tuple(text.split("\n")), 1, 1)
    tree = _build_parse_tree(text, origin, start_symbol)
    _check_nesting_depth(tree, origin)
    return TreeBuilder(origin).visit(tree)


def _build_parse_tree(text: str, origin: SourceLocation, start_symbol: str) -> Tree[Token]:
    parser = _load_parser().parse_interactive(text.translate(ASCII_SYMBOL_TABLE), start_symbol)
    tokens: list[Token] = []
    rule_count, locate = 0, origin.locate_token
    try:
        for token in parser.iter_parse():
            # An IF may also be the function, so a conditional branch is counted at its THEN.
            is_final_else = bool(tokens) and tokens[-1].type == "ELSE" and token.type != "IF"
            rule_count += token.type in ("THEN", "ALWAYS") or is_final_else
            if rule_count > MAX_RULES:
                raise locate(token).build_error(f"over the limit of {MAX_RULES:,} rules")
            if len(tokens) == MAX_TOKENS:
                raise locate(token).build_error(f"over the limit of {MAX_TOKENS:,} tokens")
            if len(token) > MAX_NAME_LENGTH:
                message = f"over the limit of {MAX_NAME_LENGTH:,} characters in a name"
                raise locate(token).build_error(message)
            tokens.append(token)
        tree: Tree[Token] = parser.feed_eof(tokens[-1] if tokens else None)  # type: ignore[no-untyped-call]
    except UnexpectedCharacters as error:
        raise build_character_error(locate(error), error.char) from None
    except UnexpectedToken as error:
        if error.token.type == "$END":
            tokens.append(error.token)
        is_prefix = functools.partial(_is_valid_prefix, start_symbol)
        raise build_token_error(origin, tokens, error.expected, is_prefix) from None
    return tree


def _is_valid_prefix(start_symbol: str, tokens: Sequence[Token]) -> bool:
    parser = _load_parser().parse_interactive("", start_symbol)
    try:
        for token in tokens:
            parser.feed_token(token)
    except UnexpectedToken:
        return False
    return True


def _check_nesting_depth(tree: Tree[Token], origin: SourceLocation) -> None:
    """Check the depth without recursion, so that all later passes can recurse safely."""
    frontier = [tree]
    for _ in range(MAX_NESTING_DEPTH):
        frontier = [node for tree in frontier for node in tree.children if isinstance(node, Tree)]
    while frontier:
        for child in frontier.pop().children:
            if isinstance(child, Token):
                message = f"nested over the limit of {MAX_NESTING_DEPTH} levels"
                raise origin.locate_token(child).build_error(message)
            if child is not None:
                frontier.append(child)
