"""Rendering an episode of a policy as an animated GIF."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.error import DependencyNotInstalled
from PIL import Image

from coachable.errors import CoachableError
from coachable.runs.evaluation import Policy, PolicyRollout
from coachable.runs.task import Task

_MAX_FRAMES = 300
_MAX_STEPS = 2000
_MAX_IMAGE_SIZE = 640
_MAX_SEARCH_EPISODES = 200
_PALETTE_PIXEL_STRIDE = 17
# A GIF has 256 colors, and one is reserved for the pixels that have not changed.
_COLOR_COUNT = 255
# Browsers slow down GIFs whose frames are shorter than this.
_MIN_FRAME_MS = 20
_LAST_FRAME_MS = 1500


class Replay(NamedTuple):
    gif: bytes
    caption: str


def render_episode(task: Task, policy: Policy, seed: int = 0, *, prefer_win: bool = True) -> Replay:
    """Render the first episode or, with `prefer_win`, the first successful one."""
    env = task.make_rendering_env()
    with PolicyRollout.open(task, policy, seed, env) as rollout:
        log = rollout.episode_log
        for _ in range(_find_first_success(task, policy, seed) if prefer_win else 0):
            log.start_episode()
        images, stride = _subsample_frames(_render_frames(rollout))
    images = _quantize_images(images)
    frame_ms = max(_MIN_FRAME_MS, round(1000 * stride / env.metadata.get("render_fps", 10)))
    durations = [frame_ms] * (len(images) - 1) + [_LAST_FRAME_MS]
    gif = io.BytesIO()
    images[0].save(gif, "GIF", save_all=True, append_images=images[1:], duration=durations, loop=0)
    outcome = rollout.slot.info.get("outcome")
    caption = f"Episode {len(log.steps)}: {log.steps[-1]} steps, return {log.returns[-1]:g}"
    return Replay(gif.getvalue(), f"{caption} ({outcome})" if outcome else caption)


def _find_first_success(task: Task, policy: Policy, seed: int) -> int:
    """Return the index of the first episode that did not fail, or 0."""
    with PolicyRollout.open(task, policy, seed) as rollout:
        for episode in range(_MAX_SEARCH_EPISODES):
            for _ in rollout.run_episode(_MAX_STEPS):
                pass
            if rollout.episode_log.successes[-1] != 0:
                return episode
    return 0


def _render_frames(rollout: PolicyRollout) -> Iterator[np.ndarray]:
    # One soccer step lasts many cycles, and its environment draws each of them.
    env = rollout.slot.env
    step_frames: Any = getattr(env.unwrapped, "step_frames", lambda: [env.render()])
    try:
        for _ in rollout.run_episode(_MAX_STEPS):
            yield from step_frames()
    except DependencyNotInstalled as error:
        raise CoachableError(f"cannot draw this task: {error}") from error


def _subsample_frames(frames: Iterator[np.ndarray]) -> tuple[list[Image.Image], int]:
    """Return at most `_MAX_FRAMES` evenly spaced images and the last one, and their stride."""
    images: list[Image.Image] = []
    stride, skipped = 1, None
    for index, frame in enumerate(frames):
        skipped = frame if index % stride else None
        if skipped is None:
            images.append(_convert_frame(frame))
        if len(images) > _MAX_FRAMES:
            images, stride = images[::2], stride * 2
    return (images if skipped is None else [*images, _convert_frame(skipped)]), stride


def _quantize_images(images: list[Image.Image]) -> list[Image.Image]:
    """Use one palette: one for each image would take four times as long, and more space."""
    stride = _PALETTE_PIXEL_STRIDE
    pixels = [
        np.asarray(image).reshape(-1, 3)[index % stride :: stride].copy()
        for index, image in enumerate(images)
    ]
    palette = Image.fromarray(np.concatenate(pixels)[None]).quantize(_COLOR_COUNT)
    return [image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images]


def _convert_frame(frame: np.ndarray) -> Image.Image:
    image = Image.fromarray(frame).convert("RGB")
    image.thumbnail((_MAX_IMAGE_SIZE, _MAX_IMAGE_SIZE))
    return image
