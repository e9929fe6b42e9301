"""The keyboard-controlled viewers of the `watch` and `play` commands."""

import json
import warnings
from functools import partial
from pathlib import Path
from typing import Any, Literal

from gym_asteroid_dodge.core.rendering import (
    DISPLAY_FPS,
    MUTED_COLOR,
    PADDLE_COLOR,
    TEXT_COLOR,
    Window,
    draw_text,
    pygame,
)
from gym_asteroid_dodge.core.views import Move
from gym_asteroid_dodge.evaluation.config import resolve_eval_config
from gym_asteroid_dodge.evaluation.metrics import MetricAccumulator
from gym_asteroid_dodge.storage.files import StrictModel, parse_yaml, read_bytes_limited, validate_model, write_text
from gym_asteroid_dodge.viewing.runner import EpisodeRunner

_KEY_HELP = {
    "Left, Right or A, D": "move",
    "Space": "pause",
    "N": "single step",
    "+, -": "faster, slower",
    "R": "next episode",
    "Esc": "quit",
}
_LEFT_KEYS, _RIGHT_KEYS = (pygame.K_LEFT, pygame.K_a), (pygame.K_RIGHT, pygame.K_d)
_FASTER_KEYS, _SLOWER_KEYS = (pygame.K_PLUS, pygame.K_EQUALS, pygame.K_UP), (pygame.K_MINUS, pygame.K_DOWN)
_INTERRUPT_KEYS = pygame.K_SPACE, pygame.K_n, pygame.K_r  # these pause or end an episode
_SPEEDS = (0.25, 0.5, 1, 2, 4, 8)


class Viewer:
    """Displays episodes with consecutive seeds in a window, and handles keyboard input."""

    key_help = _KEY_HELP | {"T": "toggle manual control"}

    def __init__(self, runner: EpisodeRunner) -> None:
        self.runner = runner
        self.window = Window(runner.env_id)
        self.manual_control = runner.agent is None
        self.paused = False
        self.step_count = self.episode_count = 0
        self._speed_index = _SPEEDS.index(1)
        self._frames_since_done = 0

    @property
    def speed(self) -> float:
        return _SPEEDS[self._speed_index]

    @property
    def label(self) -> str:
        """The status bar text: who has control, and the playback state."""
        name = "you" if self.manual_control else self.runner.agent.name
        if self.paused:
            return f"{name}  paused"
        return name if self.speed == 1 else f"{name}  x{self.speed}"

    @property
    def summary(self) -> str:
        return f"Steps: {self.step_count:,}. Completed episodes: {self.episode_count:,}."

    def run(self, max_episodes: int | None = None) -> None:
        """Run the event loop until the window is closed or `max_episodes` episodes have been completed or skipped."""
        for key, description in self.key_help.items():
            print(f"{key}: {description}")
        stop_seed = None if max_episodes is None else self.runner.seed + max_episodes
        try:
            while not self.window.closed and self.runner.seed != stop_seed:
                self.update()
        finally:
            self.window.close()
        print(self.summary)

    def update(self) -> None:
        """Handle pending key presses, then display one step, or one still frame if paused or after the episode."""
        key_presses, self.window.key_presses = self.window.key_presses, []
        for key in key_presses:
            self._handle_key(key)
        if self.window.closed:
            return
        runner = self.runner
        if not runner.done and (not self.paused or pygame.K_n in key_presses):
            self._step(_get_keyboard_action(key_presses) if self.manual_control else None)
            self.window.animate(partial(runner.draw, self.label), runner.steps_per_second * self.speed)
            return
        self.window.animate(lambda _: runner.draw(self.label), DISPLAY_FPS)
        if runner.done and not self.paused:
            self._frames_since_done += 1
        if self._frames_since_done > DISPLAY_FPS:  # the final frame is displayed for one second
            self._start_next_episode()

    def _handle_key(self, key: int) -> None:
        if key in (pygame.K_ESCAPE, pygame.K_q):
            self.window.close()
        elif key == pygame.K_SPACE:
            self.paused = not self.paused
        elif key == pygame.K_n:
            self.paused = True
        elif key == pygame.K_r:
            self._start_next_episode()
        elif key == pygame.K_t and self.runner.agent is not None:
            self.manual_control = not self.manual_control
        elif key in _LEFT_KEYS + _RIGHT_KEYS:
            self.manual_control = True
        elif key in _FASTER_KEYS:
            self._speed_index = min(self._speed_index + 1, len(_SPEEDS) - 1)
        elif key in _SLOWER_KEYS:
            self._speed_index = max(self._speed_index - 1, 0)

    def _step(self, action: int | None) -> Any:
        result = self.runner.step(action)
        self.step_count += 1
        self.episode_count += self.runner.done
        return result

    def _start_next_episode(self) -> None:
        self.runner.reset(self.runner.seed + 1)
        self._frames_since_done = 0


