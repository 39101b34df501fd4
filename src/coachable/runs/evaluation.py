"""Running a fixed policy on a task, without learning."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from coachable.advice.sources import AdviceSources, InitialValues
from coachable.arrays import Actions, Bools, Floats
from coachable.envs.contract import Env
from coachable.envs.episode_log import EpisodeLog, History
from coachable.envs.masks import sample_uniform_actions, select_greedy_actions
from coachable.envs.seeding import GlobalRngScope
from coachable.envs.slot import EnvSlot, start_members, step_members
from coachable.envs.transitions import Transition, TransitionBatch
from coachable.errors import CoachableError, format_unknown_name
from coachable.learning.protocols import Demonstrator
from coachable.rules.guide import Guide
from coachable.runs.advice_inputs import NamedFunction
from coachable.runs.task import Task

type Policy = Callable[[Floats, Bools], Actions]
"""From flat states and their masks to actions. A recurrent one has a `reset` method."""

DEFAULT_MAX_STEPS = 10_000
# Training uses streams 0 and 1 of its seed, so no episode here is one that it has seen.
_RESET_STREAM, _POLICY_STREAM = 2, 3


def build_advice_policy(
    guide: Guide, seed: int, demonstrator: Demonstrator | None = None
) -> Policy:
    """Return a policy that follows the rules, and acts at random where none applies."""
    rng = _create_policy_rng(seed)
    if demonstrator is not None:
        return consult_before(_DemonstratorPolicy(demonstrator, guide, rng), guide)
    return consult_before(lambda states, masks: guide.select_actions(states, masks, rng), guide)


def build_ranking_policy(guide: Guide, values: InitialValues, seed: int) -> Policy:
    """Return a policy that follows the votes of the rules and of initial values."""
    sources, rng = AdviceSources(guide.schema, values), _create_policy_rng(seed)
    sources.set_guide(guide)

    def select_actions(states: Floats, masks: Bools) -> Actions:
        masks = guide.hard_constraints.restrict_masks(states, masks)
        ranks = sources.compute_ranks(states, masks).astype(np.float64)
        return select_greedy_actions(-ranks, masks, rng)

    return select_actions


def consult_before(policy: Policy, guide: Guide) -> Policy:
    """Return `policy`, which reads `guide`, as one that takes real steps."""
    return _ConsultingPolicy(policy, guide) if guide.is_stateful else policy


class _ConsultingPolicy:
    def __init__(self, policy: Policy, guide: Guide) -> None:
        self._policy, self._guide, self._is_start = policy, guide, True

    def reset(self) -> None:
        self._is_start = True
        if hasattr(self._policy, "reset"):
            self._policy.reset()

    def __call__(self, states: Floats, masks: Bools) -> Actions:
        self._guide.consult(states, range(len(states)), [self._is_start] * len(states))
        self._is_start = False
        return self._policy(states, masks)


class _DemonstratorPolicy:
    """A macro or a Markov logic network. Where it selects no action, the rules are followed."""

    def __init__(self, demonstrator: Demonstrator, guide: Guide, rng: np.random.Generator) -> None:
        self._demonstrator, self._guide, self._rng = demonstrator, guide, rng
        self.reset()

    def reset(self) -> None:
        self._nodes = np.zeros(1, np.int64)

    def __call__(self, states: Floats, masks: Bools) -> Actions:
        rng, masks = self._rng, self._guide.hard_constraints.restrict_masks(states, masks)
        nodes = np.resize(self._nodes[:1], len(states))  # Only the first row's episode counts.
        actions, _, self._nodes = self._demonstrator.demonstrate(states, masks, nodes, rng)
        if (actions < 0).any():
            return np.where(actions < 0, self._guide.select_actions(states, masks, rng), actions)
        return actions


def build_named_policy(name: str, task: Task, seed: int) -> Policy:
    """Return `random`, or one of the policies that the task's environment provides."""
    if name == "random":
        rng, constraints = _create_policy_rng(seed), task.constraints
        if vector := task.schema.vector:
            compute_bounds = constraints.compute_bounds if constraints else lambda states: None
            return lambda states, masks: vector.sample(masks, rng, compute_bounds(states))
        return lambda states, masks: sample_uniform_actions(masks, rng)
    with task.pool.borrow() as env:
        policies = getattr(env.unwrapped, "policies", {})
    if name not in policies:
        message = format_unknown_name("policy", name, ["random", *policies])
        raise CoachableError(f"{task.label}: {message}")
    advice = NamedFunction(name, policies[name]).bind(task)
    return build_advice_policy(Guide(task.schema, [advice]), seed)


