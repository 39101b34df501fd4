"""Writing transitions as a CSV log, in the form that `read_experience` reads."""

import csv
import io
from collections.abc import Iterable

from coachable.envs.transitions import Transition
from coachable.knowledge.logs.header import MASK_TITLE, RESERVED_TITLES, normalize_title
from coachable.rules.schema import Schema


class LogWriter:
    """Its log has a column of action masks only if some action was masked."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._rows: list[str] = []
        self._masks: list[bytes] = []

    def add(self, step: Transition) -> None:
        action = (
            list(step.action) if self._schema.vector else step.action + self._schema.first_action
        )
        outcome = float(step.reward), int(step.terminated), int(step.truncated)
        self._rows.append(_format_row([step.episode, *step.state.tolist(), action, *outcome]))
        self._masks.append(step.mask.tobytes())

    def serialize(self) -> bytes:
        # A spreadsheet would run a title that starts with `=`, so only letters may start one.
        features = [
            name
            if name[0].isalpha() and normalize_title(name) not in ("action", *RESERVED_TITLES)
            else f"obs[{index}]"
            for index, name in enumerate(self._schema.features)
        ]
        rows = [_format_row(["episode", *features, "action", "reward", "terminated", "truncated"])]
        rows += self._rows
        if any(0 in mask for mask in self._masks):
            cells = [MASK_TITLE, *(f"[{' '.join(map(str, mask))}]" for mask in self._masks)]
            rows = [f"{row},{cell}" for row, cell in zip(rows, cells, strict=True)]
        return "\n".join([*rows, ""]).encode()


def _format_row(cells: Iterable[object]) -> str:
    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue().removesuffix("\r\n")
