"""Accuracy and speed of rule learning, and speed of parsing and evaluating advice.

python -m benchmarks.induction [planted] [scaling] [mln] [advice] [--table FILE.csv]
"""

import argparse
import csv
import functools
import time
import timeit
from pathlib import Path

import numpy as np

from coachable.induction.rule import learn_rule
from coachable.rules.checks import check_advice
from coachable.rules.guide import Guide
from coachable.rules.parser import parse_advice
from coachable.rules.schema import Schema
from tests.induction import reference
from tests.induction.planted import (
    ACTION,
    RULES,
    SCHEMA,
    TEAMMATES,
    compute_f1,
    evaluate_condition,
    sample_dataset,
    sample_states,
)

SEEDS = range(1000, 1010)
TRAINING_STATE_COUNT, TEST_STATE_COUNT = 3_500, 20_000


def time_call(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def benchmark_planted_rules():
    """Compare the test F1 of learned and planted rules, with 10% label noise."""
    for name, condition in RULES.items():
        results = []
        for seed in SEEDS:
            dataset = sample_dataset(condition, TRAINING_STATE_COUNT, seed)
            rule, seconds = time_call(learn_rule, SCHEMA, *dataset, ACTION)
            states, labels = sample_dataset(condition, TEST_STATE_COUNT, seed + len(SEEDS))
            planted_f1 = compute_f1(evaluate_condition(condition, states), labels)
            results.append(
                (planted_f1, planted_f1 - compute_f1(rule.matches(states), labels), seconds)
            )
        planted_f1, loss, seconds = np.transpose(results)
        print(
            f"{name}: planted F1 {planted_f1.mean():.3f}, loss {loss.mean():.4f} "
            f"(worst {loss.max():.4f}), {np.median(seconds):.2f} s\n  {rule}"
        )


def benchmark_scaling():
    condition, base_seconds = RULES["shared variable"], None
    for example_count in (10_000, 100_000, 1_000_000):
        dataset = sample_dataset(condition, example_count // len(TEAMMATES), SEEDS[0])
        seconds = min(time_call(learn_rule, SCHEMA, *dataset, ACTION)[1] for _ in range(3))
        base_seconds = base_seconds or seconds
        ratio = seconds / base_seconds
        print(f"{example_count:>9,} examples: {seconds:.2f} s, {ratio:.1f} times the smallest")


def benchmark_mln():
    print(f"largest error in a probability: {reference.compute_probability_error():.1e}")
    error, seconds = time_call(reference.compute_weight_error)
    print(f"largest error in a weight: {error:.1e}, in {seconds:.3f} s")


def benchmark_csv(path):
    """Learn from a file with the columns state, split, 19 KeepAway features and three labels."""
    with path.open(newline="") as file:
        _, *rows = csv.reader(file)
    is_training = np.array([split == "train" for _, split, *_ in rows])
    matrix = np.array([values for _, _, *values in rows], float)
    states, labels = matrix[:, : -len(TEAMMATES)], matrix[:, -len(TEAMMATES) :] > 0
    rule, seconds = time_call(learn_rule, SCHEMA, states[is_training], labels[is_training], ACTION)
    score = compute_f1(rule.matches(states[~is_training]), labels[~is_training])
    print(f"test F1 {score:.4f} in {seconds:.2f} s\n  {rule}")


def benchmark_advice():
    rng = np.random.default_rng(SEEDS[0])
    schema = Schema(SCHEMA.features, ["hold", "run", *SCHEMA.actions], SCHEMA.types)
    states = sample_states(100_000, rng)
    for rule_count in (5, 100, 1_000):
        text = "\n".join(
            f"IF min_dist(Teammate) > {clearance:.3f} AND dist(k0, Opponent) < {distance:.3f} "
            "THEN PREFER pass(Teammate)"
            for clearance, distance in rng.uniform(2, 20, (rule_count, 2))
        )
        Guide(schema, [parse_advice("ALWAYS PREFER hold")]).votes(states[:1])
        guide, parse_seconds = time_call(lambda text: Guide(schema, [parse_advice(text)]), text)
        single_state_timer = timeit.Timer(
            lambda guide=guide: guide.votes(states[:1]), timer=time.process_time
        )
        votes, batch_seconds = time_call(guide.votes, states)
        _, copy_seconds = time_call(np.copy, votes)
        _, check_seconds = time_call(check_advice, guide, states[:2_000])
        print(
            f"{rule_count:>5} rules: parse {parse_seconds:.3f} s, one state "
            f"{min(single_state_timer.repeat(5, 1_000)) * 1e3:.1f} µs, "
            f"100,000 states {batch_seconds:.3f} s "
            f"({batch_seconds / copy_seconds:.1f} times a copy of the votes), "
            f"check {check_seconds:.2f} s"
        )


def benchmark_objects():
    """Time one decision over many objects. Ten times the objects should cost at most 11 times."""
    advice = parse_advice(
        "ALWAYS PREFER send(Server) MINIMIZING (queue(Server) + 1) / rate(Server)"
    )
    rng = np.random.default_rng(SEEDS[0])
    for count in (20, 200, 2_000):
        schema = Schema(["queue(Server)", "rate(Server)"], ["send(Server)"], {"Server": count})
        arguments = rng.uniform(1, 9, (1, 2 * count)), np.ones((1, count), bool), rng
        decide = functools.partial(Guide(schema, [advice]).select_actions, *arguments)
        seconds = min(timeit.Timer(decide, timer=time.process_time).repeat(5, 1_000))
        print(f"{count:>5} objects: one decision {seconds * 1e3:.1f} µs")


def main():
    benchmarks = {
        "planted": benchmark_planted_rules,
        "scaling": benchmark_scaling,
        "mln": benchmark_mln,
        "advice": benchmark_advice,
        "objects": benchmark_objects,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", metavar="|".join(benchmarks))
    parser.add_argument("--table", type=Path, help=benchmark_csv.__doc__)
    arguments = parser.parse_args()
    if arguments.table:
        benchmark_csv(arguments.table)
    for name in arguments.benchmarks or ([] if arguments.table else benchmarks):
        benchmarks[name]()


if __name__ == "__main__":
    main()
