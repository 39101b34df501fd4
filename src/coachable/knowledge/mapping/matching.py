"""Heuristic matching of two tasks' names, by their tokens, types and observed ranges."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from coachable.knowledge.inputs import StateSample
from coachable.knowledge.mapping.binding import match_by_name
from coachable.knowledge.shape import is_positional
from coachable.rules.names import Term, normalize_name_loosely
from coachable.rules.schema import Schema

_MIN_SIMILARITY = 1 / 3
_MIN_ABBREVIATION_LENGTH = 3
_RANGE_WEIGHT = 0.01
"""Small, so that range overlap only breaks ties between equally similar names."""


class Remap(NamedTuple):
    """Reuses the source's last object of a type for an unmatched target object of that type."""

    source_object: str
    target_object: str
    actions: dict[int, int]


class Matches(NamedTuple):
    objects: dict[str, str]
    features: dict[int, int]
    actions: dict[int, list[int]]
    remaps: list[Remap]


def match_tasks(source_sample: StateSample, target_sample: StateSample) -> Matches:
    """Match all names except positional ones and those whose best match is tied."""
    source, target = source_sample.schema, target_sample.schema
    objects = _match_objects(source, target)

    def score_feature(i: int, j: int) -> float:
        similarity = _compute_similarity(source.feature_terms[i], target.feature_terms[j])
        if not similarity or source.categorical[i] != target.categorical[j]:
            return 0.0
        overlap = source_sample.statistics.compute_overlap(i, target_sample.statistics, j)
        return similarity + _RANGE_WEIGHT * overlap

    def score_action(i: int, j: int) -> float:
        term, other = source.action_terms[i], target.action_terms[j]
        has_same_objects = term.arguments and term.substitute(objects).arguments == other.arguments
        return max(_compute_similarity(term, other), _MIN_SIMILARITY if has_same_objects else 0.0)

    features = match_by_name(source.feature_terms, objects, target.find_feature)
    features |= _match_by_score(source.feature_terms, target.feature_terms, features, score_feature)
    pairs = match_by_name(source.action_terms, objects, target.find_action)
    pairs |= _match_by_score(source.action_terms, target.action_terms, pairs, score_action)
    actions = _match_generic_actions(source, target) | {i: [j] for i, j in pairs.items()}
    return Matches(objects, features, actions, list(_find_remaps(source, target, objects)))


def _match_objects(source: Schema, target: Schema) -> dict[str, str]:
    """Match by name, then by order within a common type, then by argument position."""
    objects = {name: match for name in source.objects if (match := target.find_object(name))}
    for type_name in (name for name in source.types if name in target.types):
        unmatched = [name for name in source.types[type_name] if name not in objects]
        available = [name for name in target.types[type_name] if name not in objects.values()]
        objects |= dict(zip(unmatched, available, strict=False))
    while pairs := _find_mutual_best(_count_shared_roles(source, target, objects)):
        objects |= pairs
    return dict(sorted(objects.items()))


def _count_shared_roles(
    source: Schema, target: Schema, objects: dict[str, str]
) -> Counter[tuple[str, str]]:
    """Count how often two unmatched objects are the same argument of the same predicate."""
    matched_targets = set(objects.values())
    typed_sources = {*names for names in source.types.values()}
    typed_targets = {*names for names in target.types.values()}
    by_signature = defaultdict(list)
    for term in target.feature_terms + target.action_terms:
        by_signature[normalize_name_loosely(term.predicate), len(term.arguments)].append(term)

    def is_compatible(name: str, other: str) -> bool:
        if name in objects:
            return objects[name] == other
        return other not in matched_targets and (name in typed_sources) == (other in typed_targets)

    counts = Counter[tuple[str, str]]()
    for term in source.feature_terms + source.action_terms:
        if not objects.keys() >= set(term.arguments):
            for other in by_signature[normalize_name_loosely(term.predicate), len(term.arguments)]:
                pairs = list(zip(term.arguments, other.arguments, strict=True))
                if all(itertools.starmap(is_compatible, pairs)):
                    counts.update(pair for pair in pairs if pair[0] not in objects)
    return counts


