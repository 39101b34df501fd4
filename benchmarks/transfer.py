"""The fidelity, sample efficiency and run time of `model` and `value` transfer.

python -m benchmarks.transfer [copy] [scrambled] [pair] [paper] [speed]
"""

import argparse
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.space_transform import SpaceTransform, TransformedEnv
from coachable import Agent, transfer
from coachable.runs.evaluation import build_named_policy, collect_transitions
from coachable.runs.registry import make_environment

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
METHODS = ("model", "value")
BASELINE = "no transfer"
WINDOW_EPISODES = 20
RETURN_THRESHOLDS = {"CartPole-v1": 475, "Acrobot-v1": -100}
VALLEY_THRESHOLD, VALLEY_MAX_STEPS = -400, 20_000
DEFAULT_MAX_STEPS = 30_000
SOURCE_STEPS = {
    "CartPole-v1": 15_000,
    "Acrobot-v1": 6_000,
    "MountainCar-v0": 15_000,
    "breakaway-2v1": 15_000,
    "keepaway-3v2": 20_000,
}
SEEDS_PER_SOURCE = 2


@dataclass(frozen=True)
class BenchmarkConfig:
    seeds: range
    cache_directory: Path
    learner_filter: str | None

    @property
    def learners(self) -> list[str]:
        return [name for name in ("default", "svr-2008") if self.learner_filter in (None, name)]

    def iterate_sources(self, task: str, learner: str = "default") -> Iterator[tuple[Agent, int]]:
        """Yield the source agent and the seed, for each seed."""
        for seed in self.seeds:
            yield Agent.load(self.train_source(task, learner, seed)), seed

    def train_source(self, task: str, learner: str, seed: int) -> Path:
        """Return the directory of the source run for `seed`, training it unless it is cached."""
        seed -= (seed - self.seeds.start) % SEEDS_PER_SOURCE
        path = self.cache_directory / f"{task}-{learner}-{seed}"
        if not path.exists():
            # The offset keeps the targets from replaying the source's initial states.
            agent = Agent(task, learner=learner, seed=seed + 2**20)
            agent.learn(steps=SOURCE_STEPS[task])
            agent.save(path)
        return path


def build_transformed_task(
    source: Agent, seed: int
) -> tuple[SpaceTransform, Callable[[], TransformedEnv]]:
    transform = SpaceTransform(len(source.schema.features), len(source.schema.actions), seed)
    return transform, lambda: TransformedEnv(make_environment(source.task.name, {}), transform)


def count_steps_to_threshold(
    agent: Agent, threshold: float, max_steps: int = DEFAULT_MAX_STEPS
) -> float:
    """Count the steps before the first window of episodes whose mean return reaches `threshold`."""

    def has_reached_threshold(agent: Agent) -> bool:
        returns = agent.history.returns[-WINDOW_EPISODES:]
        return len(returns) == WINDOW_EPISODES and bool(returns.mean() >= threshold)

    agent.learn(steps=max_steps, callback=has_reached_threshold)
    if not has_reached_threshold(agent):
        return np.inf
    return float(agent.history.steps[:-WINDOW_EPISODES].sum())


def measure_transformed_copy(config: BenchmarkConfig) -> None:
    """A transformed copy: rules fire in ≥ 50% of states and agree in ≥ 99%; ≥ 90% of the gain."""
    for learner, task in itertools.product(config.learners, ("CartPole-v1", "breakaway-2v1")):
        rates, returns = [], []
        for source, seed in config.iterate_sources(task, learner):
            transform, make_env = build_transformed_task(source, seed)
            knowledge = transfer(source, make_env, "model", transform.build_mapping())
            agent = Agent(make_env, start_from=knowledge, learner=learner, seed=seed)
            batch, history = collect_transitions(source.task, source.select_actions, 2_000, seed)
            observations = transform.transform_states(batch.states, np.random.default_rng(seed))
            fired = agent.guide.compute_fired(observations).any(axis=1)
            agrees = agent.predict(observations)[0] == transform.action_numbers[batch.actions]
            rates.append((agrees[fired].mean(), fired.mean()))
            random_policy = build_named_policy("random", source.task, seed)
            _, random_history = collect_transitions(source.task, random_policy, 1_000, seed)
            initial_return = np.nan
            if learner == "default":
                initial_return = agent.learn(WINDOW_EPISODES).returns.mean()
            returns.append((random_history.returns.mean(), history.returns.mean(), initial_return))
        agreement, firing_rate = np.min(rates, axis=0)
        random_return, source_return, initial_return = np.mean(returns, axis=0)
        line = (
            f"{learner:9}{task:14} min agreement {agreement:.2%}, min firing rate "
            f"{firing_rate:.0%}; random {random_return:.4g}, source {source_return:.4g}"
        )
        if learner == "default":
            gain = (initial_return - random_return) / (source_return - random_return)
            line += f"; first {WINDOW_EPISODES} episodes {initial_return:.4g}, {gain:.0%}"
        print(line)


