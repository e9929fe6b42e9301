"""The gymnax environment: equivalence with the vector environment, purity and input validation."""

import copy
import pickle
from itertools import product

import gymnasium as gym
import numpy as np
import pytest

from tests.helpers import run_python

pytest.importorskip("jax")
import jax
import jax.numpy as jnp

from gym_asteroid_dodge.jax import make
from tests.jax.helpers import JAX_IDS, KEY, assert_matches_vector_env, on_cpu, run_rollout


@pytest.mark.parametrize("env_id", JAX_IDS)
def test_rollout_matches_vector_env(env_id):
    assert_matches_vector_env(env_id, max_episode_steps=125 if "Breakout" in env_id else 36)


def test_host_callback_matches_vector_env(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *arguments, cpu, default: default(*arguments))
    assert_matches_vector_env("AsteroidDodgeLanding-v0", max_episode_steps=36, speeds=(2, 3), landing_reach=7)
    env, _ = make("AsteroidDodge-v0")
    with pytest.raises(Exception, match="state must be an unmodified result"):
        jax.block_until_ready(env.get_obs(jax.tree.map(jnp.zeros_like, env.reset(KEY)[1])))


def test_step_does_not_call_python():
    env, _ = make("AsteroidDodge-v0")
    program = env.step.lower(env, KEY, env.reset(KEY)[1], 1).as_text()
    assert "gym_asteroid_dodge_step" in program and "callback" not in program


def test_step_is_pure_with_and_without_jit():
    env, params = make("AsteroidDodge-v0", spawn_interval=1)
    _, state = env.reset(KEY, params)
    state_copy = jax.tree.map(np.array, state)
    results = [env.step(jax.random.key(key), state, 2, params) for key in (1, 2)]
    with jax.disable_jit():
        results.append(env.step(KEY, state, np.uint8(2)))
    results.append(pickle.loads(pickle.dumps(copy.deepcopy(env))).step(KEY, state, 2))
    for result in results[1:]:
        jax.tree.map(np.testing.assert_array_equal, result, results[0])
    jax.tree.map(np.testing.assert_array_equal, state, state_copy)
    observation, next_state, *_ = results[0]
    assert observation[4] > 0 and np.array_equal(env.get_obs(next_state), observation)
    jax.tree.map(np.testing.assert_array_equal, env.step_env(KEY, state, 2, params)[:2], (observation, next_state))


def test_step_env_leaves_terminated_state_unchanged():
    env, params = make("AsteroidDodge-v0", spawn_interval=1)
    step_env, state, terminated = jax.jit(env.step_env), env.reset(KEY)[1], False
    while not terminated:
        assert not env.is_terminated(state, params) and env.discount(state, params) == 1
        observation, state, _, terminated, _ = step_env(KEY, state, 1, params)
    next_observation, next_state, reward, terminated, _ = step_env(KEY, state, 2, params)
    assert reward == 0 and terminated
    assert env.is_terminated(state, params) and env.is_terminal(state, params) and env.discount(state, params) == 0
    assert np.array_equal(next_observation, observation) and np.array_equal(next_state.words, state.words)


def test_nested_vmap_over_keys_and_time_limits():
    env, params = make("PaddleBreakout-v0")

    def reset_and_step(key, time_limit):
        observation, state = env.reset(key, params)
        return observation, env.step(key, state, 1, params.replace(max_steps_in_episode=time_limit))[4]

    observations, truncated = jax.vmap(jax.vmap(reset_and_step, (0, None)), (None, 0))(
        jax.random.split(KEY, 3), jnp.array([1, 2])
    )
    assert np.array_equal(*observations) and len(np.unique(observations[0], axis=0)) == 3
    assert truncated.tolist() == [[True] * 3, [False] * 3]


def test_step_clips_out_of_range_actions():
    env, params = make("AsteroidDodge-v0")
    _, (observations, *_) = run_rollout(env, params, jnp.array([[-(2**31), 0, 2**31 - 1, 2, 1]]))
    assert (observations[0, :, 0] * 29).round().tolist() == [13, 13, 15, 15, 14]


def test_step_rejects_invalid_actions_and_states():
    env, params = make("AsteroidDodge-v0")
    _, state = env.reset(KEY, params)
    for action in (1.0, jnp.ones(2, int), True):
        with pytest.raises(ValueError, match="action must be one integer"):
            env.step(KEY, state, action)
    with pytest.raises(ValueError, match="state must belong to one AsteroidDodge-v0 environment"):
        env.step(KEY, make("PaddleBreakout-v0")[0].reset(KEY)[1], 1)


@on_cpu
def test_every_method_rejects_modified_states():
    env, _ = make("AsteroidDodge-v0")
    state, second, third = (env.reset_to_seed(seed)[1] for seed in (1, 2, 3))
    calls = (
        lambda state: env.step(KEY, state, 1),
        lambda state: env.observe(state),
        lambda state: env.reseed(state, KEY),
        lambda state: env.set_subgoal(state, 1),
    )
    words = state.words
    modified = [0 * words, words ^ np.uint32(2**31), words[::-1], words + second.words - third.words]
    cases = [*product(calls, modified), *((calls[0], words.at[i].add(1)) for i in range(len(words)))]
    for call, words in cases:
        with pytest.raises(Exception, match="state must be an unmodified result"):
            jax.block_until_ready(call(state.replace(words=words)))


