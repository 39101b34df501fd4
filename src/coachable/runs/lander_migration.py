"""Migration of runs in format 1, whose LunarLander schema had the legs' names swapped."""

from collections.abc import Mapping
from typing import Any

from coachable.knowledge.lander_legs import (
    has_swapped_legs,
    swap_legs,
    swap_schema_legs,
    swap_target_legs,
)
from coachable.knowledge.reading import parse_knowledge
from coachable.rules.guide import Guide
from coachable.rules.parser import parse_advice
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot


def migrate_lander_run(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot of an agent or a drop-in model with the right names, acting as before."""
    task, schema = snapshot["task"], snapshot["task"]["schema"]
    may_be_lander = task["name"] is None or "lunarlander" in task["name"].lower()
    if task["env_names"] or not may_be_lander or not has_swapped_legs(schema):
        return snapshot
    renamed = {
        "task": task | {"schema": swap_schema_legs(schema)},
        "advice": [
            entry | {"text": swap_legs(entry["text"])} if "text" in entry else entry
            for entry in snapshot["advice"]
        ],
    }
    if snapshot.get("knowledge"):
        renamed["knowledge"] = swap_target_legs(snapshot["knowledge"])
    # Trust and usage are stored under rule keys, which are hashes of the rules' text.
    keys = dict(zip(_list_rule_keys(snapshot), _list_rule_keys(renamed), strict=True))
    replacements = {new_key: old_key for old_key, new_key in keys.items()}
    for key, text, _ in snapshot.get("rule_usage", {}).get("rules", ()):
        if swap_legs(text) != text and not text.startswith("function "):
            # A withdrawn rule's key cannot be recomputed, and must not match the other leg's rule.
            replacements |= {text: swap_legs(text), key: f"{key}-swapped"}
    return {**_replace_strings(snapshot, replacements | keys), **renamed}


def _list_rule_keys(snapshot: Snapshot) -> list[str]:
    schema, knowledge = Schema(**snapshot["task"]["schema"]), snapshot.get("knowledge")
    transferred = parse_knowledge(knowledge).bind(schema).advice if knowledge else ()
    advice = [parse_advice(entry["text"]) for entry in snapshot["advice"] if "text" in entry]
    return [rule.key for rule in Guide(schema, [*transferred, *advice]).rules]


def _replace_strings(value: Any, replacements: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replace_strings(child, replacements) for key, child in value.items()}
    if isinstance(value, list):
        return [_replace_strings(item, replacements) for item in value]
    return replacements.get(value, value) if isinstance(value, str) else value
