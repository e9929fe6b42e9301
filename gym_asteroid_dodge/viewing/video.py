"""Recording agents side by side, on the same seed, as a GIF or an MP4."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np

from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.core.rendering import surface_to_array, tile_frames
from gym_asteroid_dodge.evaluation.resolution import resolve_agent
from gym_asteroid_dodge.storage.files import atomic_write, require_new_file
from gym_asteroid_dodge.viewing.runner import EpisodeRunner

MAX_AGENTS, MAX_STEPS = 12, 20_000
DEFAULT_SECONDS = 20
VIDEO_FPS = 30
_MAX_COLUMNS = 4


def record(
    agents: Sequence[Any],
    out: str | os.PathLike[str],
    seed: int = 0,
    steps: int | None = None,
    overwrite: bool = False,
    env_id: str | None = None,
    env_kwargs: dict[str, Any] | None = None,
    explain: bool = False,
) -> None:
    """Write a GIF or an MP4 that shows agents side by side on the same seed. No display is required.

    Args:
        agents: Up to 12 agents for the same `Game`, in any form that `evaluate` accepts.
        out: The output path, which must end in .gif or .mp4.
        seed: The seed of the episode.
        steps: The maximum number of steps, by default enough for 20 seconds. Recording stops when all episodes end.
        overwrite: Whether to replace `out` if it exists.
        env_id: The environment ID, for agents that do not specify one.
        env_kwargs: Environment settings, as for `gym.make`.
        explain: Whether to add panels with each agent's observation and its action values or probabilities.

    Examples:
        >>> from gym_asteroid_dodge.viewing import record
        >>> record(["random", "hrl-compact"], "both.gif", steps=5)
    """
    path = Path(out).expanduser()
    write_video = {".gif": _write_gif, ".mp4": _write_mp4}.get(path.suffix.lower())
    if write_video is None:
        raise ValueError(f"out must end in .gif or .mp4, got {path.name!r}")
    require_new_file(path, overwrite)
    if isinstance(agents, str) or not isinstance(agents, Sequence):
        raise TypeError(f"agents must be a list, even for one agent, got {type(agents).__name__}")
    check_int("the number of agents", len(agents), 1, MAX_AGENTS)
    agents = [resolve_agent(agent, env_id) for agent in agents]
    if len({agent.game for agent in agents}) > 1:
        env_ids = ", ".join(agent.env_id for agent in agents)
        raise ValueError(f"agents must all be for the same game, got agents for {env_ids}")
    runners = [EpisodeRunner.from_agent(agent, seed, env_id, env_kwargs, explain) for agent in agents]
    default_steps = DEFAULT_SECONDS * runners[0].steps_per_second
    max_steps = default_steps if steps is None else check_int("steps", steps, 1, MAX_STEPS)
    column_count = 1 if explain else min(len(runners), _MAX_COLUMNS)
    with atomic_write(path) as temporary_path:
        write_video(_generate_frames(runners, max_steps, column_count), temporary_path)


def _generate_frames(runners: list[EpisodeRunner], max_steps: int, column_count: int) -> Iterator[np.ndarray]:
    """Step all `runners` in lockstep, and yield their tiled frames at `VIDEO_FPS`."""

    def render_frame(active_runners: list[EpisodeRunner], phase: float) -> np.ndarray:
        tiles = [runner.draw(runner.agent.name, phase if runner in active_runners else 1.0) for runner in runners]
        return surface_to_array(tile_frames(tiles, column_count))

    steps_per_second = runners[0].steps_per_second
    frames_per_step, steps_per_frame = max(VIDEO_FPS // steps_per_second, 1), max(steps_per_second // VIDEO_FPS, 1)
    for step in range(max_steps):
        active_runners = [runner for runner in runners if not runner.done]
        if not active_runners:
            break
        for runner in active_runners:
            runner.step()
        if step % steps_per_frame == 0:
            for frame_number in range(1, frames_per_step + 1):
                yield render_frame(active_runners, frame_number / frames_per_step)
    yield from [render_frame(runners, 1.0)] * VIDEO_FPS  # the final frame is displayed for one second


def _write_mp4(frames: Iterator[np.ndarray], path: Path) -> None:
    options = "-vcodec libx264 -pix_fmt yuv420p -crf 26 -preset veryfast -threads 1 -movflags +faststart"
    _encode_frames(frames, path, options)


def _write_gif(frames: Iterator[np.ndarray], path: Path) -> None:
    """Write a GIF in two passes over a lossless video, because a single pass would buffer every frame in memory."""
    lossless_path, palette_path = path.with_suffix(".mkv"), path.with_suffix(".png")
    _encode_frames(frames, lossless_path, "-vcodec libx264rgb -pix_fmt rgb24 -qp 0 -preset ultrafast")
    _run_ffmpeg(["-i", lossless_path, "-vf", "fps=3,palettegen", "-update", "1", palette_path])
    _run_ffmpeg(["-i", lossless_path, "-i", palette_path, "-lavfi", "paletteuse=dither=none:diff_mode=rectangle", path])


def _encode_frames(frames: Iterator[np.ndarray], path: Path, output_options: str) -> None:
    first_frame = next(frames)
    height, width, _ = first_frame.shape
    input_options = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {VIDEO_FPS} -i -"
    _run_ffmpeg([*input_options.split(), *output_options.split(), path], chain([first_frame], frames))


def _run_ffmpeg(arguments: list[Any], frames: Iterable[np.ndarray] = ()) -> None:
    """Run ffmpeg with `frames` on stdin. imageio-ffmpeg's writer is avoided: it ignores errors such as a full disk."""
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", "-xerror", *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        assert process.stdin is not None
        for frame in frames:
            try:
                process.stdin.write(frame.data)
            except OSError:  # EPIPE, or EINVAL on Windows: ffmpeg has exited, and stderr has the reason
                break
        errors = process.communicate()[1].decode(errors="replace").splitlines()
    if process.returncode or errors:
        reason = errors[0] if errors else f"ffmpeg exited with status {process.returncode}"
        raise OSError(f"the video could not be written: {reason}")
