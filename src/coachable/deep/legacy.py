"""Loading models in format 1, which pickled their advice state in one attribute."""

import base64
import collections
import io
import json
import pickle
import zipfile
from typing import Any

from stable_baselines3.common.save_util import open_path

from coachable.runs.lander_migration import migrate_lander_run
from coachable.storage.archive import Snapshot
from coachable.storage.migrations import migrate_snapshot

LEGACY_ATTRIBUTE = "_coaching"
_DQN_COUNTERS = "td_error", "advised_steps", "borrowed_updates", "weaned_updates"


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("coachable.learning.spaces", "_Part"):
            return collections.namedtuple("Part", "path shape dtype")
        return super().find_class(module, name)


def read_legacy_objects(path: Any) -> dict[str, Any]:
    """Return the `custom_objects` that let Stable-Baselines3 load the model in `path`."""
    file = open_path(path, "r", suffix="zip")
    try:
        with zipfile.ZipFile(file) as archive:
            pickled = json.loads(archive.read("data"))[LEGACY_ATTRIBUTE][":serialized:"]
    except zipfile.BadZipFile, KeyError, TypeError:
        return {}  # It has no format 1 advice, or is a corrupt file that `load` reports.
    finally:
        if file is not path:
            file.close()
    return {LEGACY_ATTRIBUTE: _Unpickler(io.BytesIO(base64.b64decode(pickled))).load()}


def pop_legacy_snapshot(attributes: dict[str, Any], *, is_dqn: bool) -> Snapshot | None:
    """Remove format 1's entries from a model's `attributes`, and return them migrated."""
    if LEGACY_ATTRIBUTE not in attributes:
        return None
    # A counter was stored only once it had changed.
    counters = {name: attributes.pop(name, 0) for name in _DQN_COUNTERS if is_dqn}
    if (state := attributes.pop(LEGACY_ATTRIBUTE)) is None:
        return None
    attributes["_advice_functions"], state["adviser"] = state.pop("functions"), state.pop("record")
    return migrate_lander_run(migrate_snapshot(state | {"counters": counters}, version=1))
