"""Advice on actions that have dimensions, and how a learner's own action is blended with it."""

from typing import NamedTuple

import numpy as np

from coachable.advice.state_cache import StateCache
from coachable.arrays import Bools, Floats, Ints
from coachable.rules.action_vector import ActionVector
from coachable.rules.guide import Guide
from coachable.rules.schema import Schema


class ActionCodec:
    """Converts between actions and codes: from -1 to 1 if continuous, and otherwise one-hot."""

    def __init__(self, vector: ActionVector) -> None:
        self.vector, self.centers = vector, vector.bounds.mean(axis=0)
        self.radii = np.where(vector.widths > 0, vector.widths / 2, 1)
        self.size = len(vector.column_dimensions) if vector.is_categorical else len(vector)

    def encode(self, actions: Floats) -> Floats:
        """A NaN gives NaN."""
        if not self.vector.is_categorical:
            return np.asarray((actions - self.centers) / self.radii)
        differences = actions[:, self.vector.column_dimensions] - self.vector.column_values
        return np.asarray(1 - np.sign(np.abs(differences)))

    def decode(self, codes: Floats, masks: Bools | None, bounds: Floats | None) -> Floats:
        """Return the allowed actions that are nearest to any real `codes`."""
        if self.vector.is_categorical:
            return self.vector.select_categories(codes, masks)
        return self.vector.project(self.centers + self.radii * codes, None, bounds)


class Guidance(NamedTuple):
    """All that limits or informs the actions in some states."""

    codec: ActionCodec
    masks: Bools | None
    bounds: Floats | None
    advised: Floats | None
    """(states, dimensions), with NaN where no rule sets one. None without any such rule."""

    def blend(self, codes: Floats, rate: Floats | float, noise: Floats | float = 0.0) -> Floats:
        """Return the actions that are the fraction `rate` of the way from the advice to `codes`.

        Args:
            rate: One for all states, or (states, 1).
            noise: Added to the codes. Below a rate of 0.5 it shrinks too.
        """
        codec, masks, bounds, advised = self
        if advised is None or np.all(rate == 1):
            return codec.decode(codes + noise, masks, bounds)
        if not np.any(rate):
            return np.where(np.isnan(advised), codec.decode(codes + noise, masks, bounds), advised)
        noise_factor = np.minimum(2 * rate, 1)
        shifts = (1 - rate) * (codec.encode(advised) - codes) - (1 - noise_factor) * noise
        return codec.decode(codes + noise + np.nan_to_num(shifts), masks, bounds)


class VectorSources:
    """A guide's soft rules. `keys` has one for each."""

    def __init__(self, schema: Schema, cache_size: int = 0) -> None:
        assert schema.vector is not None
        self.schema, self.codec, self._cache_size = schema, ActionCodec(schema.vector), cache_size
        self.set_guide(Guide(schema))

    def set_guide(self, guide: Guide) -> None:
        self.guide, self.rules = guide, [rule for rule in guide.rules if rule.is_soft]
        self.keys = [rule.key for rule in self.rules]
        self._cache = StateCache(
            self._cache_size * bool(self.keys), np.zeros(len(self.schema.actions))
        )

    def compute_guidance(
        self, states: Floats, masks: Bools | None, state_ids: Ints | None = None
    ) -> Guidance:
        """Sources may be slow, so `state_ids` enables a cache."""
        guide, advised = self.guide, None
        if masks is None and guide.hard_constraints and self.schema.mask_size:
            masks = np.ones((len(states), self.schema.mask_size), np.bool_)
            masks = guide.hard_constraints.restrict_stored_masks(states, masks)
        if self.keys:
            state_ids = None if guide.is_stateful else state_ids
            advised = self._cache.compute(guide.compute_advised, states, masks, state_ids)
        return Guidance(self.codec, masks, guide.hard_constraints.compute_bounds(states), advised)
