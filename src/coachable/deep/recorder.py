"""Conversion of the steps of Stable-Baselines3's training loop to a `TransitionBatch`."""

from typing import Any

import numpy as np

from coachable.arrays import Actions, Bools, Floats
from coachable.envs.transitions import TransitionBatch


def flatten_by_env(column: Any) -> Any:
    """Reshape (time steps, environments, ...) to (steps, ...), in order of environment."""
    return np.concatenate(np.swapaxes(column, 0, 1))


def find_truncations(dones: Bools, infos: Any) -> dict[int, Any]:
    """Return the `info` of each environment, by index, whose episode a time limit has ended."""
    return {
        index: info
        for index, info in enumerate(infos)
        if dones[index] and info.get("TimeLimit.truncated")
    }


class TransitionRecorder:
    """Collects the steps of a vector environment, which resets itself when an episode ends."""

    def __init__(self) -> None:
        self._rows: list[tuple[np.ndarray, ...]] = []

    def __len__(self) -> int:
        return len(self._rows)

    def add(
        self,
        states: Floats,
        masks: Bools,
        actions: Actions,
        rewards: Floats,
        dones: Bools,
        terminal_states: dict[int, Floats],
    ) -> None:
        """Record a step. `terminal_states` has the last state of each truncated environment."""
        last_states, truncated = states.copy(), np.zeros(len(states), np.bool_)
        for index, state in terminal_states.items():
            last_states[index], truncated[index] = state, True
        self._rows.append((states, masks, actions, rewards, dones, truncated, last_states))

    def build_batch(self, current_states: Floats, total_steps: int) -> TransitionBatch:
        """Give each contiguous sequence an episode index, which `total_steps` makes unique."""
        columns = map(np.array, zip(*self._rows, strict=True))
        states, masks, actions, rewards, dones, truncated, last_states = columns
        # After a reset the next row belongs to a new episode.
        shifted_states = np.vstack([states[1:], current_states[None]])
        episode_starts = np.vstack([np.ones_like(dones[:1]), dones[:-1]])
        masks = flatten_by_env(masks)
        nans = np.full(masks.shape, np.nan)
        return TransitionBatch(
            episodes=total_steps - dones.size + flatten_by_env(episode_starts).cumsum(),
            states=flatten_by_env(states),
            masks=masks,
            actions=flatten_by_env(actions),
            rewards=flatten_by_env(rewards),
            next_states=flatten_by_env(np.where(dones[..., None], last_states, shifted_states)),
            next_masks=np.ones_like(masks),  # Only DQN needs them, and it keeps its own.
            terminated=flatten_by_env(dones & ~truncated),
            truncated=flatten_by_env(dones & truncated),
            succeeded=np.full(len(masks), np.nan),
            demonstrated=np.zeros(len(masks), np.bool_),
            demonstration_values=nans,
        )
