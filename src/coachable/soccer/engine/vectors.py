"""2D geometry on complex numbers. Multiplication by a unit vector is a rotation."""

import math

from coachable.soccer.engine.inlining import inline
from coachable.soccer.engine.records import Box

_MIN_NORM = 1e-12


@inline
def dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@inline
def cross(a: complex, b: complex) -> float:
    """Return the 2D cross product, which is positive if the angle from `a` to `b` is."""
    return a.real * b.imag - a.imag * b.real


@inline
def norm(vector: complex) -> float:
    # Several times faster than `abs`, which guards against overflow.
    return math.sqrt(dot(vector, vector))


@inline
def is_within(vector: complex, distance: float) -> bool:
    return dot(vector, vector) <= distance * distance


@inline
def normalize(vector: complex) -> complex:
    length = norm(vector)
    return vector * (1 / length) if length > _MIN_NORM else 1 + 0j


@inline
def clip_norm(vector: complex, max_norm: float) -> complex:
    return vector if is_within(vector, max_norm) else vector * (max_norm / norm(vector))


@inline
def build_rotation(degrees: float) -> complex:
    radians = math.radians(degrees)
    return complex(math.cos(radians), math.sin(radians))


@inline
def compute_angle(reference: complex, vector: complex) -> float:
    """Return the signed angle from `reference` to `vector`, in [-180, 180] degrees."""
    return math.degrees(math.atan2(cross(reference, vector), dot(reference, vector)))


@inline
def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@inline
def is_strictly_inside(box: Box, point: complex) -> bool:
    return box.low.real < point.real < box.high.real and box.low.imag < point.imag < box.high.imag