@pytest.mark.parametrize(
    ("env_id", "settings", "message"),
    [
        ("AsteroidDodgeReachManager-v0", {}, "must not have a manager"),
        ("AsteroidDodge-v0", {"paddle_width": 0}, "paddle_width must be"),
        ("AsteroidDodge-v0", {"max_episode_steps": 0}, "max_episode_steps"),
    ],
)
def test_make_rejects_unsupported_ids_and_settings(env_id, settings, message):
    with pytest.raises(ValueError, match=message):
        make(env_id, **settings)


@pytest.mark.parametrize("settings", [{"reward": "sparse"}, {"paddle_width": 5}, {"speeds": (1, 3)}])
@on_cpu
def test_step_rejects_state_with_other_settings(settings):
    _, state = make("AsteroidDodge-v0")[0].reset(KEY)
    with pytest.raises(Exception, match="from an environment with the same settings"):
        jax.block_until_ready(make("AsteroidDodge-v0", **settings)[0].step(KEY, state, 1))


@pytest.mark.parametrize("seed", [np.int64(2**32 + 5), 2**64 + 5, np.uint8(5), jnp.uint32(2**31 + 5)], ids=str)
def test_reset_to_seed_matches_gymnasium_for_any_seed(seed):
    expected, _ = gym.make("PaddleBreakout-v0").reset(seed=int(seed))
    assert np.array_equal(make("PaddleBreakout-v0")[0].reset_to_seed(seed)[0], expected)


def test_reset_to_seed_keeps_the_high_word_of_a_traced_seed():
    expected, _ = gym.make("PaddleBreakout-v0").reset(seed=2**32 + 5)
    with jax.enable_x64():
        assert np.array_equal(jax.jit(make("PaddleBreakout-v0")[0].reset_to_seed)(2**32 + 5)[0], expected)


@on_cpu
def test_reset_to_seed_rejects_negative_seeds():
    env, _ = make("PaddleBreakout-v0")
    with pytest.raises(ValueError, match="seed must be an integer of at least 0"):
        env.reset_to_seed(-1)
    with pytest.raises(Exception, match="got a negative traced value"):
        jax.block_until_ready(jax.vmap(env.reset_to_seed)(jnp.array([0, -1])))


def test_rollout_matches_vector_env_with_x64():
    with jax.enable_x64():
        assert_matches_vector_env("AsteroidDodge-v0", max_episode_steps=36)
        env, _ = make("AsteroidDodge-v0")
        state = env.reset(KEY)[1]
        assert np.array_equal(env.step(KEY, state, 2**32)[0], env.step(KEY, state, 2)[0])


def test_empty_batch_works():
    env, _ = make("AsteroidDodge-v0")
    assert jax.vmap(env.reset_to_seed)(jnp.arange(0))[0].shape == (0, 65)


def test_pmap_and_shard_map_match_vmap():
    script = """
import jax, numpy as np
from jax.sharding import PartitionSpec as P
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
from gym_asteroid_dodge.jax import make
env, params = make("AsteroidDodge-v0")

def run_episode(seed):
    state = env.reset_to_seed(seed)[1]
    return jax.lax.scan(lambda state, _: env.step(None, state, 2, params)[1::-1], state, length=50)[1]

seeds = np.arange(6, dtype=np.int32)
expected = jax.vmap(run_episode)(seeds)
mesh = jax.sharding.Mesh(jax.devices(), "envs")
sharded = jax.jit(jax.shard_map(jax.vmap(run_episode), mesh=mesh, in_specs=P("envs"), out_specs=P("envs")))(seeds)
mapped = jax.pmap(jax.vmap(run_episode))(seeds.reshape(2, 3))
print(len(sharded.devices()), np.array_equal(sharded, expected), np.array_equal(np.concatenate(mapped), expected))
"""
    assert run_python("-c", script).stdout == "2 True True\n"


def test_gymnax_wrappers_and_spaces_work():
    wrappers = pytest.importorskip("gymnax.wrappers")
    env, params = make("AsteroidDodge-v0", max_episode_steps=1)
    wrapped_env = wrappers.LogWrapper(wrappers.FlattenObservationWrapper(env))
    observation, state = wrapped_env.reset(KEY, params)
    assert wrapped_env.step(KEY, state, 1, params)[-1]["returned_episode_lengths"] == 1
    assert env.observation_space(params).contains(observation) and env.action_space(params).n == 3
    assert np.array_equal(env.observe(KEY, state.env_state, None, params), observation)
    assert np.array_equal(env.observe(key=KEY, state=state.env_state, action=None, params=params), observation)
    goal_env, _ = make("AsteroidDodgeGoal-v0")
    assert goal_env.observation_space(params).contains(goal_env.reset(KEY)[0])
    adapter = wrappers.GymnaxToGymWrapper(env, params, seed=0)
    assert adapter.reset()[0].shape == (65,) and adapter.step(1)[3]


def test_only_the_spaces_require_gymnax():
    script = """
import copy, sys
sys.modules["gymnax"] = sys.modules["flax"] = None
import jax
from gym_asteroid_dodge.jax import WithDone, make
env, params = make("AsteroidDodge-v0", max_episode_steps=1)
_, state = env.reset(key := jax.random.key(0), params)
print(copy.deepcopy(WithDone(env)).step(key, state, 1, params)[3])
env.action_space(params)
"""
    result = run_python("-c", script, check=False)
    assert result.stdout == "True\n" and "gymnax is not installed" in result.stderr


def test_missing_jax_reports_install_command():
    script = "import sys; sys.modules['jax'] = None; import gym_asteroid_dodge.jax"
    assert "gym-asteroid-dodge[jax]" in run_python("-c", script, check=False).stderr