def measure_scrambled_mapping(config: BenchmarkConfig) -> None:
    """A wrong mapping: at most 1.3 times the steps of no transfer."""
    for task, threshold in RETURN_THRESHOLDS.items():
        step_counts: dict[str, list[float]] = defaultdict(list)
        for source, seed in config.iterate_sources(task):
            transform, make_env = build_transformed_task(source, seed)
            rng = np.random.default_rng(seed)
            feature_order = _sample_derangement(len(source.schema.features), rng)
            action_order = _sample_derangement(len(source.schema.actions), rng)
            mapping = transform.build_mapping(feature_order, action_order)
            conditions = {method: transfer(source, make_env, method, mapping) for method in METHODS}
            for name, knowledge in ({BASELINE: None} | conditions).items():
                agent = Agent(make_env, start_from=knowledge, seed=seed)
                step_counts[name].append(count_steps_to_threshold(agent, threshold))
        _print_step_counts(task, step_counts)


def measure_valley_transfer(config: BenchmarkConfig) -> None:
    """MountainCar to a valley with two axes: at most a third of the steps."""
    task, mapping = "examples.valley:Valley-v0", EXAMPLES_DIRECTORY / "mountaincar-to-valley.toml"
    step_counts: dict[str, list[float]] = defaultdict(list)
    for source, seed in config.iterate_sources("MountainCar-v0"):
        conditions = {BASELINE: None, "model": transfer(source, task, "model", mapping)}
        for name, knowledge in conditions.items():
            agent = Agent(task, start_from=knowledge, seed=seed)
            step_count = count_steps_to_threshold(agent, VALLEY_THRESHOLD, VALLEY_MAX_STEPS)
            step_counts[name].append(step_count)
    _print_step_counts(task, step_counts)


def measure_paper_mapping(config: BenchmarkConfig) -> None:
    """KeepAway to BreakAway through Tables 3 and 4: the goal rate in each fifth of the games."""
    task, game_count = "breakaway2005-2v1", 500
    goal_rates: dict[str, list[np.ndarray]] = defaultdict(list)
    for source, seed in config.iterate_sources("keepaway-3v2"):
        for name, knowledge in ((BASELINE, None), ("model", transfer(source, task, "model"))):
            history = Agent(task, start_from=knowledge, seed=seed).learn(game_count)
            goal_rates[name].append(history.successes.reshape(5, -1).mean(axis=1))
    for name, rates in goal_rates.items():
        overall = np.mean(rates, axis=1)
        print(
            f"{name:12}{game_count} games: {np.mean(rates, axis=0).round(2)}, "
            f"overall {overall.mean():.3f} ± {overall.std(ddof=1) / np.sqrt(len(overall)):.3f}"
        )


def measure_speed(config: BenchmarkConfig) -> None:
    """The command in under 2 s; training at most twice as long per step."""
    task_pairs = {
        "CartPole-v1": "CartPole-v1",
        "keepaway-3v2": "breakaway2005-2v1",
        "breakaway-2v1": "breakaway-6v5",
    }
    path = config.cache_directory / "speed.knowledge"
    for learner, (source, target) in itertools.product(config.learners, task_pairs.items()):
        run_directory = config.train_source(source, learner, config.seeds.start)
        command = ["transfer", run_directory, "--to", target, "--method", "model", "--out", path]
        command_seconds = min(_time_command(command) for _ in range(3))
        training_seconds = [
            [_time_training(Agent(target, None, start, learner, seed)) for start in (None, path)]
            for seed in config.seeds[:2]
        ]
        baseline_seconds, transfer_seconds = np.median(training_seconds, axis=0)
        print(
            f"{learner:9}{source} to {target}: {command_seconds:.2f} s, "
            f"{path.stat().st_size / 1000:.0f} kB; "
            f"training takes {transfer_seconds / baseline_seconds:.2f} times as long"
        )


def _sample_derangement(size: int, rng: np.random.Generator) -> np.ndarray:
    permutations = (rng.permutation(size) for _ in itertools.count())
    return next(order for order in permutations if (order != np.arange(size)).all())


def _print_step_counts(task: str, step_counts: dict[str, list[float]]) -> None:
    for name, counts in step_counts.items():
        ratio = np.median(counts) / np.median(step_counts[BASELINE])
        print(
            f"{task} {name:26}median {np.median(counts):7,.0f} steps, {ratio:.2f} times "
            f"{np.sort(counts).tolist()}"
        )


def _time_command(arguments: list[object]) -> float:
    """Return the CPU seconds of a `coachable` command."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "coachable", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _time_training(agent: Agent) -> float:
    start = time.process_time()
    agent.learn(steps=4_000)
    return time.process_time() - start


def main() -> None:
    parts = {
        "copy": measure_transformed_copy,
        "scrambled": measure_scrambled_mapping,
        "pair": measure_valley_transfer,
        "paper": measure_paper_mapping,
        "speed": measure_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--sources", type=Path, help="A directory in which to cache source runs.")
    parser.add_argument("--learner", help="Run only this learner, in the parts that run two.")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    with tempfile.TemporaryDirectory() as temporary_directory:
        config = BenchmarkConfig(seeds, args.sources or Path(temporary_directory), args.learner)
        for name in args.parts or parts:
            print(parts[name].__doc__, flush=True)
            parts[name](config)


if __name__ == "__main__":
    main()
