"""Rendering of a match: the field, the teams, the ball's trail and the selected action."""

import functools
import itertools
import math
from typing import NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from coachable.soccer.engine import server
from coachable.soccer.engine.records import NO_PLAYER, Match, Outcome, Skill
from coachable.soccer.game import Game

type Frame = NDArray[np.uint8]
type Color = tuple[int, ...]

_FIELD_PIXELS = 480
_MIN_WIDTH = 440  # Fits the title, the action and the clock.
_HEADER_HEIGHT = 34
_MARGIN_FRACTION = 0.075
_OVERSAMPLING = 2  # Pillow does not antialias, so frames are drawn larger and downsampled.
TRAIL_CYCLES = 12
_STRIPE_WIDTH = 5.0

_BACKGROUND, _DARK_GRASS, _LIGHT_GRASS = (38, 104, 58), (56, 140, 76), (63, 150, 84)
_OFF_WHITE, _WHITE, _BLACK = (226, 240, 228), (255, 255, 255), (20, 28, 34)
_ATTACKER, _DEFENDER, _GOALIE = (255, 209, 64), (40, 96, 220), (226, 84, 190)
_OUTCOME_LABELS = {
    Outcome.GOAL: "GOAL!",
    Outcome.CROSSED: "OVER THE LINE!",
    Outcome.TIMEOUT: "time is up",
    Outcome.OUT: "out of play",
    Outcome.TAKEN: "ball lost",
    Outcome.CAUGHT: "saved",
}


class _FrameState(NamedTuple):
    cycle: int
    players: list[tuple[complex, complex]]  # (position, heading)
    holder: int
    trail: tuple[complex, ...]  # The ball's recent positions, ending with the current one.
    action_name: str
    target: complex | None
    outcome: Outcome


class Renderer:
    """Records the state in every cycle of a step, and draws it on demand."""

    def __init__(self, game: Game) -> None:
        self._canvas = _Canvas(game)
        self._states: list[_FrameState] = []
        self._action_name = ""
        self._trail: tuple[complex, ...] = ()

    def reset(self, match: Match) -> None:
        self._trail = ()
        self.start_step("")
        self.record_cycle(match)

    def start_step(self, action_name: str) -> None:
        self._action_name = action_name
        self._states = []

    def record_cycle(self, match: Match) -> None:
        self._trail = (*self._trail[-TRAIL_CYCLES:], complex(match.ball.pos))
        has_target = self._action_name and match.action.skill != Skill.HOLD
        players = match.players[: match.player_count]
        state = _FrameState(
            cycle=int(match.cycle),
            players=[(complex(player.pos), complex(player.heading)) for player in players],
            holder=int(match.holder),
            trail=self._trail,
            action_name=self._action_name,
            target=complex(match.action.target) if has_target else None,
            outcome=Outcome(match.outcome),
        )
        self._states.append(state)

    def render_step_frames(self) -> list[Frame]:
        return [self._canvas.draw_frame(state) for state in self._states]

    def render_frame(self) -> Frame:
        if not self._states:
            raise gymnasium.error.ResetNeeded("call reset() before render()")
        return self._canvas.draw_frame(self._states[-1])

    def render_match(self, match: Match) -> Frame:
        """Return a frame of a match whose cycles were not recorded."""
        self.reset(match)
        return self.render_frame()


