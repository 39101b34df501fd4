"""Advice that keeps state between steps: an object with `reset()` and `__call__(observation)`."""

import copy
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from coachable.arrays import Floats
from coachable.storage.archive import Snapshot

_MAX_VALUES = 4_000_000  # Of the states and answers that are kept.


class AnswerLog:
    """Asks an object once for each real step. Any later reader gets the answer for that state.

    Args:
        ask: From the object and a state to its answer, as a row of numbers.
        no_answer: The row for a state in which it was never asked.
    """

    def __init__(
        self, advisor: Any, ask: Callable[[Any, Floats], Any], no_answer: np.ndarray
    ) -> None:
        self._advisors, self._ask, self._no_answer = {0: advisor}, ask, no_answer
        self._answers: dict[bytes, Any] = {}

    def consult(self, states: Floats, indices: Iterable[int], starts: Iterable[bool]) -> None:
        """Each of the concurrent episodes `indices` has its own copy of the object."""
        answers = self._answers
        for state, index, is_start in zip(states, indices, starts, strict=True):
            if is_new := index not in self._advisors:
                self._advisors[index] = copy.deepcopy(self._advisors[0])
            if is_start or is_new:
                self._advisors[index].reset()
            answers.pop(key := state.tobytes(), None)
            answers[key] = self._ask(self._advisors[index], state)
        if len(answers) * (states.shape[1] + self._no_answer.size) > _MAX_VALUES:
            self._answers = dict(itertools.islice(answers.items(), len(answers) // 10, None))

    def get_answers(self, states: Floats) -> np.ndarray:
        rows = [self._answers.get(state.tobytes(), self._no_answer) for state in states]
        return np.array(rows, self._no_answer.dtype).reshape(-1, *self._no_answer.shape)

    def snapshot(self, feature_count: int) -> Snapshot:
        states = np.frombuffer(b"".join(self._answers)).reshape(-1, feature_count)
        return {"states": states, "answers": self.get_answers(states)}

    def restore(self, snapshot: Snapshot) -> None:
        keys = (state.tobytes() for state in snapshot["states"])
        self._answers = dict(zip(keys, snapshot["answers"], strict=True))
