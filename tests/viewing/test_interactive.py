"""The viewers of `watch` and `play`: keyboard input, the start screen and best scores."""

import numpy as np
import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.core.rendering import Window, pygame, surface_to_array
from gym_asteroid_dodge.evaluation.resolution import resolve_agent
from gym_asteroid_dodge.viewing.interactive import BestScoreFile, HumanPlayViewer, Viewer
from gym_asteroid_dodge.viewing.runner import EpisodeRunner
from tests.viewing.helpers import MoveLeftModel

ENV_ID = "AsteroidDodge-v0"
SHORT_EPISODE_SETTINGS = {"speeds": [31], "paddle_width": 15, "spawn_interval": 1}


@pytest.fixture
def score_file(tmp_path):
    return BestScoreFile(tmp_path / "best.json")


@pytest.fixture
def skip_animation(monkeypatch):
    """Show one frame per step without a frame rate limit, and the final frame of an episode only twice."""
    monkeypatch.setattr(Window, "animate", lambda window, render, _: window.show(render(1.0)))
    monkeypatch.setattr("gym_asteroid_dodge.viewing.interactive.DISPLAY_FPS", 1)


def finish_episode(viewer):
    while not viewer.on_start_screen:
        viewer.update()
    return viewer.last_score


def run_idle_episode(viewer):
    """Start an episode, run it without further input, and return its score."""
    viewer.window.key_presses = [pygame.K_SPACE]  # this key would pause an episode in progress
    viewer.update()
    return finish_episode(viewer)


def test_viewer_key_bindings():
    viewer = Viewer(EpisodeRunner.from_agent(load_agent("stay"), seed=0))

    def press_keys(*keys):
        """Return the step count and the paddle position after one update."""
        for key in keys:
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=key))
        viewer.window.show(viewer.runner.draw(""))
        viewer.update()
        state = viewer.runner.env.get_state()
        return state["t"], state["paddle"]

    assert press_keys() == (1, 14)
    assert press_keys(pygame.K_SPACE) == press_keys() == (1, 14)
    assert press_keys(pygame.K_n) == press_keys() == (2, 14)
    assert press_keys(pygame.K_SPACE, pygame.K_LEFT, pygame.K_PLUS) == (3, 13) and viewer.label == "you  x2"
    assert press_keys(pygame.K_t, pygame.K_MINUS) == (4, 13) and viewer.label == "stay"
    assert press_keys(pygame.K_r) == (1, 14) and viewer.runner.seed == 1
    press_keys(pygame.K_ESCAPE)
    assert viewer.window.closed


def test_viewer_accepts_object_with_predict(skip_animation):
    viewer = Viewer(EpisodeRunner.from_agent(resolve_agent(MoveLeftModel()), seed=0))
    viewer.update()
    assert viewer.runner.env.get_state()["paddle"] == 13


def test_start_screen_waits_for_key_and_quits_on_escape(score_file, tmp_path, skip_animation):
    viewer = HumanPlayViewer(ENV_ID, {}, 0, score_file)
    for _ in range(3):
        viewer.update()
    assert viewer.runner.env.get_state()["t"] == 0
    start_screen, frame = map(surface_to_array, (viewer.render_start_screen(), viewer.runner.draw("you")))
    assert not np.array_equal(start_screen, frame)
    viewer.window.key_presses = [pygame.K_ESCAPE]
    viewer.update()
    assert viewer.window.closed and viewer.step_count == 0 and not list(tmp_path.iterdir())


def test_best_score_is_stored_per_env_id_and_settings(tmp_path, skip_animation):
    score_file = BestScoreFile(tmp_path / "new/best.json")
    lengths = evaluate("stay", 5, env_kwargs=SHORT_EPISODE_SETTINGS).episodes["length"]
    viewer = HumanPlayViewer(ENV_ID, SHORT_EPISODE_SETTINGS, 0, score_file)
    assert [run_idle_episode(viewer) for _ in lengths] == lengths.tolist() and lengths[-1] < lengths.max()
    reordered_settings = dict(reversed(SHORT_EPISODE_SETTINGS.items()))
    assert HumanPlayViewer(ENV_ID, reordered_settings, 9, score_file).best_score == viewer.best_score == lengths.max()
    assert HumanPlayViewer(ENV_ID, {}, 0, score_file).best_score is None
    score_file.add_score(viewer.score_key, 1)  # as a viewer that read the file earlier would
    assert score_file.read() == {viewer.score_key: lengths.max()}


def test_best_score_is_stored_per_speed(score_file, skip_animation):
    viewer = HumanPlayViewer(ENV_ID, SHORT_EPISODE_SETTINGS, 0, score_file)
    default_key = viewer.score_key
    for key in (pygame.K_MINUS, pygame.K_PLUS, pygame.K_PLUS):
        viewer.window.key_presses = [key]
        viewer.update()
    finish_episode(viewer)
    assert list(score_file.read()) == [f"{default_key} at x0.5"] and viewer.best_score is None
    run_idle_episode(viewer)
    assert list(score_file.read())[-1] == f"{default_key} at x2" and viewer.best_score == viewer.last_score


def test_breakout_viewer_uses_score_metric(score_file, skip_animation):
    viewer = HumanPlayViewer("PaddleBreakout-v0", {"action_repeat": 100}, 0, score_file)
    assert run_idle_episode(viewer) == evaluate(lambda _: 1, 1, env_id="PaddleBreakout-v0").summary["score"]
    assert "Best score: " in viewer.summary


def test_corrupt_score_file_raises_error_that_names_it(score_file):
    score_file.path.write_text('{"format": 1, "scores": {')
    with pytest.raises(ValueError, match=r"best\.json"):
        HumanPlayViewer(ENV_ID, {}, 0, score_file)


def test_unwritable_score_file_only_warns(tmp_path, skip_animation):
    (tmp_path / "file").touch()
    viewer = HumanPlayViewer(ENV_ID, SHORT_EPISODE_SETTINGS, 0, BestScoreFile(tmp_path / "file/best.json"))
    with pytest.warns(UserWarning, match="could not be saved"):
        assert run_idle_episode(viewer) == viewer.best_score
