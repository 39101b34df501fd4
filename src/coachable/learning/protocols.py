"""What the training loop requires of a learner, and the forms in which knowledge reaches one.

Knowledge arrives as advice (a `Guide`), as initial values or as a demonstrator, so transfer
methods and learners are independent of each other.
"""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from coachable.advice.effects import RuleEffect
from coachable.advice.status import PolicyStatus
from coachable.arrays import Actions, Bools, Floats, Ints
from coachable.envs.transitions import Transition, TransitionBatch
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema
from coachable.storage.archive import Snapshot


class Demonstration(NamedTuple):
    actions: Ints
    """-1 leaves the choice to the learner."""
    values: Floats
    """(states, actions): Q targets, and NaN where there is none."""
    nodes: Ints
    """The demonstrator's recurrent state in each environment, passed back at its next step."""


class Demonstrator(Protocol):
    """Acts instead of the learner in the first `episodes` episodes."""

    @property
    def episodes(self) -> int: ...

    def demonstrate(
        self, states: Floats, masks: Bools, nodes: Ints, rng: np.random.Generator
    ) -> Demonstration:
        """Select an action for each environment. Its node is 0 at the start of an episode."""


class BatchSize(NamedTuple):
    """The model is frozen until either count is reached."""

    steps: int
    episodes: int | None = None
    env_count: int = 1
    """How many of the batch's episodes run concurrently, if the task has enough environments."""


class Learner(Protocol):
    """Constructed as `Learner(schema, settings, rng, initial_values)`.

    States are float64 (states, features), and masks are bool (states, `schema.mask_size`). The
    generator belongs to the loop, which stores its state in checkpoints.
    """

    schema: Schema

    def advise(self, guide: Guide) -> None:
        """Replace the advice, from the next decision on.

        Called before the first episode (the guide may hold no rule), and at any time later.
        Later masks exclude the guide's forbidden actions. Stored ones must be restricted here.
        """

    def get_batch_size(self) -> BatchSize:
        """Return the size of the next batch. It changes only in `update` and `advise`."""

    def values(self, states: Floats, masks: Bools | None = None) -> Floats:
        """Return (states, actions): what the greedy policy maximizes, advice included.

        The unit is reward. Some advice selects among `masks`, but the caller must still apply
        them. This changes nothing, and draws no random number. If actions have dimensions, the
        result is the greedy policy's own (states, dimensions) action.
        """

    def explore(self, states: Floats, masks: Bools) -> Actions:
        """Return the actions to take in training. This changes nothing but the generator."""

    def update(self, batch: TransitionBatch) -> None:
        """Store a batch, compute targets and refit."""

    def get_losses(self) -> dict[str, float]:
        """Return measures of the latest fit's error, by name. There may be none yet."""

    def revise_reward(self, age: int, reward: float) -> None:
        """Replace the reward of an earlier step, if it is still stored. The latest has `age` 1."""

    def accepts_demonstration(self) -> bool:
        """Return False to end a demonstration early."""

    def snapshot(self, *, training_state: bool = True) -> Snapshot:
        """Return what `values` needs and, with `training_state`, what an exact resume needs."""

    def restore(self, snapshot: Snapshot) -> None:
        """Called on a new learner that has the same advice and initial values.

        The caller has passed `snapshot` and the new learner's own to `validate_structure`.
        This method must validate any part that is None or an empty list in the latter.
        """


@runtime_checkable
class StepObserver(Protocol):
    def observe(self, step: Transition) -> None:
        """Note a step at once, since `update` comes only after the whole batch."""


@runtime_checkable
class OfflineLearner(Protocol):
    """A learner that takes evidence from before its own first step."""

    def start_cautiously(self) -> None:
        """Note that the advice was measured, and is a good policy already."""

    def pretrain(self, batch: TransitionBatch) -> None:
        """Learn from logged steps, whose returns are no evidence on any of its own policies."""


@runtime_checkable
class AdviceFollower(Protocol):
    def find_advised_actions(self, states: Floats, masks: Bools | None) -> Actions | None:
        """Return the greedy actions if the advice alone decides them, which saves `values`."""


@runtime_checkable
class MeasuresAdvice(Protocol):
    """A learner that weighs its advice by evidence. Its mappings are by the rule's key."""

    def trust(self) -> dict[str, float]:
        """Return the learner's trust in each rule, from 0 to 1."""

    def estimate_rule_effects(self) -> dict[str, RuleEffect]:
        """Return the effects of the rules that have been both followed and overridden."""

    def reset_evidence(self) -> None:
        """Discard the measured returns, since the task has changed."""

    def get_policy_status(self) -> PolicyStatus:
        """Return the measured returns of the advice and the agent, and which one `values` gives."""
