"""`Agent.predict`: batches, recurrent states and input validation."""

import copy
import itertools
import pickle

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge import load_agent
from gym_asteroid_dodge.storage.sources import get_bundled_agents, resolve_agent_directory
from tests.helpers import assert_tree_equal, collect_random_steps

TRAINED_AGENTS = [name for name, entry in get_bundled_agents().items() if "run" in entry]


def get_initial_observation(env_id="AsteroidDodge-v0"):
    return gym.make(env_id).reset(seed=0)[0]


def collect_observations(**env_kwargs):
    env = gym.make("AsteroidDodge-v0", **env_kwargs)
    env.reset(seed=0)
    return np.array([result[0] for result in collect_random_steps(env, 30)])


@pytest.mark.parametrize("name", [*TRAINED_AGENTS, "planner"])
def test_batched_predict_matches_single_predict_across_episodes_and_pickling(name):
    agent, num_envs = load_agent(name), 3
    envs = gym.make_vec(agent.env_id, num_envs, autoreset_mode="SameStep", max_episode_steps=45)
    observations, _ = envs.reset(seed=0)
    batch_state, single_states, episode_starts = None, [None] * num_envs, np.ones(num_envs, bool)
    for step in range(80):
        actions, batch_state = agent.predict(observations, batch_state, episode_starts)
        for index in range(num_envs):
            state = None if episode_starts[index] else single_states[index]
            action, single_states[index] = agent.predict(observations[index], state)
            assert action == actions[index] and action in envs.single_action_space
        observations, _, terminated, truncated, _ = envs.step(actions)
        episode_starts = terminated | truncated
        if step == 60:
            agent = pickle.loads(pickle.dumps(agent))


def test_predict_does_not_modify_input_state():
    agent, observation = load_agent("hrl-compact"), get_initial_observation()
    _, state = agent.predict(observation)
    expected = copy.deepcopy(state)
    assert agent.predict(observation, state)[1][0]["t"] == 1
    assert state[0] == expected[0]


@pytest.mark.parametrize(
    ("env_id", "stateful_sources", "stateless_sources"),
    [
        (
            "AsteroidDodge-v0",
            ["random", "hrl-reach", "hrl-compact", resolve_agent_directory("hrl-compact") / "worker"],
            ["flat", "planner"],
        ),
        ("PaddleBreakout-v0", ["breakout-random", "breakout-sarsa", "breakout-tuned"], []),
    ],
)
def test_predict_accepts_only_state_of_same_agent(env_id, stateful_sources, stateless_sources):
    observation = get_initial_observation(env_id)
    agents = {source: load_agent(source) for source in stateful_sources + stateless_sources}
    states = {source: load_agent(source).predict(observation)[1] for source in stateful_sources}
    for agent_source, state_source in itertools.product(agents, states):
        if agent_source == state_source:
            agents[agent_source].predict(observation, states[state_source])
        else:
            with pytest.raises(ValueError, match="state must be"):
                agents[agent_source].predict(observation, states[state_source])


def test_predict_rejects_malformed_state():
    with pytest.raises(ValueError, match="state must be"):
        load_agent("hrl-full").predict(np.zeros(65), state=(np.zeros(3),))


@pytest.mark.parametrize("name", get_bundled_agents())
def test_predict_rejects_invalid_observations(name):
    agent = load_agent(name)
    shape = agent.observation_space.shape
    for observation in (np.zeros(7), np.zeros((2, 2, *shape)), np.full(shape, np.nan), np.zeros((0, *shape)), "text"):
        with pytest.raises(ValueError, match="observation"):
            agent.predict(observation)


def test_predict_rejects_rescaled_observations():
    image, vector = get_initial_observation("AsteroidDodgePixels-v0"), get_initial_observation()
    agents = {name: load_agent(name) for name in ("pixels", "planner", "tuned")}
    assert agents["pixels"].predict(image.astype(float))[0] == agents["pixels"].predict(image)[0]
    for name, observation in [
        ("pixels", image / 255),
        ("pixels", image - 128.0),
        ("planner", vector / 3),
        ("tuned", vector * 3),
    ]:
        with pytest.raises(ValueError, match="observation"):
            agents[name].predict(observation)


@pytest.mark.parametrize("name", ["planner", "tuned", "hrl-compact"])
@pytest.mark.parametrize("env_kwargs", [{"speeds": [1, 2, 3]}, {"max_drift": 0.5}, {"paddle_width": 7}])
def test_predict_rejects_observations_from_other_settings(name, env_kwargs):
    observations = collect_observations(**env_kwargs)
    load_agent(name, **env_kwargs).predict(observations)
    with pytest.raises(ValueError, match="pass the environment's settings"):
        load_agent(name).predict(observations)


def test_policy_on_default_observation_is_independent_of_settings():
    observations = collect_observations(paddle_width=7)
    expected = load_agent("flat", paddle_width=7).predict(observations)
    assert_tree_equal(load_agent("flat").predict(observations), expected)