class PolicyRollout:
    """Episodes of one policy in one environment. The same seed gives the same initial states."""

    def __init__(self, task: Task, policy: Policy, seed: int, env: Env) -> None:
        self.episode_log = EpisodeLog()
        reset_seed = np.random.SeedSequence(seed, spawn_key=(_RESET_STREAM,))
        self.slot = task.create_slot(env, self.episode_log, reset_seed)
        self._policy, self._constraints, self._lockstep = policy, task.constraints, task.lockstep
        self._other_log, members = EpisodeLog(), task.lockstep.members if task.lockstep else []
        self._others = [task.create_slot(x, self._other_log, reset_seed) for x in members[1:]]

    @property
    def step_count(self) -> int:
        """All steps so far. A vector environment's other members follow the policy too."""
        return self.episode_log.total_steps + self._other_log.total_steps

    @classmethod
    @contextlib.contextmanager
    def open(cls, task: Task, policy: Policy, seed: int, env: Env | None = None) -> Iterator[Self]:
        """Yield a rollout in `env`, or else in one that is borrowed from the task."""
        env_context = task.pool.borrow() if env is None else contextlib.nullcontext(env)
        with env_context as rollout_env, GlobalRngScope():
            yield cls(task, policy, seed, rollout_env)

    def run_episode(self, max_steps: int = DEFAULT_MAX_STEPS) -> Iterator[Transition]:
        """Run the next episode. One that reaches `max_steps` counts with its return so far."""
        slot, others = self.slot, list[EnvSlot]()
        if self._lockstep:
            self._lockstep.needs_reset = True
        slot.reset()
        if hasattr(self._policy, "reset"):
            self._policy.reset()
        for _ in range(max_steps):
            if self._lockstep:
                others = [other for other in others if other.is_active]
                others += start_members([other for other in self._others if other not in others])
                yield self._step_members([slot, *others])
            else:
                yield slot.step(self._select_actions(slot.state[None], slot.mask[None])[0])
            if not slot.is_active:
                return
        slot.finish_episode()

    def _select_actions(self, states: Floats, masks: Bools) -> list[Any]:
        if self._constraints:
            masks = self._constraints.restrict_masks(states, masks)
        return list(self._policy(states, masks).tolist())

    def _step_members(self, slots: list[EnvSlot]) -> Transition:
        states, masks = np.array([x.state for x in slots]), np.array([x.mask for x in slots])
        step_members(slots, actions := self._select_actions(states, masks))
        transition, *_ = map(EnvSlot.step, slots, actions, strict=True)
        return transition


@dataclass(frozen=True)
class Evaluation:
    history: History
    cycles: int | None
    """The simulator cycles of all episodes, if the task counts them."""
    outcomes: Counter[str]
    truncated_count: int
    """The episodes that reached `max_steps`."""

    @property
    def mean_return(self) -> float:
        return float(self.history.returns.mean())

    def summarize(self) -> dict[str, Any]:
        """Return the metrics that apply to this task, as JSON values."""
        history, episodes = self.history, len(self.history)
        summary: dict[str, Any] = {
            "episodes": episodes,
            "mean_return": self.mean_return,
            "mean_steps": float(history.steps.mean()),
        }
        if episodes > 1:
            summary["standard_error"] = float(history.returns.std(ddof=1) / np.sqrt(episodes))
        if not np.isnan(history.successes).all():
            summary["success_rate"] = float(np.nansum(history.successes) / episodes)
        if self.cycles is not None:
            summary["mean_cycles"] = self.cycles / episodes
        if self.outcomes:
            summary["outcomes"] = dict(self.outcomes.most_common())
        if self.truncated_count:
            summary["cut_short"] = self.truncated_count
        return summary


def evaluate_policy(
    task: Task,
    policy: Policy,
    episodes: int,
    seed: int = 0,
    *,
    max_steps: int = DEFAULT_MAX_STEPS,
    on_episode: Callable[[int], None] = lambda finished_count: None,
    on_step: Callable[[Transition], None] = lambda transition: None,
) -> Evaluation:
    cycles, truncated_count = None, 0
    outcomes: Counter[str] = Counter()
    with PolicyRollout.open(task, policy, seed) as rollout:
        for _ in range(episodes):
            has_ended = False
            for transition in rollout.run_episode(max_steps):
                on_step(transition)
                has_ended = transition.terminated or transition.truncated
                if "cycles" in rollout.slot.info:
                    cycles = (cycles or 0) + int(rollout.slot.info["cycles"])
            if not has_ended:
                truncated_count += 1
            elif "outcome" in rollout.slot.info:
                outcomes[str(rollout.slot.info["outcome"])] += 1
            on_episode(rollout.episode_log.finished_count)
    return Evaluation(rollout.episode_log.get_history(), cycles, outcomes, truncated_count)


def collect_transitions(
    task: Task, policy: Policy, steps: int, seed: int = 0
) -> tuple[TransitionBatch, History]:
    """Run complete episodes, indexed from 0, until they hold at least `steps` steps."""
    transitions: list[Transition] = []
    with PolicyRollout.open(task, policy, seed) as rollout:
        while len(transitions) < steps:
            transitions.extend(rollout.run_episode(min(steps, DEFAULT_MAX_STEPS)))
    return TransitionBatch.from_transitions(transitions), rollout.episode_log.get_history()


def _create_policy_rng(seed: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_POLICY_STREAM,)))
