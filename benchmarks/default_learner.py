"""The default learner with no advice, rough advice and wrong advice.

    python benchmarks/default_learner.py PART... [--seeds 10] [--cache DIR]

Runs are cached in DIR if it is given, so that the tables can be computed incrementally.
"""

import argparse
import json
import math
import resource
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from unseen_tasks import Bakery, Ferry, evaluate_baseline

from coachable import Agent

EXAMPLES = Path(__file__).parents[1] / "examples"
FIRST_SEED = 1000
WINDOW = 20
SVR_LEVEL, SVR_WINDOW = 0.554, 100
"""The final goal rate of `svr-2008` in breakaway-3v2, as benchmarks/calibration.py measures it."""


class Target(NamedTuple):
    threshold: float
    max_steps: int


TARGETS = {
    "CartPole-v1": Target(475, 25_000),
    "Acrobot-v1": Target(-100, 15_000),
    "MountainCar-v0": Target(-110, 30_000),
    "LunarLander-v3": Target(200, 85_000),
}


class Run(NamedTuple):
    returns: list[float]
    steps: list[int]
    seconds: float

    def count_steps_to(self, threshold: float, window: int = WINDOW) -> float:
        """Return the steps before the first `window` episodes that average `threshold`."""
        for start in range(len(self.returns) - window + 1):
            if np.mean(self.returns[start:][:window]) >= threshold:
                return sum(self.steps[:start])
        return math.inf


def run_timed(
    task: Any, seed: int, advice: str | None = None, threshold: float = math.inf, **budget: int
) -> Run:
    """Train for the `episodes` or `steps` in `budget`, or until `threshold` is reached."""

    def has_reached_threshold(agent: Agent) -> bool:
        recent = agent.history.returns[-WINDOW:]
        return len(recent) == WINDOW and bool(np.mean(recent) >= threshold)

    started = time.process_time()
    agent = Agent(task, advice and EXAMPLES / f"{advice}.advice", seed=seed)
    history = agent.learn(
        **budget, callback=has_reached_threshold if threshold < math.inf else None
    )
    returns, steps = np.asarray(history.returns).tolist(), np.asarray(history.steps).tolist()
    return Run(returns, steps, time.process_time() - started)


def warm_up() -> None:
    """Compile or load the kernels, so that no run's time includes that."""
    run_timed("CartPole-v1", 0, "cartpole-rough", steps=100)
    run_timed("Pendulum-v1", 0, "pendulum-rough", steps=100)


class Runner(NamedTuple):
    seed_count: int
    cache: Path | None

    def run_seeds(self, task: Any, advice: str | None = None, **options: Any) -> list[Run]:
        return [
            self._load_or_run(task, FIRST_SEED + seed, advice, options)
            for seed in range(self.seed_count)
        ]

    def _load_or_run(
        self, task: Any, seed: int, advice: str | None, options: dict[str, Any]
    ) -> Run:
        if self.cache is None:
            return run_timed(task, seed, advice, **options)
        name = "-".join(
            map(str, [getattr(task, "__name__", task), advice, *options.values(), seed])
        )
        path = self.cache / f"{name}.json"
        if not path.exists():
            self.cache.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(run_timed(task, seed, advice, **options)))
        return Run(*json.loads(path.read_text()))


def format_returns(runs: list[Run], episodes: slice) -> str:
    means = [np.mean(run.returns[episodes]) for run in runs]
    return f"{np.mean(means):.4g} ({min(means):.4g} to {max(means):.4g})"


def format_seconds(runs: list[Run]) -> str:
    return f"{np.median([run.seconds for run in runs]):.1f} s"


def report_thresholds(runner: Runner, *tasks: str) -> None:
    for task in tasks:
        target, stem = TARGETS[task], task.partition("-")[0].lower()
        for advice in (None, f"{stem}-rough", f"{stem}-wrong"):
            runs = runner.run_seeds(
                task, advice, threshold=target.threshold, steps=target.max_steps
            )
            steps = sorted(run.count_steps_to(target.threshold) for run in runs)
            print(
                f"{task}, {advice or 'no advice'}: median {np.median(steps):,.0f} steps, "
                f"{format_seconds(runs)}; last {WINDOW} "
                f"{format_returns(runs, slice(-WINDOW, None))}; {steps}"
            )


