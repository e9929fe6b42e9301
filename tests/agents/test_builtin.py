"""The behavior of the scripted, flat and hierarchical agents."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.nn.dense import Layer
from gym_asteroid_dodge.nn.network import Network
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.storage.sources import resolve_agent_directory
from tests.dodge.reference import Dodge
from tests.helpers import PAPER_AGENTS, assert_tree_equal


def evaluate_policy(policy, episodes, env_id, **env_kwargs):
    """Return the metrics of `policy` as a function agent, which takes the observations of `env_id` directly."""
    return evaluate(lambda observation: policy.act(observation[None])[0], episodes, 0, env_id, env_kwargs).episodes


def count_survived_steps(reference_env, actions):
    """Return the number of `actions` that precede a collision with one of the current rocks."""
    x, landings = reference_env.x, [rock.predict_landing() for rock in reference_env.rocks]
    for step, action in enumerate(actions, 1):
        x = min(max(x + action - 1, 0), reference_env.max_x)
        if any(landing_step == step and reference_env.collides(column, x) for landing_step, column in landings):
            return step - 1
    return len(actions)


@pytest.mark.parametrize("name", [*PAPER_AGENTS[1:], "hrl-route"])
def test_hierarchical_agent_matches_its_manager_env(name):
    run = Run.open(resolve_agent_directory(name))
    expected = evaluate_policy(run.load_policy(), 4, run.manifest.job.env_id)
    actual = evaluate(name, 4).episodes
    assert actual["length"].tolist() == expected["length"].tolist()
    assert actual["reward"] == pytest.approx(expected["reward"])


def test_unmasked_hierarchical_agent_matches_unmasked_manager_env():
    agent = load_agent("hrl-reach", mask=False)
    expected = evaluate_policy(agent.policy, 8, "AsteroidDodgeReachManager-v0", mask=False)
    assert_tree_equal(evaluate(agent, 8).episodes["length"], expected["length"])


def test_standalone_worker_matches_its_worker_env():
    directory = resolve_agent_directory("hrl-compact") / "worker"
    expected = evaluate_policy(Run.open(directory).load_policy(), 4, "AsteroidDodgeCompactWorker-v0")
    actual = evaluate(directory, 4).episodes
    for metric in ("length", "in_region"):
        assert_tree_equal(actual[metric], expected[metric])


def test_policy_keeps_its_training_action_repeat_when_env_repeats_actions():
    expected = evaluate("breakout-tuned", 2).episodes
    for action_repeat in (2, 4):
        actual = evaluate("breakout-tuned", 2, env_kwargs={"action_repeat": action_repeat}).episodes
        assert actual["score"].tolist() == expected["score"].tolist() == [1159] * 2
        assert actual["length"].tolist() == expected["length"].tolist()


@pytest.mark.parametrize("name", ["stay", "random"])
def test_trivial_baseline_has_expected_episode_length(name):
    lengths = evaluate(name, 4000).episodes["length"]
    assert lengths.mean() == pytest.approx(65.5, abs=2) and lengths.min() == 20


def test_random_agent_samples_every_action():
    agent, observation = load_agent("random", seed=0), gym.make("AsteroidDodge-v0").reset(seed=0)[0]
    assert {int(agent.predict(observation)[0]) for _ in range(30)} == {0, 1, 2}


def test_planner_has_no_collision_in_two_million_steps():
    assert evaluate("planner", 1000).episodes["length"].sum() == 2_000_000


@given(seed=st.integers(0, 10**6), paddle_width=st.integers(3, 12), look_ahead=st.integers(1, 4))
def test_planner_matches_exhaustive_search(seed, paddle_width, look_ahead):
    settings = {"paddle_width": paddle_width, "spawn_interval": 1, "max_rocks": 16, "speeds": [2, 3]}
    reference_env, planner = Dodge(seed, **settings), load_agent("planner", look_ahead=look_ahead, **settings)
    reference_env.reset()
    continuations = list(itertools.product(range(3), repeat=look_ahead - 1))
    for _ in range(25):
        action_values = [
            max(count_survived_steps(reference_env, (first_action, *rest)) for rest in continuations)
            for first_action in range(3)
        ]
        action = int(planner.predict(np.float32(reference_env.observe_flat()))[0])
        assert action_values[action] == max(action_values)
        reference_env.step(action)


@given(sizes=st.lists(st.integers(1, 70), min_size=2, max_size=4), activation=st.sampled_from(["relu", "tanh"]))
def test_compiled_network_matches_numpy(sizes, activation):
    rng = np.random.default_rng(0)
    layers = [
        Layer(rng.normal(0, 0.3, (output_size, input_size)), rng.normal(size=output_size), activation)
        for input_size, output_size in itertools.pairwise(sizes)
    ]
    inputs = expected = rng.normal(size=(5, sizes[0]))
    for layer in layers:
        expected = expected @ layer.weight.T + layer.bias
        expected = np.tanh(expected) if activation == "tanh" else expected.clip(0)
    np.testing.assert_allclose(Network(layers, (sizes[0],)).compute_scores(inputs), expected, atol=1e-4)
