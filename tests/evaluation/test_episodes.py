"""The evaluation loops and their metrics."""

from enum import IntEnum

import numpy as np
import pytest
from gymnasium.vector import VectorWrapper

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.evaluation.compiled import can_compile
from gym_asteroid_dodge.storage.sources import resolve_agent_directory
from tests.dodge.reference import Dodge
from tests.helpers import assert_tree_equal

# A function agent runs in a single environment without wrappers, and in a vector environment with them.
parametrize_wrappers = pytest.mark.parametrize("wrappers", [[], [VectorWrapper]], ids=["single", "vector"])


class Action(IntEnum):
    LEFT = 0
    STAY = 1
    RIGHT = 2


def test_metrics_match_reference_loop():
    agent, env = load_agent("hrl-compact"), Dodge(3)
    env.reset()
    state, collided, total_reward, lane_crossings, steps_in_region = None, False, 0, 0, 0
    while not collided and env.t < 2000:
        action, state = agent.predict(np.float32(env.observe_flat()), state)
        previous_lane = env.get_lane(env.x)
        rewards, collided = env.step(int(action))
        total_reward += rewards["base"]
        lane_crossings += abs(env.get_lane(env.x) - previous_lane)
        steps_in_region += abs(env.get_lane(env.x) - state[0]["target"][0]) <= 1
    expected = {
        "length": env.t,
        "reward": total_reward,
        "collision": collided,
        "cross_lane": lane_crossings,
        "in_region": steps_in_region / env.t,
    }
    actual = {name: values[1] for name, values in evaluate(agent, 2, seed=2).episodes.items()}
    assert actual == pytest.approx(expected)


def test_episode_depends_only_on_its_seed():
    assert evaluate("random", 700).episodes["length"][-1] == evaluate("random", 1, seed=699).episodes["length"][0]


def test_function_agent_receives_unbatched_observations():
    actual = evaluate(lambda observation: int(observation.shape == (65,)))
    assert_tree_equal(actual.episodes, evaluate("stay").episodes)


@parametrize_wrappers
def test_function_agent_runs_episodes_sequentially(wrappers):
    paddle_positions = []

    def move_left(observation):
        paddle_positions.append(round(observation[0] * 29))
        return 0

    evaluate(move_left, 3, env_kwargs={"max_episode_steps": 4}, wrappers=wrappers)
    assert paddle_positions == [14, 13, 12, 11] * 3


@parametrize_wrappers
@pytest.mark.parametrize("action", [Action.RIGHT, np.int64(2), np.uint8(2), np.uint64(2), np.array(2)], ids=repr)
def test_function_agent_may_return_any_integer_type(action, wrappers):
    expected = evaluate(lambda _: 2, 2).episodes
    assert expected["cross_lane"].all()
    assert_tree_equal(evaluate(lambda _: action, 2, wrappers=wrappers).episodes, expected)


@parametrize_wrappers
@pytest.mark.parametrize("action", [True, np.True_, 1.0, np.float32(1), "1", None, (1, None), np.array([1])], ids=repr)
def test_function_agent_must_return_integer(action, wrappers):
    with pytest.raises(ValueError, match="<lambda> must return an integer action"):
        evaluate(lambda _: action, 1, wrappers=wrappers)


@parametrize_wrappers
@pytest.mark.parametrize("action", [np.int8(-1), np.uint64(2**64 - 1), 3, 2**70], ids=repr)
def test_function_agent_must_return_action_in_range(action, wrappers):
    with pytest.raises(ValueError, match=r"action.* from 0 to 2"):
        evaluate(lambda _: action, 1, wrappers=wrappers)


def test_predict_method_may_return_int_enums():
    class Model:
        def predict(self, observations, **kwargs):
            return [Action.RIGHT] * len(observations), None

    assert_tree_equal(evaluate(Model(), 2).episodes, evaluate(lambda _: 2, 2).episodes)


def test_breakout_length_counts_env_steps_under_action_repeat():
    expected, actual = (
        evaluate(lambda _: 1, 5, env_id="PaddleBreakout-v0", env_kwargs={"action_repeat": action_repeat}).episodes
        for action_repeat in (1, 4)
    )
    assert_tree_equal(actual, expected)


@pytest.mark.parametrize(
    ("name", "subdirectory", "env_kwargs"),
    [
        ("flat", "", {"reward": "sparse", "max_episode_steps": 150}),
        ("hrl-compact", "", {"spawn_interval": 2}),
        ("hrl-compact", "worker", {"speeds": [1, 3]}),
        ("hrl-route", "", {"max_episode_steps": 500}),
        ("breakout-q-network", "", {"max_episode_steps": 601}),
        ("breakout-q-network", "", {"action_repeat": 2, "max_episode_steps": 300}),
    ],
)
def test_compiled_evaluation_matches_predict_loop(name, subdirectory, env_kwargs):
    agent = load_agent(resolve_agent_directory(name) / subdirectory)
    assert can_compile(agent)
    actual, expected = (evaluate(agent, 12, 3, None, env_kwargs, wrappers) for wrappers in ([], [VectorWrapper]))
    assert_tree_equal(actual.episodes, expected.episodes)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"episodes": 0}, "episodes"),
        ({"env_id": "PaddleBreakout-v0"}, "shape"),
        ({"env_id": "os:Anything-v0"}, "unknown environment"),
    ],
)
def test_evaluate_rejects_invalid_arguments(kwargs, message):
    with pytest.raises(ValueError, match=message):
        evaluate("flat", **kwargs)