def report_breakaway(runner: Runner) -> None:
    for advice in (None, "breakaway-plan", "breakaway-wrong"):
        runs = runner.run_seeds("breakaway-3v2", advice, episodes=3000)
        steps = np.median([run.count_steps_to(SVR_LEVEL, SVR_WINDOW) for run in runs])
        print(
            f"breakaway-3v2, {advice or 'no advice'}: {format_seconds(runs)}, "
            f"{steps:,.0f} steps to the level of svr-2008"
        )
        for first, last in (
            (1, 250),
            (151, 250),
            (251, 500),
            (501, 750),
            (751, 1000),
            (2501, 3000),
        ):
            print(f"  games {first}-{last}: {format_returns(runs, slice(first - 1, last))}")


def report_other_soccer(runner: Runner) -> None:
    for task in ("keepaway-3v2", "movedownfield-3v2"):
        runs = runner.run_seeds(task, episodes=750)
        print(
            f"{task}: games 501-750 {format_returns(runs, slice(500, None))}, "
            f"{format_seconds(runs)}"
        )


def report_toy_text(runner: Runner) -> None:
    lengths = {
        "FrozenLake8x8-v1": (500, 100),
        "Taxi-v4": (300, 100),
        "Blackjack-v1": (15_000, 5000),
    }
    for task, (episodes, last) in lengths.items():
        runs = runner.run_seeds(task, episodes=episodes)
        print(
            f"{task}: last {last} of {episodes} episodes {format_returns(runs, slice(-last, None))}"
        )


def report_unseen(runner: Runner) -> None:
    for task, episodes in ((Bakery, 150), (Ferry, 400)):
        runs = runner.run_seeds(task, episodes=episodes)
        print(
            f"{task.__name__}: last 50 of {episodes} {format_returns(runs, slice(-50, None))}; "
            f"random {evaluate_baseline(task, random=True):.4g}; "
            f"reference {evaluate_baseline(task, random=False):.4g}"
        )


def report_million_steps(_: Runner) -> None:
    """Show that memory and time per step stay bounded, and that returns do not collapse."""
    agent = Agent("CartPole-v1", seed=FIRST_SEED)
    for part in range(1, 11):
        started = time.process_time()
        returns = agent.learn(steps=100_000).returns
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        seconds = time.process_time() - started
        print(
            f"{part}00k steps: return {np.mean(returns):.0f}, {seconds:.1f} s, {megabytes:.0f} MB"
        )


def report_latency(_: Runner) -> None:
    agent = Agent("CartPole-v1", seed=FIRST_SEED)
    agent.learn(steps=500)
    state, calls = np.zeros((1, 4)), 2000
    timer = timeit.Timer(lambda: agent.learner.values(state), timer=time.process_time)
    print(f"values of one state: {min(timer.repeat(5, calls)) / calls * 1e6:.1f} µs")


PARTS: dict[str, Callable[[Runner], None]] = {
    "control": lambda runner: report_thresholds(
        runner, "CartPole-v1", "Acrobot-v1", "MountainCar-v0"
    ),
    "lander": lambda runner: report_thresholds(runner, "LunarLander-v3"),
    "breakaway": report_breakaway,
    "soccer": report_other_soccer,
    "toy-text": report_toy_text,
    "unseen": report_unseen,
    "million": report_million_steps,
    "latency": report_latency,
}


def run_parts(parts: dict[str, Callable[[Runner], object]], description: str) -> None:
    parser = argparse.ArgumentParser(description=description.partition("\n")[0])
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cache", type=Path)
    args = parser.parse_args()
    warm_up()
    for part in args.parts:
        parts[part](Runner(args.seeds, args.cache))


if __name__ == "__main__":
    run_parts(PARTS, __doc__)
