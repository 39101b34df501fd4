"""Seeding every generator that an environment may draw from."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding

# Seeds stay within what `np.random.seed` and C libraries accept.
SEED_LIMIT = 2**31
# Odd, and near 2**128 divided by the golden ratio, so that the streams do not overlap.
_STREAM_DISTANCE = 0x9E3779B97F4A7C15F39CC0605CEDC835


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % SEED_LIMIT)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % SEED_LIMIT)


class GlobalRngScope:
    """A private state for the global generators of `random`, NumPy and, if imported, torch.

    Entering installs it, and leaving restores the host program's. It persists between uses.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._seed = seed
        self._inactive_state: tuple[Any, Any, Any] | None = None

    def __enter__(self) -> None:
        is_first_use = self._inactive_state is None
        self._swap_state()
        if is_first_use and self._seed is not None:
            seed_global_generators(self._seed)

    def __exit__(self, *_: object) -> None:
        self._swap_state()

    @contextlib.contextmanager
    def suspend(self) -> Iterator[None]:
        """Run a block, such as the user's callback, on the host program's state."""
        self._swap_state()
        try:
            yield
        finally:
            self._swap_state()

    def _swap_state(self) -> None:
        torch, incoming = sys.modules.get("torch"), self._inactive_state
        numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002
        if "key" in numpy_state["state"]:
            # `set_state` reads a list ten times as fast as an array.
            numpy_state["state"]["key"] = numpy_state["state"]["key"].tolist()
        self._inactive_state = random.getstate(), numpy_state, torch and torch.get_rng_state()
        if incoming is not None:
            random.setstate(incoming[0])
            np.random.set_state(incoming[1])  # noqa: NPY002
            if torch and incoming[2] is not None:
                torch.set_rng_state(incoming[2])


@contextlib.contextmanager
def seed_construction(seed: int) -> Iterator[None]:
    """Seed what a constructor may draw from: the global generators, and any unseeded space."""
    create_generator = seeding.np_random

    def create_seeded_generator(seed: int | None = None) -> tuple[np.random.Generator, int]:
        return create_generator(random.getrandbits(63) if seed is None else seed)

    # A space that is created and sampled in one constructor cannot be reached in any other way.
    seeding.np_random = create_seeded_generator
    try:
        with GlobalRngScope(seed):
            yield
    finally:
        seeding.np_random = create_generator


class EnvSeeder:
    """Seeds `np_random` in an environment's spaces, and in one whose `reset` ignores its seed."""

    def __init__(self, env: gymnasium.Env[Any, Any], seed: int) -> None:
        self._owners = [env.unwrapped, *{id(space): space for space in _find_spaces(env)}.values()]
        self._initial_state = np.random.PCG64([seed, 1]).state

    def seed_episode(self, episode: int) -> None:
        # Setting a generator's state takes a tenth of the time of `Space.seed`.
        for index, owner in enumerate(self._owners, start=episode * len(self._owners)):
            bit_generator = getattr(owner.np_random, "bit_generator", None)
            if isinstance(bit_generator, np.random.PCG64):
                bit_generator.state = self._initial_state
                bit_generator.advance(index * _STREAM_DISTANCE)


def _find_spaces(node: object) -> list[Any]:
    match node:
        case gymnasium.Env():
            children = [getattr(node, name, None) for name in ("observation_space", "action_space")]
            children += [value for value in vars(node).values() if isinstance(value, spaces.Space)]
            children += [node.env] if isinstance(node, gymnasium.Wrapper) else []
        case spaces.Dict():
            children = list(node.values())
        case spaces.Tuple():
            children = list(node)
        case _:
            return [node] if isinstance(node, spaces.Space) else []
    return [*_find_spaces(child) for child in children]
