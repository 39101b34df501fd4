"""Migration of knowledge in format 1, whose LunarLander schema had the legs' names swapped."""

import re
from collections.abc import Mapping
from typing import Any

from coachable.knowledge.document import DATA_SECTION, Document

_FORMAT_1_NAMES = {
    "features": [
        *("x", "y", "xVelocity", "yVelocity", "angle", "angularVelocity"),
        *("touching(leftLeg)", "touching(rightLeg)"),
    ],
    "actions": ["coast", "fire(left)", "fire(main)", "fire(right)"],
    "types": {"Leg": ["leftLeg", "rightLeg"]},
}
_SIDE_PATTERN = re.compile(r"(?i)\b(left|right)(?=[ _]*leg\b)")
# The text that uses the frozen source model's names: a mapping's keys, and `source(action)`.
_SOURCE_NAME_PATTERNS = {
    "mapping": re.compile(r"""(?m)("[^"\n]*"|'[^'\n]*'|^[ \t]*\w+)[ \t]*=(?!=)|#.*"""),
    "rules": re.compile(r"\b(source|remap\d+)\([^)]*"),
}
_TARGET_COMMENT_PATTERN = re.compile(r"(?im)^# From .*, for (\S+:)?LunarLander-")


def has_swapped_legs(schema: Mapping[str, Any]) -> bool:
    """Return whether a schema's snapshot has exactly the names that format 1 shipped."""
    return all(schema[key] == names for key, names in _FORMAT_1_NAMES.items())


def swap_legs(text: str) -> str:
    """Exchange `leftLeg` and `rightLeg`, keeping the spelling, such as `LEFT_LEG`."""

    def get_opposite(match: re.Match[str]) -> str:
        side = "right" if match[0].lower() == "left" else "left"
        return side.upper() if match[0].isupper() else side.title() if match[0].istitle() else side

    return _SIDE_PATTERN.sub(get_opposite, text)


def swap_schema_legs(schema: Mapping[str, Any]) -> dict[str, Any]:
    types = {name: list(map(swap_legs, objects)) for name, objects in schema["types"].items()}
    return {**schema, "features": list(map(swap_legs, schema["features"])), "types": types}


def swap_target_legs(text: str) -> str:
    """Rename the target's legs in knowledge. A frozen model keeps the names that it was given."""
    if not _SIDE_PATTERN.search(text) or (document := Document.parse(text, "<knowledge>")) is None:
        return swap_legs(text)

    def rename_section(title: str, body: str) -> str:
        if pattern := _SOURCE_NAME_PATTERNS.get(title):
            body = pattern.sub(lambda match: swap_legs(match[0]), body)  # Swapped back below.
        return swap_legs(body)

    return document.rewrite_sections(rename_section)


def migrate_knowledge(text: str) -> str:
    """Return a valid knowledge file's text, renamed if its data is format 1 for LunarLander."""
    document = Document.parse(text, "<knowledge>") if _SIDE_PATTERN.search(text) else None
    if not document or DATA_SECTION not in document.sections or document.read_data_version() > 1:
        return text
    target = document.decode_data().get("target")  # A Markov logic network stores no schema.
    is_lander = has_swapped_legs(target) if target else _TARGET_COMMENT_PATTERN.search(text)
    return swap_target_legs(text) if is_lander else text
