"""The schema of a log that has no task of its own."""

from coachable.knowledge.mapping.file import MappingFile, format_names
from coachable.rules.names import NameIndex
from coachable.rules.schema import Schema


class MappingSchema(Schema):
    """The keys of a mapping's tables, or the target's names where it has none.

    The order of keys is arbitrary, so `obs[2]` and action `2` match only a key of that name.
    """

    def __init__(self, file: MappingFile, target: Schema) -> None:
        features = list(dict.fromkeys(name for _, view in file.views for name in view.features))
        actions = list(dict.fromkeys(name for _, view in file.views for name in view.actions))
        super().__init__(
            features or target.features, actions or target.actions, first_action=target.first_action
        )
        self.feature_keys = NameIndex(features) if features else None
        self._action_keys = NameIndex(actions) if actions else None

    def find_feature(self, name: str) -> int | None:
        return self.feature_keys.find(name) if self.feature_keys else super().find_feature(name)

    def find_action(self, name: str | int) -> int | None:
        return self._action_keys.find(str(name)) if self._action_keys else super().find_action(name)

    def format_unknown_action(self, name: str) -> str:
        if not self._action_keys:
            return super().format_unknown_action(name)
        return (
            f"unknown action '{name}'; expected a key of the mapping's [actions] "
            f"({format_names(self.actions)}); add it there, or give the log's task with --task "
            "(source_task= in Python)"
        )
