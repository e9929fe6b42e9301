"""The manager IDs, the `Manager` wrapper and their workers."""

import random

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.storage.sources import ZOO
from gym_asteroid_dodge.wrappers import Manager
from tests.dodge.reference import Dodge
from tests.dodge.test_rules import NO_ROCKS, SEEDS, SETTINGS, assert_close
from tests.helpers import MANAGER_IDS, assert_tree_equal, collect_random_steps


class DirectWorker:
    """Moves directly to the target, whose offset is at index 2 of its observation."""

    def predict(self, observations, deterministic):
        return 1 + np.sign(observations[:, 2]).astype(int), None


class GoalWorker:
    """The equivalent of `DirectWorker` for the Dict observation of the goal ID."""

    observation_space = gym.make("AsteroidDodgeGoal-v0").observation_space

    def predict(self, observations, deterministic):
        assert {key: values[0] for key, values in observations.items()} in self.observation_space
        return 1 + np.sign(observations["desired_goal"][:, 0] - observations["achieved_goal"][:, 0]).astype(int)


def select_reach_features(full_observations):
    return full_observations[:, [0, 65, 66]]


def assert_same_trajectories(envs):
    expected, *others = [(env.reset(seed=0), collect_random_steps(env, 30)) for env in envs]
    for trajectory in others:
        assert_tree_equal(trajectory, expected)


@given(SETTINGS, SEEDS, st.integers(1, 20), st.sampled_from([1.0, 0.9]), st.booleans(), st.booleans())
def test_manager_matches_reference(settings, seed, interval, gamma, mask, use_wrapper):
    arguments = {"worker": DirectWorker(), "interval": interval, "gamma": gamma, "mask": mask}
    if use_wrapper:
        env = Manager(gym.make("AsteroidDodge-v0", **settings), **arguments)
    else:
        env = gym.make("AsteroidDodgeCompactManager-v0", **settings, **arguments)
    reference, rng = Dodge(seed, interval=interval, has_manager=True, **settings), random.Random(seed)
    reference.reset()
    observation, info = env.reset(seed=seed)
    for _ in range(30):
        action_mask = reference.get_action_mask() if mask else [1] * 12
        assert_close(observation, reference.observe_manager())
        assert info["action_mask"].dtype == np.int8
        assert info["action_mask"].tolist() == action_mask == env.get_wrapper_attr("action_masks")().tolist()
        action = rng.randrange(12)
        observation, reward, terminated, _, info = env.step(action)

        legal_lanes = [lane for lane in range(12) if action_mask[lane]]
        reference.set_subgoal(min(legal_lanes, key=lambda lane: abs(lane - action)), interval)
        option_return, steps, collided = 0, 0, False
        while steps < interval and not collided:
            rewards, collided = reference.step(1 + np.sign(reference.get_lane_position(reference.target) - reference.x))
            option_return += gamma**steps * rewards["base"]
            steps += 1
        assert (reward, terminated) == (pytest.approx(option_return), collided)
        assert (info["executed_action"], info["steps"]) == (reference.target, steps)
        if collided:
            reference.reset()
            observation, info = env.reset()


@pytest.mark.parametrize("interval", [1, 7, 16])
def test_time_limit_counts_environment_steps(interval):
    for env in (
        gym.make("AsteroidDodgeReachManager-v0", interval=interval, **NO_ROCKS),
        Manager(gym.make("AsteroidDodge-v0", **NO_ROCKS), DirectWorker(), interval=interval),
    ):
        env.reset(seed=0)
        steps, truncated = 0, False
        while not truncated:
            *_, truncated, info = env.step(5)
            steps += info["steps"]
        assert steps == 2000
        with pytest.raises(gym.error.ResetNeeded):
            env.step(5)


@pytest.mark.parametrize("name", ["Reach", "Full", "Compact"])
def test_bundled_worker_sources_are_equivalent(name):
    run_directory = ZOO / "dqn" / f"AsteroidDodge{name}Worker-v0_1"
    agent_name = f"hrl-{name.lower()}"
    sources = [
        None,
        run_directory,
        str(run_directory / "policy.safetensors"),
        run_directory / f"AsteroidDodge{name}Worker-v0.zip",
        agent_name,
        load_agent(agent_name),
    ]
    envs = [gym.make(f"AsteroidDodge{name}Manager-v0", worker=source) for source in sources]
    assert_same_trajectories([*envs, Manager(gym.make("AsteroidDodge-v0"), run_directory, name.lower())])


