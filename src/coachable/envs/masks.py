"""Action masks, and selecting among the allowed actions."""

import functools
import math
import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from coachable.arrays import Actions, Bools, Floats, Ints
from coachable.envs.contract import Env
from coachable.envs.spaces import ObservationCodec
from coachable.errors import CoachableError
from coachable.rules.schema import Schema

MASK_KEYS = ("action_mask", "action_masks")
"""In `info`, or in a Dict observation."""
MASK_METHOD = "action_masks"


def read_mask_method(env: Env) -> Any:
    """Return the mask of the environment's method, or of an attribute with that name."""
    method = env.get_wrapper_attr(MASK_METHOD)
    return method() if callable(method) else method


def find_mask_columns(codec: ObservationCodec, mask_size: int) -> slice | None:
    """Return the columns of a state that hold the action mask of a Dict observation."""
    # Tianshou's convention is {"obs": ..., "mask": ...}. Elsewhere "mask" may mean padding.
    has_state_key = any(leaf.path[:1] in (("obs",), ("observation",)) for leaf in codec.parts)
    is_mask = [
        any(key in MASK_KEYS for key in leaf.path) or (has_state_key and leaf.path[:1] == ("mask",))
        for leaf in codec.parts
    ]
    columns = np.flatnonzero(np.repeat(is_mask, [math.prod(leaf.shape) for leaf in codec.parts]))
    is_usable = 0 < len(columns) == mask_size == np.ptp(columns) + 1
    return slice(int(columns[0]), int(columns[-1]) + 1) if is_usable else None


def intersect_masks(masks: Iterable[Any], action_count: int) -> Bools:
    """Return (masks, actions): what all of several masks, or batches of masks, allow."""
    allowed = functools.reduce(np.logical_and, (parse_masks(mask, action_count) for mask in masks))
    if not allowed.any(axis=1).all():
        raise CoachableError("the action masks contradict each other: no action is in all of them")
    return allowed


def parse_masks(masks: Any, action_count: int) -> Bools:
    """Return one mask or several as (masks, actions). A mask that allows nothing allows all."""
    values = np.array(masks, ndmin=2)
    parsed = values.astype(np.bool_)
    if parsed.shape[1:] != (action_count,):
        raise CoachableError(f"expected action mask shape ({action_count},), got {np.shape(masks)}")
    if values.dtype != np.bool_ and (parsed != values).any():
        raise CoachableError(f"expected an action mask of 0s and 1s, got {reprlib.repr(masks)}")
    parsed[~parsed.any(axis=1)] = True
    return parsed


def intersect_schema_masks(masks: Iterable[Any], schema: Schema) -> Bools:
    """As `intersect_masks`. A dimension in which they allow nothing allows every category."""
    if not (vector := schema.vector):
        return intersect_masks(masks, schema.mask_size)
    rows = (np.concatenate(mask) if _is_split(mask, schema) else mask for mask in masks)
    allowed = intersect_masks(rows, schema.mask_size)
    is_empty = ~vector.reduce_columns(np.logical_or, allowed)
    return np.asarray(allowed | is_empty[:, vector.column_dimensions])


def _is_split(mask: Any, schema: Schema) -> bool:
    """Whether it is in Gymnasium's form, with an array for each dimension."""
    is_nested = isinstance(mask, tuple | list) and len(mask) == len(schema.actions)
    return is_nested and np.ndim(mask[0]) == 1 and sum(map(len, mask)) == schema.mask_size


def select_greedy_actions(
    values: Floats, masks: Bools, rng: np.random.Generator | None = None
) -> Ints:
    """Return each row's best allowed action. With `rng`, ties are broken at random."""
    allowed = np.where(masks, values, -np.inf)
    if rng is not None:
        return sample_uniform_actions(allowed == allowed.max(axis=1, keepdims=True), rng)
    actions: Ints = allowed.argmax(axis=1)
    return actions


def sample_actions(schema: Schema, masks: Bools, rng: np.random.Generator) -> Actions:
    return schema.vector.sample(masks, rng) if schema.vector else sample_uniform_actions(masks, rng)


def sample_uniform_actions(masks: Bools, rng: np.random.Generator) -> Ints:
    actions: Ints = (rng.random(masks.shape) + masks).argmax(axis=1)
    return actions
