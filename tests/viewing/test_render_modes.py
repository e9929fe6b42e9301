"""The environments' render modes: frames, text and windows."""

import signal
import sys

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge.core.rendering import ALERT_COLOR, PADDLE_COLOR, pygame, surface_to_array
from gym_asteroid_dodge.dodge.drawing import HIGHLIGHT_COLOR
from tests.helpers import collect_random_steps, parametrize_env_id, run_python
from tests.viewing.helpers import count_frames


def count_pixels(frame, color):
    """Return the number of pixels that are close to `color`, which allows for antialiasing."""
    return int((np.abs(frame.astype(np.int16) - np.int16(color)).max(axis=-1) < 25).sum())


def capture_window(env):
    return surface_to_array(env.unwrapped._window._native.get_surface())


@parametrize_env_id
def test_vector_env_frames_match_single_env_and_render_preserves_state(env_id):
    envs, env = gym.make_vec(env_id, 2, render_mode="rgb_array"), gym.make(env_id, render_mode="rgb_array")
    envs.reset(seed=0), env.reset(seed=1)
    initial_frame = env.render()
    envs.step([2, 2]), env.step(2)
    state, frame = env.unwrapped.get_state(), env.render()
    assert frame.dtype == np.uint8 and frame.shape[2] == 3 and (frame != initial_frame).any()
    assert (envs.render()[1] == frame).all() and env.unwrapped.get_state() == state


def test_frames_interpolate_paddle_and_show_collision():
    env = gym.make("AsteroidDodge-v0", render_mode="rgb_array").unwrapped
    env.reset(seed=0)
    env.step(2)
    paddle_rows = [surface_to_array(env.draw(phase))[410] for phase in (0, 0.5, 1)]
    left_edges = [(row == PADDLE_COLOR).all(axis=1).argmax() for row in paddle_rows]
    assert np.diff(left_edges).tolist() == [6, 6] and count_pixels(env.render(), ALERT_COLOR) == 0
    while not env.step(1)[2]:
        pass
    assert count_pixels(env.render(), ALERT_COLOR) > 300 and count_pixels(env.render(), PADDLE_COLOR) == 0


def test_manager_renders_each_worker_step_with_mask_and_observed_rocks():
    env = gym.make("AsteroidDodgeCompactManager-v0", render_mode="rgb_array_list", spawn_interval=2)
    _, info = env.reset(seed=0)
    assert len(env.render()) == 1
    mask_cases = set()
    for _ in range(12):
        has_masked_lane = not info["action_mask"].all()
        *_, terminated, _, info = env.step(5)
        frames = env.render()
        assert len(frames) == info["steps"] and count_pixels(frames[-1], HIGHLIGHT_COLOR) > 20
        assert (count_pixels(frames[0][-10:], ALERT_COLOR) > 0) == has_masked_lane or terminated
        mask_cases.add(has_masked_lane)
        if terminated:
            _, info = env.reset()
            env.render()
    assert mask_cases == {True, False}


def test_ansi_mode_shows_rocks_and_paddle():
    env = gym.make("AsteroidDodge-v0", render_mode="ansi").unwrapped
    env.reset(seed=0)
    env.set_state(env.get_state() | {"paddle": 1, "rocks": [{"col": 2.25, "row": 30, "drift": 0, "speed": 2}]})
    assert [line.rstrip(" |") for line in env.render().splitlines()[-3:-1]] == ["|  O", "| ==="]


def test_gymnasium_record_video_writes_every_frame(tmp_path):
    pytest.importorskip("moviepy")
    env = gym.wrappers.RecordVideo(gym.make("AsteroidDodge-v0", render_mode="rgb_array"), str(tmp_path / "videos"))
    env.reset(seed=0)
    collect_random_steps(env, 10)
    env.close()
    assert count_frames(next(tmp_path.glob("videos/*.mp4"))) == 11


def test_gymnasium_play_uses_key_mapping_and_render_survives_pygame_quit():
    from gymnasium.utils.play import play

    env, actions = gym.make("AsteroidDodge-v0", render_mode="rgb_array"), []

    def post_events(observation, next_observation, action, *_):
        actions.append(action)
        if len(actions) == 1:
            pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=pygame.K_LEFT))
        elif len(actions) > 2:
            pygame.event.post(pygame.event.Event(pygame.QUIT))

    play(env, callback=post_events, fps=1000, noop=1)  # this ends with pygame.quit()
    assert actions == [1, 0, 0]
    env.render()


def test_closing_one_window_leaves_others_open():
    closed_env, dismissed_env, open_env = (gym.make("PaddleBreakout-v0", render_mode="human") for _ in range(3))
    envs = gym.make_vec("AsteroidDodge-v0", 20, render_mode="human")
    for env in (closed_env, dismissed_env, open_env, envs):
        env.reset(seed=0)
    closed_env.close()
    pygame.event.post(pygame.event.Event(pygame.WINDOWCLOSE, window=dismissed_env.unwrapped._window._native))
    envs.step([1] * 20), dismissed_env.step(1), open_env.step(1)
    assert [env.unwrapped._window.closed for env in (dismissed_env, open_env, envs)] == [True, False, False]
    assert count_pixels(capture_window(open_env), PADDLE_COLOR) > 500


def test_window_reopens_after_display_is_reinitialized():
    env = gym.make("PaddleBreakout-v0", render_mode="human")
    env.reset(seed=0)
    pygame.display.quit(), pygame.display.init()
    env.step(1)
    assert count_pixels(capture_window(env), PADDLE_COLOR) > 500
    pygame.display.quit(), pygame.display.init()
    env.close()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_sigterm_terminates_process_with_open_window():
    script = """
import os, signal
from gym_asteroid_dodge.core.rendering import Window, make_surface
Window("title").show(make_surface(8, 8))
assert "SDL_NO_SIGNAL_HANDLERS" not in os.environ
os.kill(os.getpid(), signal.SIGTERM)
"""
    assert run_python("-c", script, check=False).returncode == -signal.SIGTERM


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can have no display")
def test_human_mode_raises_without_display():
    script = "import gymnasium as gym; gym.make('gym_asteroid_dodge:AsteroidDodge-v0', render_mode='human').reset()"
    result = run_python("-c", script, check=False, SDL_VIDEODRIVER=None, DISPLAY=None, WAYLAND_DISPLAY=None)
    assert "no display is available" in result.stderr.splitlines()[-1]
