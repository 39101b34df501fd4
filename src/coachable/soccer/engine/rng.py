"""The SplitMix64 random number generator, whose state is `Match.random_state`."""

import numpy as np

from coachable.soccer.engine.inlining import inline
from coachable.soccer.engine.records import Box, Match

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)

# The lookup table avoids a sine and a cosine per object and cycle.
_DIRECTION_COUNT = 1024
_DIRECTIONS = np.exp(2j * np.pi * (np.arange(_DIRECTION_COUNT) + 0.5) / _DIRECTION_COUNT)


@inline
def sample_uniform(match: Match) -> float:
    """Return a uniform sample from [0, 1)."""
    match.random_state += _INCREMENT
    bits = match.random_state
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MULTIPLIER
    bits ^= bits >> np.uint64(31)
    return float(np.int64(bits >> np.uint64(11))) * 2.0**-53


@inline
def sample_symmetric(match: Match, limit: float) -> float:
    """Return a uniform sample from [-limit, limit)."""
    return limit * (2 * sample_uniform(match) - 1)


@inline
def sample_noise(match: Match, limit: float) -> complex:
    """Return the server's noise vector: a uniform direction, and a uniform norm in [0, limit)."""
    sample = sample_uniform(match) * _DIRECTION_COUNT
    index = int(sample)
    return complex(_DIRECTIONS[index]) * (limit * (sample - index))


@inline
def sample_point(match: Match, box: Box) -> complex:
    size = box.high - box.low
    return box.low + complex(size.real * sample_uniform(match), size.imag * sample_uniform(match))
