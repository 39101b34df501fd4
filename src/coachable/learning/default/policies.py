"""The frozen policies of the controller's checkpoints."""

import math
from typing import NamedTuple, Protocol, Self

from coachable.advice.checkpoints import Checkpoint
from coachable.storage.archive import Snapshot
from coachable.storage.validation import validate_structure


class Freezable(Protocol):
    def freeze(self) -> Self:
        """Return a copy that further training does not change."""

    def snapshot(self, *, training_state: bool) -> Snapshot: ...

    def restore(self, snapshot: Snapshot) -> None: ...


class GreedyPolicy[Q: Freezable](NamedTuple):
    q: Q
    """A Q-function, or an actor that maximizes one."""
    advice_weight: float

    def follow_advice(self) -> GreedyPolicy[Q]:
        """Return the policy in which `q` only decides what the advice leaves open."""
        return GreedyPolicy(self.q, math.inf)


class PolicyStore[Q: Freezable]:
    def __init__(self) -> None:
        self._policies: dict[int, GreedyPolicy[Q]] = {}

    def get_policy(self, checkpoint: Checkpoint) -> GreedyPolicy[Q]:
        return self._policies[checkpoint.step]

    def sync(self, steps: list[int], current: GreedyPolicy[Q]) -> None:
        """Keep the checkpoints of `steps` alone. A new one freezes `current`."""
        self._policies = {
            step: self._policies.get(step) or current._replace(q=current.q.freeze())
            for step in steps
        }

    def snapshot(self) -> list[Snapshot]:
        return [_snapshot_policy(policy) for policy in self._policies.values()]

    def restore(self, steps: list[int], snapshots: list[Snapshot], template: Q) -> None:
        self._policies = {}
        for step, snapshot in zip(steps, snapshots, strict=True):
            q = template.freeze()
            validate_structure(snapshot, _snapshot_policy(GreedyPolicy(q, 0.0)), "policies")
            q.restore(snapshot["q"])
            self._policies[step] = GreedyPolicy(q, snapshot["advice_weight"])


def _snapshot_policy[Q: Freezable](policy: GreedyPolicy[Q]) -> Snapshot:
    return {"q": policy.q.snapshot(training_state=False), "advice_weight": policy.advice_weight}
