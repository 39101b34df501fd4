"""Validated configuration: settings, options and the tables of users' TOML files."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from coachable.errors import CoachableError, format_unknown_name


class ConfigModel(BaseModel):
    """Keys that a user fills in, in any letter case. An unknown key is an error, never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _normalize_case(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        spellings = {key.lower(): key for key in _list_keys(cls, [])}
        normalized = {spellings.get(str(key).lower(), key): value for key, value in values.items()}
        if len(normalized) < len(values):
            raise ValueError("two keys differ only in letter case")
        return normalized


def validate_config[T: ConfigModel](model: type[T], values: Mapping[str, Any], *, where: str) -> T:
    """Return `values` as a `model`, or raise an error that starts with `where` and the bad key."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelled key is also a missing one, and the misspelling is the cause.
        detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        path = [str(part) for part in detail["loc"]]
        if detail["type"] == "extra_forbidden":
            message = format_unknown_name("key", path.pop(), _list_keys(model, path))
        elif detail["msg"].startswith("Input should"):
            expected = detail["msg"].partition(", unable to")[0]
            message = f"{expected}, not {reprlib.repr(detail['input'])}"
        else:
            message = detail["msg"].removeprefix("Value error, ")
        raise CoachableError(": ".join(filter(None, [where, ".".join(path), message]))) from None


def _list_keys(model: type[BaseModel], path: list[str]) -> list[str]:
    """Return the keys of the nested model at `path`."""
    for part in path:
        if part in model.model_fields:
            model = next(_find_models(model.model_fields[part].annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def _find_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _find_models(argument)