def _get_keyboard_action(key_presses: list[int]) -> int:
    """Return the action for the keys that are held down, or that are in `key_presses` since the last step."""
    active_keys = set(key_presses)
    if pygame.display.get_init():
        is_held = pygame.key.get_pressed()
        active_keys.update(key for key in _LEFT_KEYS + _RIGHT_KEYS if is_held[key])
    left, right = any(key in active_keys for key in _LEFT_KEYS), any(key in active_keys for key in _RIGHT_KEYS)
    return Move.STAY - left + right


class _BestScoreSchema(StrictModel):
    format: Literal[1] = 1
    scores: dict[str, int]


class BestScoreFile:
    """A JSON file with the best score for each `HumanPlayViewer.score_key`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self) -> dict[str, int]:
        if not self.path.exists():
            return {}
        return validate_model(_BestScoreSchema, parse_yaml(read_bytes_limited(self.path), self.path), self.path).scores

    def add_score(self, key: str, score: int) -> None:
        """Store `score` unless `key` has a higher one. The file is reread, as another process may have updated it."""
        scores = self.read()
        scores[key] = max(score, scores.get(key, score))
        try:
            write_text(self.path, _BestScoreSchema(scores=scores).model_dump_json(indent=2) + "\n")
        except OSError as error:  # the viewer can continue without the file
            warnings.warn(f"the best score could not be saved: {error}", stacklevel=1)


class HumanPlayViewer(Viewer):
    """A viewer without an agent. It tracks best scores, and shows a start screen before each episode."""

    key_help = _KEY_HELP
    on_start_screen: bool
    _min_episode_speed: float | None  # 0 after a single step while paused; None before the first step

    def __init__(self, env_id: str, env_kwargs: dict[str, Any], seed: int, score_file: BestScoreFile) -> None:
        super().__init__(EpisodeRunner(env_id, env_kwargs, None, seed))
        overrides = resolve_eval_config(None, env_id, env_kwargs).settings
        self._env_key = f"{env_id} {json.dumps(overrides, sort_keys=True)}" if overrides else env_id
        self._score_file, self._best_scores = score_file, score_file.read()
        self._score_metric = self.runner.env.engine.task.game.score
        self.last_score: int | None = None
        self._enter_start_screen()

    @property
    def score_key(self) -> str:
        """The key in the best-score file: the ID, any non-default settings, and the episode's lowest speed."""
        speed = self.speed if self._min_episode_speed is None else self._min_episode_speed
        if speed == 0:
            return f"{self._env_key} in single steps"
        return self._env_key if speed == 1 else f"{self._env_key} at x{speed}"

    @property
    def best_score(self) -> int | None:
        return self._best_scores.get(self.score_key)

    @property
    def summary(self) -> str:
        return " ".join([super().summary, *(f"{line}." for line in self._format_scores())])

    def update(self) -> None:
        if self.on_start_screen:
            if not self.window.key_presses:
                self.window.animate(lambda _: self.render_start_screen(), DISPLAY_FPS)
                return
            self.on_start_screen = False
            # The key that starts the episode must not also interrupt it.
            self.window.key_presses = [key for key in self.window.key_presses if key not in _INTERRUPT_KEYS]
        super().update()

    def render_start_screen(self) -> pygame.Surface:
        frame = self.runner.draw("you")
        center_x, top = frame.get_width() // 2, frame.get_height() // 2 - 130
        frame.fill((90, 90, 90), (center_x - 160, top - 34, 320, 310), pygame.BLEND_RGB_MULT)
        draw_text(frame, "Press any key to start", PADDLE_COLOR, 34, center=(center_x, top))
        for row, line in enumerate(self._format_scores()):
            draw_text(frame, line, center=(center_x, top + 42 + 24 * row))
        for row, (key, description) in enumerate(self.key_help.items()):
            draw_text(frame, key, TEXT_COLOR, 22, midright=(center_x + 4, top + 114 + 26 * row))
            draw_text(frame, description, MUTED_COLOR, 22, midleft=(center_x + 22, top + 114 + 26 * row))
        return frame

    def _format_scores(self) -> list[str]:
        scores = {"Last": self.last_score, "Best": self.best_score}
        return [f"{label} {self._score_metric}: {score:,}" for label, score in scores.items() if score is not None]

    def _step(self, action: int | None) -> Any:
        speed = 0 if self.paused else self.speed
        if self._min_episode_speed is None or speed < self._min_episode_speed:
            self._min_episode_speed = speed
        result = self._metrics.record_step(super()._step, action)
        if self.runner.done:
            self._record_score()
        return result

    def _record_score(self) -> None:
        self.last_score = int(self._metrics.get_results()[self._score_metric][0])
        if self.best_score is None or self.last_score > self.best_score:
            self._best_scores[self.score_key] = self.last_score
            self._score_file.add_score(self.score_key, self.last_score)

    def _start_next_episode(self) -> None:
        super()._start_next_episode()
        self._enter_start_screen()

    def _enter_start_screen(self) -> None:
        self.on_start_screen, self.paused = True, False
        self._metrics = MetricAccumulator(self.runner.env.engine)
        self._min_episode_speed = None
