"""Which values equal a threshold. States are float64, so only the schema knows their precision."""

import numpy as np

FLOAT32, FLOAT64, INTEGER, UNKNOWN = 1, 2, 4, 8
"""Bit flags. An expression has the flags of all its features, and a constant has none."""

_MAX_EXACT_INTEGER = 2.0**53


def get_precision(dtype: str | None) -> int:
    if dtype is None:
        return UNKNOWN
    if dtype == "float32":
        return FLOAT32
    return FLOAT64 if np.dtype(dtype).kind == "f" else INTEGER


def is_exact(precision: int) -> bool:
    return precision == INTEGER or bool(precision & FLOAT64)


def find_threshold_alias(threshold: float, precision: int) -> float:
    """Return the float32 that prints as `threshold` if it counts as equal, else `threshold`."""
    with np.errstate(over="ignore"):
        rounded = np.float32(threshold)
    if is_exact(precision) or float(str(rounded)) != threshold:
        return threshold
    # Unless it is known to be a float32, 1700000128 is a count or a time, not 1.7000001e9.
    is_count = rounded.is_integer() and abs(threshold) <= _MAX_EXACT_INTEGER
    return threshold if is_count and precision != FLOAT32 else float(rounded)
