"""Upgrading snapshots that an earlier release stored, by the table in `migrations.toml`."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from coachable.storage import learner_migration

FORMAT_VERSION = 4

_USER_DEFINED_PARENTS = ("options", "types")


def migrate_snapshot(snapshot: dict[str, Any], version: int) -> dict[str, Any]:
    """Return `snapshot`, stored in format `version`, in the current format."""
    for step in range(version, FORMAT_VERSION):
        table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))[str(step)]
        snapshot = _migrate_value(snapshot, "", table)
    return snapshot


def _migrate_value(value: Any, parent: str, table: dict[str, Any]) -> Any:
    if isinstance(value, list | tuple):
        return [_migrate_value(item, parent, table) for item in value]
    if not isinstance(value, dict) or parent in _USER_DEFINED_PARENTS:
        return value
    new_names = table["renamed"].get(parent, {})
    migrated = {
        new_names.get(key, key): _migrate_value(child, key, table)
        for key, child in (table["added"].get(parent, {}) | value).items()
    }
    if (conversion := table["converted"].get(parent)) and conversion["if_key"] in value:
        migrated |= _CONVERTERS[conversion["function"]](migrated)
        return {key: migrated[key] for key in migrated if key not in conversion.get("removed", ())}
    return migrated


def _sparsify_table(model: dict[str, Any]) -> dict[str, Any]:
    """Keep the tried cells of dense (actions, states) tables. A state's others are all equal."""
    is_tried, optimistic_q = model["visit_counts"] > 0, model["optimistic_q"]
    has_training_state = isinstance(optimistic_q, np.ndarray)
    return {
        "cells": np.flatnonzero(is_tried),
        "values": model["values"][is_tried],
        "visit_counts": model["visit_counts"][is_tried],
        "optimistic_q": optimistic_q[is_tried] if has_training_state else 0.0,
        "untried_values": model["values"].min(axis=0),
        "upper_bound": optimistic_q.flat[is_tried.argmin()] if has_training_state else 0.0,
    }


_CONVERTERS: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {
    "sparsify_table": _sparsify_table,
    "unlimit_one_hot_size": lambda _: {"one_hot_size": 4096 * 2048},
    "add_row_steps": lambda _: {"row_steps": np.zeros(0, np.int64)},
    "add_category_keys": lambda _: {"keys": np.zeros(0, np.int64)},
    "convert_default_learner": learner_migration.convert_default_learner,
    "convert_advice_state": learner_migration.convert_advice_state,
    "fix_default_settings": learner_migration.fix_default_settings,
}
