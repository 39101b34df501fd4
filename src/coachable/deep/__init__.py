"""Stable-Baselines3's PPO, DQN and SAC with `advice=`. This needs the extra `deep`."""

import importlib.util

from coachable.errors import CoachableError


class MissingExtraError(CoachableError, ModuleNotFoundError):
    """An import error that the command line reports as a user error."""


if importlib.util.find_spec("stable_baselines3") is None:
    raise MissingExtraError(
        "PPO, DQN and SAC need Stable-Baselines3: pip install 'coachable[deep]'"
    )

from coachable.deep.dqn import DQN  # noqa: E402
from coachable.deep.ppo import PPO  # noqa: E402
from coachable.deep.sac import SAC  # noqa: E402

AdvisedDQN, AdvisedPPO = DQN, PPO  # For scripts that import the base classes too.

__all__ = ["DQN", "PPO", "SAC", "AdvisedDQN", "AdvisedPPO"]
