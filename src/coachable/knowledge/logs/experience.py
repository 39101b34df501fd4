"""A log with rewards and episode endings, as transitions."""

import logging
from pathlib import Path

import numpy as np

from coachable.arrays import Bools, Floats, Ints
from coachable.envs.spaces import StateValidator
from coachable.envs.transitions import TransitionBatch
from coachable.errors import CoachableError, prefix_errors
from coachable.knowledge.logs.header import MASK_TITLE
from coachable.knowledge.logs.reader import Log, read_log
from coachable.knowledge.mapping.file import format_names
from coachable.rules.schema import Schema


def read_experience(path: Path, schema: Schema, time_limit: int | None) -> TransitionBatch:
    """Return the log's transitions, with negative episode indices.

    A row's next state is its episode's next row. So the last row of an episode that did not
    terminate is only a next state.

    Args:
        time_limit: The task's, which tells truncation from termination in a column `done`.
    """
    log = read_log(path, schema, has_outcomes=True)
    with prefix_errors(str(path)):
        _validate_columns(log, schema)
        for note in log.notes:
            logging.getLogger(__name__).warning("%s: %s", path, note)
        # A vector environment interleaves its episodes.
        order = np.argsort(log.outcomes.get("episode", np.zeros(len(log.actions))), kind="stable")
        StateValidator(schema).validate(states := log.get_states(order))
        outcomes = {title: column[order] for title, column in log.outcomes.items()}
        episodes, terminated = _split_episodes(outcomes, time_limit)
        continues = np.append(np.diff(episodes) == 0, False)
        if not len(rows := np.flatnonzero(continues | terminated)):
            raise CoachableError("no row has a next state: every episode has one row")
    next_rows = rows + continues[rows]
    masks = outcomes.get(MASK_TITLE, np.ones((len(states), schema.mask_size))) != 0
    is_last = np.append(np.diff(episodes[rows]) != 0, True)
    return TransitionBatch(
        episodes=episodes[rows] - episodes[-1] - 1,
        states=states[rows],
        masks=masks[rows],
        actions=log.actions[order[rows]].astype(np.float64 if schema.vector else np.int64),
        rewards=outcomes["reward"][rows],
        next_states=states[next_rows],
        next_masks=masks[next_rows],
        terminated=terminated[rows],
        truncated=is_last & ~terminated[rows],
        succeeded=np.full(len(rows), np.nan),
        demonstrated=np.zeros(len(rows), np.bool_),
        demonstration_values=np.broadcast_to(np.nan, (len(rows), schema.mask_size)),
    )


def _validate_columns(log: Log, schema: Schema) -> None:
    logged = set(log.features)
    if missing := [name for index, name in enumerate(schema.features) if index not in logged]:
        raise CoachableError(f"these features have no column: {format_names(missing)}")
    if "reward" not in log.outcomes:
        raise CoachableError("no column is named 'reward'")
    if log.outcomes.keys().isdisjoint(("terminated", "done")):
        raise CoachableError(
            "no column is named 'terminated' or 'done'; if the task never ends, fill it with 0"
        )


def _split_episodes(outcomes: dict[str, Floats], time_limit: int | None) -> tuple[Ints, Bools]:
    """Return each row's episode index from 0, and whether the row terminates it."""
    unset = np.zeros(len(outcomes["reward"]))
    terminated, truncated, done = (
        outcomes.get(title, unset) != 0 for title in ("terminated", "truncated", "done")
    )
    ends = terminated | truncated | done
    ends[:-1] |= np.diff(outcomes.get("episode", unset)) != 0
    episodes = ends.cumsum() - ends
    if "terminated" in outcomes:
        return episodes, terminated
    if "truncated" not in outcomes:
        truncated = np.bincount(episodes)[episodes] == time_limit
    return episodes, done & ~truncated
