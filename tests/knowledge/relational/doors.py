"""A small relational task unrelated to soccer, a scripted source policy, and transfer helpers."""

import functools

import gymnasium
import numpy as np
from gymnasium import spaces

from coachable import Schema
from coachable.envs.episode_log import EpisodeLog
from coachable.envs.masks import sample_uniform_actions, select_greedy_actions
from coachable.knowledge.inputs import Source, SourceEpisodes
from coachable.knowledge.mapping.binding import bind_mapping
from coachable.knowledge.mapping.file import MappingFile
from coachable.rules.guide import Guide
from coachable.runs import evaluation
from coachable.runs.task import Task
from coachable.runs.transfer.methods import MethodSpec
from coachable.runs.transfer.samples import build_target
from coachable.runs.transfer.target import suggest_mapping

MAX_DISTANCE, MIN_WIDTH = 1.0, 0.6
SMALL_BUDGET_OPTIONS = {"steps": 1500, "clauses": 25_000}


class DoorsEnv(gymnasium.Env):
    """Walk up to a wall, then enter a door that is wide enough. Widths are resampled every step."""

    def __init__(self, door_count=2, reports_success=True):
        names = [f"door{index}" for index in range(door_count)]
        self.schema = Schema(
            ["distance", *(f"width({name})" for name in names)],
            ["walk", *(f"enter({name})" for name in names)],
            {"Door": names},
        )
        self.observation_space = spaces.Box(0, 4, (1 + door_count,), np.float64)
        self.action_space = spaces.Discrete(1 + door_count)
        self.reports_success = reports_success

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self._sample_state(self.np_random.uniform(2, 4)), {}

    def step(self, action):
        self.step_count += 1
        if action == 0:
            state = self._sample_state(abs(self.state[0] - 1))
            return state, 0.0, False, self.step_count >= 20, {"action_succeeded": True}
        success = bool(self.state[0] < MAX_DISTANCE and self.state[action] > MIN_WIDTH)
        info = {"action_succeeded": success, "is_success": success} if self.reports_success else {}
        return self.state, float(success), True, False, info

    def _sample_state(self, distance):
        self.state = np.append(distance, self.np_random.random(self.action_space.n - 1))
        return self.state


def compute_expert_q(states):
    can_enter = (states[:, :1] < MAX_DISTANCE) & (states[:, 1:] > MIN_WIDTH)
    return np.column_stack([0.8 - 0.1 * states[:, 0], can_enter])


def build_doors_task(door_count=2, **options):
    return Task.create(functools.partial(DoorsEnv, door_count, **options))


def build_scripted_source(task, q_function=compute_expert_q):
    def collect_episodes(steps, epsilon=0.0, transform_values=np.asarray):
        rng = np.random.default_rng(0)

        def select_actions(states, masks):
            if rng.random() < epsilon:
                return sample_uniform_actions(masks, rng)
            return select_greedy_actions(transform_values(q_function(states)), masks)

        batch, history = evaluation.collect_transitions(task, select_actions, steps)
        return SourceEpisodes(batch, q_function(batch.states), history)

    batch = collect_episodes(300).transitions
    return Source(
        "the source", task.schema, batch.states, batch.masks, q_function, dict, collect_episodes
    )


def run_transfer(
    method, source_task=None, target_task=None, mapping=None, q_function=compute_expert_q, **options
):
    """Return the transferred knowledge; by default from two doors to four."""
    source = build_scripted_source(source_task or build_doors_task(), q_function)
    target = build_target(target_task or build_doors_task(4))
    if mapping is None:
        file = MappingFile.parse(suggest_mapping(source, target).text, "proposal")
    else:
        file = MappingFile.load(mapping)
    bound = bind_mapping(file, source.schema, source.statistics, target.schema)
    spec = MethodSpec.from_name(method, SMALL_BUDGET_OPTIONS | options)
    return spec.apply(source, target, bound).knowledge


def evaluate_knowledge(knowledge, task, episode_count=100):
    """Return the mean return and the action counts of following `knowledge` without learning."""
    advice, _, demonstrator = knowledge.bind(task.schema)
    guide, rng, episode_log = Guide(task.schema, advice), np.random.default_rng(0), EpisodeLog()
    slot, actions = task.create_slot(task.make_env(), episode_log, np.random.SeedSequence(1)), []
    for _ in range(episode_count):
        slot.reset()
        nodes = np.zeros(1, int)
        while slot.is_active:
            states, masks, action = slot.state[None], slot.mask[None], -1
            if demonstrator:
                (action,), _, nodes = demonstrator.demonstrate(states, masks, nodes, rng)
            if action < 0:
                (action,) = guide.select_actions(states, masks, rng)
            actions.append(int(action))
            slot.step(actions[-1])
    return np.mean(episode_log.returns), np.bincount(actions, minlength=len(task.schema.actions))


def select_first_actions(knowledge, schema, states):
    """Return the action that `knowledge` selects if an episode starts in each of `states`."""
    advice, _, demonstrator = knowledge.bind(schema)
    states, rng = np.array(states, float), np.random.default_rng(0)
    masks, nodes = np.ones((len(states), len(schema.actions)), bool), np.zeros(len(states), int)
    if demonstrator:
        return demonstrator.demonstrate(states, masks, nodes, rng).actions.tolist()
    return Guide(schema, advice).select_actions(states, masks, rng).tolist()
