"""The `--explain` option: recorded decisions, and the panels that render them."""

import shutil

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest

from gym_asteroid_dodge import load_agent
from gym_asteroid_dodge.agents.builtin import make_agent
from gym_asteroid_dodge.algorithms.dqn import initialize_layers
from gym_asteroid_dodge.core.rendering import ALERT_COLOR, PADDLE_COLOR, surface_to_array
from gym_asteroid_dodge.dodge.drawing import FAST_ROCK_COLOR, HIGHLIGHT_COLOR, SLOW_ROCK_COLOR, render_observation
from gym_asteroid_dodge.evaluation.resolution import resolve_agent
from gym_asteroid_dodge.nn.network import Network, PreprocessedNetwork
from gym_asteroid_dodge.nn.table import QTable, hash_observation
from gym_asteroid_dodge.storage.sources import ZOO
from gym_asteroid_dodge.viewing import record
from gym_asteroid_dodge.viewing.explain import PANEL_WIDTH, Decision, render_panel
from gym_asteroid_dodge.viewing.runner import EpisodeRunner
from tests.helpers import parametrize_env_id, requires_train_extra


def make_frame_stack_agent():
    network = Network(initialize_layers([130, 64, 3], 3), (130,))
    return make_agent("AsteroidDodge-v0", {}, PreprocessedNetwork(network, frames=2))


def match_color(pixels, color):
    return (pixels == color).all(axis=-1)


def render_example_observation(view_name):
    """Render a paddle at 10 with subgoal 0, a fast rock that collides with it in 3 steps, and a distant slow rock."""
    env = gym.make("AsteroidDodge-v0").unwrapped
    env.reset(seed=0)
    rocks = [{"col": 12, "row": 25, "drift": 0, "speed": 2}, {"col": 28, "row": 4, "drift": -0.25, "speed": 1}]
    env.set_state(env.get_state() | {"paddle": 10, "rocks": rocks})
    env.set_subgoal(0)
    image = render_observation(env.get_view(view_name), env.observe(view_name), env.engine.task.settings)
    return surface_to_array(image.surface)


@pytest.mark.parametrize(
    "name", ["tuned", "pixels", "deep-sets", "hrl-compact", "hrl-route", "breakout-sarsa", "frame-stack"]
)
def test_explain_records_actual_decisions_and_preserves_trajectory(name):
    agent = make_frame_stack_agent() if name == "frame-stack" else load_agent(name)
    baseline, runner = EpisodeRunner.from_agent(agent, 3), EpisodeRunner.from_agent(agent, 3, explain=True)
    for _ in range(40):
        actions, overlay, decisions = runner.next_output
        assert list(decisions) == (["manager", "worker"] if name.startswith("hrl") else ["agent"])
        decision = decisions.get("worker") or decisions["agent"]
        assert decision.action == decision.scores.argmax() == actions[0]
        if "manager" in decisions:
            assert decisions["manager"].scores.argmax() == overlay.subgoal
        elif agent.action_repeat == 1:
            expected = runner.env.observe(decision.view.name, **decision.view.arguments)
            assert np.array_equal(decision.observation, expected)
        baseline.step(), runner.step()
        assert runner.env.get_state() == baseline.env.get_state()
        if baseline.done:
            break
    assert runner.draw("").get_width() == baseline.draw("").get_width() + PANEL_WIDTH * len(decisions)


def test_q_table_scores_are_stored_values_or_zero():
    observations = np.array([[1, 1, 1], [2, 2, 2]], np.float32)
    with np.errstate(over="ignore"):
        table = QTable(np.array([hash_observation(observations[0])]), np.array([[1.0, 3, 2]]), (3,))
    assert table.compute_scores(observations).tolist() == [[1, 3, 2], [0, 0, 0]]


@requires_train_extra
@pytest.mark.parametrize(
    ("name", "algo", "env_id"),
    [("tuned", "ppo", "AsteroidDodgeLanding-v0"), ("hrl-reach", "dqn", "AsteroidDodgeReachManager-v0")],
)
def test_sb3_checkpoint_scores_match_stored_agent(name, algo, env_id, tmp_path):
    stored_agent = load_agent(name)
    checkpoint = shutil.copyfile(ZOO / f"{algo}/{env_id}_1/{env_id}.zip", tmp_path / "model.zip")
    settings = stored_agent.task.view.arguments if name == "tuned" else {}
    runner = EpisodeRunner.from_agent(resolve_agent(checkpoint, env_id, **settings), 0, explain=True)
    for _ in range(3):
        runner.step()
    (decision,) = runner.next_output.decisions.values()
    expected = stored_agent.policy.compute_scores(decision.observation[None])[0]
    assert decision.stochastic == (algo == "ppo") and decision.view.name == stored_agent.task.view.name
    assert np.isinf(expected).any() == (name == "hrl-reach")
    assert decision.scores - decision.scores.max() == pytest.approx(expected - expected.max(), abs=1e-4)


@parametrize_env_id
def test_explain_supports_function_agent(env_id):
    runner = EpisodeRunner.from_agent(resolve_agent(lambda observation: 2, env_id), 0, explain=True)
    runner.step()
    (decision,) = runner.next_output.decisions.values()
    assert decision.view is runner.env.engine.task.view and (decision.action, decision.scores) == (2, None)
    assert runner.draw("").get_width() == runner.env.draw().get_width() + PANEL_WIDTH


@pytest.mark.parametrize("view_name", ["flat", "nearby", "full", "compact", "reach"])
def test_observation_image_shows_rocks_paddle_and_subgoal_at_their_positions(view_name):
    image = render_example_observation(view_name)
    cells = image[3::6, 3::6]
    assert np.flatnonzero(match_color(cells[31], PADDLE_COLOR)).tolist() == [10, 11, 12]
    shows_rocks = match_color(cells[25, 12], FAST_ROCK_COLOR) and match_color(cells[4, 28], SLOW_ROCK_COLOR)
    assert shows_rocks == (view_name != "reach")
    assert match_color(image[:, :30], HIGHLIGHT_COLOR).any() == (view_name not in ("flat", "nearby"))


def test_landing_image_has_next_step_in_lowest_row():
    rows, columns = match_color(render_example_observation("landing")[10::21, 10::21], FAST_ROCK_COLOR).nonzero()
    assert rows.tolist() == [8 - 3] * 3 and columns.tolist() == [4, 5, 6]


def test_bar_widths_follow_scores_and_masked_actions_are_labelled():
    task = gym.make("AsteroidDodge-v0").unwrapped.engine.task

    def render_scores(*scores, stochastic=True):
        decision = Decision(None, np.zeros(1), 0, np.array(scores), stochastic)
        return surface_to_array(render_panel("agent", decision, task, 0))

    panels = render_scores(0, 0, 0), render_scores(0, 0, -np.inf)
    bar_widths = [match_color(panel, PADDLE_COLOR).sum(axis=1).max() for panel in panels]
    assert bar_widths == pytest.approx([150 / 3, 150 / 2], abs=1)
    assert [match_color(panel, ALERT_COLOR).any() for panel in panels] == [False, True]
    best_area, worst_area = (
        match_color(render_scores(value, -2, -2, stochastic=False), PADDLE_COLOR).sum() for value in (-1, -3)
    )
    assert best_area > 2 * worst_area > 0


def test_record_tiles_agents_with_different_panel_counts(tmp_path):
    record(["planner", "hrl-compact"], tmp_path / "both.mp4", steps=1, explain=True)
    assert next(imageio_ffmpeg.read_frames(tmp_path / "both.mp4"))["size"] == (384 + 2 * PANEL_WIDTH, 2 * 432 + 8)
