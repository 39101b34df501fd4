"""The interfaces of the default learner's models."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from coachable.advice.controller import Round
from coachable.advice.returns import ReturnNoise
from coachable.advice.sources import Ranks
from coachable.arrays import Floats
from coachable.envs.transitions import Transition, TransitionBatch
from coachable.learning.default.policies import Freezable
from coachable.learning.replay_buffer import ReplayBuffer, ReplaySample
from coachable.storage.archive import Snapshot


class QEstimate(NamedTuple):
    """Each array has shape (states, actions)."""

    values: Floats
    exploration_bonus: Floats


class AdviceHooks(NamedTuple):
    """What a model calls for each sample that it fits."""

    compute_ranks: Callable[[ReplaySample], Ranks]
    compute_scores: Callable[[ReplaySample, Ranks, QEstimate], Floats]
    """Returns the scores whose greedy policy is to be evaluated."""
    override_rate: float


class QFunction(Freezable, Protocol):
    """All that a greedy policy needs."""

    def compute_values(self, states: Floats, ranks: Ranks) -> Floats: ...


class Model[Q: Freezable](Protocol):
    """What selects the greedy actions, with the state of its training."""

    @property
    def q(self) -> Q: ...

    @property
    def td_error(self) -> float:
        """The typical size of recent errors, in units of reward."""

    def observe(self, step: Transition) -> None: ...

    def record_round(self, finished: Round, noise: ReturnNoise) -> None:
        """Account for the returns of a round of exploration."""

    def snapshot(self, *, training_state: bool) -> Snapshot: ...

    def restore(self, snapshot: Snapshot) -> None: ...


class QModel(Model[QFunction], Protocol):
    """A Q-function over Discrete actions, with the means to explore and to train it."""

    def estimate(self, states: Floats, ranks: Ranks) -> QEstimate: ...

    def compute_td_errors(self, sample: ReplaySample, ranks: Ranks) -> tuple[Floats, Floats]:
        """Return the (states, actions) values of `sample`, and each step's one-step error."""

    def fit(self, batch: TransitionBatch, buffer: ReplayBuffer, advice: AdviceHooks) -> None:
        """Refit, after `batch` was added to `buffer`."""