class _Canvas:
    """Draws frames. Positions are in metres, and sizes in pixels of the output frame."""

    _draw: ImageDraw.ImageDraw  # The context of the image that is being drawn.

    def __init__(self, game: Game) -> None:
        self._game = game
        (left, right), (top, bottom) = game.field
        extent = max(right - left, bottom - top)
        margin = _MARGIN_FRACTION * extent
        self._scale = _FIELD_PIXELS / (extent + 2 * margin)
        # Video encoders require even dimensions.
        self._width = max(_MIN_WIDTH, 2 * round((right - left + 2 * margin) * self._scale / 2))
        self._height = _HEADER_HEIGHT + 2 * round((bottom - top + 2 * margin) * self._scale / 2)
        offset = complex(self._width / 2, _HEADER_HEIGHT) / self._scale
        self._origin = complex((left + right) / 2, top - margin) - offset
        self._colors = [_ATTACKER] * len(game.attackers) + [_DEFENDER] * len(game.defenders)
        self._colors += [_GOALIE] if game.goalie else []
        self._player_radius = max(7.0, 0.45 * self._scale)

    def draw_frame(self, state: _FrameState) -> Frame:
        image = self._background.copy()
        self._draw = ImageDraw.Draw(image, "RGBA")
        if state.target is not None:
            self._draw_circle(state.target, 6, None, outline=(*_ATTACKER, 220))
        for age, (start, end) in enumerate(itertools.pairwise(reversed(state.trail))):
            opacity = 1 - age / TRAIL_CYCLES
            self._draw_line([start, end], (*_WHITE, round(170 * opacity)), 1 + 3 * opacity)
        if state.holder != NO_PLAYER:
            radius = max(server.KICK_RANGE * self._scale, self._player_radius + 4)
            self._draw_circle(state.players[state.holder][0], radius, (*_ATTACKER, 70))
        for (pos, heading), color in zip(state.players, self._colors, strict=True):
            self._draw_player(pos, heading, color)
        self._draw_circle(state.trail[-1], 0.58 * self._player_radius, _WHITE, outline=_BLACK)

        clock = f"{state.cycle / server.CYCLES_PER_SECOND:.1f} s"
        self._draw_text(self._width / 2, _HEADER_HEIGHT / 2, state.action_name, 17, _ATTACKER, "mm")
        self._draw_text(self._width - 12, _HEADER_HEIGHT / 2, clock, 15, _OFF_WHITE, "rm")
        if state.outcome != Outcome.NONE:
            self._draw_banner(_OUTCOME_LABELS[state.outcome])
        del self._draw  # Pillow's drawing context cannot be copied or pickled.
        return np.array(image.reduce(_OVERSAMPLING))

    @functools.cached_property
    def _background(self) -> Image.Image:
        size = (self._width * _OVERSAMPLING, self._height * _OVERSAMPLING)
        image = Image.new("RGB", size, _BACKGROUND)
        self._draw = draw = ImageDraw.Draw(image, "RGBA")
        game = self._game
        (left, right), (top, bottom) = game.field
        for index in range(math.ceil((right - left) / _STRIPE_WIDTH)):
            end = right - index * _STRIPE_WIDTH
            corners = complex(max(left, end - _STRIPE_WIDTH), top), complex(end, bottom)
            draw.rectangle(self._to_pixels(*corners), _DARK_GRASS if index % 2 else _LIGHT_GRASS)
        if game.finish_line is not None:
            corners = complex(game.finish_line, top), complex(right, bottom)
            draw.rectangle(self._to_pixels(*corners), (*_ATTACKER, 60))
            self._draw_outline(*corners)
        self._draw_outline(complex(left, top), complex(right, bottom))
        if game.goalie:
            self._draw_goal()
        else:
            self._draw_circle(complex(left + right, top + bottom) / 2, 2.5, _OFF_WHITE)

        draw.rectangle((0, 0, size[0], _HEADER_HEIGHT * _OVERSAMPLING), _BLACK)
        title = f"{game.title} {len(game.attackers)}v{len(game.players) - len(game.attackers)}"
        self._draw_text(12, _HEADER_HEIGHT / 2, title, 15, _OFF_WHITE, "lm")
        return image

    def _draw_goal(self) -> None:
        (left, goal_x), (top, bottom) = self._game.field
        goal_area = (5.5, 18.32)
        for depth, width in [(server.PENALTY_AREA_LENGTH, server.PENALTY_AREA_WIDTH), goal_area]:
            corner = complex(max(left, goal_x - depth), max(top, -width / 2))
            self._draw_outline(corner, complex(goal_x, min(bottom, width / 2)))
        penalty_spot = complex(goal_x - 11, 0)
        self._draw_circle(penalty_spot, 2.5, _OFF_WHITE)
        post_y, back_x = server.GOAL_WIDTH / 2, goal_x + 22 / self._scale
        net_corners = self._to_pixels(complex(goal_x, -post_y), complex(back_x, post_y))
        self._draw.rectangle(net_corners, (*_WHITE, 60))
        for y in np.linspace(-post_y, post_y, 24):
            self._draw_line([complex(goal_x, y), complex(back_x, y)], (*_WHITE, 90), 0.5)
        for x in np.linspace(goal_x, back_x, 4):
            self._draw_line([complex(x, -post_y), complex(x, post_y)], (*_WHITE, 90), 0.5)
        corners = [(goal_x, -post_y), (back_x, -post_y), (back_x, post_y), (goal_x, post_y)]
        self._draw_line([complex(*corner) for corner in corners], _WHITE, 3)

    def _draw_player(self, pos: complex, heading: complex, color: Color) -> None:
        radius = self._player_radius
        forward = heading * radius / self._scale
        self._draw_circle(pos + (1.5 + 2j) / self._scale, radius, (*_BLACK, 80))
        arrow = self._to_pixels(pos + 1.7 * forward, pos + 0.9j * forward, pos - 0.9j * forward)
        self._draw.polygon(arrow, _BLACK)
        self._draw_circle(pos, radius, color, outline=_BLACK)

    def _draw_banner(self, text: str) -> None:
        x, y = self._width / 2, _HEADER_HEIGHT + 44
        half_width = _load_font(26).getlength(text) / _OVERSAMPLING / 2 + 18
        box = [edge * _OVERSAMPLING for edge in (x - half_width, y - 22, x + half_width, y + 22)]
        self._draw.rounded_rectangle(box, 12 * _OVERSAMPLING, (*_BLACK, 215))
        self._draw_text(x, y, text, 26, _WHITE, "mm")

    def _to_pixels(self, *points: complex) -> list[tuple[float, float]]:
        scaled = [(point - self._origin) * self._scale * _OVERSAMPLING for point in points]
        return [(point.real, point.imag) for point in scaled]

    def _draw_circle(
        self, center: complex, radius: float, fill: Color | None, outline: Color | None = None
    ) -> None:
        offset = (1 + 1j) * radius / self._scale
        self._draw.ellipse(self._to_pixels(center - offset, center + offset), fill, outline, 3)

    def _draw_line(self, points: list[complex], fill: Color, width: float) -> None:
        self._draw.line(self._to_pixels(*points), fill, round(width * _OVERSAMPLING), joint="curve")

    def _draw_outline(self, low: complex, high: complex) -> None:
        corners = [low, complex(high.real, low.imag), high, complex(low.real, high.imag)]
        self._draw_line([*corners, *corners[:2]], _OFF_WHITE, 2)

    def _draw_text(
        self, x: float, y: float, text: str, size: int, fill: Color, anchor: str
    ) -> None:
        position = (x * _OVERSAMPLING, y * _OVERSAMPLING)
        self._draw.text(position, text, fill, _load_font(size), anchor=anchor)


@functools.cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size * _OVERSAMPLING)
