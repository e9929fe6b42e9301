"""The contract of every single environment."""

import copy
import hashlib
import json
import pickle
import random

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from gym_asteroid_dodge.core.game import make_task
from gym_asteroid_dodge.registration import IDS
from tests.core.helpers import clone_by_pickle, make_reset_env, serialize_rollout
from tests.helpers import MANAGER_IDS, ROOT, assert_tree_equal, collect_random_steps, parametrize_env_id

pytestmark = pytest.mark.filterwarnings("error")

INVALID_BREAKOUT_ARGUMENTS = {"action_repeat": [0], "action_repaet": [2], "features": ["nothing"]}
INVALID_DODGE_ARGUMENTS = {
    "padle_width": [5],
    "paddle_width": [32, 2.5],
    "max_rocks": [17, True],
    "spawn_interval": [0],
    "speeds": [[], [0], 2],
    "max_drift": [0.1, float("nan")],
    "reward": ["dense"],
    "interval": [0],
}


class ScriptedWorker:
    """A worker without weights, so that the managers' pinned trajectories do not depend on the zoo."""

    def predict(self, observations, deterministic):
        return (observations[:, 0] * 29 + observations[:, -3] * 16).round().astype(int) % 3, None


def list_arrays(observation):
    return list(observation.values()) if isinstance(observation, dict) else [observation]


