"""Decision lists of linear SET rules, which imitate a policy whose actions have dimensions."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coachable.arrays import Bools, Floats
from coachable.errors import CoachableError
from coachable.induction.lists.comparisons import ComparisonSearch, build_sum, round_number
from coachable.induction.lists.draft import Draft, with_conjuncts
from coachable.rules.formulas import Conditions, Expressions
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema
from coachable.rules.syntax import Advice, Branch, Condition, Definition, Name, SetAction

_MAX_TERMS, _MAX_COMPARISONS, _MAX_SEED_FEATURES = 4, 3, 12
_MIN_TERM_GAIN, _MIN_RULE_GAIN = 0.02, 0.05  # Of the remaining loss.
_MIN_STATES = 20
_SATURATION_ROUNDS = 4
_WEIGHT_TOLERANCE = 0.03


class LabeledActions:
    """States, with the policy's (states, dimensions) `actions`."""

    def __init__(self, schema: Schema, states: Floats, masks: Bools, actions: Floats) -> None:
        assert schema.vector is not None
        self.schema, self.vector = schema, schema.vector
        self.states, self.masks, self.actions = states, masks, actions

    def find_choices(self, advice: Advice) -> Floats:
        """A dimension that no rule sets is at its center, the mean of a random choice."""
        advised = Guide(self.schema, [advice]).compute_advised(self.states, self.masks)
        return np.where(np.isnan(advised), self.vector.bounds.mean(axis=0), advised)

    def measure_change(self, first: Floats, second: Floats) -> float:
        return float(self.vector.compute_distances(first, second).mean())


class _Piece(NamedTuple):
    conditions: list[Condition]
    holds: Bools
    weights: Floats  # (inputs + 1, dimensions), on standardized inputs. The last row is the offset.


