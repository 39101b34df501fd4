"""The default learner's settings."""

from pydantic import Field

from coachable.storage.config import ConfigModel


class DefaultSettings(ConfigModel):
    gamma: float | None = Field(None, ge=0, lt=1)  # None selects the horizon by measured return.
    curiosity: float = Field(1.0, ge=0, le=100)  # Multiplies the exploration bonus.
    effort: float = Field(1.0, gt=0, le=100)  # Multiplies the replay ratio.
    share_weights: bool = True  # Among the objects of a type.
    memory: int = Field(200_000, ge=1_000, le=10_000_000)
    """The replay buffer's capacity in steps. It is reduced for states with many features."""
