"""What each command and each public function costs, on small and large inputs. Linux only.

python -m benchmarks.interfaces [targets] [cold] [commands] [functions] [data] [steps]

All times are CPU times. A ratio marked ! has grown faster than the work, and fails the command.
"""

import argparse
import functools
import itertools
import math
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
from threadpoolctl import threadpool_limits

import coachable
from benchmarks import measuring, wide
from coachable.runs.task import Task

SEED = 1000
STEPS = 500
MAX_GROWTH_FACTOR = 1.5
"""Ten times the work may cost about ten times as much: up to fifteen."""

missed_targets = []


class Size(NamedTuple):
    title: str
    work: float
    """Relative to the first size."""
    task: str
    options: dict
    rules: int

    def build_rules_text(self):
        schema = Task.create(self.task, options=self.options).schema
        return wide.generate_rules(schema, self.rules, np.random.default_rng(SEED))


def build_wide_size(title, features=4, actions=2, rules=1):
    work = features / 4 * actions / 2 * rules
    return Size(title, work, wide.NAME, {"features": features, "actions": actions}, rules)


SMALL, LARGE = build_wide_size("small"), build_wide_size("all three", 500, 50, 1000)
SIZES = [
    SMALL,
    build_wide_size("500 features", features=500),
    build_wide_size("50 actions", actions=50),
    build_wide_size("1,000 rules", rules=1000),
    LARGE,
]
# MoveDownfield pays for each metre, so even a short run has something to transfer.
SOCCER = [
    Size("2v1", 1, "movedownfield-2v1", {}, 20),
    Size("6v5", 27 / 7 * 9 / 5, "movedownfield-6v5", {}, 20),
]


def time_call(call):
    """Return the time of one call, averaged over at least 20 ms."""
    timer = timeit.Timer(call, timer=time.process_time)
    single_seconds = timer.timeit(1)
    count = math.ceil(0.02 / max(single_seconds, 1e-6))
    return single_seconds if count == 1 else min(timer.repeat(3, count)) / count


def format_seconds(seconds):
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def print_row(*cells):
    print(f"{cells[0]:34}", *(f"{cell:>13}" for cell in cells[1:]), flush=True)


def format_growth(name, first, later, work):
    is_missed = later / first > MAX_GROWTH_FACTOR * work
    missed_targets.extend([name] * is_missed)
    return f"{later / first:,.1f}×{'!' * is_missed}"


def require_success(cost):
    if cost.status:
        sys.exit(cost.stderr)
    return cost


def run_command(line, directory, **variables):
    return require_success(measuring.run_command(line, directory=directory, **variables))


def check_target(name, seconds, target, reference, reference_name):
    missed_targets.extend([name] * (seconds > target))
    print_row(
        name,
        format_seconds(seconds),
        f"≤ {format_seconds(target)}",
        f"{seconds / reference:.1f}× {reference_name}",
    )


def measure_targets(directory):
    """The fixed costs of a warm start."""

    def measure_min_seconds(*arguments):
        costs = [
            require_success(measuring.run_python(*arguments, directory=directory)) for _ in range(3)
        ]
        return min(cost.seconds for cost in costs)

    check_target(
        "--help",
        measure_min_seconds("-m", "coachable", "--help"),
        0.3,
        measure_min_seconds("-c", "import typer"),
        "typer",
    )
    libraries = measure_min_seconds("-c", "import gymnasium, numba; numba.njit(lambda: 0)()")
    exit_at_first_step = (
        "import os; from coachable.envs.episode_log import EpisodeLog; "
        "from coachable.cli import main; "
        "EpisodeLog.record_step = lambda *_: os._exit(0); main()"
    )
    for task in ("CartPole-v1", "breakaway-3v2"):
        seconds = measure_min_seconds(
            "-c", exit_at_first_step, "train", task, "--out", task, "--overwrite"
        )
        check_target(f"train {task}: first step", seconds, 2, libraries, "numba")
    env = gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=SEED)
    step = time_call(lambda: env.step(0)[2] and env.reset())
    for name, advice in [("", None), (", advised", "examples/cartpole-rough.advice")]:
        agent = coachable.Agent("CartPole-v1", advice and measuring.ROOT / advice, seed=SEED)
        agent.learn(steps=STEPS)
        seconds = time_call(functools.partial(agent.predict, observation))
        check_target(f"predict on CartPole{name}", seconds, 50e-6, step, "a step")


