"""The native vector environment, compared with Gymnasium's `SyncVectorEnv`."""

import copy
import os

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector

from gym_asteroid_dodge.core.kernels import MIN_BYTES_PER_THREAD, get_thread_count
from tests.core.helpers import clone_by_pickle, collect_vector_steps, make_native_and_sync, make_reset_env
from tests.helpers import MANAGER_IDS, assert_tree_equal, parametrize_env_id

VECTOR_WRAPPERS = {
    "NormalizeObservation": vector.NormalizeObservation,
    "NormalizeReward": vector.NormalizeReward,
    "FlattenObservation": vector.FlattenObservation,
    "DictInfoToList": vector.DictInfoToList,
    "ClipReward": lambda envs: vector.ClipReward(envs, -0.5, 0.5),
    "RescaleObservation": lambda envs: vector.RescaleObservation(envs, -2.0, 2.0),
    "DtypeObservation": lambda envs: vector.DtypeObservation(envs, np.float64),
}
parametrize_autoreset = pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
parametrize_default_id = pytest.mark.parametrize("env_id", ["AsteroidDodge-v0", "PaddleBreakout-v0"])


def get_short_episode_kwargs(env_id):
    """Return arguments with which random actions soon cause both termination and truncation."""
    if env_id in MANAGER_IDS:
        return {"max_paddle_steps": 45, "max_episode_steps": 12, "interval": 4, "spawn_interval": 2, "paddle_width": 7}
    if "Breakout" in env_id:
        return {"max_episode_steps": 33, "action_repeat": 4}
    return {"max_episode_steps": 45, "spawn_interval": 2}


def assert_same_steps(first, second, step_count):
    assert_tree_equal(collect_vector_steps(first, step_count), collect_vector_steps(second, step_count))


@parametrize_env_id
@pytest.mark.parametrize("mode", AutoresetMode)
def test_matches_sync_vector_env(env_id, mode):
    native, sync = make_native_and_sync(env_id, mode, **get_short_episode_kwargs(env_id))
    assert (native.observation_space, native.action_space) == (sync.observation_space, sync.action_space)
    assert_tree_equal(native.reset(seed=11), sync.reset(seed=11))
    termination_count = truncation_count = 0
    for step in range(140):
        (result,) = collect_vector_steps(native, 1, seed=step)
        assert_tree_equal([result], collect_vector_steps(sync, 1, seed=step))
        _, _, terminated, truncated, _ = result
        termination_count += terminated.sum()
        truncation_count += truncated.sum()
        dones = terminated | truncated
        if mode is AutoresetMode.DISABLED and dones.any():
            with pytest.raises(ResetNeeded):
                collect_vector_steps(native, 1)
            assert_tree_equal(native.reset(options={"reset_mask": dones}), sync.reset(options={"reset_mask": dones}))
        if step >= 60 and termination_count and truncation_count and not dones.any():
            break
    assert termination_count and truncation_count


def test_collision_at_time_limit_sets_both_flags():
    env = make_reset_env("AsteroidDodge-v0")
    episode_length = 1 + next(step for step in range(2000) if env.step(1)[2])
    envs = gym.make_vec("AsteroidDodge-v0", 1, max_episode_steps=episode_length)
    envs.reset(seed=0)
    for _ in range(episode_length):
        _, rewards, terminated, truncated, _ = envs.step([1])
    assert (rewards[0], terminated[0], truncated[0]) == (-1, True, True)


@pytest.mark.parametrize("seed", [[5, 2**70, 0, 9], 2**64 - 2, np.int32(3)], ids=["list", "overflow", "numpy"])
def test_seeding_matches_sync_vector_env(seed):
    native, sync = make_native_and_sync("AsteroidDodge-v0")
    native.reset(seed=seed)
    sync.reset(seed=seed if isinstance(seed, list) else int(seed))
    assert_same_steps(native, sync, 30)
    for envs in (native, sync):
        envs.reset(seed=[None, 1, None, None])
    assert_same_steps(native, sync, 30)


def test_np_random_seed_reproduces_episodes():
    envs = gym.make_vec("AsteroidDodge-v0", 4)
    envs.reset()
    vector_seed, sub_env_seeds = envs.np_random_seed, envs.get_attr("np_random_seed")
    expected = collect_vector_steps(envs, 90)
    for seed in (vector_seed, sub_env_seeds):
        envs.reset(seed=seed)
        assert_tree_equal(collect_vector_steps(envs, 90), expected)
    assert envs.np_random_seed == -1  # no single seed reproduces a list of seeds


def test_sub_env_np_random_matches_sync_vector_env():
    native, sync = make_native_and_sync("AsteroidDodge-v0")
    for envs in (native, sync):
        envs.reset(seed=5)
        assert envs.get_attr("np_random_seed") == (5, 6, 7, 8)
        envs.set_attr("np_random", [np.random.default_rng(seed) for seed in range(4)])
        envs.reset()
    assert_same_steps(native, sync, 90)


def test_unseeded_sub_envs_differ():
    distinct_observations = set()
    for _ in range(2):
        envs = gym.make_vec("AsteroidDodge-v0", 8)
        envs.reset()
        observations = collect_vector_steps(envs, 18)[-1][0]
        distinct_observations.update(observation.tobytes() for observation in observations)
    assert len(distinct_observations) == 16


