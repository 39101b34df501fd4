"""Each transfer method's gain over learning from scratch, and its CPU time.

python -m benchmarks.relational [small] [large] [valley] [speed]
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coachable import Agent, transfer
from coachable.knowledge.base import Knowledge

METHODS = ("model", "value", "skill", "macro", "mln")
BASELINE = "no transfer"
SEEDS_PER_SOURCE = 2
VALLEY_MAPPING = Path(__file__).parents[1] / "examples" / "mountaincar-to-valley.toml"
SOURCE_BUDGETS = {
    "breakaway-2v1": {"episodes": 3000},
    "breakaway-3v2": {"episodes": 1500},
    "MountainCar-v0": {"steps": 20_000},
}


@dataclass(frozen=True)
class BenchmarkConfig:
    seeds: range
    source_directory: Path
    methods: list[str]

    def load_source(self, task: str, seed: int, learner: str = "default") -> Agent:
        path = self.source_directory / f"{task}-{learner}-{seed}"
        if not path.exists():
            # The offset keeps the source's initial states distinct from every target's.
            agent = Agent(task, learner=learner, seed=seed + 2**20)
            agent.learn(**SOURCE_BUDGETS[task])
            agent.save(path)
        return Agent.load(path)

    def generate_agents(
        self, source_task: str, target_task: str, mapping: Path | None = None
    ) -> Iterator[tuple[str, Agent]]:
        """Yield a new agent for each method and seed."""
        for first_seed in self.seeds[::SEEDS_PER_SOURCE]:
            source = self.load_source(source_task, first_seed)
            knowledge_by_method: dict[str, Knowledge | None] = {BASELINE: None}
            knowledge_by_method |= {
                method: transfer(source, target_task, method, mapping) for method in self.methods
            }
            for name, knowledge in knowledge_by_method.items():
                for seed in range(first_seed, min(first_seed + SEEDS_PER_SOURCE, self.seeds.stop)):
                    yield name, Agent(target_task, start_from=knowledge, seed=seed)


def run_small(config: BenchmarkConfig) -> None:
    """breakaway-2v1 to 3v2: the goal rate in games 1-100, 251-500 and 1-500."""
    _measure_goal_rates(config, "breakaway-2v1", "breakaway-3v2")


def run_large(config: BenchmarkConfig) -> None:
    """breakaway-3v2 to 4v3: the goal rate in games 1-100, 251-500 and 1-500."""
    _measure_goal_rates(config, "breakaway-3v2", "breakaway-4v3")


def run_valley(config: BenchmarkConfig) -> None:
    """MountainCar to a valley with two axes: the mean return in episodes 1-5 and 1-15."""
    rows = defaultdict(list)
    for name, agent in config.generate_agents(
        "MountainCar-v0", "examples.valley:Valley-v0", VALLEY_MAPPING
    ):
        returns = agent.learn(15).returns
        rows[name].append((returns[:5].mean(), returns.mean()))
    _print_table(rows, digits=0)


def run_speed(config: BenchmarkConfig) -> None:
    """Seconds of CPU from a 3,000-game breakaway-2v1 source to 3v2; the limit is 10."""
    for learner in ("default", "svr-2008"):
        source = config.load_source("breakaway-2v1", config.seeds.start, learner)
        for method in config.methods:
            start_time = time.process_time()
            transfer(source, "breakaway-3v2", method)
            print(f"{learner:9}{method:6}{time.process_time() - start_time:5.1f}", flush=True)


def _measure_goal_rates(config: BenchmarkConfig, source_task: str, target_task: str) -> None:
    rows = defaultdict(list)
    for name, agent in config.generate_agents(source_task, target_task):
        goals = agent.learn(500).successes
        rows[name].append((goals[:100].mean(), goals[250:].mean(), goals.mean()))
    _print_table(rows, digits=2)


def _print_table(rows: dict[str, list[tuple[float, ...]]], digits: int) -> None:
    """Print the means over runs, with standard errors."""
    for name, runs in rows.items():
        errors = np.std(runs, axis=0, ddof=1) / np.sqrt(len(runs))
        cells = zip(np.mean(runs, axis=0), errors, strict=True)
        texts = (f"| {mean:.{digits}f} ± {error:.{digits}f}" for mean, error in cells)
        print(f"{name:12}", *texts, flush=True)


def main() -> None:
    parts = {"small": run_small, "large": run_large, "valley": run_valley, "speed": run_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--sources", type=Path, help="A directory that caches the source runs.")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    with tempfile.TemporaryDirectory() as temporary_directory:
        source_directory = arguments.sources or Path(temporary_directory)
        for name in arguments.parts or parts:
            print(parts[name].__doc__, flush=True)
            parts[name](BenchmarkConfig(seeds, source_directory, arguments.methods))


if __name__ == "__main__":
    main()