def measure_cold(directory):
    """The first compile: what an empty cache adds to a command."""
    (directory / "a.advice").write_text(SOCCER[0].build_rules_text())
    train = "train movedownfield-2v1 --advice a.advice --episodes 100 --overwrite --out run"
    for name, learner in [("compiling", "default"), ("svr-2008 adds", "svr-2008")]:
        line = f"{train} --learner {learner}"
        first, second = (run_command(line, directory, NUMBA_CACHE_DIR="cache") for _ in range(2))
        missed_targets.extend(
            [f"{learner} compiles without a word"] * ("Compiling" not in first.stderr)
        )
        check_target(name, first.seconds - second.seconds, 30, second.seconds, "warm")


def measure_commands(directory):
    """Whole warm commands. `demo` and `reproduce` are `experiment` on fixed files."""
    costs = {}
    for size in (SMALL, LARGE, *SOCCER):
        size_directory = directory / size.title
        size_directory.mkdir()
        (size_directory / "a.advice").write_text(size.build_rules_text())
        (size_directory / "e.toml").write_text(
            f"task = '{size.task}'\nsteps = {STEPS}\nseeds = 1\nconditions.a.advice = 'a.advice'\n"
            + "".join(f"task_options.{key} = {value}\n" for key, value in size.options.items())
        )
        task = " ".join([size.task, *(f"--option {k}={v}" for k, v in size.options.items())])
        lines = [
            f"tasks {task}",
            f"check a.advice --task {task}",
            f"train {task} --advice a.advice --steps {STEPS} --seed {SEED} --out run",
            f"evaluate {task} --run run --episodes 20",
            "explain run",
            f"transfer run --task {size.task} --to {task} --out knowledge",
            f"compare {task} --advice a.advice --steps {STEPS} --seeds 1 --jobs 1 --out compared",
            "experiment e.toml --jobs 1 --out experiment",
            *["watch run --out replay.gif"] * (size in SOCCER),
        ]
        for line in lines:
            costs.setdefault(line.split()[0], {})[size.title] = run_command(line, size_directory)
    print_row("", "small", "all three", "memory", "2v1", "6v5", "memory")
    for name, by_size in costs.items():
        cells = []
        for small, large in [(SMALL, LARGE), SOCCER]:
            if small.title not in by_size:
                cells += [""] * 3
                continue
            first, later = by_size[small.title], by_size[large.title]
            ratios = zip(first[:2], later[:2], strict=True)
            cells += [
                format_seconds(first.seconds),
                *(format_growth(name, *pair, large.work) for pair in ratios),
            ]
        print_row(name, *cells)


def build_task_calls(size, directory):
    """Each public function that takes a task, in an order in which each has what it needs."""
    text, runs = (
        size.build_rules_text(),
        (directory / f"{size.title}-{n}" for n in itertools.count()),
    )
    yield "parse_advice", lambda: coachable.parse_advice(text)
    advice = coachable.parse_advice(text)
    make_agent = functools.partial(coachable.Agent, size.task, advice, task_options=size.options)
    yield "Agent", make_agent
    agent = make_agent(seed=SEED)
    yield f"learn, {STEPS} steps", lambda: agent.learn(steps=STEPS)
    states, _ = agent.rule_usage.get_recent_states()
    yield "predict, one", lambda: agent.predict(states[0])
    yield "predict, 256", lambda: agent.predict(states[:256])
    yield "explain", lambda: coachable.explain(agent)
    yield "transfer", lambda: coachable.transfer(agent, agent.task, "model")
    yield "save", lambda: agent.save(next(runs))
    yield "load", lambda: coachable.Agent.load(directory / f"{size.title}-0")