@parametrize_env_id
def test_step_accepts_any_integer_array(env_id):
    envs = gym.make_vec(env_id, 3)
    envs.reset(seed=0)
    expected = envs.step([0, 1, 2])
    strided, big_endian, read_only = np.array([0, 9, 1, 9, 2])[::2], np.array([0, 1, 2], ">i8"), np.array([0, 1, 2])
    read_only.flags.writeable = False
    for actions in (np.uint8([0, 1, 2]), strided, big_endian, read_only):
        envs.reset(seed=0)
        assert_tree_equal(envs.step(actions), expected)


@parametrize_env_id
def test_invalid_step_raises_and_keeps_state(env_id):
    envs = gym.make_vec(env_id, 3)
    with pytest.raises(ResetNeeded):
        envs.step([0, 1, 2])
    envs.reset(seed=0)
    states = envs.call("get_state")
    invalid_values = [[0, 1, 12], [0, 1, -1], [0.5, 1, 1], [np.nan, 1, 1], np.uint64([0, 0, 2**63])]
    invalid_shapes = [[0, 1], [[0], [1], [2]], 1]
    for actions in invalid_values + invalid_shapes:
        with pytest.raises(ValueError, match=f"from 0 to {envs.single_action_space.n - 1}"):
            envs.step(actions)
    assert envs.call("get_state") == states


@parametrize_env_id
def test_clones_match_and_earlier_results_are_unchanged(env_id):
    envs = gym.make_vec(env_id, 3)
    envs.reset(seed=0)
    earlier_results = collect_vector_steps(envs, 20)
    snapshot = copy.deepcopy(earlier_results)
    clones = [copy.deepcopy(envs), clone_by_pickle(envs)]
    expected = collect_vector_steps(envs, 40)
    for clone in clones:
        assert_tree_equal(collect_vector_steps(clone, 40), expected)
    assert_tree_equal(earlier_results, snapshot)


@parametrize_env_id
@parametrize_autoreset
def test_copy_false_reuses_buffers(env_id, mode):
    def get_array(output):
        return next(iter(output.values())) if isinstance(output, dict) else output

    envs = gym.make_vec(env_id, 3, autoreset_mode=mode, max_episode_steps=5, copy=False)
    reference = gym.make_vec(env_id, 3, autoreset_mode=mode, max_episode_steps=5)
    reset_result = envs.reset(seed=0)
    assert_tree_equal(reset_result, reference.reset(seed=0))
    previous_outputs = reset_result[:1]
    for step in range(12):
        (result,) = collect_vector_steps(envs, 1, seed=step)
        assert_tree_equal([result], collect_vector_steps(reference, 1, seed=step))
        for output, previous_output in zip(result[:4], previous_outputs, strict=False):
            assert np.shares_memory(get_array(output), get_array(previous_output))
        previous_outputs = result[:4]


def test_reshaping_reused_buffer_does_not_affect_step():
    envs, reference = gym.make_vec("AsteroidDodge-v0", 3, copy=False), gym.make_vec("AsteroidDodge-v0", 3)
    envs.reset(seed=0)
    reference.reset(seed=0)
    observations = envs.step([0, 1, 2])[0]
    observations.resize(3 * 65, refcheck=False)
    reference.step([0, 1, 2])
    assert_tree_equal(envs.step([2, 2, 2])[0].reshape(3, 65), reference.step([2, 2, 2])[0])


@parametrize_env_id
def test_rejects_invalid_num_envs(env_id):
    for num_envs in (0, -1, 2.0, 10**10):
        with pytest.raises(ValueError, match="num_envs"):
            gym.make_vec(env_id, num_envs)


@parametrize_default_id
def test_results_are_independent_of_num_threads(env_id, force_threading):
    results = []
    for num_threads in (1, 2, 3, 200):
        envs = gym.make_vec(env_id, 101, num_threads=num_threads)
        envs.reset(seed=0)
        with pytest.raises(ValueError, match="got 3 at index 100"):
            envs.step([1] * 100 + [3])
        results.append(collect_vector_steps(envs, 60))
        assert_tree_equal(results[-1], results[0])


def test_thread_count_is_limited_by_data_size_and_cpu_count(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 4)
    assert [get_thread_count(8, factor * MIN_BYTES_PER_THREAD) for factor in (0, 1, 2, 100)] == [1, 1, 2, 4]


def test_call_and_get_attr_match_sync_vector_env():
    native, sync = make_native_and_sync("AsteroidDodgeCompactWorker-v0", render_mode="ansi")
    for envs in (native, sync):
        envs.reset(seed=0)
        collect_vector_steps(envs, 10)
        envs.call("set_subgoal", 3)
    assert native.call("get_state") == sync.call("get_state")
    assert native.get_attr("render_mode") == sync.get_attr("render_mode")
    assert native.render() == sync.render()


@pytest.mark.parametrize("wrapper_name", VECTOR_WRAPPERS)
@parametrize_default_id
def test_vector_wrapper_matches_sync_vector_env(env_id, wrapper_name):
    native, sync = map(VECTOR_WRAPPERS[wrapper_name], make_native_and_sync(env_id, max_episode_steps=30))
    assert_tree_equal(native.reset(seed=0), sync.reset(seed=0))
    assert_same_steps(native, sync, 70)


@parametrize_autoreset
def test_episode_statistics_match_sync_vector_env(mode):
    native, sync = map(vector.RecordEpisodeStatistics, make_native_and_sync("AsteroidDodge-v0", mode))
    for envs in (native, sync):
        envs.reset(seed=0)
        collect_vector_steps(envs, 300)
    assert len(native.return_queue) > 10
    assert (native.return_queue, native.length_queue) == (sync.return_queue, sync.length_queue)
