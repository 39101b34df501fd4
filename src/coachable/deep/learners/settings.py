"""The deep learners' settings. Most names are Stable-Baselines3's."""

from typing import Annotated

from pydantic import Field

from coachable.storage.config import ConfigModel

_LayerSizes = Annotated[tuple[Annotated[int, Field(ge=1, le=2048)], ...], Field(max_length=8)]


class DeepSettings(ConfigModel):
    gamma: float = Field(0.99, ge=0, lt=1)
    learning_rate: float = Field(1e-3, gt=0, le=1)
    batch_size: int = Field(128, ge=2, le=65_536)
    net_arch: _LayerSizes = (64, 64)
    one_hot_size: int = Field(16_384, ge=2048)
    """The maximum width of all one-hot codes together. Beyond it, features share inputs."""


class PpoSettings(DeepSettings):
    n_steps: int = Field(512, ge=2, le=1_000_000)  # The rollout length.
    n_epochs: int = Field(8, ge=1, le=1000)
    gae_lambda: float = Field(0.9, ge=0, le=1)
    clip_range: float = Field(0.2, gt=0)
    ent_coef: float = Field(0.003, ge=0)


class DqnSettings(DeepSettings):
    net_arch: _LayerSizes = (128, 128)
    buffer_size: int = Field(100_000, ge=1_000, le=10_000_000)
    learning_starts: int = Field(500, ge=0)
    train_freq: int = Field(32, ge=1, le=1_000)
    gradient_steps: int = Field(8, ge=1, le=10_000)
    n_steps: int = Field(5, ge=1, le=100)  # The length of the n-step return.
    target_update_interval: int = Field(128, ge=1)
    exploration_steps: int = Field(5_000, ge=1)  # For ε to fall from 1 to its final value.
    exploration_final_eps: float = Field(0.02, ge=0, le=1)
