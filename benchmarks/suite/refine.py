"""Refines trained agents into rules, and checks their ONNX exports against `predict`.

    python benchmarks/suite/refine.py [--tasks NAME...] [--plain] [--seeds 3]

By default each agent has its task's rough rule, and the budget of score.py.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from onnx.reference import ReferenceEvaluator
from score import SUITE, get_advice_path

import coachable
from coachable.runs.evaluation import collect_transitions

MAX_RULES, EXPORT_STATES = 8, 10_000
PLAIN_BUDGETS = {  # Training steps, and rules.
    "cartpole": (10_000, 2),
    "acrobot": (10_000, 4),
    "mountaincar": (30_000, 4),
    "lunarlander": (80_000, 8),
}


def measure_export_agreement(agent):
    batch, _ = collect_transitions(agent.task, agent.policy, EXPORT_STATES)
    with tempfile.TemporaryDirectory() as directory:
        coachable.export(agent, path := Path(directory) / "policy.onnx")
        inputs = {"features": batch.states, "action_mask": batch.masks}
        (actions,) = ReferenceEvaluator(str(path)).run(None, inputs)
    return np.mean(actions - agent.schema.first_action == batch.actions)


def run_refinement(job):
    name, is_plain, seed = job
    steps, rule_count = PLAIN_BUDGETS[name] if is_plain else (SUITE[name]["steps"], MAX_RULES)
    advice = get_advice_path(name, "none" if is_plain else "rough")
    agent, started = coachable.Agent(SUITE[name]["task"], advice, seed=seed), time.process_time()
    agent.learn(steps=steps)
    trained = time.process_time()
    result = coachable.refine(agent, rule_count, seed=seed)
    line = (
        f"{name:12} {seed}: {result.rule_count} rules {result.mean_return:.4g}, "
        f"agent {result.agent_return:.4g}, training {trained - started:.0f} s, "
        f"refine {time.process_time() - trained:.0f} s, "
        f"export {measure_export_agreement(agent):.2%}"
    )
    if is_plain:
        return line, np.nan
    gain = result.agent_return - result.advice_return
    kept = (result.mean_return - result.advice_return) / gain if gain > 0 else np.nan
    return f"{line}, advice {result.advice_return:.4g}, kept {kept:.2f}", kept


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=SUITE)
    parser.add_argument("--plain", action="store_true", help="train without advice")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    names = arguments.tasks or (PLAIN_BUDGETS if arguments.plain else SUITE)
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    jobs, fractions = [(name, arguments.plain, seed) for name in names for seed in seeds], []
    with ProcessPoolExecutor(arguments.jobs) as executor:
        for line, kept in executor.map(run_refinement, jobs):
            print(line, flush=True)
            fractions.append(kept)
    if not arguments.plain:
        print(f"Median fraction of the agent's gain that is kept: {np.nanmedian(fractions):.2f}")


if __name__ == "__main__":
    main()
