"""Learning a single rule that maximizes F1."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from coachable.errors import CoachableError
from coachable.induction.clauses import Clause, compute_coverage
from coachable.induction.examples import LabeledExamples
from coachable.induction.objectives import FScore
from coachable.induction.problem import FeatureSelection, InductionProblem, LearnedRule
from coachable.induction.refinement import refine_clause
from coachable.induction.search import ClauseSearch
from coachable.induction.space import Bitset, EncodedClause, LiteralSpace
from coachable.rules.schema import Schema

PRECISION_BETA = 0.4  # Favors precision enough that a clause covers only one disjunct.


def learn_rule(
    schema: Schema,
    states: ArrayLike,
    labels: ArrayLike,
    action: str | int | None = None,
    *,
    labelled: ArrayLike | None = None,
    only: FeatureSelection | None = None,
    literals: int = 6,
    disjuncts: int = 3,
    clauses: int = 100_000,
    seed: int = 0,
) -> LearnedRule:
    """Learn the rule that predicts `labels` with the highest F1.

    Args:
        states: (states, features)
        labels: (states, groundings), with groundings in the order of the type's objects.
        action: What the rule prefers, such as `pass(Teammate)`. None learns only a condition.
        labelled: A mask of the labels to use, in the same shape; all by default.
        only: The predicate or feature names that the rule may use, or a filter function.
        literals: The maximum number of comparisons in a conjunction.
        disjuncts: The maximum number of conjunctions joined with OR.
        clauses: The number of clauses to evaluate per conjunction.
    """
    if min(literals, disjuncts, clauses) < 1:
        raise CoachableError(f"expected at least 1, got {literals=}, {disjuncts=}, {clauses=}")
    rng = np.random.default_rng(seed)
    problem = InductionProblem(schema, states, labels, action, labelled, only, rng)
    space, f1 = problem.space, FScore(problem.examples.positive_count, problem.literal_penalty)
    best = [ClauseSearch(space, f1, literals).find_clause(clauses, rng)]
    # The best single clause often merges two disjuncts, so sequential covering starts without it.
    precise_clauses: list[EncodedClause] = []
    while disjuncts > 1 and len(precise_clauses) < disjuncts:
        uncovered = space.all_examples & ~_compute_union(space, precise_clauses)
        objective = FScore(float(space.count_covered(uncovered)[0]), f1.penalty, PRECISION_BETA)
        if not objective.positive_count:
            break
        search = ClauseSearch(space, objective, literals, uncovered)
        precise_clauses.append(search.find_clause(clauses // 2, rng))
        candidate = _improve_rule(space, precise_clauses, f1, literals)
        if _score_rule(space, candidate, f1) > _score_rule(space, best, f1) + f1.penalty:
            best = candidate
        elif len(precise_clauses) > 1:
            break
    decoded = [space.decode_clause(clause) for clause in best]
    return problem.build_rule(_refine_rule(decoded, problem.examples, f1))


def _compute_union(space: LiteralSpace, rule: list[EncodedClause]) -> Bitset:
    empty = np.zeros_like(space.all_examples)
    return np.asarray(np.bitwise_or.reduce([empty, *map(space.compute_coverage, rule)]))


def _score_rule(space: LiteralSpace, rule: list[EncodedClause], f1: FScore) -> float:
    counts = space.count_covered(_compute_union(space, rule))
    return float(f1.compute_score(*counts)) - f1.penalty * sum(map(space.compute_cost, rule))


def _improve_rule(
    space: LiteralSpace, rule: list[EncodedClause], f1: FScore, max_literals: int
) -> list[EncodedClause]:
    """Hill-climb each clause in turn, newest first, on the F1 of the whole rule."""
    rule = list(rule)
    for _ in range(2 if len(rule) > 1 else 1):
        for index in reversed(range(len(rule))):
            covered = _compute_union(space, rule[:index] + rule[index + 1 :])
            true_positives, false_positives = map(float, space.count_covered(covered))
            objective = replace(f1, base_counts=(true_positives, false_positives))
            search = ClauseSearch(space, objective, max_literals, space.all_examples & ~covered)
            rule[index] = search.improve_clause(rule[index]).clause
    return rule


def _refine_rule(rule: list[Clause], examples: LabeledExamples, f1: FScore) -> list[Clause]:
    """Refine each clause in turn, and remove those that the others make redundant."""
    for _ in range(len(rule) ** 2):
        clause, *others = rule
        covered = compute_coverage(others, examples)
        objective = replace(f1, base_counts=examples.count_covered(covered))
        clause = refine_clause(clause, examples, objective, ~covered)
        added = examples.count_covered(compute_coverage([clause], examples) & ~covered)
        is_needed = (
            not others
            or objective.compute_score(*added) > objective.compute_score(0.0, 0.0) + f1.penalty
        )
        rule = [*others, clause] if is_needed else others
    return rule
