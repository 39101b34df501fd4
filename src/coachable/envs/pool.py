"""Making, reusing and closing a task's environments."""

import contextlib
from collections.abc import Callable, Iterator

from coachable.envs.contract import Env, validate_env
from coachable.envs.seeding import seed_construction

type EnvFactory = Callable[[], Env]


class EnvPool:
    """The environments that one factory has made.

    Args:
        seed: Seeds each call of `factory`, so that an environment that draws
            its layout in its constructor is the same every time.
    """

    def __init__(self, factory: EnvFactory, seed: int = 0) -> None:
        self.seed, self.factory = seed, factory
        self._envs: dict[int, Env] = {}
        self._idle_envs: list[Env] = []

    def acquire(self) -> Env:
        """Return an environment that is the caller's until `close`."""
        return self._idle_envs.pop() if self._idle_envs else self.make_env(self.factory)

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Env]:
        env = self.acquire()
        try:
            yield env
        finally:
            self._idle_envs.append(env)

    def make_env(self, factory: EnvFactory) -> Env:
        """Return a new environment from `factory`, which `close` will close."""
        with seed_construction(self.seed):
            env = factory()
        validate_env(env)
        self._envs[id(env.unwrapped)] = env
        return env

    def close(self) -> None:
        """Close every environment, even if one raises. The pool makes new ones on demand."""
        envs, self._envs, self._idle_envs = self._envs, {}, []
        with contextlib.ExitStack() as stack:
            for env in envs.values():
                stack.callback(env.close)