def hash_trajectory(env_id):
    env_kwargs = {"worker": ScriptedWorker()} if env_id in MANAGER_IDS else {}
    env = make_reset_env(env_id, seed=7, **env_kwargs)
    digest = hashlib.sha256()
    for step in range(700):
        observation, reward, terminated, truncated, _ = env.step(step * step // 7 % env.action_space.n)
        for array in list_arrays(observation):
            digest.update(array.tobytes())
        digest.update(f"{reward:.9f}{terminated}".encode())
        if terminated or truncated:
            env.reset()
    return digest.hexdigest()[:16]


@parametrize_env_id
def test_check_env_passes_without_warnings(env_id):
    check_env(gym.make(env_id).unwrapped)


@parametrize_env_id
def test_trajectory_matches_pinned_hash(env_id):
    """A change that fails this test requires a new version of the ID."""
    assert hash_trajectory(env_id) == json.loads((ROOT / "tests/data/trajectories.json").read_text())[env_id]


@parametrize_env_id
def test_reset_accepts_only_non_negative_integer_seeds(env_id):
    def serialize(seed):
        return serialize_rollout(gym.make(env_id), seed, 100 if "RouteLanding" in env_id else 30)

    rollouts = [serialize(seed) for seed in (0, 1, 2**63, 2**64, 10**40, None, None)]
    assert len(set(rollouts)) == len(rollouts)
    assert serialize(np.uint8(1)) == serialize(np.int64(1)) == rollouts[1]
    for seed in (-1, 1.5, "1"):
        with pytest.raises(ValueError, match="seed"):
            make_reset_env(env_id, seed)


@parametrize_env_id
def test_np_random_seed_reproduces_episodes(env_id):
    env = gym.make(env_id)
    assert serialize_rollout(env, None, 30) == serialize_rollout(env, env.np_random_seed, 30)
    env = gym.make(env_id)
    seed_before_reset = env.np_random_seed
    assert serialize_rollout(env, None, 30) == serialize_rollout(gym.make(env_id), seed_before_reset, 30)


@parametrize_env_id
def test_assigning_np_random_reseeds(env_id):
    used_env, rollouts = make_reset_env(env_id), []
    for seed, env in ((7, used_env), (7, gym.make(env_id)), (8, used_env)):
        env.np_random = generator = np.random.default_rng(seed)
        rollouts.append(serialize_rollout(env, None, 30))
        assert env.np_random is generator and env.np_random_seed == -1
    assert rollouts[0] == rollouts[1] != rollouts[2]


@parametrize_env_id
def test_reset_and_step_return_same_info_keys(env_id):
    env = gym.make(env_id)
    assert env.reset(seed=0)[1].keys() == env.step(0)[4].keys()


@parametrize_env_id
def test_global_rng_state_is_unchanged(env_id):
    expected = random.getstate(), pickle.dumps(np.random.get_state())
    collect_random_steps(make_reset_env(env_id, seed=None), 20)
    assert (random.getstate(), pickle.dumps(np.random.get_state())) == expected


@parametrize_env_id
def test_results_do_not_alias_internal_state(env_id):
    env, originals, snapshots = make_reset_env(env_id), [], []
    for seed in range(40):
        originals.append(collect_random_steps(env, 1, seed))
        snapshots.append(copy.deepcopy(originals[-1]))
    assert_tree_equal(originals, snapshots)  # later steps do not modify results

    env = make_reset_env(env_id)
    for seed, expected in enumerate(snapshots):
        results = collect_random_steps(env, 1, seed)
        assert_tree_equal(results, expected)  # modified results do not affect later steps
        for observation, *_, info in results:
            for value in [*list_arrays(observation), *info.values()]:
                if isinstance(value, np.ndarray):
                    value[...] = 7


@parametrize_env_id
def test_step_accepts_numpy_integers(env_id):
    expected = make_reset_env(env_id).step(2)
    for action in (np.int8(2), np.uint64(2), np.array(2)):
        assert_tree_equal(make_reset_env(env_id).step(action), expected)


@parametrize_env_id
def test_invalid_action_raises_and_keeps_state(env_id):
    env = make_reset_env(env_id)
    state, max_action = env.unwrapped.get_state(), env.action_space.n - 1
    for action in (-1, max_action + 1, 2**70, 0.5, float("nan"), None, "1", [1], np.array([1, 1])):
        with pytest.raises(ValueError, match=f"from 0 to {max_action}"):
            env.step(action)
    assert env.unwrapped.get_state() == state


@parametrize_env_id
def test_call_order_is_enforced(env_id):
    env = gym.make(env_id, render_mode="rgb_array")
    for call in (lambda: env.step(1), env.render, env.unwrapped.get_state):
        with pytest.raises(ResetNeeded):
            call()
    env.reset(seed=0)
    terminated = truncated = False
    while not (terminated or truncated):
        _, _, terminated, truncated, _ = env.step(0)
    with pytest.raises(ResetNeeded):
        env.step(1)
    env.close()
    env.close()  # closing is idempotent


@parametrize_env_id
@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_invalid_argument_error_names_argument(env_id, make):
    invalid_arguments = INVALID_BREAKOUT_ARGUMENTS if "Breakout" in env_id else INVALID_DODGE_ARGUMENTS
    for name, values in invalid_arguments.items():
        expected_error = ValueError if name in make_task(env_id).arguments else TypeError
        for value in values:
            with pytest.raises(expected_error, match=name.rstrip("s")):
                make(env_id, **{name: value})


@pytest.mark.parametrize("env_id", [env_id for env_id in IDS if "Dodge" in env_id])
def test_extreme_settings_keep_observations_in_space(env_id):
    dense = {"spawn_interval": 1, "max_rocks": 16, "speeds": [1, 31], "max_drift": 31}
    max_width = 29 if "Route" in env_id else 31
    for settings in ({**dense, "paddle_width": 1}, {**dense, "paddle_width": max_width}, {"max_drift": 0}):
        env = make_reset_env(env_id, **settings)
        assert all(result[0] in env.observation_space for result in collect_random_steps(env, 100))


@parametrize_env_id
@pytest.mark.parametrize("clone", [copy.deepcopy, clone_by_pickle])
def test_clone_is_identical_and_independent(env_id, clone):
    env = clone(gym.make(env_id, render_mode="human"))
    env.reset(seed=1)  # opens a window, which cloning must omit
    env.unwrapped._window.close()
    collect_random_steps(env, 25)
    cloned_env = clone(env)
    cloned_env.unwrapped._window.close()
    assert_tree_equal(collect_random_steps(cloned_env, 80, seed=1), collect_random_steps(env, 80, seed=1))


@parametrize_env_id
def test_set_state_reproduces_future_steps(env_id):
    env, other_env = make_reset_env(env_id).unwrapped, gym.make(env_id).unwrapped
    observation = collect_random_steps(env, 25)[-1][0]
    state = json.loads(json.dumps(env.get_state()))
    expected = collect_random_steps(env, 200)
    assert_tree_equal(other_env.set_state(state), observation)
    assert_tree_equal(collect_random_steps(other_env, 200), expected)
    assert_tree_equal(other_env.set_state(state, seed=99), observation)
    assert pickle.dumps(collect_random_steps(other_env, 200)) != pickle.dumps(expected)


def test_pixel_observation_is_centered_on_paddle():
    env = make_reset_env("AsteroidDodgePixels-v0").unwrapped
    rock = {"col": 7.25, "row": 20, "drift": 0.0, "speed": 2}
    image = env.set_state(env.get_state() | {"paddle": 2, "rocks": [rock]})[..., 0]
    assert image[33, 15:20].tolist() == [0, 255, 255, 255, 0]
    assert image[22, 21:23].tolist() == [192, 63]  # 4.25 columns right of the paddle's center, which is column 17
    assert image[20, 21] == 72 and image[0, 9:15].tolist() == [0, 64, 64, 64, 64, 0]
