"""The native `VecEnv`."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers import NormalizeObservation, TransformObservation, TransformReward, vector

from gym_asteroid_dodge.core.rng import TEST_SEED_COUNT
from tests.helpers import MANAGER_IDS, assert_tree_equal, parametrize_env_id

pytest.importorskip("sb3_contrib")

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from gym_asteroid_dodge.training import load_model, make_sb3_env, native_batch
from tests.sb3.helpers import DODGE_ID, LANDING_ID


def assert_rollouts_equal(native_env, dummy_env):
    """Compare random steps until at least 12 episodes have ended, including a terminated and a truncated one."""
    observations = native_env.reset(), dummy_env.reset()
    assert_tree_equal(*observations)
    truncated_flags = []
    for actions in np.random.default_rng(0).integers(native_env.action_space.n, size=(150, native_env.num_envs)):
        actual, expected = native_env.step(actions), dummy_env.step(actions)
        for info in (*actual[3], *expected[3]):
            if "episode" in info:
                info["episode"] = {"r": round(info["episode"]["r"] + 1e-9, 4), "l": info["episode"]["l"]}
        assert_tree_equal(actual, expected)
        truncated_flags += [info["TimeLimit.truncated"] for info in actual[3] if "episode" in info]
        if len(truncated_flags) >= 12 and len(set(truncated_flags)) == 2:
            break
    assert set(truncated_flags) == {True, False}


@parametrize_env_id
@pytest.mark.filterwarnings("error")
def test_sb3_env_checker_passes_without_warnings(env_id):
    env = gym.make(env_id)
    # The checker calls compute_reward, which no wrapper forwards.
    check_env(env.unwrapped if "Goal" in env_id else env, skip_render_check=False)


@parametrize_env_id
def test_native_vec_env_matches_dummy_vec_env(env_id):
    settings = {"action_repeat": 4} if "Breakout" in env_id else {"spawn_interval": 2}
    settings |= {"max_paddle_steps": 60} if env_id in MANAGER_IDS else {"max_episode_steps": 34}
    dummy_env = make_vec_env(lambda: gym.make(env_id, **settings), 6, seed=3)
    assert_rollouts_equal(make_sb3_env(env_id, 6, seed=3, **settings), dummy_env)


def test_vector_wrappers_match_single_env_wrappers():
    def transform_observations(observations):
        return observations[..., :5] / 2

    space, settings = gym.spaces.Box(-1, 1, (5,)), {"max_episode_steps": 34, "spawn_interval": 2}
    wrappers = [
        lambda envs: vector.TransformObservation(envs, transform_observations, single_observation_space=space),
        lambda envs: vector.TransformReward(envs, np.sign),
    ]
    native_env = make_sb3_env(DODGE_ID, 6, 3, wrappers, **settings)
    dummy_env = make_vec_env(
        lambda: gym.make(DODGE_ID, **settings),
        6,
        seed=3,
        wrapper_class=lambda env: TransformReward(TransformObservation(env, transform_observations, space), np.sign),
    )
    assert native_env.observation_space == space
    assert_rollouts_equal(native_env, dummy_env)
    native_env.set_attr("func", np.zeros_like)  # sets it on the outermost wrapper that has this attribute
    assert not native_env.step(np.ones(6, int))[1].any()


def test_make_sb3_env_rejects_single_env_wrapper():
    with pytest.raises(TypeError, match="must be Gymnasium vector wrappers, got FlattenObservation"):
        make_sb3_env(DODGE_ID, wrappers=[gym.wrappers.FlattenObservation])


def test_stateful_vector_wrappers_keep_state_across_masked_resets():
    wrappers = [vector.RecordEpisodeStatistics, lambda envs: vector.NormalizeReward(vector.NormalizeObservation(envs))]
    env = make_sb3_env(DODGE_ID, 16, 0, wrappers)
    env.reset()
    observations, _, dones, infos = zip(*(env.step(np.ones(16, int)) for _ in range(300)), strict=True)
    assert abs(np.array(observations)[150:, :, 2].mean()) < 0.3
    assert env.get_attr("accumulated_reward")[0][~dones[-1]].all()
    lengths = [info["episode"]["l"] for step_infos in infos for info in step_infos if "episode" in info]
    assert lengths[-20:] == list(env.get_attr("length_queue")[0])[-20:]


def test_normalizing_wrappers_count_every_transition_and_observation():
    env = make_sb3_env(LANDING_ID, 4, 0, [vector.NormalizeObservation, vector.NormalizeReward], max_episode_steps=5)
    env.reset()
    for _ in range(20):
        env.step(np.ones(4, int))
    assert round(env.get_attr("return_rms")[0].count) == 4 * 20
    assert round(env.get_attr("obs_rms")[0].count) == 4 * (1 + 20 + 4)
    assert not env.get_attr("accumulated_reward")[0].any()


def test_set_attr_changes_selected_sub_environments():
    env = make_sb3_env(DODGE_ID, 4, 0)
    env.set_attr("paddle_width", 9, indices=[1, -1])
    env.set_attr("label", "custom", indices=2)
    assert env.get_attr("paddle_width") == [3, 9, 3, 9]
    assert env.get_attr("label", 2) == ["custom"]
    assert (env.reset()[:, 0] * [29, 23, 29, 23]).round().tolist() == [14, 11, 14, 11]


def test_out_of_range_indices_are_rejected():
    env = make_sb3_env(DODGE_ID, 4, 0)
    with pytest.raises(IndexError):
        env.env_method("step", 1, indices=[4])
    with pytest.raises(IndexError):
        env.get_attr("render_mode", [4])
    with pytest.raises(IndexError):
        env.set_attr("max_rocks", 1, indices=[0, -5])
    assert env.get_attr("max_rocks") == [12] * 4


def test_set_options_applies_to_next_reset_only():
    class RecordOptions(VectorWrapper):
        def reset(self, *, seed=None, options=None):
            received_options.append(options)
            return self.env.reset(seed=seed, options=options)

    received_options, env = [], make_sb3_env(LANDING_ID, 2, wrappers=[RecordOptions])
    for options in ({"level": 3}, [{"level": 4}] * 2):
        env.set_options(options)
        env.reset()
    env.reset()
    assert received_options == [{"level": 3}, {"level": 4}, None]
    with pytest.raises(ValueError, match="2 equal ones"):
        env.set_options([{"level": 1}, {"level": 2}])


@pytest.mark.parametrize(
    "make_model",
    [
        pytest.param(lambda: PPO("MlpPolicy", make_sb3_env(LANDING_ID, 2), seed=0), id="model seed"),
        pytest.param(lambda: PPO("MlpPolicy", VecNormalize(make_sb3_env(LANDING_ID, 2)), seed=999_999), id="wrapped"),
        pytest.param(lambda: PPO("MlpPolicy", make_sb3_env(LANDING_ID, 2, seed=0)), id="env seed"),
        pytest.param(lambda: load_model("flat", seed=1), id="loaded"),
    ],
)
def test_models_never_train_on_test_seeds(make_model):
    class StopTraining(BaseCallback):
        def _on_step(self):
            return False

    seeds, repeated_seeds = (
        make_model().learn(1, callback=StopTraining()).env.get_attr("np_random_seed") for _ in range(2)
    )
    assert seeds == repeated_seeds
    assert min(seeds) > TEST_SEED_COUNT


def test_native_batch_validates_arguments():
    def make_dummy_env(**options):
        return make_vec_env(LANDING_ID, 2, env_kwargs={"render_mode": None}, **options)

    assert native_batch(make_dummy_env(), games_per_env=8).num_envs == 16
    for keyword in ("games_per_evn", "num_envs"):
        with pytest.raises(TypeError, match=keyword):
            native_batch(make_dummy_env(), **{keyword: 8})
    with pytest.raises(ValueError, match="games_per_env=8 needs"):
        native_batch(make_dummy_env(wrapper_class=NormalizeObservation), games_per_env=8)
