"""A short seeded rollout, which detects changes to an environment that no file shows."""

import contextlib
import hashlib
import itertools
from collections.abc import Sequence

import numpy as np

from coachable.experiments.specs import TaskSpec
from coachable.rules.syntax import Advice
from coachable.runs.evaluation import PolicyRollout, build_named_policy

type Probe = dict[str, str]
"""A digest for each transition field that is deterministic under the seed."""

PROBE_STEPS = 50
_PROBE_SEED = 2**31 - 1
_FIELDS = ("state", "mask", "reward", "terminated", "truncated", "next_state")


def probe_task(task_spec: TaskSpec, constraints: Sequence[Advice] = ()) -> Probe:
    """Run the same random policy in two new environments, and keep the fields that agree."""
    first, second = (_hash_rollout(task_spec, constraints) for _ in range(2))
    return dict(first.items() & second.items())


def _hash_rollout(task_spec: TaskSpec, constraints: Sequence[Advice]) -> Probe:
    hashes = {name: hashlib.sha256() for name in (*_FIELDS, "is_success")}
    # An error shortens the rollout, which changes its digests. The runs will report it.
    with contextlib.suppress(Exception), task_spec.create_task(_PROBE_SEED) as task:
        policy = build_named_policy("random", task, _PROBE_SEED)
        with PolicyRollout.open(task.with_constraints(constraints), policy, _PROBE_SEED) as rollout:
            transitions = (*rollout.run_episode() for _ in itertools.count())
            for transition in itertools.islice(transitions, PROBE_STEPS):
                for name in _FIELDS:
                    hashes[name].update(np.asarray(getattr(transition, name)).tobytes())
            hashes["is_success"].update(np.asarray(rollout.episode_log.successes).tobytes())
    return {name: digest.hexdigest() for name, digest in hashes.items()}
