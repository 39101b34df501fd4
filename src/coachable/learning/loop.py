"""The training loop: collect a batch with the model frozen, then update the learner."""

import math
from collections.abc import Callable, Iterator
from dataclasses import asdict

import numpy as np
from pydantic import TypeAdapter

from coachable.arrays import Floats
from coachable.envs.episode_log import EpisodeLog
from coachable.envs.lockstep import Lockstep
from coachable.envs.slot import EnvSlot, start_members, step_members
from coachable.envs.transitions import Transition, TransitionBatch
from coachable.learning.outliers import FeatureFilter, RewardFilter
from coachable.learning.protocols import Demonstrator, Learner, StepObserver
from coachable.rules.guide import Guide
from coachable.storage.archive import Snapshot
from coachable.storage.validation import validate_structure


class TrainingLoop:
    """Drives a learner. A batch or an episode that one `run` leaves open continues in the next.

    Args:
        create_slot: Returns another slot on the episode log, or None if the task has no more
            environments.
        on_transitions: Receives every transition once, in the order of collection, with the
            environment's own masks. Those that the learner gets exclude forbidden actions too.
        lockstep: Of the slots' environments, if they are the members of a vector environment.
    """

    def __init__(
        self,
        learner: Learner,
        rng: np.random.Generator,
        create_slot: Callable[[EpisodeLog], EnvSlot | None],
        on_transitions: Callable[[TransitionBatch], None],
        demonstrator: Demonstrator | None = None,
        lockstep: Lockstep | None = None,
    ) -> None:
        self.learner, self._lockstep = learner, lockstep
        self.episode_log = EpisodeLog()
        self._guide = Guide(learner.schema)
        self._rng, self._demonstrator = rng, demonstrator
        self._create_slot, self._on_transitions = create_slot, on_transitions
        self._observe_step = learner.observe if isinstance(learner, StepObserver) else None
        self._idle_slots: list[EnvSlot] = []
        self._active_slots: list[EnvSlot] = []
        self._slot_indices: dict[EnvSlot, int] = {}
        self._unflushed: list[Transition] = []
        self._batch: list[TransitionBatch] = []
        self._batch_steps = self._batch_episodes = 0
        self._feature_filter, self._reward_filter = FeatureFilter(), RewardFilter()
        self.is_consistent = True
        """False once an exception has interrupted an update: the learner must not be saved."""

    @property
    def active_episodes(self) -> list[int]:
        """While this is empty, a snapshot resumes exactly."""
        return [slot.episode for slot in self._active_slots]

    def advise(self, guide: Guide) -> None:
        self._guide = guide
        self.learner.advise(guide)

    def run(self, episodes: float = math.inf, steps: float = math.inf) -> Iterator[None]:
        """Train until the log reaches either total, yielding after each episode and each update."""
        log = self.episode_log
        while log.finished_count < episodes and log.total_steps < steps:
            size = self.learner.get_batch_size()
            batch_episodes = size.episodes or math.inf
            # Start only episodes that will be waited for: the first to end are the shortest.
            remaining = min(batch_episodes - self._batch_episodes, episodes - log.finished_count)
            remaining_steps = min(size.steps - self._batch_steps, steps - log.total_steps)
            self._start_episodes(min(size.env_count, remaining, remaining_steps))
            # New advice may have shortened the batch to the episodes that it already holds.
            if self._active_slots:
                self._collect_steps(remaining_steps)
            if self._batch_steps >= size.steps or self._batch_episodes >= batch_episodes:
                self._update_learner()
            yield

    def abandon_episodes(self) -> None:
        self._idle_slots += self._active_slots
        self._active_slots = []

    def discard_slots(self) -> None:
        """Abandon the active episodes, and create new slots for any later ones."""
        self._idle_slots, self._active_slots, self._slot_indices = [], [], {}

    def flush(self) -> None:
        """Pass the pending transitions to `on_transitions`."""
        if self._unflushed:
            self._batch.append(TransitionBatch.from_transitions(self._unflushed))
            self._unflushed = []
            self._on_transitions(self._batch[-1])

    def filter_batch(self, batch: TransitionBatch) -> TransitionBatch:
        """Return `batch` as the learner must get it: constrained, and with outliers limited."""
        batch = batch.restrict_masks(self._guide.hard_constraints)
        batch = self._feature_filter.apply(batch, self.learner.schema.categorical)
        return batch and self._reward_filter.apply(batch, self.learner.revise_reward)

    def snapshot(self) -> Snapshot:
        self.flush()
        return {
            "learner": self.learner.snapshot(),
            "episode_log": self.episode_log.snapshot(),
            "generator": self._rng.bit_generator.state,
            "batch": TransitionBatch.concatenate(self._batch).snapshot() if self._batch else None,
            "feature_filter": asdict(self._feature_filter),
            "reward_filter": asdict(self._reward_filter),
        }

    def restore(self, snapshot: Snapshot) -> None:
        """Episodes that were active stay unfinished, since an environment cannot be saved."""
        self.learner.restore(snapshot["learner"])
        self.episode_log = EpisodeLog.restore(snapshot["episode_log"])
        self._rng.bit_generator.state = snapshot["generator"]
        self._restore_filters(snapshot["feature_filter"], snapshot["reward_filter"])
        if snapshot["batch"] is not None:
            batch = TransitionBatch(**snapshot["batch"])
            self._batch, self._batch_steps = [batch], len(batch)
            self._batch_episodes = int((batch.terminated | batch.truncated).sum())

    def _restore_filters(self, features: Snapshot, rewards: Snapshot) -> None:
        state = (0.0,) * len(self.learner.schema.features)
        template = {
            "bounds": (0.0, 0.0) if rewards["bounds"] else (),
            "outliers": [{"state": state}],
        }
        validate_structure(features, {"extremes": [state]}, "feature_filter")
        validate_structure(rewards, template, "reward_filter")
        self._feature_filter = TypeAdapter(FeatureFilter).validate_python(features)
        self._reward_filter = TypeAdapter(RewardFilter).validate_python(rewards)

    def _start_episodes(self, active_count: float) -> None:
        if self._lockstep:
            while slot := self._create_slot(self.episode_log):
                self._idle_slots.append(slot)
            self._lockstep.needs_reset |= not self._active_slots
            self._active_slots += start_members(self._idle_slots)
            self._idle_slots = [x for x in self._idle_slots if x not in self._active_slots]
            return
        while len(self._active_slots) < active_count:
            if not self._idle_slots:
                if (slot := self._create_slot(self.episode_log)) is None:
                    return
                self._idle_slots.append(slot)
            self._idle_slots[-1].reset()
            self._active_slots.append(self._idle_slots.pop())

    def _collect_steps(self, steps: float) -> None:
        """Step the active slots together, until an episode ends or `steps` are taken."""
        demonstrator = self._demonstrator if self.learner.accepts_demonstration() else None
        finished_before = self.episode_log.finished_count
        try:
            while steps > 0 and self.episode_log.finished_count == finished_before:
                slots = self._active_slots
                if self._lockstep:
                    steps = 0  # After any step, an idle member may be able to start an episode.
                else:
                    slots = slots[: int(min(steps, len(slots)))]
                    steps -= len(slots)
                for transition in self._step_slots(slots, demonstrator):
                    self._unflushed.append(transition)
                    if self._observe_step:
                        self._observe_step(transition)
                    self._batch_steps += 1
        finally:
            self._batch_episodes += self.episode_log.finished_count - finished_before
            self._idle_slots += [slot for slot in self._active_slots if not slot.is_active]
            self._active_slots = [slot for slot in self._active_slots if slot.is_active]

    def _step_slots(
        self, slots: list[EnvSlot], demonstrator: Demonstrator | None
    ) -> Iterator[Transition]:
        states = np.array([slot.state for slot in slots])
        guide, masks = self._guide, np.array([slot.mask for slot in slots])
        masks = guide.hard_constraints.restrict_masks(states, masks)
        if guide.is_stateful:
            indices = [self._slot_indices.setdefault(x, len(self._slot_indices)) for x in slots]
            guide.consult(states, indices, [slot.is_at_start for slot in slots])
        actions = self.learner.explore(states, masks).tolist()
        values: list[Floats | None] = [None] * len(slots)
        # Slots are in the order of their episodes, so the demonstrator's come first.
        count = sum(slot.episode < demonstrator.episodes for slot in slots) if demonstrator else 0
        if demonstrator and count:
            nodes = np.array([slot.node for slot in slots[:count]])
            choices = demonstrator.demonstrate(states[:count], masks[:count], nodes, self._rng)
            for index, (action, row, node) in enumerate(zip(*choices, strict=True)):
                slots[index].node = int(node)
                if action >= 0:
                    actions[index], values[index] = int(action), row
        if self._lockstep:
            step_members(slots, actions)
        return map(EnvSlot.step, slots, actions, values, strict=True)

    def _update_learner(self) -> None:
        self.flush()
        batch = TransitionBatch.concatenate(self._batch)
        self._batch, self._batch_steps, self._batch_episodes = [], 0, 0
        self.is_consistent = False
        if batch := self.filter_batch(batch[np.argsort(batch.episodes, kind="stable")]):
            self.learner.update(batch)
        self.is_consistent = True
