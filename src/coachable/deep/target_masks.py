"""The masks of a replay buffer's next observations, which DQN's targets maximize within."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer

from coachable.arrays import Bools
from coachable.deep.observations import flatten_observations, reshape_stored
from coachable.deep.sb3_internals import record_sampled_indices
from coachable.envs.spaces import ObservationCodec
from coachable.rules.hard_constraints import HardConstraints

_COLUMN = "next_forbidden_actions"  # Packed bits, on the buffer so that they are saved with it.


def store_next_masks(buffer: ReplayBuffer, row: int, masks: Bools) -> None:
    if masks.all() and not hasattr(buffer, _COLUMN):
        return
    bits = np.packbits(~masks, axis=1)
    if not hasattr(buffer, _COLUMN):
        setattr(buffer, _COLUMN, np.zeros((buffer.buffer_size, *bits.shape), np.uint8))
    getattr(buffer, _COLUMN)[row] = bits


def restrict_next_masks(
    buffer: ReplayBuffer, codec: ObservationCodec, constraints: HardConstraints
) -> None:
    """Apply `constraints` to the stored transitions, whose observations are raw."""
    action_count = len(constraints.forbidden_nodes)
    for row in range(buffer.size()):
        if buffer.optimize_memory_usage:
            observations = buffer.observations[(row + 1) % buffer.buffer_size]
        elif isinstance(columns := buffer.next_observations, dict):
            observations = {key: column[row] for key, column in columns.items()}
        else:
            observations = columns[row]
        masks = np.ones((buffer.n_envs, action_count), np.bool_)
        if hasattr(buffer, _COLUMN):
            masks = ~_unpack_bits(getattr(buffer, _COLUMN)[row], action_count)
        states = flatten_observations(codec, reshape_stored(observations, buffer.observation_space))
        store_next_masks(buffer, row, constraints.restrict_stored_masks(states, masks))


def _unpack_bits(bits: np.ndarray, action_count: int) -> Bools:
    return np.unpackbits(bits, axis=1, count=action_count).view(np.bool_)


@contextlib.contextmanager
def mask_targets(buffer: ReplayBuffer | None, target_network: torch.nn.Module) -> Iterator[None]:
    """Set the target values of forbidden actions to -inf, for every sample of `buffer`."""
    if buffer is None or not hasattr(buffer, _COLUMN):
        yield
        return

    def mask_values(_: object, inputs: object, q_values: torch.Tensor) -> torch.Tensor:
        bits = np.concatenate([getattr(buffer, _COLUMN)[index] for index in indices])
        indices.clear()
        forbidden = _unpack_bits(bits, q_values.shape[1])
        return q_values.masked_fill(torch.from_numpy(forbidden).to(q_values.device), -torch.inf)

    with (
        record_sampled_indices(buffer) as indices,
        target_network.register_forward_hook(mask_values),
    ):
        yield