def test_constructor_rejects_invalid_worker(tmp_path):
    (tmp_path / "junk.safetensors").write_bytes(b"junk")
    (tmp_path / "model.zip").write_bytes(b"junk")
    for worker, error, message in [
        (tmp_path / "absent", FileNotFoundError, "does not exist"),
        (tmp_path / "absent.safetensors", FileNotFoundError, "absent"),
        (tmp_path / "junk.safetensors", ValueError, "corrupt"),
        (tmp_path / "model.zip", ValueError, "save_agent"),
        ("hrl-reach", ValueError, r"shape \(6,\), but worker_observation='compact' has shape \(15,\)"),
        (load_agent("planner"), ValueError, r"shape \(65,\)"),
        (42, TypeError, "predict"),
    ]:
        with pytest.raises(error, match=message):
            gym.make("AsteroidDodgeCompactManager-v0", worker=worker)


def test_invalid_worker_action_raises_before_stepping():
    class InvalidWorker:
        def predict(self, observations, deterministic):
            return np.full(len(observations), 7)

    env = gym.make("AsteroidDodgeCompactManager-v0", worker=InvalidWorker())
    env.reset(seed=0)
    with pytest.raises(ValueError, match="the worker's actions"):
        env.step(0)
    assert env.unwrapped.get_state()["t"] == 0


def test_worker_observation_accepts_function():
    assert_same_trajectories(
        [
            gym.make("AsteroidDodgeReachManager-v0", worker=DirectWorker()),
            gym.make("AsteroidDodgeReachManager-v0", worker=DirectWorker(), worker_observation=select_reach_features),
            Manager(gym.make("AsteroidDodge-v0"), DirectWorker(), select_reach_features),
        ]
    )


@pytest.mark.parametrize("env_id", MANAGER_IDS)
def test_desired_goal_is_manager_lane(env_id):
    workers = {"reach": DirectWorker(), "goal": GoalWorker()}
    assert_same_trajectories([gym.make(env_id, worker=workers[name], worker_observation=name) for name in workers])


def test_desired_goal_is_manager_wrapper_lane():
    workers = {"reach": DirectWorker(), "goal": GoalWorker()}
    assert_same_trajectories([Manager(gym.make("AsteroidDodge-v0"), workers[name], name) for name in workers])


def test_constructor_rejects_invalid_worker_observation():
    for arguments, message in [
        ({"worker": GoalWorker()}, "pass worker_observation='goal'"),
        ({"worker": GoalWorker(), "worker_observation": select_reach_features}, "pass worker_observation='goal'"),
        ({"worker": "hrl-reach", "worker_observation": "goal"}, r"\(6,\), but worker_observation='goal' has shape"),
        ({"worker_observation": "goal"}, "no bundled worker"),
        ({"worker_observation": select_reach_features}, "no bundled worker"),
        (
            {"worker_observation": select_reach_features, "worker": "hrl-reach"},
            r"\(6,\), but the output of worker_observation has shape \(3,\)",
        ),
        ({"worker_observation": np.ravel, "worker": DirectWorker()}, "a row for each"),
        ({"worker_observation": "pixels", "worker": DirectWorker()}, "'landing'"),
        ({"worker_observation": "landing", "worker": "tuned", "landing_steps": 3}, "shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            gym.make("AsteroidDodgeReachManager-v0", **arguments)
    with pytest.raises(TypeError, match="unexpected keyword argument 'landing_steps'"):
        gym.make("AsteroidDodgeReachManager-v0", landing_steps=3)


@pytest.mark.parametrize(("agent", "view_name"), [("tuned", "landing"), ("flat", "flat")])
def test_stored_worker_keeps_its_view_params(agent, view_name):
    env_kwargs = {"worker": agent, "worker_observation": view_name, "max_paddle_steps": 300}
    as_worker = evaluate(lambda _: 0, 4, env_id="AsteroidDodgeCompactManager-v0", env_kwargs=env_kwargs).episodes
    standalone = evaluate(agent, 4, env_kwargs={"max_episode_steps": 300}).episodes
    assert as_worker["reward"] == pytest.approx(standalone["reward"])  # these workers do not observe the subgoal


@pytest.mark.parametrize(("name", "settings"), [("Reach", {}), ("Compact", {"subgoal_bonus": 0.04})])
def test_reward_view_matches_worker_env(name, settings):
    envs = gym.make_vec(f"AsteroidDodge{name}Manager-v0", 1)
    worker_env = gym.make(f"AsteroidDodge{name}Worker-v0", **settings)
    reward_view, rewards = envs.frozen_worker.make_reward_view(), []

    def check_step(observations, actions, stepped_mask):
        reward, terminated = envs.engine.observe(reward_view)[0]
        rewards.append(reward)
        assert (reward, terminated) == worker_env.step(actions[0])[1:3]

    envs.reset(seed=0)
    worker_env.reset(seed=0)
    envs.step_callback = check_step
    for preferred_lane in (5, 11, 2):
        action_mask = envs.action_masks()[0]
        lane = preferred_lane if action_mask[preferred_lane] else action_mask.argmax()
        worker_env.unwrapped.set_subgoal(lane)
        if envs.step([lane])[2][0]:
            break
    assert len(set(rewards)) > 3
