"""Functions that are copied into exported Python source, if its rules use them.

Python raises an error where the rules' arithmetic gives an infinity or a NaN.
"""

import math
from typing import Any


def flatten(values: Any) -> list[float]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, (list, tuple)):
        return [number for item in values for number in flatten(item)]
    return [float(values)]


def divide(x: float, y: float) -> float:
    return x / y if y else x * math.copysign(math.inf, y)


def modulo(x: float, y: float) -> float:
    return x % y if y else math.nan


def power(x: float, y: float) -> float:
    try:
        return math.pow(x, y)
    except (OverflowError, ValueError) as error:
        if x and isinstance(error, ValueError):
            return math.nan
        return math.copysign(math.inf, x if y % 2 == 1 else 1)


def log(x: float) -> float:
    return math.log(x) if x > 0 else -math.inf if x == 0 else math.nan


def exp(x: float) -> float:
    try:
        return math.exp(x)
    except OverflowError:
        return math.inf


def sqrt(x: float) -> float:
    return math.sqrt(x) if x >= 0 else math.nan


def sin(x: float) -> float:
    return math.sin(x) if math.isfinite(x) else math.nan


def cos(x: float) -> float:
    return math.cos(x) if math.isfinite(x) else math.nan


def floor(x: float) -> float:
    return float(math.floor(x)) if math.isfinite(x) else x


def round_even(x: float) -> float:
    return float(round(x)) if math.isfinite(x) else x


def minimum(*values: float) -> float:
    return math.nan if any(map(math.isnan, values)) else min(values)


def maximum(*values: float) -> float:
    return math.nan if any(map(math.isnan, values)) else max(values)


def least_number(*values: float) -> float:
    return min((value for value in values if not math.isnan(value)), default=math.nan)
