"""The default solver against HiGHS, in CPU seconds on one core.

python benchmarks/solver.py fit [--input FILE.npz]   one regression, against each HiGHS setup
python benchmarks/solver.py accuracy                 suboptimality on random inputs
python benchmarks/solver.py joint                    programs from advised runs
python benchmarks/solver.py learning                 returns with each solver
python benchmarks/solver.py run                      the time and memory of 3,000 episodes

FILE contains `states`, `targets`, `low` and `high`.
"""

import argparse
import resource
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from coachable import Agent, TileCoder, fit_svr
from coachable.learning.svr import highs
from coachable.learning.svr.design import FIRST_FLAG_COLUMN, OFFSET_COLUMN
from coachable.learning.svr.fit import build_regression_program
from coachable.learning.svr.program import SvrProgram
from coachable.learning.svr.solver import solve_approximately

TASK = "breakaway-3v2"
ADVICE_PATH = Path(__file__).parents[1] / "examples" / "breakaway-plan.advice"
SEED = 1000
ROW_COUNT = 2000
C_BY_TILES = {32: 0.95, 64: 0.48}
EARLY_STOP_LABEL = "the same, stopped at 1%"
TIE_TOLERANCE = 0.01  # As a fraction of the range of the targets.


class RegressionInput(NamedTuple):
    states: np.ndarray
    targets: np.ndarray
    low: np.ndarray
    high: np.ndarray


def time_call(function: Callable[..., Any], *arguments: Any, repeats: int = 1) -> tuple[Any, float]:
    """Return the result and the median CPU time."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = function(*arguments)
        seconds.append(time.process_time() - start)
    return result, float(np.median(seconds))


def build_agent(advice: Path | None = ADVICE_PATH, seed: int = SEED, **settings: Any) -> Agent:
    return Agent(TASK, advice, learner="svr-2008", seed=seed, settings=settings)


def compute_objective(program: SvrProgram, weights: np.ndarray, offset: float) -> float:
    return program.compute_objective(np.insert(weights, OFFSET_COLUMN, offset)[None])


def record_input() -> RegressionInput:
    """Return the states and targets of the most frequent action in a training run."""
    agent = build_agent(examples=ROW_COUNT)
    agent.learn(episodes=800)
    examples = agent.learner.snapshot()["examples"]
    selected = examples["actions"] == np.bincount(examples["actions"]).argmax()
    states = examples["states"][selected]
    return RegressionInput(
        states, examples["targets"][selected], states.min(axis=0), states.max(axis=0)
    )


def sample_input(rng: np.random.Generator, row_count: int, feature_count: int) -> RegressionInput:
    """Return correlated states, partly out of bounds, and targets from a random distribution."""
    latents = rng.normal(size=(row_count, rng.integers(1, feature_count + 1)))
    states = latents @ rng.normal(size=(latents.shape[1], feature_count))
    states = states / (states.std(axis=0) + 1e-9) + 0.2 * rng.normal(size=states.shape)
    states[:, 1:][:, rng.random(feature_count - 1) < 0.1] = 0.3
    signal = np.sin(2 * states[:, 0]) + states[:, -1] * np.tanh(states[:, feature_count // 2])
    distributions = [
        signal + 0.3 * rng.normal(size=row_count),
        signal,
        signal + 0.1 * rng.standard_cauchy(row_count),
        signal + 100,
        1.0 * (signal + rng.normal(size=row_count) > rng.uniform(0, 3)),
        rng.exponential(np.exp(signal / 2)),
    ]
    targets = distributions[rng.integers(len(distributions))] * 10 ** rng.uniform(-4, 4)
    return RegressionInput(
        states, targets, np.full(feature_count, -2.5), np.full(feature_count, 2.5)
    )


def build_primal(program: SvrProgram) -> highs.LinearProgram:
    """Return the papers' primal LP, with weights and residuals split into signed parts."""
    terms = sparse.hstack([program.build_matrix(), sparse.eye_array(len(program.rows.target))])
    costs = np.tile(np.append(program.penalties, program.rows.cost_below), 2)
    matrix, targets = sparse.csc_array(sparse.hstack([terms, -terms])), program.rows.target
    return highs.LinearProgram(-costs, 0 * costs, np.inf * costs, matrix, targets, targets)


def generate_highs_setups(
    program: SvrProgram,
) -> Iterator[tuple[str, highs.LinearProgram, dict[str, Any]]]:
    dual = highs.build_dual(program)
    differenced, _ = highs.difference_tile_rows(dual, program)
    yield "primal, interior point", build_primal(program), highs.INTERIOR_POINT_OPTIONS
    yield "dual, simplex", dual, highs.SIMPLEX_OPTIONS
    yield "dual, interior point", dual, highs.INTERIOR_POINT_OPTIONS
    yield "differenced dual, simplex", differenced, highs.SIMPLEX_OPTIONS
    yield "differenced dual, interior point", differenced, highs.INTERIOR_POINT_OPTIONS
    yield (
        EARLY_STOP_LABEL,
        differenced,
        highs.INTERIOR_POINT_OPTIONS | {"ipm_optimality_tolerance": 0.01},
    )


