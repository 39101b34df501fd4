import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coachable.learning.replay_buffer import ReplayBuffer
from coachable.rules.schema import Schema
from tests.advice.batches import build_batch

SCHEMA = Schema(["time"], ["wait"])


@given(st.integers(1, 4000), st.integers(1, 300), st.integers(0, 99))
def test_sample_links_each_recent_step_to_its_successor(step_count, episode_length, seed):
    buffer, times = ReplayBuffer(SCHEMA, 1500), np.arange(step_count)
    episodes, masks = times // episode_length, np.ones((step_count, 1), bool)
    # The state is discontinuous between episodes, which exposes a link across two of them.
    states = (times + 10_000.0 * episodes)[:, None]
    columns = {"states": states, "next_states": states + 1, "masks": masks, "next_masks": masks}
    steps = build_batch(rewards=times, episodes=episodes, **columns)
    for start in range(0, step_count, 256):
        buffer.add(steps[start : start + 256])

    sample = buffer.sample(np.random.default_rng(seed))
    expected = sample.states[: len(sample.actions)] + 1
    np.testing.assert_array_equal(sample.states[sample.next_rows], expected)
    assert sample.rewards.min() >= step_count - 1500
    id_state_pairs = set(zip(sample.state_ids, sample.states[:, 0], strict=True))
    assert len(id_state_pairs) == len(set(sample.state_ids))


def test_memory_use_is_bounded_for_many_features():
    buffer = ReplayBuffer(Schema([f"x{i}" for i in range(500)], ["wait"]), 200_000)
    assert buffer.states.nbytes + buffer.next_states.nbytes < 260e6
