"""Transfer with no method named: across sizes, with a found mapping, from bad sources, from logs.

    PYTHONPATH=. python benchmarks/suite/transfer.py PART... --cache DIR [--seeds 10]

Each source run serves two seeds, and is cached in DIR.
"""

import argparse
import functools
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
from score import FIRST_EVALUATION_SEED, SUITE, get_advice_path

from benchmarks.space_transform import SpaceTransform, TransformedEnv
from coachable import Agent
from coachable.knowledge.logs.writer import LogWriter
from coachable.runs.evaluation import build_named_policy, collect_transitions, evaluate_policy
from coachable.runs.task import Task
from coachable.runs.transfer.selection import transfer_agent
from coachable.runs.transfer.target import MappedTarget

FIRST_EPISODES, EVALUATION_EPISODES, PLAIN_SEEDS = 20, 50, 2
LOG_STEPS, LOG_EPSILON = 10_000, 0.1
SIZES = [  # The suite's task, the source's advice, and the target's options.
    ("bins", "rough", {"bin_count": 10}),
    ("bins", "rough", {"bin_count": 20}),
    ("servers", "rough", {"server_count": 8}),
    ("servers", "rough", {"server_count": 16}),
    ("breakaway", "rough", {"players": (4, 3)}),
    ("door-key", "good", {"size": 10}),
]
CONTROL_TASKS = "cartpole", "acrobot", "mountaincar", "lunarlander"
OPERATIONS_TASKS = "maintenance", "traffic", "seats", "bins", "servers"


def load_source(cache, task, advice, steps, seed):
    seed = seed // 2 * 2 + 2**20  # The offset keeps the targets from replaying its initial states.
    if not (path := cache / f"{task.replace('/', '-')}-{advice and advice.stem}-{seed}").exists():
        agent = Agent(task, advice, seed=seed)
        agent.learn(steps=steps)
        agent.save(path)
    return Agent.load(path, task)


def load_suite_source(cache, name, condition, seed):
    spec = SUITE[name]
    return load_source(cache, spec["task"], get_advice_path(name, condition), spec["steps"], seed)


def run_transfer(source, task, seed, mapping=None):
    report = transfer_agent(source, MappedTarget(task, mapping, seed))
    return report, Agent(task, start_from=report.knowledge, seed=seed)


def evaluate_agent(agent):
    return agent.evaluate(EVALUATION_EPISODES, FIRST_EVALUATION_SEED).mean_return


def create_copy(source, seed):
    transform = SpaceTransform(len(source.schema.features), len(source.schema.actions), seed)
    return transform, Task.create(lambda: TransformedEnv(gym.make(source.task.name), transform))


def measure_size(cache, case, seed):
    name, condition, options = case
    task = Task.create(SUITE[name]["task"], None, options)
    report, agent = run_transfer(load_suite_source(cache, name, condition, seed), task, seed)
    result = {"method": report.method, "first": agent.learn(FIRST_EPISODES).returns.mean()}
    result["advice"] = (
        Agent(task, get_advice_path(name, condition), seed=seed)
        .evaluate(FIRST_EPISODES, seed)
        .mean_return
    )
    if seed % 10 < PLAIN_SEEDS:
        (plain := Agent(task, seed=seed)).learn(steps=SUITE[name]["steps"])
        result["plain"] = evaluate_agent(plain)
    return result


def measure_soccer(cache, _, seed):
    source = load_source(cache, "breakaway-2v1", None, 15_000, seed)
    report, agent = run_transfer(source, Task.create("breakaway-3v2"), seed)
    return {"method": report.method, "games 101-150": agent.learn(150).returns[100:].mean()}


def measure_search(cache, name, seed):
    source, random = load_suite_source(cache, name, "rough", seed), SUITE[name]["random"]
    started = time.process_time()
    report, agent = run_transfer(source, create_copy(source, seed)[1], seed, "auto")
    seconds = time.process_time() - started
    gain = agent.learn(FIRST_EPISODES).returns.mean() - random
    return {"method": report.method, "kept": gain / (evaluate_agent(source) - random), "s": seconds}


def measure_harm(cache, case, seed):
    """The regret of `transfer`'s own steps is taken to be that of random play."""
    if case == "2005":
        source = load_source(cache, "keepaway-3v2", None, 20_000, seed)
        task, mapping, best, steps = Task.create("breakaway2005-2v1"), None, 2.0, 8_000
    else:
        spec, source = SUITE["acrobot"], load_suite_source(cache, "acrobot", "rough", seed)
        (transform, task), best, steps = create_copy(source, seed), spec["best"], spec["steps"]
        mapping = transform.build_mapping(np.roll(np.arange(6), 1), np.roll(np.arange(3), 1))
        if case == "unrelated":
            source, mapping = load_suite_source(cache, "cartpole", "rough", seed), "auto"
    report, agent = run_transfer(source, task, seed, mapping)
    _, random = collect_transitions(task, build_named_policy("random", task, seed), 2_000, seed)
    regrets = [
        best - np.average(history.returns, weights=history.steps)
        for history in (agent.learn(steps=steps), Agent(task, seed=seed).learn(steps=steps), random)
    ]
    cost = report.step_count / steps * regrets[2]
    return {"method": report.method, "training": regrets[0], "plain": regrets[1], "trials": cost}


def measure_log(cache, name, seed):
    spec, rng = SUITE[name], np.random.default_rng(seed)
    logger = Agent(spec["task"], get_advice_path(name, "rough"), seed=seed)
    random, writer = build_named_policy("random", logger.task, seed), LogWriter(logger.schema)

    def select_actions(states, masks):
        if rng.random() < LOG_EPSILON:
            return random(states, masks)
        return logger.guide.select_actions(states, masks, rng)

    episodes = LOG_STEPS // int(logger.evaluate(1).history.steps[0])
    evaluate_policy(logger.task, select_actions, episodes, seed, on_step=writer.add)
    (path := cache / f"{name}-{seed}.csv").write_bytes(writer.serialize())
    agent = Agent(spec["task"], experience=path, seed=seed)
    margins = []
    for fraction in (0, 0.1, 1):
        agent.learn(steps=int(fraction * spec["steps"]) - agent.episode_log.total_steps)
        margins.append(evaluate_agent(agent) - evaluate_agent(logger))
    regret = spec["best"] - np.average(agent.history.returns, weights=agent.history.steps)
    return {"regret": regret, "worst margin": min(margins) / (spec["best"] - spec["random"])}


PARTS = {
    "sizes": (measure_size, SIZES),
    "soccer": (measure_soccer, ["2v1 to 3v2"]),
    "search": (measure_search, CONTROL_TASKS),
    "harm": (measure_harm, ["unrelated", "scrambled", "2005"]),
    "logs": (measure_log, OPERATIONS_TASKS),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    with ProcessPoolExecutor(arguments.jobs) as executor:
        for measure, cases in map(PARTS.get, arguments.parts):
            for case in cases:
                job = functools.partial(measure, arguments.cache, case)
                results = list(executor.map(job, seeds, chunksize=2))
                print(case, flush=True)
                for key in results[0]:
                    values = [result[key] for result in results if key in result]
                    if key != "method":
                        values = f"mean {np.mean(values):.4g} of {np.round(values, 2).tolist()}"
                    print(f"  {key}: {values}", flush=True)


if __name__ == "__main__":
    main()