def benchmark_fit(path: Path | None) -> None:
    if path:
        with np.load(path) as file:
            inputs = {path.name: RegressionInput(*(file[name] for name in RegressionInput._fields))}
    else:
        synthetic = sample_input(np.random.default_rng(SEED), ROW_COUNT, 20)
        inputs = {"recorded": record_input(), "synthetic": synthetic}
    for name, (states, targets, low, high) in inputs.items():
        speedups = []
        for tiles, C in C_BY_TILES.items():
            problem = TileCoder(low, high, tiles), states, targets / np.abs(targets).mean(), C, 100
            (weights, offset), default_seconds = time_call(fit_svr, *problem, repeats=9)
            program = build_regression_program(*problem)
            optimum = program.compute_objective(highs.solve_exactly(program))
            suboptimality = compute_objective(program, weights, offset) / optimum - 1
            print(
                f"{name} {states.shape}, {tiles} tiles: "
                f"{1000 * default_seconds:.1f} ms, {suboptimality:.2%} above"
            )
            highs_seconds = {}
            for label, linear_program, options in generate_highs_setups(program):
                _, elapsed = time_call(highs.run_highs, linear_program, options)
                highs_seconds[label] = elapsed
                print(f"  {label:<34}{elapsed:6.2f} s{elapsed / default_seconds:7.0f}x", flush=True)
            early_seconds = highs_seconds.pop(EARLY_STOP_LABEL)
            speedups.append(
                (min(highs_seconds.values()) / default_seconds, early_seconds / default_seconds)
            )
        exact_speedup, early_speedup = map(geometric_mean, zip(*speedups, strict=True))
        print(
            f"{name}: {exact_speedup:.0f}x the fastest exact setup, "
            f"{early_speedup:.0f}x HiGHS stopped at 1%"
        )


def benchmark_accuracy(input_count: int = 200) -> None:
    suboptimalities = []
    for seed in range(SEED, SEED + input_count):
        rng = np.random.default_rng(seed)
        row_count, feature_count = int(10 ** rng.uniform(1, 3.2)), int(10 ** rng.uniform(0, 1.4))
        states, targets, low, high = sample_input(rng, row_count, feature_count)
        coder = TileCoder(low, high, int(rng.choice([0, 8, 16, 32, 64, 128])))
        C, nu = 10 ** rng.uniform(-2, 2), rng.choice([0, 0.1, 1, 100, 1e4])
        program = build_regression_program(coder, states, targets, C, nu)
        optimum = program.compute_objective(highs.solve_exactly(program))
        value = compute_objective(program, *fit_svr(coder, states, targets, C, nu))
        suboptimalities.append(value / optimum - 1 if optimum else 0)
    median, worst = np.median(suboptimalities), max(suboptimalities)
    print(f"{input_count} inputs: median {median:.2%} above, worst {worst:.2%}")


def benchmark_joint_programs() -> None:
    for form, checkpoints in {"samples": (100, 1500, 3000), "regions": (100, 500)}.items():
        agent = build_agent(advice_form=form)
        learner = agent.learner
        for previous_count, episode_count in pairwise((0, *checkpoints)):
            agent.learn(episodes=episode_count - previous_count)
            program = learner.build_program(learner.model.coder)
            weights, default_seconds = time_call(
                solve_approximately, program, learner.settings.tolerance, repeats=3
            )
            exact, exact_seconds = time_call(highs.solve_exactly, program)
            matrix = program.design.to_sparse()
            flags = matrix[:, FIRST_FLAG_COLUMN : -learner.model.coder.column_count]
            advised = matrix[flags.sum(axis=1) > 0]
            values, exact_values = advised @ weights.T, advised @ exact.T
            second, best = np.sort(exact_values, axis=1)[:, -2:].T
            is_untied = best - second > TIE_TOLERANCE * np.ptp(program.rows.target)
            agrees = values.argmax(axis=1) == exact_values.argmax(axis=1)
            suboptimality = (
                program.compute_objective(weights) / program.compute_objective(exact) - 1
            )
            print(
                f"{form}, episode {episode_count}: {len(program.rows.target)} rows, "
                f"{len(program.regions)} regions; "
                f"{1000 * default_seconds:.0f} ms against {exact_seconds:.1f} s, "
                f"{exact_seconds / default_seconds:.0f}x; {suboptimality:.2%} above; "
                f"same action in {agrees[is_untied].mean():.1%} of the {is_untied.mean():.0%} "
                "of advised states with no near-tie",
                flush=True,
            )


def benchmark_learning() -> None:
    for solver in ("default", "highs"):
        for seed in range(SEED, SEED + 3):
            agent = build_agent(seed=seed, solver=solver)
            history, seconds = time_call(agent.learn, 500)
            print(
                f"{solver}, seed {seed}: {history.returns.mean():.1%}, {seconds:.1f} s", flush=True
            )


def benchmark_full_run() -> None:
    build_agent().learn(episodes=50)  # Warms the JIT cache.
    for name, advice in (("unadvised", None), ("advised", ADVICE_PATH)):
        _, seconds = time_call(build_agent(advice).learn, 3000)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{name}: {seconds:.1f} s, peak {megabytes:.0f} MB")


if __name__ == "__main__":
    benchmarks = {
        "accuracy": benchmark_accuracy,
        "joint": benchmark_joint_programs,
        "learning": benchmark_learning,
        "run": benchmark_full_run,
    }
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("benchmark", choices=["fit", *benchmarks])
    parser.add_argument("--input", type=Path)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        if arguments.benchmark == "fit":
            benchmark_fit(arguments.input)
        else:
            benchmarks[arguments.benchmark]()
