"""Measures parallel speedup, report cost and false positive rate of `compare`. Use an idle machine.

python benchmarks/experiments.py [intervals | jobs | report | verdicts]

`report` takes under a minute; `jobs`, the default, and `verdicts` take two or three.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import coachable
from coachable.experiments import statistics
from coachable.experiments.analysis import ConditionScores, compare_conditions
from coachable.experiments.config import MetricOptions
from coachable.experiments.design import read_design
from coachable.experiments.jobs import RunJob
from coachable.experiments.scores import Scores
from coachable.experiments.store import ResultStore

ADVICE_FILE = Path(__file__).parents[1] / "examples" / "breakaway-plan.advice"
FIRST_SEED = 1000

MIN_SPEEDUP = 1.7
RUN_COUNT, EPISODE_COUNTS = 12, (500, 1500)
MAX_REPORT_SECONDS, MAX_REPORT_BYTES = 15, 10_000_000
REPORT_SHAPES = [(4, 250), (100, 10)]  # Conditions, and seeds per condition.
TRIAL_COUNT, COVERAGE_TRIAL_COUNT = 1000, 100_000


def time_command(*arguments: object) -> float:
    """Return the wall-clock seconds of a whole command, including start-up and report."""
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "coachable", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start_time


def benchmark_jobs(directory: Path) -> bool:
    """Compare one worker with two, for short and for long runs."""
    coachable.Agent("breakaway-3v2", seed=FIRST_SEED).learn(episodes=20)  # Warms the JIT cache.
    passed = [check_speedup(directory / str(count), count) for count in EPISODE_COUNTS]
    return all(passed)


def check_speedup(directory: Path, episodes: int) -> bool:
    options = ["--seeds", RUN_COUNT, "--first-seed", FIRST_SEED, "--episodes", episodes]
    serial, parallel = (
        time_command(
            "compare", "breakaway-3v2", *options, "--jobs", jobs, "--out", directory / jobs
        )
        for jobs in "12"
    )
    is_identical = len({(directory / jobs / "runs.csv").read_bytes() for jobs in "12"}) == 1
    print(f"{RUN_COUNT} runs of {episodes:,} games: 1 job {serial:.1f} s, 2 jobs {parallel:.1f} s")
    print(f"speedup {serial / parallel:.2f} (target {MIN_SPEEDUP}); same results: {is_identical}")
    return is_identical and serial / parallel >= MIN_SPEEDUP


def benchmark_report(directory: Path) -> bool:
    """Time reports over 1,000 finished runs of 3,000 games with synthetic scores."""
    passed = True
    for condition_count, seed_count in REPORT_SHAPES:
        file, out = directory / "experiment.toml", directory / str(condition_count)
        advice = f"advice = {json.dumps(str(ADVICE_FILE))}"
        tables = [
            f"[conditions.c{index}]\n{advice}\nfirst_seed = {index * seed_count}"
            for index in range(condition_count)
        ]
        header = f'task = "breakaway-3v2"\nepisodes = 50\nseeds = {seed_count}'
        file.write_text("\n".join([header, *tables]))
        time_command("experiment", file, "--seeds", 1, "--out", out)
        populate_store(ResultStore(out), read_design(file).runs)
        start_time = os.times().children_user
        time_command("experiment", file, "--jobs", 1, "--out", out)
        cpu_seconds = os.times().children_user - start_time
        size = (out / "report.html").stat().st_size
        label = f"{condition_count} conditions of {seed_count} runs"
        print(f"{label}: {cpu_seconds:.1f} s of CPU, {size / 1e6:.1f} MB")
        passed &= cpu_seconds <= MAX_REPORT_SECONDS and size <= MAX_REPORT_BYTES
    return passed


def populate_store(store: ResultStore, runs: list[RunJob]) -> None:
    """Give every run the model and explanation of one real run, and its own synthetic scores."""
    rng = np.random.default_rng(FIRST_SEED)
    files, record = store.read_files(runs[0]), store.get_record_path(runs[0]).read_bytes()
    for run in runs:
        if not store.has_result(run):
            store.save_result(run, files, record)
    for run in runs:
        sample_run(rng, 3000, rng.lognormal(0, 0.3), 0.5).save(store.get_artifact_path(run))


def sample_run(rng: np.random.Generator, count: int, rate: float, asymptote: float) -> Scores:
    """Return `count` games whose goal probability rises toward `asymptote`."""
    probabilities = asymptote * (1 - np.exp(-4 * rate * np.arange(count) / count))
    goals = (rng.random(count) < probabilities).astype(np.float64)
    return Scores(np.full(count, 10), goals, goals, np.zeros(1000), count // 100, 10 * count)


def benchmark_verdicts(directory: Path) -> bool:
    """Measure how often any difference is reported between identically distributed conditions."""
    rng = np.random.default_rng(FIRST_SEED)
    samplers: dict[str, Callable[[], Scores]] = {
        "steady": lambda: sample_run(rng, 300, rng.lognormal(0, 0.3), 0.5),
        "skewed": lambda: sample_run(rng, 300, rng.lognormal(-1.5, 1), 0.5),
        "one in three never starts": lambda: sample_run(rng, 300, 1, 0.5 * (rng.random() > 1 / 3)),
    }
    shapes = [(3, 1), (5, 1), (10, 1), (5, 4)]
    print(f"{'runs, and conditions besides baseline':40}", *(f"{shape!s:>8}" for shape in shapes))
    max_rate = 0.0
    for name, sampler in samplers.items():
        rates = [measure_false_positive_rate(sampler, *shape) for shape in shapes]
        print(f"{name:40}", *(f"{rate:8.1%}" for rate in rates))
        max_rate = max(max_rate, *rates)
    alpha = 1 - statistics.CONFIDENCE
    return max_rate <= alpha + 3 * np.sqrt(alpha * (1 - alpha) / TRIAL_COUNT)


def benchmark_intervals(directory: Path) -> bool:
    """Measure how often the interval of a mean covers it. That of a median is exact."""
    rng = np.random.default_rng(FIRST_SEED)
    samplers: dict[str, Callable[[int], np.ndarray]] = {
        "normal": lambda size: rng.normal(10, 1, size),
        "exponential": lambda size: rng.exponential(1, size),
        "half at a limit": lambda size: np.minimum(rng.normal(10, 1, size), 10),
        "three quarters at a limit": lambda size: np.minimum(rng.normal(10, 1, size), 9.33),
        "lognormal": lambda size: rng.lognormal(0, 1, size),
        "one in three never starts": lambda size: (
            rng.normal(1, 0.1, size) * (rng.random(size) > 1 / 3)
        ),
    }
    run_counts, lowest = (2, 3, 5, 10), {}
    print(f"{'runs':40}", *(f"{count:8}" for count in run_counts))
    for name, sampler in samplers.items():
        rates = [measure_coverage(sampler, count) for count in run_counts]
        print(f"{name:40}", *(f"{rate:8.1%}" for rate in rates))
        lowest[name] = min(rates)
    return all(lowest[name] > 0.945 for name in ("normal", "exponential", "half at a limit"))


def measure_coverage(sampler: Callable[[int], np.ndarray], run_count: int) -> float:
    samples = sampler(run_count * COVERAGE_TRIAL_COUNT).reshape(run_count, -1)
    _, low, high = statistics.estimate_mean_curve(samples)
    return float(np.mean((low <= samples.mean()) & (samples.mean() <= high)))


def measure_false_positive_rate(
    sampler: Callable[[], Scores], run_count: int, contrast_count: int
) -> float:
    false_positive_count = 0
    for _ in range(TRIAL_COUNT):
        conditions = {
            str(index): ConditionScores([sampler() for _ in range(run_count)])
            for index in range(contrast_count + 1)
        }
        contrasts = compare_conditions(conditions, "0", MetricOptions()).contrasts.values()
        false_positive_count += any(contrast.outcome != "unclear" for contrast in contrasts)
    return false_positive_count / TRIAL_COUNT


if __name__ == "__main__":
    benchmarks = {
        "intervals": benchmark_intervals,
        "jobs": benchmark_jobs,
        "report": benchmark_report,
        "verdicts": benchmark_verdicts,
    }
    benchmark = benchmarks[sys.argv[1] if sys.argv[1:] else "jobs"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        sys.exit(0 if benchmark(Path(temporary_directory)) else "a target was missed")
