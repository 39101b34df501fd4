"""Clause search: beam search, then random restarts from seed examples, with hill climbing."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.induction.objectives import FScore
from coachable.induction.space import (
    Bitset,
    EncodedClause,
    ExtensionPoint,
    LiteralIndex,
    LiteralSpace,
)

_BEAM_WIDTH = 3
_MIN_GAIN = 1e-12


class Extensions(NamedTuple):
    """The clauses that add one literal to `parent`, with their true and false positive `counts`."""

    parent: EncodedClause
    point: ExtensionPoint
    counts: tuple[Floats, Floats]

    def build_clause(self, row: int) -> EncodedClause:
        return tuple(sorted((*self.parent, LiteralIndex(self.point.table, self.point.slot, row))))


class ScoredClause(NamedTuple):
    score: float
    clause: EncodedClause


def list_extensions(space: LiteralSpace, parent: EncodedClause, subset: Bitset) -> list[Extensions]:
    return [
        Extensions(parent, point, space.count_covered(space.extend_coverage(point)))
        for point in space.generate_extension_points(parent, subset)
    ]


class ClauseSearch:
    """A search for the clause with the highest score on the examples in `subset`."""

    def __init__(
        self,
        space: LiteralSpace,
        objective: FScore,
        max_length: int,
        subset: Bitset | None = None,
    ) -> None:
        self._space, self._objective, self._max_length = space, objective, max_length
        self._subset = space.all_examples if subset is None else subset
        self._evaluated_count = 0
        self.visited: dict[EncodedClause, list[Extensions]] = {}

    def find_clause(self, max_evaluations: int, rng: np.random.Generator) -> EncodedClause:
        """Return the best clause. No restart begins after `max_evaluations` clauses are scored."""
        best = self.improve_clause(self._run_beam_search())
        while self._evaluated_count < max_evaluations:
            if not (bottom := self._space.sample_bottom_clause(self._subset, rng)):
                break
            best = _select_best(best, self.improve_clause(self._generalize_bottom(bottom, rng)))
        return best.clause

    def improve_clause(self, clause: EncodedClause) -> ScoredClause:
        """Hill-climb by removing, replacing or adding one literal at a time."""
        best, previous = self._score_clause(clause), None
        while best is not previous:
            previous = best
            for literal in previous.clause:
                pruned = tuple(other for other in best.clause if other != literal)
                best = _select_best(best, self._score_clause(pruned), *self._extend_clause(pruned))
            best = _select_best(best, *self._extend_clause(best.clause))
        return best

    def _score_clause(self, clause: EncodedClause) -> ScoredClause:
        counts = self._space.count_covered(self._space.compute_coverage(clause) & self._subset)
        penalty = self._objective.penalty * self._space.compute_cost(clause)
        return ScoredClause(float(self._objective.compute_score(*counts)) - penalty, clause)

    def _run_beam_search(self) -> EncodedClause:
        best = self._score_clause(())
        beam = [best]
        while True:
            children = [new for _, old in beam for new in self._extend_clause(old, _BEAM_WIDTH)]
            # Equal scores nearly always mean one clause that was reached by two paths.
            distinct = {round(child.score, 12): child for child in children}
            beam = sorted(distinct.values(), reverse=True)[:_BEAM_WIDTH]
            if _select_best(best, *beam) is best:
                return best.clause
            best = beam[0]

    def _generalize_bottom(self, bottom: list[Bools], rng: np.random.Generator) -> EncodedClause:
        """Start from a random literal of the bottom clause, and greedily add others from it."""
        self._evaluated_count += 1
        rows = [(table, row) for table, mask in enumerate(bottom) for row in np.flatnonzero(mask)]
        if not rows:
            return ()
        table, row = rows[rng.integers(len(rows))]
        best, previous = self._score_clause((LiteralIndex(table, 0, int(row)),)), None
        while best is not previous:
            previous, best = best, _select_best(best, *self._extend_clause(best.clause, 1, bottom))
        return best.clause

    def _extend_clause(
        self, clause: EncodedClause, template_count: int = 1, allowed: list[Bools] | None = None
    ) -> Iterator[ScoredClause]:
        """Yield, per extension point, the best threshold of the `template_count` best templates."""
        if len(clause) >= self._max_length:
            return
        if clause not in self.visited:
            self.visited[clause] = list_extensions(self._space, clause, self._subset)
        cost = self._space.compute_cost(clause)
        for extensions in self.visited[clause]:
            table = self._space.tables[extensions.point.table]
            scores = self._objective.compute_score(*extensions.counts)
            scores = scores - self._objective.penalty * (cost + table.costs)
            if allowed is not None:
                scores = np.where(allowed[extensions.point.table], scores, -np.inf)
            self._evaluated_count += len(scores)
            by_template = scores.reshape(table.thresholds.shape)
            for index in np.argsort(-by_template.max(axis=1), kind="stable")[:template_count]:
                row = int(index * len(by_template[index]) + by_template[index].argmax())
                yield ScoredClause(float(scores[row]), extensions.build_clause(row))


def _select_best(best: ScoredClause, *candidates: ScoredClause) -> ScoredClause:
    for candidate in candidates:
        if candidate.score > best.score + _MIN_GAIN:
            best = candidate
    return best
