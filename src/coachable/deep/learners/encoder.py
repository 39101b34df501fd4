"""The feature extractor of the deep learners."""

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from coachable.arrays import Floats
from coachable.nn.network import compute_code_offsets
from coachable.rules.schema import Schema

MAX_INPUT, _MAX_CATEGORIES = 10.0, 2048


class Encoder(BaseFeaturesExtractor):
    """Standardizes the schema's features, one-hot encodes categorical ones, and drops the mask."""

    means: torch.Tensor
    stds: torch.Tensor

    def __init__(self, observation_space: spaces.Box, schema: Schema, one_hot_size: int) -> None:
        counts = np.where(schema.categorical, schema.high + 1 - schema.low, 0)
        columns = np.flatnonzero(counts > 2)
        counts = np.minimum(counts[columns], _MAX_CATEGORIES).astype(np.int64)
        code_size = min(int(counts.sum()), one_hot_size)
        super().__init__(observation_space, len(schema.features) + code_size)
        self._columns, self._counts = torch.from_numpy(columns), torch.from_numpy(counts)
        self._offsets = torch.from_numpy(compute_code_offsets(counts, code_size))
        self.register_buffer("means", torch.zeros(len(schema.features)))
        self.register_buffer("stds", torch.ones(len(schema.features)))

    @property
    def code_layout(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The one-hot features, each one's number of categories, and its offset in the code."""
        return self._columns, self._counts, self._offsets

    def set_input_scale(self, means: Floats, stds: Floats) -> None:
        self.means[:] = torch.from_numpy(means)
        self.stds[:] = torch.from_numpy(stds)
        self.stds[self.stds <= torch.finfo().eps * self.means.abs()] = 1

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        states = observations[:, : len(self.means)]
        standardized = ((states - self.means) / self.stds).clamp(-MAX_INPUT, MAX_INPUT)
        if not len(self._columns):
            return standardized
        indices = self._offsets + states[:, self._columns].long() % self._counts
        codes = torch.zeros(len(states), self.features_dim - len(self.means))
        codes.scatter_add_(1, indices, torch.ones(indices.shape))
        return torch.cat([standardized, codes], dim=1)