def measure_functions(directory):
    """Each size against the smallest, in one warm process."""
    for _, call in build_task_calls(SOCCER[0]._replace(title="warm-up"), directory):
        call()
    for sizes in (SIZES, SOCCER):
        columns = [
            {name: time_call(call) for name, call in build_task_calls(s, directory)} for s in sizes
        ]
        print_row("", *(size.title for size in sizes))
        for name, first in columns[0].items():
            later = zip(columns[1:], sizes[1:], strict=True)
            print_row(
                name,
                format_seconds(first),
                *(format_growth(name, first, c[name], s.work) for c, s in later),
            )


def build_array_calls(rows, features):
    rng = np.random.default_rng(SEED)
    states, schema = rng.uniform(-1, 1, (rows, features)), wide.Wide(features).schema
    labels = (states[:, 0] > 0.2) & (states[:, 1] < 0.5) ^ (rng.random(rows) < 0.05)
    coder = coachable.TileCoder(np.full(features, -1), np.ones(features))
    targets = np.sin(3 * states[:, 0]) + rng.normal(0, 0.1, rows)
    yield "learn_rule", lambda: coachable.learn_rule(schema, states, labels[:, None], "a0")
    yield "TileCoder.transform", lambda: coder.transform(states)
    yield "fit_svr", lambda: coachable.fit_svr(coder, states, targets)


def measure_data(directory):
    """The functions that take arrays, and the soccer games."""
    shapes = {"1,000 × 4": (1000, 4), "100,000 × 4": (100_000, 4), "1,000 × 500": (1000, 500)}
    for _, call in build_array_calls(100, 4):
        call()
    columns = [{n: time_call(call) for n, call in build_array_calls(*s)} for s in shapes.values()]
    works = [math.prod(shape) / 4000 for shape in shapes.values()]
    print_row("states × features", *shapes)
    for name, first in columns[0].items():
        later = zip(columns[1:], works[1:], strict=True)
        print_row(
            name,
            format_seconds(first),
            *(format_growth(name, first, c[name], work) for c, work in later),
        )

    def time_world_step(count):
        players = [{"pos": [3 * n, 0], "body": 0} for n in range(count)]
        world = coachable.soccer.World({"ball": {"pos": [0, 9]}, "players": players})
        step = functools.partial(world.step, [["turn", 10]] * count)
        step()
        return time_call(step)

    baseline = time_world_step(2)
    print_row(
        "World.step, 2 and 22 players",
        format_seconds(baseline),
        format_growth("World", baseline, time_world_step(22), 11),
    )


def measure_steps(directory):
    """Ever longer runs of `train`, each against the one before. It takes a few minutes."""
    (directory / "a.advice").write_text(SOCCER[0].build_rules_text())
    before = None
    for count in (10**3, 10**4, 10**5, 10**6):
        cost = run_command(
            f"train movedownfield-2v1 --advice a.advice --steps {count} --out {count}", directory
        )
        pairs = zip(before[:2], cost[:2], strict=True) if before else ()
        ratios = [format_growth(f"{count} steps", *pair, 10) for pair in pairs]
        print_row(
            f"{count:,} steps", format_seconds(cost.seconds), f"{cost.megabytes:.0f} MB", *ratios
        )
        before = cost


def main():
    parts = {
        "targets": measure_targets,
        "cold": measure_cold,
        "commands": measure_commands,
        "functions": measure_functions,
        "data": measure_data,
        "steps": measure_steps,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    for name in parser.parse_args().parts or parts:
        print(f"\n{name}: {parts[name].__doc__}")
        with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
            parts[name](Path(directory))
    return f"missed: {', '.join(missed_targets)}" if missed_targets else 0


if __name__ == "__main__":
    sys.exit(main())
