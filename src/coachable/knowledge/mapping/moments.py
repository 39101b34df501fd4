"""Pairing two tasks' features and actions by the correlations that random play shows in both."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from coachable.arrays import Floats, Ints
from coachable.envs.transitions import TransitionBatch

_MAX_Z = 5.0
_LOG_RATIO_WEIGHT, _MIN_RATIO = 0.4, 0.01
_SEARCH_BUDGET, _MAX_RESTARTS = 3_000_000, 80  # Restarts times the fourth power of the size.


class Pairing(NamedTuple):
    """For each source item, which are the features and then the actions, a target item."""

    indices: Ints
    signs: Floats


class Moments(NamedTuple):
    """Statistics of items, which do not depend on a feature's offset or on its scale's size."""

    pairs: Floats
    """(items, items, statistics). Each changes sign with either item."""
    odd: Floats
    """(items, statistics) that change sign with the item."""
    even: Floats
    feature_count: int

    @classmethod
    def from_batch(cls, batch: TransitionBatch, feature_count: int, action_count: int) -> Self:
        """Counts above the task's own add constant items, which stand for "no match"."""
        padding = (0, 0), (0, feature_count - batch.states.shape[1])
        states, next_states = np.pad(batch.states, padding), np.pad(batch.next_states, padding)
        actions = np.eye(action_count)[batch.actions]
        values, changes = (
            _standardize(np.hstack([x, actions])) for x in (states, next_states - states)
        )
        is_first = np.append(True, ~batch.continues[:-1])
        times = np.arange(len(batch)) - np.flatnonzero(is_first)[is_first.cumsum() - 1]
        context = _standardize(np.column_stack([batch.rewards, times]))
        products = [values.T @ values, values.T @ changes, changes.T @ changes]
        is_feature = np.arange(values.shape[1]) < feature_count
        odd = [
            *(context.T @ values / len(batch)),
            *(context.T @ changes / len(batch)),
            *(np.tanh((x**3).mean(axis=0) / 2) * is_feature for x in (values, changes)),
            np.tanh(values[is_first].mean(axis=0) / 2) * is_feature,
        ]
        speeds = np.pad((next_states - states).std(axis=0), (0, action_count))
        speeds /= np.pad(states.std(axis=0), (0, action_count)).clip(np.finfo(float).tiny)
        ratios = [speeds, values[is_first].std(axis=0), (values**4).mean(axis=0)]
        even = _LOG_RATIO_WEIGHT * np.log(np.maximum(ratios, _MIN_RATIO)) * is_feature
        pairs = np.stack(products, axis=2) / len(batch)
        return cls(pairs, np.transpose(odd), even.T, feature_count)

    def select(self, pairing: Pairing) -> Floats:
        """Return (..., paired items, statistics), for pairings with any leading axes."""
        indices, signs = pairing
        pairs = self.pairs[indices[..., :, None], indices[..., None, :]]
        pairs *= (signs[..., :, None] * signs[..., None, :])[..., None]
        parts = pairs.reshape(*indices.shape, -1), self.odd[indices] * signs[..., None]
        return np.concatenate([*parts, self.even[indices]], axis=-1)


class PairingSearch:
    """Local search from random starts, for the pairing whose moments differ least."""

    def __init__(self, source: Moments, target: Moments) -> None:
        self._target, self._feature_count = target, source.feature_count
        self._item_count = len(source.odd)
        self._expected = source.select(
            Pairing(np.arange(len(source.odd)), np.ones(len(source.odd)))
        )

    def find_pairings(self, rng: np.random.Generator) -> list[Pairing]:
        """Return distinct local optima, the best first."""
        restarts = np.clip(_SEARCH_BUDGET // len(self._target.odd) ** 4, 2, _MAX_RESTARTS)
        optima = (self.improve(self._draw_pairing(rng)) for _ in range(restarts))
        distinct = {((x.indices + 1) * x.signs).tobytes(): x for x in optima}
        return sorted(distinct.values(), key=lambda pairing: float(self._compute_costs(pairing)))

    def improve(self, pairing: Pairing) -> Pairing:
        cost, previous_cost = float(self._compute_costs(pairing)), np.inf
        while cost < previous_cost:
            previous_cost = cost
            for item in range(self._item_count):
                moves = Pairing(*map(np.array, zip(*self._list_moves(pairing, item), strict=True)))
                best = (costs := self._compute_costs(moves)).argmin()
                if costs[best] < cost:
                    pairing, cost = Pairing(moves.indices[best], moves.signs[best]), costs[best]
        return pairing

    def compute_agreements(self, pairing: Pairing) -> Floats:
        """Return for each item 1 if its moments are equal in both tasks, and 0 if unrelated."""
        actual = self._target.select(pairing)
        squares = (actual**2 + self._expected**2).sum(axis=1).clip(np.finfo(float).tiny)
        return np.asarray((2 * (actual * self._expected).sum(axis=1) / squares).clip(0))

    def _compute_costs(self, pairing: Pairing) -> Floats:
        return np.asarray(np.square(self._target.select(pairing) - self._expected).sum((-2, -1)))

    def _get_candidates(self, item: int) -> range:
        boundary = self._target.feature_count
        return (
            range(boundary)
            if item < self._feature_count
            else range(boundary, len(self._target.odd))
        )

    def _draw_pairing(self, rng: np.random.Generator) -> Pairing:
        counts = self._feature_count, self._item_count - self._feature_count
        indices = [
            rng.choice(self._get_candidates(item), count, replace=False)
            for item, count in zip((0, self._feature_count), counts, strict=True)
        ]
        signs = np.ones(self._item_count)
        signs[: counts[0]] = rng.choice([-1, 1], counts[0])
        return Pairing(np.concatenate(indices), signs)

    def _list_moves(self, pairing: Pairing, item: int) -> Iterator[Pairing]:
        """Yield each other match for `item`. Whichever item has that match takes the old one."""
        for candidate in self._get_candidates(item):
            indices = np.where(pairing.indices == candidate, pairing.indices[item], pairing.indices)
            indices[item] = candidate
            for sign in (1, -1) if item < self._feature_count else (1,):
                signs = np.where(pairing.indices == candidate, pairing.signs[item], pairing.signs)
                signs[item] = sign
                yield Pairing(indices, signs)


def _standardize(values: Floats) -> Floats:
    stds = values.std(axis=0)
    scores = (values - values.mean(axis=0)) / np.where(np.ptp(values, axis=0) > 0, stds, np.inf)
    clipped = scores.clip(-_MAX_Z, _MAX_Z)
    return np.asarray(clipped / clipped.std(axis=0).clip(np.finfo(float).tiny))