class AssignmentFitter:
    """Fits one piece after another. Its inputs are the features and the numeric LETs of `base`."""

    def __init__(self, labels: LabeledActions, base: Draft) -> None:
        self._labels, self._base, schema = labels, base, labels.schema
        named = list(_evaluate_definitions(labels, base.definitions))
        self._names = [name for name, _ in named] + list(map(Name.from_text, schema.features))
        inputs = np.column_stack([*(values for _, values in named), labels.states])
        categorical = np.append(np.zeros(len(named), np.bool_), schema.categorical)
        self._search = ComparisonSearch(self._names, inputs, categorical, _MAX_COMPARISONS)
        self._means, self._stds = (
            inputs.mean(axis=0),
            np.where(np.ptp(inputs, axis=0), inputs.std(axis=0), 1),
        )
        self._design = np.column_stack([(inputs - self._means) / self._stds, np.ones(len(inputs))])

    def iterate_drafts(self, max_rules: int) -> Iterator[Draft]:
        """Yield lists of one branch, then of two, and so on while a further one helps."""
        pieces = [self._fit_piece([], np.ones(len(self._design), np.bool_))]
        while True:
            yield self._base.splice(0, len(self._base.branches), *map(self._build_branch, pieces))
            if self._base.first_rule_index + len(pieces) >= max_rules:
                return
            losses = self._compute_losses(pieces)
            if (piece := self._find_piece(losses)) is None:
                return
            pieces = self._refit([piece, *pieces])
            if self._compute_losses(pieces).sum() >= (1 - _MIN_RULE_GAIN) * losses.sum():
                return

    def _compute_losses(self, pieces: list[_Piece]) -> Floats:
        """The last of `pieces` applies wherever no other does."""
        vector, predictions = self._labels.vector, self._design @ pieces[-1].weights
        for _, holds, weights in reversed(pieces[:-1]):
            predictions[holds] = self._design[holds] @ weights
        errors = (predictions.clip(*vector.bounds) - self._labels.actions) / (vector.widths + 1e-30)
        return np.asarray(np.square(errors).sum(axis=1))

    def _find_piece(self, losses: Floats) -> _Piece | None:
        """Seed a model on one end of an input's range, then fit its condition and it in turn."""
        inputs = self._design[:, :-1]
        columns = np.argsort(-np.abs(losses @ inputs))[:_MAX_SEED_FEATURES]
        ends = itertools.product(inputs.T[columns], (1, -1), (0.5, 0.8))
        regions = (sign * x >= np.quantile(sign * x, level) for x, sign, level in ends)
        seeds = (self._fit_piece([], holds) for holds in regions)
        piece = max(seeds, key=lambda seed: (losses - self._compute_losses([seed])) @ seed.holds)
        for _ in range(2):
            gains, conditions = losses - self._compute_losses([piece]), list[Condition]()
            holds = np.ones(len(gains), np.bool_)
            while len(conditions) < _MAX_COMPARISONS and (
                test := self._search.find_best(gains * holds)
            ):
                conditions.append(test)
                program = Conditions(
                    self._labels.schema, [test], definitions=self._base.definitions
                )
                holds &= program.evaluate(self._labels.states).ravel()
            if not conditions or holds.sum() < _MIN_STATES:
                return None
            piece = self._fit_piece(conditions, holds)
        return piece

    def _refit(self, pieces: list[_Piece]) -> list[_Piece]:
        refitted, is_open = [], np.ones(len(self._design), np.bool_)
        for conditions, holds, _ in pieces:
            rows, is_open = holds & is_open, is_open & ~holds
            if rows.sum() >= _MIN_STATES or not conditions:
                refitted.append(
                    self._fit_piece(conditions, rows if rows.any() else holds)._replace(holds=holds)
                )
        return refitted

    def _fit_piece(self, conditions: list[Condition], rows: Bools) -> _Piece:
        design, vector = self._design[rows], self._labels.vector
        gram = design.T @ design + 1e-9 * np.eye(design.shape[1])
        targets = actions = self._labels.actions[rows]
        for _ in range(_SATURATION_ROUNDS):
            weights = np.column_stack(
                [_select_weights(gram, design.T @ y, y @ y) for y in targets.T]
            )
            # An action at its bound is matched by any value beyond it.
            predictions = design @ weights
            targets = np.where(predictions.clip(*vector.bounds) == actions, predictions, actions)
        return _Piece(conditions, rows, weights)

    def _build_branch(self, piece: _Piece) -> Branch:
        assignments, labels = [], self._labels
        for name, width, weights in zip(
            labels.schema.actions, labels.vector.widths, piece.weights.T, strict=True
        ):
            slopes = [
                round_number(x, _WEIGHT_TOLERANCE * abs(x)) for x in weights[:-1] / self._stds
            ]
            offset = round_number(weights[-1] - slopes @ self._means, _WEIGHT_TOLERANCE * width / 4)
            terms = [
                (self._names[i], slopes[i]) for i in np.argsort(-np.abs(weights[:-1])) if slopes[i]
            ]
            assignments.append(SetAction(Name.from_text(name), build_sum(terms, offset)))
        return with_conjuncts(Branch(None, tuple(assignments)), piece.conditions)


def _select_weights(gram: Floats, moments: Floats, squared_norm: float) -> Floats:
    """Least squares by forward selection. The last input is the constant, which is always used."""
    selected, min_loss = [len(moments) - 1], 1e-9 * squared_norm
    while True:
        solved = np.linalg.solve(
            gram[np.ix_(selected, selected)], np.c_[moments[selected], gram[selected]]
        )
        loss = squared_norm - moments[selected] @ solved[:, 0]
        variances = gram.diagonal() - (gram[selected] * solved[:, 1:]).sum(axis=0)
        gains = np.square(moments - solved[:, 0] @ gram[selected]) / np.maximum(variances, 1e-6)
        if len(selected) > _MAX_TERMS or gains.max() <= _MIN_TERM_GAIN * loss + min_loss:
            return np.bincount(selected, solved[:, 0], len(moments)).astype(np.float64)
        selected.append(int(gains.argmax()))


def _evaluate_definitions(
    labels: LabeledActions, definitions: tuple[Definition, ...]
) -> Iterator[tuple[Name, Floats]]:
    for name in (Name(let.name.predicate) for let in definitions if not let.name.arguments):
        with contextlib.suppress(CoachableError):  # It is a condition, or it has variables.
            values = Expressions(labels.schema, [name], definitions).evaluate(labels.states)[:, 0]
            if np.isfinite(values).all():
                yield name, values
