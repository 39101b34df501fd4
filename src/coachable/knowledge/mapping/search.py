"""A mapping that is found from random play in both tasks, and the lines of another that it denies.

As in MASTER (Taylor, Kuhlmann and Stone, 2008), a mapping is good if one task's one-step model
predicts the other's transitions.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from coachable.arrays import Floats
from coachable.envs.transitions import TransitionBatch
from coachable.errors import CoachableError
from coachable.induction.lists.comparisons import build_sum
from coachable.knowledge.document import format_comment
from coachable.knowledge.mapping.dynamics import AffineFit, DynamicsModel
from coachable.knowledge.mapping.moments import Moments, Pairing, PairingSearch
from coachable.knowledge.mapping.views import Mapping, format_entry, format_expression
from coachable.rules.formulas import Expressions
from coachable.rules.schema import Schema
from coachable.rules.syntax import Name

MAX_ITEMS = 100
_FITTED_FEATURE_BUDGET = 48  # Pairings that are fitted, times their features.
_EQUAL_LOSS_FACTOR, _CHANCE_LOSS = 1.15, 4.0  # The second is per feature.
_ROUNDING_TOLERANCE = 0.003  # In stds of the source's feature.
_MIN_CONFIDENCE, _MAX_DIFFERENCE = 0.7, 0.5


class RandomPlay(NamedTuple):
    label: str
    schema: Schema
    batch: TransitionBatch
    initial_states: Floats
    """Of many short episodes. They tell apart mirror images, which have the same dynamics."""


@dataclass(frozen=True)
class FoundMapping:
    source: RandomPlay
    target: RandomPlay
    features: list[int | None]
    actions: list[int | None]
    fit: AffineFit
    confidences: Floats
    """For each source feature, and then each action."""
    is_ambiguous: bool
    """Whether another pairing, such as a mirror image, fits as well."""

    @property
    def text(self) -> str:
        title = (
            f"A mapping from {self.source.label} to {self.target.label}, found from random play.\n"
            "A line's confidence is 1 if both tasks behave alike under it, and 0 if unrelated."
        )
        source, actions = self.source.schema, self.target.schema.actions
        values = [*map(self._format_feature, range(len(self.features)))]
        values += [None if index is None else actions[index] for index in self.actions]
        lines = [
            format_comment(f"{name} has no match")
            if value is None
            else f"{format_entry(name, value)}  # confidence {confidence:.2f}"
            for name, value, confidence in zip(
                source.features + source.actions, values, self.confidences, strict=True
            )
        ]
        lines.insert(len(self.features), "\n[actions]")
        return "\n".join([format_comment(title), "\n[features]", *lines, ""])

    def find_contradictions(self, mapping: Mapping) -> list[str]:
        """Describe the lines of the base view that differ from a confident match."""
        view, states, schema = mapping.base, self.target.batch.states, self.source.schema
        written, messages = Expressions(mapping.target, view.features).evaluate(states), []
        is_confident = self.confidences >= _MIN_CONFIDENCE
        for index, column in enumerate(self.features):
            if column is None or index in view.unmapped_features or not is_confident[index]:
                continue
            found = states[:, column] * self.fit.factors[index] + self.fit.offsets[index]
            if not np.mean((written[:, index] - found) ** 2) <= _MAX_DIFFERENCE**2 * found.var():
                line = format_entry(schema.features[index], format_expression(view.features[index]))
                messages.append(f"{line}; the data suggest {self._format_feature(index)}")
        for index, targets in view.actions.items():
            match, names = self.actions[index], mapping.target.actions
            if (
                match is not None
                and is_confident[len(self.features) + index]
                and match not in targets
            ):
                line = format_entry(schema.actions[index], *(names[x] for x in targets))
                messages.append(f"{line}; the data suggest {names[match]}")
        return messages

    def _format_feature(self, index: int) -> str | None:
        """Round as far as the mapped values allow."""
        if (column := self.features[index]) is None:
            return None
        values = self.target.batch.states[:, column]
        factor, offset = self.fit.factors[index], self.fit.offsets[index]
        tolerance = _ROUNDING_TOLERANCE * abs(factor) * values.std()
        rounded = _round_number(factor, _ROUNDING_TOLERANCE * abs(factor))
        offset = _round_number(offset + (factor - rounded) * values.mean(), tolerance)
        name = Name.from_text(self.target.schema.features[column])
        return format_expression(build_sum([(name, rounded)], offset))


def search_mapping(
    source: RandomPlay, target: RandomPlay, seed: int, hint: Mapping | None = None
) -> FoundMapping:
    """Of mappings that fit equally well, such as mirror images, return the nearest to `hint`."""
    size, action_count = len(source.schema.features), len(source.schema.actions)
    width = max(size, len(target.schema.features))
    target_actions = max(action_count, len(target.schema.actions))
    model = DynamicsModel(
        source.batch, source.initial_states, action_count, rng := np.random.default_rng(seed)
    )
    search = PairingSearch(
        Moments.from_batch(source.batch, size, action_count),
        Moments.from_batch(target.batch, width, target_actions),
    )
    pairings = search.find_pairings(rng)[: max(_FITTED_FEATURE_BUDGET // size, 2)]
    if hint:
        pairings.append(search.improve(_read_pairing(hint, target.batch, width, target_actions)))
    fits = [
        model.fit_affine(
            _reorder(target.batch, pairing, size, width),
            _select_features(target.initial_states, pairing, size, width),
            pairing.signs[:size],
        )
        for pairing in pairings
    ]
    losses = np.array([fit.loss for fit in fits])
    is_best = losses / _EQUAL_LOSS_FACTOR - _CHANCE_LOSS * size <= losses.min()
    follows_hint = hint is not None and bool(is_best[-1])
    best = -1 if follows_hint else losses.argmin()
    pairing, fit = pairings[best], fits[best]
    accuracies = np.append(fit.accuracies, np.full(action_count, fit.accuracies.mean()))
    varies = np.pad(np.ptp(target.batch.states, axis=0) > 0, (0, width))
    features, actions = pairing.indices[:size].tolist(), (pairing.indices[size:] - width).tolist()
    return FoundMapping(
        source,
        target,
        [index if varies[index] else None for index in features],
        [index if index < len(target.schema.actions) else None for index in actions],
        fit,
        accuracies * search.compute_agreements(pairing),
        not follows_hint and int(is_best.sum()) > 1,
    )


def validate_searchable(schema: Schema) -> None:
    schema.require_discrete("the search for a mapping")
    if (count := len(schema.features) + len(schema.actions)) > MAX_ITEMS:
        raise CoachableError(
            f"the search for a mapping takes at most {MAX_ITEMS} features and actions, got {count}"
        )


def _select_features(states: Floats, pairing: Pairing, size: int, width: int) -> Floats:
    return np.pad(states, ((0, 0), (0, width - states.shape[1])))[:, pairing.indices[:size]]


def _reorder(batch: TransitionBatch, pairing: Pairing, size: int, width: int) -> TransitionBatch:
    """Return the steps whose action is paired, with the source's order of features and actions."""
    matches = batch.actions[:, None] == pairing.indices[size:] - width
    states, next_states = (
        _select_features(x, pairing, size, width) for x in (batch.states, batch.next_states)
    )
    reordered = replace(batch, states=states, next_states=next_states, actions=matches.argmax(1))
    return reordered[matches.any(axis=1)] if matches.any() else reordered


def _read_pairing(
    mapping: Mapping, batch: TransitionBatch, width: int, action_count: int
) -> Pairing:
    """Pair each source feature with the target's that its expression follows most closely."""
    view = mapping.base
    mapped = np.nan_to_num(Expressions(mapping.target, view.features).evaluate(batch.states))
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = np.nan_to_num(np.corrcoef(mapped.T, batch.states.T))
    size = len(view.features)
    correlations = np.pad(correlations[:size, size:], ((0, 0), (0, width - batch.states.shape[1])))
    rows, columns = linear_sum_assignment(np.abs(correlations), maximize=True)
    is_listed = [
        [index in view.actions.get(action, ()) for index in range(action_count)]
        for action in range(len(mapping.source.actions))
    ]
    _, actions = linear_sum_assignment(is_listed, maximize=True)
    signs = np.where(correlations[rows, columns] < 0, -1.0, 1.0)
    return Pairing(np.append(columns, width + actions), np.append(signs, np.ones(len(actions))))


def _round_number(value: float, tolerance: float) -> float:
    candidates = (0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 18)))
    return next(number for number in candidates if abs(number - value) <= tolerance)
