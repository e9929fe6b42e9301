"""The Route's dynamics, settings, rendering and agents."""

import random
from collections import Counter
from itertools import pairwise, permutations

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from gym_asteroid_dodge import evaluate, load_agent
from tests.dodge.reference import Dodge
from tests.dodge.reference_route import Route, generate_route
from tests.dodge.test_rules import SEEDS
from tests.helpers import assert_tree_equal

ENV_ID, MANAGER_ID = "AsteroidDodgeRoute-v0", "AsteroidDodgeRouteManager-v0"
ROUTE_SETTINGS = st.fixed_dictionaries(
    {"stops": st.integers(1, 3) | st.integers(1, 12), "route_seed": st.integers(0, 2**63 - 1)},
    optional={"reward": st.just("stops"), "action_repeat": st.integers(1, 8), "route_distribution": st.just("uniform")},
)
# Low spawn rates, at which a policy that ignores rocks can complete a route.
DODGE_SETTINGS = st.fixed_dictionaries({"spawn_interval": st.integers(4, 200), "paddle_width": st.integers(1, 9)})
NO_ROCKS = {"spawn_interval": 10_000}


def get_action_toward(dodge, lane):
    return int(np.sign(dodge.get_lane_position(lane) - dodge.x)) + 1


def assert_observation_equal(actual, expected):
    np.testing.assert_allclose(actual, np.array(expected, float), rtol=0, atol=1e-7)


@pytest.mark.parametrize(
    ("env_id", "observe"), [(ENV_ID, Route.observe_flat), ("AsteroidDodgeRouteLanding-v0", Route.observe_landing)]
)
@hypothesis_settings(max_examples=15)
@given(settings=ROUTE_SETTINGS, dodge_settings=DODGE_SETTINGS, seed=SEEDS)
@example(settings={"stops": 12}, dodge_settings=NO_ROCKS, seed=0)
def test_transitions_and_observations_match_reference(env_id, observe, settings, dodge_settings, seed):
    env, reference = gym.make(env_id, **settings, **dodge_settings), Route(Dodge(seed, **dodge_settings), **settings)
    env.reset(seed=seed), reference.reset()
    assert env.unwrapped.route == reference.route
    rng, lane_error = random.Random(seed), 0
    for step in range(420):
        if step % 32 == 0 and seed:
            lane_error = rng.choice([0, 0, 0, 1, -1, 2, -2])
        action = get_action_toward(reference.dodge, reference.route[reference.leg] + lane_error)
        observation, reward, terminated, _, _ = env.step(action)
        assert (reward, terminated) == reference.step(action)
        assert_observation_equal(observation, observe(reference))
        assert observation in env.observation_space
        if terminated:
            env.reset(), reference.reset()
    if seed == 0 and dodge_settings == NO_ROCKS:  # the explicit example, which has no lane errors
        assert reference.routes == 1


class SubgoalFollower:
    def predict(self, observations, deterministic):
        return np.sign(observations[:, -2]).astype(int) + 1, None


@given(settings=ROUTE_SETTINGS, dodge_settings=DODGE_SETTINGS, seed=SEEDS, interval=st.integers(1, 40))
def test_manager_matches_reference(settings, dodge_settings, seed, interval):
    env = gym.make(MANAGER_ID, worker=SubgoalFollower(), interval=interval, **settings, **dodge_settings)
    reference = Route(Dodge(seed, **dodge_settings), **settings)
    env.reset(seed=seed), reference.reset()
    for _ in range(20):
        lane, end_step, expected_reward, collided = (
            reference.route[reference.leg],
            reference.dodge.t + interval,
            0,
            False,
        )
        while reference.dodge.t < end_step and not collided:
            reward, collided = reference.step(get_action_toward(reference.dodge, lane))
            expected_reward += reward
        observation, reward, terminated, _, info = env.step(lane)
        assert (reward, terminated, info["executed_action"], info["action_mask"].all()) == (
            expected_reward,
            collided,
            lane,
            True,
        )
        assert_observation_equal(observation, reference.observe_manager())
        if collided:
            break


def test_collision_on_check_step_terminates_without_counting_stop():
    env = gym.make(ENV_ID, stops=1).unwrapped
    env.reset(seed=0)
    state, rock = env.get_state() | {"t": 31, "paddle": 23}, {"col": 24, "row": 30, "drift": 0, "speed": 1}
    for rocks, expected, routes in (([], (1, False), 1), ([rock], (-1, True), 0)):
        env.set_state(state | {"rocks": rocks})
        assert env.step(1)[1:3] == expected and env.get_state()["routes"] == routes


def test_observations_do_not_reveal_future_stops():
    assert generate_route(2, 2)[1] != generate_route(2, 3)[1]
    first_env, second_env = (gym.make(ENV_ID, route_seed=seed, **NO_ROCKS) for seed in (2, 3))
    assert_tree_equal(first_env.reset(seed=0), second_env.reset(seed=0))
    for _ in range(63):
        assert_tree_equal(first_env.step(2), second_env.step(2))


def test_set_attr_changes_route_at_next_reset():
    envs = gym.make_vec(ENV_ID, 2)
    envs.reset(seed=0)
    envs.set_attr("stops", [2, 12])
    assert envs.get_attr("route") == (generate_route(7, 0),) * 2
    envs.reset()
    assert envs.get_attr("route") == (generate_route(2, 0), generate_route(12, 0))


