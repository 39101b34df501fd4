"""The observation: features of the state as the ball holder perceives it."""

import math

import numpy as np
from numpy.typing import NDArray

from coachable.soccer.engine import server
from coachable.soccer.engine.inlining import inline
from coachable.soccer.engine.perception import observe_point
from coachable.soccer.engine.records import NO_PLAYER, Feature, FeatureType, GameParams, Match
from coachable.soccer.engine.vectors import clip, compute_angle, dot, norm, normalize


@inline
def write_observation(match: Match, params: GameParams, observation: NDArray[np.float32]) -> None:
    """Compute the features for the holder or, if the ball is lost, for its last holder."""
    holder = match.action.actor if match.holder == NO_PLAYER else match.holder
    viewer = match.players[holder]
    for index in range(match.player_count):
        match.ranking[index] = index
        pos = match.players[index].estimate.pos
        point = viewer.pos if index == holder else observe_point(match, params, viewer, pos)
        match.points[index] = point
    _sort_by_distance(match, viewer.pos, 0, params.attacker_count)
    _sort_by_distance(match, viewer.pos, params.attacker_count, params.outfield_count)
    for index in range(params.landmark_count):
        match.points[match.player_count + index] = params.landmarks[index]

    for index in range(len(observation)):
        feature = params.features[index]
        observation[index] = clip(_compute_feature(match, params, feature), 0.0, feature.high)


@inline
def _sort_by_distance(match: Match, origin: complex, start: int, stop: int) -> None:
    """Insertion-sort `points[start:stop]` and `ranking[start:stop]` by distance from `origin`."""
    for rank in range(start + 1, stop):
        point, player = match.points[rank], match.ranking[rank]
        distance = norm(point - origin)
        index = rank
        while index > start and norm(match.points[index - 1] - origin) > distance:
            match.points[index] = match.points[index - 1]
            match.ranking[index] = match.ranking[index - 1]
            index -= 1
        match.points[index], match.ranking[index] = point, player


@inline
def _compute_feature(match: Match, params: GameParams, feature: Feature) -> float:
    first, second = match.points[feature.first], match.points[feature.second]
    if feature.type == FeatureType.DISTANCE:
        return norm(first - second)
    if feature.type == FeatureType.ANGLE:
        return abs(compute_angle(first - second, match.points[feature.third] - second))
    if feature.type == FeatureType.DISTANCE_TO_FINISH:
        return params.finish_line - first.real
    if feature.type == FeatureType.TIME_LEFT:
        return (params.cycle_limit - match.cycle) / server.CYCLES_PER_SECOND

    defenders = range(params.attacker_count, params.outfield_count)
    if feature.type == FeatureType.DISTANCE_TO_DEFENDER:
        min_distance = math.inf
        for rank in defenders:
            min_distance = min(min_distance, norm(match.points[rank] - first))
        return min_distance
    # ANGLE_TO_DEFENDER, which `CompiledGame` emits only for games with a defender.
    ray = first - second
    closest = -ray
    for rank in defenders:
        direction = normalize(match.points[rank] - second)
        if dot(ray, direction) > dot(ray, closest) or rank == params.attacker_count:
            closest = direction
    return abs(compute_angle(ray, closest))
