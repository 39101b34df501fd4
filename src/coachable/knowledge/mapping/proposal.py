"""Proposing a mapping, as a commented TOML file for the user to edit."""

from collections.abc import Iterator
from typing import NamedTuple

from coachable.knowledge.document import format_comment
from coachable.knowledge.inputs import StateSample
from coachable.knowledge.mapping.binding import match_by_name
from coachable.knowledge.mapping.matching import Matches, match_tasks
from coachable.knowledge.mapping.views import format_entry, format_expression, format_scaled
from coachable.knowledge.shape import is_positional
from coachable.rules.schema import Schema
from coachable.rules.syntax import Name

_MIN_RANGE_OVERLAP = 0.2
_INSTRUCTIONS = """\
The source's name is on the left, and the target's on the right.
A feature takes an expression in the advice language, a number, "min", "mid" or "max".
An omitted feature takes its mean over the source's states. Ranges are observed, not declared."""


class Proposal(NamedTuple):
    text: str
    failure_reason: str | None
    """If not None, `text` is only a template that the user must complete."""


def propose_mapping(source: StateSample, target: StateSample) -> Proposal:
    matches = match_tasks(source, target)
    failure_reason = _find_failure_reason(source, target, matches)
    renamed = {name: match for name, match in matches.objects.items() if name != match}
    status = "to fill in" if failure_reason else "proposed from names, types and ranges"
    title = f"A mapping from {source.label} to {target.label}, {status}."
    lines = [format_comment(f"{title}\n{_INSTRUCTIONS}")]
    if renamed:
        lines += ["", "[objects]", *(format_entry(*pair) for pair in renamed.items())]
    lines += ["", "[features]", *_format_features(source, target, matches, renamed)]
    lines += ["", "[actions]", *_format_actions(source, target, matches)]
    for source_object, target_object, actions in matches.remaps:
        comment = format_comment(f"{target_object} is treated like {source_object}")
        lines += ["", f"[[remap]]  {comment}", "[remap.objects]"]
        lines += [format_entry(source_object, target_object), "[remap.actions]"]
        for index, match in actions.items():
            lines.append(format_entry(source.schema.actions[index], target.schema.actions[match]))
    return Proposal("\n".join(lines) + "\n", failure_reason)


def _find_failure_reason(source: StateSample, target: StateSample, matches: Matches) -> str | None:
    if matches.features and matches.actions:
        return None
    kind = "actions" if matches.features else "features"
    for role, sample in (("source", source), ("target", target)):
        names = getattr(sample.schema, kind)
        if all(map(is_positional, names)):
            return (
                f"the {role}'s {kind} have only positional names ({', '.join(names[:2])}, …), "
                "which cannot be matched"
            )
    return f"{source.label} and {target.label} have no {kind} with similar names"


def _format_features(
    source: StateSample, target: StateSample, matches: Matches, renamed: dict[str, str]
) -> Iterator[str]:
    implied = match_by_name(source.schema.feature_terms, renamed, target.schema.find_feature)
    target_names = target.schema.features
    for index, name in enumerate(source.schema.features):
        source_range = _format_range(source, index)
        if (match := matches.features.get(index)) is None:
            yield format_comment(f"{format_entry(name, 'mean')}  # unmatched; {source_range}")
            continue
        entry = format_entry(name, format_expression(Name.from_text(target_names[match])))
        comment = f"source {source_range}, target {_format_range(target, match)}"
        if source.statistics.compute_overlap(index, target.statistics, match) < _MIN_RANGE_OVERLAP:
            comment += "; low overlap"
        if renamed and index in implied:
            yield format_comment(f"{entry}  # implied by [objects]; {comment}")
        else:
            yield f"{entry}  {format_comment(comment)}"
    if unmatched := sorted(set(range(len(target_names))).difference(matches.features.values())):
        yield format_comment("\nUnmatched in the target:")
        for index in unmatched:
            yield format_comment(f"  {target_names[index]}: {_format_range(target, index)}")


def _format_actions(source: StateSample, target: StateSample, matches: Matches) -> Iterator[str]:
    target_names = target.schema.actions
    for index, name in enumerate(source.schema.actions):
        entry = format_entry(
            name,
            *(
                _format_target(source.schema, index, target.schema, j)
                for j in matches.actions.get(index, [])
            ),
        )
        yield entry if index in matches.actions else format_comment(f"{entry}  # unmatched")
    matched = {*targets for targets in matches.actions.values()}
    matched |= {*remap.actions.values() for remap in matches.remaps}
    if unmatched := [name for index, name in enumerate(target_names) if index not in matched]:
        yield format_comment(f"\nUnmatched in the target: {'; '.join(unmatched)}")


def _format_target(source: Schema, index: int, target: Schema, target_index: int) -> str:
    """Scale a continuous dimension's range onto the source's."""
    old, new, scale = source.vector, target.vector, None
    if old and new and not old.is_categorical and old.widths[index] and new.widths[target_index]:
        factor = old.widths[index] / new.widths[target_index]
        scale = (
            float(f"{factor:.6g}"),
            float(f"{old.low[index] - factor * new.low[target_index]:.6g}"),
        )
    return format_scaled(target.actions[target_index], scale)


def _format_range(sample: StateSample, index: int) -> str:
    return f"{sample.statistics.minimum[index]:.3g} to {sample.statistics.maximum[index]:.3g}"
