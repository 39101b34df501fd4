import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coachable import CoachableError
from coachable.envs.seeding import GlobalRngScope
from coachable.envs.slot import EnvSlot
from coachable.envs.spaces import ObservationCodec, build_schema
from coachable.learning.loop import TrainingLoop
from coachable.learning.protocols import BatchSize, Demonstration
from tests.toys import Countdown, RecordingLearner, Signpost


class LoopLearner(RecordingLearner):
    def __init__(self, size, env):
        super().__init__(size)
        self.schema = build_schema(env.observation_space, env.action_space)

    def revise_reward(self, age, reward):
        raise AssertionError(f"expected no outlier, got {reward=} at {age=}")


def build_loop(make_env, size, demonstrator=None, on_transitions=lambda batch: None):
    def create_slot(episode_log):
        env = make_env()
        schema = build_schema(env.observation_space, env.action_space)
        return EnvSlot(
            env,
            ObservationCodec.from_space(env.observation_space),
            schema,
            episode_log,
            np.random.SeedSequence(0),
        )

    learner, rng = LoopLearner(size, make_env()), np.random.default_rng(0)
    return TrainingLoop(learner, rng, create_slot, on_transitions, demonstrator)


def run_loop(loop, **totals):
    with GlobalRngScope():
        for _ in loop.run(**totals):
            pass
    loop.flush()
    return loop


batch_sizes = st.builds(
    BatchSize, st.integers(1, 40), st.none() | st.integers(1, 8), st.integers(1, 6)
)


@given(batch_sizes, st.lists(st.integers(1, 60), min_size=1, max_size=3))
def test_every_step_is_counted_and_reported_once(size, budgets):
    reported = []
    loop = build_loop(Countdown, size, on_transitions=reported.append)
    for total in np.cumsum(budgets):
        run_loop(loop, steps=total)
        assert sum(loop.episode_log.steps) == sum(map(len, reported)) == total
    assert min(loop.episode_log.steps) > 0
    assert all(len(batch) <= size.steps for batch in loop.learner.batches)


@given(batch_sizes)
def test_no_transition_crosses_two_episodes(size):
    for batch in run_loop(build_loop(Countdown, size), steps=100).learner.batches:
        assert (batch.next_states == batch.states - 1).all()
        assert (batch.terminated == (batch.next_states[:, 0] == 0)).all()
        continuing = np.flatnonzero(batch.continues)
        assert (batch.states[continuing + 1] == batch.next_states[continuing]).all()


@given(batch_sizes)
def test_episodes_do_not_depend_on_env_count_or_batch_size(size):
    reference = run_loop(build_loop(Countdown, BatchSize(1)), episodes=12)
    assert run_loop(build_loop(Countdown, size), episodes=12).episode_log == reference.episode_log


def test_episode_batch_waits_for_its_longest_episode():
    loop = run_loop(build_loop(Countdown, BatchSize(1000, episodes=5, env_count=3)), episodes=12)
    episodes = [sorted(set(batch.episodes)) for batch in loop.learner.batches]
    assert episodes == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]


def test_endless_episode_still_triggers_updates():
    loop = run_loop(build_loop(lambda: Signpost(length=None), BatchSize(10)), steps=35)
    assert [len(batch) for batch in loop.learner.batches] == [10, 10, 10]
    assert loop.episode_log.finished_count == 0


def test_nan_reward_raises_and_reaches_no_learner():
    loop = build_loop(lambda: Signpost(nan_at=13), BatchSize(4))
    with pytest.raises(CoachableError, match="step 13: expected a finite reward, got nan"):
        run_loop(loop, steps=50)
    run_loop(loop, steps=30)
    assert all(np.isfinite(batch.rewards).all() for batch in loop.learner.batches)
    assert loop.episode_log.steps[:4] == [5, 5, 3, 5]


class SecondActionForThreeSteps:
    episodes = 3

    def demonstrate(self, states, masks, nodes, rng):
        return Demonstration(np.where(nodes < 3, 1, -1), np.full(masks.shape, 0.5), nodes + 1)


def test_demonstrator_acts_in_the_first_episodes_with_state_per_env():
    loop = build_loop(
        Signpost, BatchSize(100, episodes=4, env_count=4), SecondActionForThreeSteps()
    )
    (batch,) = run_loop(loop, episodes=4).learner.batches
    assert batch.actions.tolist() == [1, 1, 1, 0, 0] * 3 + [0] * 5
    assert (batch.demonstrated == batch.actions).all()
    assert (np.isnan(batch.demonstration_values[:, 0]) == ~batch.demonstrated).all()


def test_learner_can_end_a_demonstration_early():
    loop = run_loop(build_loop(Signpost, BatchSize(5), SecondActionForThreeSteps()), episodes=1)
    loop.learner.is_accepting_demonstration = False
    first, second = run_loop(loop, episodes=2).learner.batches
    assert first.demonstrated.any()
    assert not second.demonstrated.any()
