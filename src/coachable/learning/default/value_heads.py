"""A network whose first heads are the values under several horizons."""

import copy
from typing import Self

import numpy as np

from coachable.arrays import Floats
from coachable.nn.network import Network
from coachable.storage.archive import Snapshot


class ValueHeads:
    """Its values are a weighted mean of the horizons', each of which has its own output scale."""

    def __init__(self, network: Network, horizon_count: int) -> None:
        self.network = network
        self.means, self.stds = np.zeros((2, horizon_count))  # In reward units.
        self.horizon_weights = np.full(horizon_count, 1 / horizon_count)

    def mix_horizons(self, values: Floats, weights: Floats | None = None) -> Floats:
        weights = self.horizon_weights if weights is None else weights
        return (weights @ values.reshape(len(values), -1)).reshape(values.shape[1:])

    def set_output_scale(self, means: Floats, stds: Floats) -> None:
        """Change the scale while preserving the decoded values, as in PopArt."""
        shifts, factors = (self.means - means) / stds, self.stds / stds
        self.network.rescale_heads(self._extend_factors(factors), shifts)
        self.means, self.stds = means, stds

    def freeze(self) -> Self:
        frozen = copy.copy(self)
        frozen.network = self.network.freeze()
        return frozen

    def snapshot(self, *, training_state: bool) -> Snapshot:
        return {
            "network": self.network.snapshot(training_state=training_state),
            "means": self.means,
            "stds": self.stds,
            "horizon_weights": self.horizon_weights,
        }

    def restore(self, snapshot: Snapshot) -> None:
        self.network.restore(snapshot["network"])
        self.means, self.stds = snapshot["means"], snapshot["stds"]
        self.horizon_weights = snapshot["horizon_weights"]

    def _extend_factors(self, factors: Floats) -> Floats:
        """Return a factor for each of the network's heads, from one for each horizon."""
        return factors