def _match_by_score(
    source: Sequence[Term],
    target: Sequence[Term],
    matched: dict[int, int],
    score_pair: Callable[[int, int], float],
) -> dict[int, int]:
    """Match the remaining terms, except those of common predicates, which match by object."""
    common_predicates = {term.predicate for term in source} & {term.predicate for term in target}

    def iterate_candidates(terms: Sequence[Term], excluded: set[int]) -> Iterator[int]:
        for index, term in enumerate(terms):
            is_resolved = index in excluded or term.predicate in common_predicates
            if not (is_resolved or is_positional(str(term))):
                yield index

    rows = iterate_candidates(source, set(matched))
    pairs = itertools.product(rows, iterate_candidates(target, set(matched.values())))
    scores = {pair: score for pair in pairs if (score := score_pair(*pair))}
    matches: dict[int, int] = {}
    while best := _find_mutual_best(scores):
        matches |= best
        used = set(best.values())
        scores = {(i, j): scores[i, j] for i, j in scores if i not in best and j not in used}
    return matches


def _find_mutual_best[Key](scores: Mapping[tuple[Key, Key], float]) -> dict[Key, Key]:
    """Return the pairs whose score is the unique maximum of both their row and their column."""
    rows: dict[Key, list[float]] = defaultdict(list)
    columns: dict[Key, list[float]] = defaultdict(list)
    for (i, j), score in scores.items():
        rows[i].append(score)
        columns[j].append(score)
    row_max, column_max = (
        {key: max(values) for key, values in axis.items() if values.count(max(values)) == 1}
        for axis in (rows, columns)
    )
    return {i: j for i, j in scores if row_max.get(i) == scores[i, j] == column_max.get(j)}


def _compute_similarity(first: Term, second: Term) -> float:
    """Return the ratio of token counts, or 0 unless the longer name has all the other's tokens."""
    shorter, longer = sorted((_tokenize_term(first), _tokenize_term(second)), key=len)
    if not shorter or not all(any(_is_same_token(a, b) for b in longer) for a in shorter):
        return 0.0
    similarity = len(shorter) / len(longer)
    return similarity if similarity >= _MIN_SIMILARITY else 0.0


@functools.lru_cache(maxsize=10_000)
def _tokenize_term(term: Term) -> frozenset[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(term))
    return frozenset(re.findall(r"[^\W_]+", spaced.casefold()))


def _is_same_token(first: str, second: str) -> bool:
    """Compare tokens, allowing abbreviations: `vel` is `velocity`, but `leg1` is not `leg12`."""
    short, long = (first, second) if len(first) <= len(second) else (second, first)
    is_prefix = long.startswith(short) and len(short) >= _MIN_ABBREVIATION_LENGTH
    return first == second or (is_prefix and long.isalpha())


def _match_generic_actions(source: Schema, target: Schema) -> dict[int, list[int]]:
    """Match `shoot` to every `shoot(…)`, and every `shoot(…)` to `shoot`."""
    actions = defaultdict(list)
    for i, term in enumerate(source.action_terms):
        for j, other in enumerate(target.action_terms):
            if term.predicate == other.predicate and bool(term.arguments) != bool(other.arguments):
                actions[i].append(j)
    return dict(actions)


def _find_remaps(source: Schema, target: Schema, objects: dict[str, str]) -> Iterator[Remap]:
    terms = source.action_terms
    for type_name in (name for name in source.types if name in target.types and source.types[name]):
        last = source.types[type_name][-1]
        for extra in (name for name in target.types[type_name] if name not in objects.values()):
            pairs = match_by_name(terms, objects | {last: extra}, target.find_action)
            if actions := {i: j for i, j in pairs.items() if last in terms[i].arguments}:
                yield Remap(last, extra, actions)
