"""What cannot be exported."""

from coachable.errors import CoachableError
from coachable.rules.guide import FunctionAdvice, Guide


def build_function_error(name: str) -> CoachableError:
    return CoachableError(
        f"the policy depends on the Python function {name}, which cannot be exported: "
        "train with it as rules, which refine or, for discrete actions, "
        "transfer(function, to=task) can write"
    )


def require_no_function(guide: Guide) -> None:
    for source in guide.sources:
        if isinstance(source, FunctionAdvice):
            raise build_function_error(source.name)
