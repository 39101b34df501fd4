"""The 2008 paper's rule sets: greedy selection among the precise clauses that a search visited."""

import math

import numpy as np
from numpy.typing import ArrayLike

from coachable.induction.objectives import FScore
from coachable.induction.problem import FeatureSelection, InductionProblem, LearnedRule
from coachable.induction.rule import PRECISION_BETA
from coachable.induction.search import ClauseSearch, list_extensions
from coachable.induction.space import Bitset, EncodedClause, LiteralSpace
from coachable.rules.schema import Schema

_SEARCH_BETAS = (1.0, PRECISION_BETA, PRECISION_BETA)
_CHUNK_SIZE = 4096
_MIN_Z_SCORE = 2.5


def learn_rule_set(
    schema: Schema,
    states: ArrayLike,
    labels: ArrayLike,
    action: str | int | None = None,
    *,
    labelled: ArrayLike | None = None,
    only: FeatureSelection | None = None,
    min_precision: float = 0.5,
    min_gain: float = 0.02,
    literals: int = 4,
    clauses: int = 100_000,
    seed: int = 0,
) -> list[LearnedRule]:
    """Learn conjunctions, most precise first, that each raise recall without lowering F1.

    The list is empty if no clause reaches `min_precision`. See `learn_rule` for other arguments.

    Args:
        min_gain: The recall that each rule must add, so there are at most 1 / min_gain rules.
        clauses: The total number of clauses to evaluate.
    """
    rng = np.random.default_rng(seed)
    problem = InductionProblem(schema, states, labels, action, labelled, only, rng)
    space, visited = problem.space, []
    remaining = space.all_examples
    for beta in _SEARCH_BETAS:
        objective = FScore(float(space.count_covered(remaining)[0]), problem.literal_penalty, beta)
        if not objective.positive_count:
            break
        search = ClauseSearch(space, objective, literals, remaining)
        clause = search.find_clause(clauses // len(_SEARCH_BETAS), rng)
        visited += list(search.visited)
        if beta == PRECISION_BETA:
            # Later searches target the positives that are still uncovered.
            covered = space.compute_coverage(clause).copy()
            covered[space.positive_word_count :] = 0
            remaining = remaining & ~covered
    min_added = max(math.ceil(min_gain * problem.examples.positive_count), 1)
    selected = _select_clauses(space, list(dict.fromkeys(visited)), min_precision, min_added)
    rules = [problem.build_rule([space.decode_clause(clause)]) for clause in selected]
    return sorted(rules, key=lambda rule: -rule.precision)


def _select_clauses(
    space: LiteralSpace, parents: list[EncodedClause], min_precision: float, min_added: int
) -> list[EncodedClause]:
    """Select one-literal extensions of `parents` that each add `min_added` true positives."""
    groups = [
        group for parent in parents for group in list_extensions(space, parent, space.all_examples)
    ]
    true_positives, false_positives = np.hstack([group.counts for group in groups])
    sizes = [len(group.counts[0]) for group in groups]
    group_indices = np.repeat(np.arange(len(groups)), sizes)
    rows = np.concatenate([np.arange(size) for size in sizes])
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    order = np.flatnonzero((precision >= min_precision) & (true_positives >= min_added))
    order = order[np.lexsort((-true_positives[order], -precision[order]))]

    f1 = FScore(float(space.count_covered(space.all_examples)[0]))
    selected: list[EncodedClause] = []
    covered = np.zeros_like(space.all_examples)
    for start in range(0, len(order), _CHUNK_SIZE):
        chunk = order[start : start + _CHUNK_SIZE]
        coverage = np.empty((len(chunk), len(covered)), np.uint64)
        for index in np.unique(group_indices[chunk]):
            in_group = group_indices[chunk] == index
            coverage[in_group] = space.extend_coverage(groups[index].point, rows[chunk[in_group]])
        while len(chunk):
            old_counts = space.count_covered(covered)
            if f1.positive_count - old_counts[0] < min_added:
                return selected
            new_counts = space.count_covered(coverage | covered)
            adds_recall = new_counts[0] - old_counts[0] >= min_added
            acceptable = adds_recall & (
                f1.compute_score(*new_counts) >= f1.compute_score(*old_counts)
            )
            if not acceptable.any():
                break
            first = acceptable.argmax()
            clause = groups[group_indices[chunk[first]]].build_clause(int(rows[chunk[first]]))
            selected.append(_prune_clause(space, clause, covered, f1, min_precision))
            covered = covered | space.compute_coverage(selected[-1])
            # A clause's added recall only decreases, so one that is below the minimum is dropped.
            adds_recall[: first + 1] = False
            chunk, coverage = chunk[adds_recall], coverage[adds_recall]
    return selected


def _prune_clause(
    space: LiteralSpace, clause: EncodedClause, covered: Bitset, f1: FScore, min_precision: float
) -> EncodedClause:
    """Remove the literals whose gain in precision is not statistically significant.

    The most precise of many clauses are usually good clauses plus one overfitted literal.
    """
    for literal in clause:
        index = clause.index(literal)
        pruned = clause[:index] + clause[index + 1 :]
        specific, general = space.compute_coverage(clause), space.compute_coverage(pruned)
        true_positives, false_positives = space.count_covered(general)
        is_precise = true_positives >= min_precision * (true_positives + false_positives)
        old, new = (
            f1.compute_score(*space.count_covered(covered | bits)) for bits in (specific, general)
        )
        if is_precise and new >= old and _compute_z_score(space, specific, general) < _MIN_Z_SCORE:
            clause = pruned
    return clause


def _compute_z_score(space: LiteralSpace, subset: Bitset, population: Bitset) -> float:
    """Return the z-score of the positives in `subset` under hypergeometric sampling."""
    bit_counts = np.bitwise_count([subset, population])
    size, total = bit_counts.sum(axis=1, dtype=float)
    positives, all_positives = bit_counts[:, : space.positive_word_count].sum(axis=1, dtype=float)
    rate = all_positives / total
    variance = size * rate * (1 - rate) * (total - size) / max(total - 1, 1)
    return float((positives - size * rate) / math.sqrt(variance)) if variance else 0.0