@pytest.mark.parametrize(
    "setting",
    [
        *({"stops": stops} for stops in (0, 13, 2.5)),
        *({"route_seed": seed} for seed in (-1, 2**63, None)),
        *({"action_repeat": 9}, {"paddle_width": 31}, {"reward": "shaped"}, {"show_route": "yes"}, {"mask": True}),
    ],
    ids=str,
)
def test_invalid_setting_raises_error_that_names_it(setting):
    for env_id in (ENV_ID, MANAGER_ID):
        is_unknown = env_id == ENV_ID and "mask" in setting
        with pytest.raises(TypeError if is_unknown else ValueError, match=next(iter(setting))):
            gym.make(env_id, **setting)


def test_set_state_restores_leg_and_rejects_invalid_progress():
    env, show_route_env = gym.make(ENV_ID).unwrapped, gym.make(ENV_ID, show_route=True).unwrapped
    env.reset(seed=0)
    state = env.get_state() | {"t": 500, "leg": 6, "routes": 1}
    assert_observation_equal(show_route_env.set_state(state)[-7:], [1, 0, 0, 0, 0, 0, 20 / 32])
    assert show_route_env.get_state() == state
    for change in ({"leg": 7}, {"leg": -1}, {"routes": 16}):
        with pytest.raises(ValueError, match=next(iter(change))):
            env.set_state(state | change)
    with pytest.raises(ValueError, match="route_seed"):
        gym.make(ENV_ID, route_seed=1).unwrapped.set_state(state)


@pytest.mark.parametrize("mode", ["rgb_array", "ansi"])
def test_render_shows_leg_and_shows_route_only_with_show_route(mode):
    def render_state(state, **settings):
        env = gym.make(ENV_ID, render_mode=mode, **settings).unwrapped
        env.reset(seed=0)
        env.set_state(env.get_state() | {"t": 64} | state)
        return np.asarray(env.render()).tobytes()

    assert render_state({}) == render_state({}, route_seed=3) != render_state({"leg": 1})
    assert render_state({}) != render_state({}, show_route=True) != render_state({}, show_route=True, route_seed=3)


@pytest.mark.parametrize(("stops", "route_seed"), [(2, 0), (7, 1), (12, 2)])
def test_planner_completes_maximum_route_count(stops, route_seed):
    episodes = evaluate(load_agent("route-planner", stops=stops, route_seed=route_seed), 20).episodes
    assert set(episodes["routes"]) == set(episodes["reward"]) == {2000 // (32 * stops)}


def test_planner_skips_stop_to_avoid_collision():
    env = gym.make(ENV_ID, stops=1).unwrapped
    env.reset(seed=0)
    rocks = [{"col": col, "row": 25, "drift": 0, "speed": 1} for col in (21, 24, 27, 30)]
    observation = env.set_state(env.get_state() | {"t": 26, "paddle": 22, "rocks": rocks})
    agent = load_agent("route-planner")
    for _ in range(6):
        observation, reward, terminated, _, _ = env.step(agent.predict(observation)[0])
        assert (reward, terminated) == (0, False)


def test_predict_rejects_invalid_leg_or_clock():
    agent, observation = load_agent("hrl-route"), gym.make(ENV_ID).reset(seed=0)[0]
    for changes in ({65: 0}, {66: 1}, {65: 0, 72: 1}, {65: 0.5}, {77: 1}, {77: -0.5}, {77: np.nan}):
        invalid_observation = observation.copy()
        invalid_observation[list(changes)] = list(changes.values())
        with pytest.raises(ValueError, match="observation is impossible"):
            agent.predict(invalid_observation)


def test_hierarchical_agent_completes_only_its_training_route():
    assert evaluate("hrl-route", 20).summary["routes"] > 7
    assert evaluate(load_agent("hrl-route", route_seed=1), 20).summary["routes"] < 1


@pytest.mark.parametrize("action_repeat", [2, 3])
def test_planner_accounts_for_action_repeat(action_repeat):
    agent = load_agent("route-planner", action_repeat=action_repeat, max_episode_steps=2_000 // action_repeat)
    assert evaluate(agent, 20).summary["routes"] > 7


def test_uniform_routes_have_no_pattern():
    env = gym.make(ENV_ID, route_distribution="uniform", stops=12).unwrapped
    transitions = Counter()
    for env.route_seed in range(500):
        transitions.update(pairwise((4, *env.route)))
    assert set(transitions) == set(permutations((1, 4, 7, 10), 2))
    for (lane, _), count in transitions.items():
        assert count / sum(n for (start, _), n in transitions.items() if start == lane) == pytest.approx(
            1 / 3, abs=0.04
        )


def test_state_without_route_distribution_is_alternating():
    env, uniform_env = (gym.make(ENV_ID, route_distribution=name).unwrapped for name in ("alternating", "uniform"))
    expected, _ = env.reset(seed=0)
    state = env.get_state()
    del state["settings"]["route_distribution"]  # as version 0.2 saved it
    assert_tree_equal(env.set_state(state), expected)
    with pytest.raises(ValueError, match="settings must match"):
        uniform_env.set_state(state)
