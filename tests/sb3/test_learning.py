"""Training with SB3 and TorchRL, including this package's replay buffer, masked policy and `load_model`."""

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge import evaluate
from gym_asteroid_dodge.storage.sources import resolve_agent_directory
from tests.helpers import assert_tree_equal

pytest.importorskip("sb3_contrib")

import torch
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecFrameStack

from gym_asteroid_dodge.training import (
    BestCheckpoint,
    CollisionReplayBuffer,
    MaskedDQNPolicy,
    load_model,
    make_sb3_env,
    save_agent,
)
from tests.sb3.helpers import LANDING_ID, MANAGER_ID, make_model

GOAL_ID, WORKER_ID = "AsteroidDodgeGoal-v0", "AsteroidDodgeCompactWorker-v0"
DQN_KWARGS = {"train_freq": 1, "batch_size": 128, "gamma": 0.8, "learning_rate": 3e-3, "seed": 0}


def test_collision_replay_buffer_duplicates_only_collisions():
    buffer = CollisionReplayBuffer(20, gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(3), n_envs=3)
    observations, actions = np.float32([[0], [1], [2]]), np.array([2, 1, 0])
    infos = [{}, {}, {"TimeLimit.truncated": True}]
    buffer.add(observations, observations + 3, actions, np.array([0.1, -1, 0.2]), np.array([False, True, True]), infos)
    assert buffer.size() == 12
    assert buffer.observations[:12].ravel().tolist() == [0, *[1] * 10, 2]
    assert buffer.dones[:12].ravel().tolist() == [0, *[1] * 10, 0]
    for _ in range(3):
        buffer.add(observations, observations + 3, actions, np.zeros(3), np.zeros(3, bool), infos)
    sample = buffer.sample(200)
    assert (buffer.size(), buffer.pos) == (20, 1)
    assert (sample.next_observations == sample.observations + 3).all()
    assert (sample.actions == 2 - sample.observations).all()


@pytest.mark.parametrize(("observation", "mask_offset"), [("engineered", 24), ("flat", 65)])
def test_masked_dqn_never_stores_or_selects_invalid_action(observation, mask_offset):
    env = make_sb3_env(MANAGER_ID, 16, spawn_interval=2, manager_observation=observation)
    model = DQN(
        MaskedDQNPolicy,
        env,
        replay_buffer_class=CollisionReplayBuffer,
        buffer_size=9000,
        exploration_fraction=1,
        seed=0,
    )
    buffer = model.learn(1200).replay_buffer
    rows = np.arange(buffer.size())
    masks = buffer.observations[rows, 0, mask_offset : mask_offset + 12]
    assert masks.mean() < 0.9
    assert masks[rows, buffer.actions[rows, 0, 0]].all()
    next_observations = torch.as_tensor(buffer.next_observations[rows, 0])
    for network in (model.q_net, model.q_net_target):
        greedy_actions = network(next_observations).argmax(dim=1)
        assert next_observations[rows, mask_offset + greedy_actions].all()
    assert all(parameter.isfinite().all() for parameter in model.policy.parameters())


def test_masked_policy_infers_mask_offset_and_loads_legacy_weights():
    flat_model, engineered_model = (
        DQN(
            MaskedDQNPolicy,
            VecFrameStack(make_sb3_env(MANAGER_ID, manager_observation=name), frame_count),
            buffer_size=1,
        )
        for name, frame_count in (("flat", 6), ("engineered", 11))  # both stacks have the same size
    )
    assert (flat_model.q_net.mask_at, engineered_model.q_net.mask_at) == (450, 444)
    flat_model.set_parameters(engineered_model.get_parameters())  # version 0.2 built this network for both
    inputs = flat_model.policy.obs_to_tensor(flat_model.env.reset())[0]
    assert flat_model.q_net(inputs).tolist() == engineered_model.q_net(inputs).tolist()


def test_best_checkpoint_uses_current_interval_and_initial_dynamics(capsys):
    class Curriculum(BaseCallback):
        def _on_training_start(self):
            self.training_env.set_attr("max_rocks", 2)

        def _on_step(self):
            self.training_env.set_attr("interval", 4)
            return True

    env = make_sb3_env(MANAGER_ID)
    env.set_attr("paddle_width", 5)
    make_model(env).learn(8, callback=[Curriculum(), BestCheckpoint(episodes=1)])
    assert capsys.readouterr().out.endswith("on paddle_width=5, interval=4\n")


def test_bundled_worker_can_be_fine_tuned_and_saved(tmp_path):
    model = load_model("hrl-compact", worker=True, num_envs=2)
    expected = evaluate(resolve_agent_directory("hrl-compact") / "worker", 3).episodes["length"]
    assert_tree_equal(evaluate(model, 3, env_id=WORKER_ID).episodes["length"], expected)
    save_agent(model.learn(300), tmp_path / "worker", WORKER_ID)
    envs = [gym.make(MANAGER_ID, worker=worker) for worker in (model, tmp_path / "worker")]
    assert_tree_equal(*[(env.reset(seed=0), env.step(3), env.step(9)) for env in envs])


def test_load_model_seed_selects_training_seeds():
    envs = [load_model(resolve_agent_directory("flat"), seed=seed).env for seed in (1, 2)]
    for env in envs:
        env.reset()
    assert envs[0].get_attr("np_random_seed")[0] != envs[1].get_attr("np_random_seed")[0]


def test_load_model_rejects_missing_worker_and_hub_repository():
    with pytest.raises(ValueError, match="has no worker"):
        load_model("flat", worker=True)
    with pytest.raises(FileNotFoundError, match="can run code"):
        load_model("owner/agent")


def test_hindsight_replay_learns_to_reach_goal():
    model = DQN(
        "MultiInputPolicy",
        make_sb3_env(GOAL_ID, 16, max_episode_steps=30),
        replay_buffer_class=HerReplayBuffer,
        buffer_size=20_000,
        learning_starts=600,
        target_update_interval=320,
        exploration_fraction=0.8,
        **DQN_KWARGS,
    ).learn(12_000)
    assert evaluate(model, 100, env_id=GOAL_ID).summary["in_region"] > 0.5  # the "stay" baseline scores 0.25


def test_qrdqn_learns_on_native_vec_env():
    env = make_sb3_env(LANDING_ID, 64, reward="sparse", spawn_interval=2)
    model = QRDQN(
        "MlpPolicy",
        env,
        buffer_size=50_000,
        target_update_interval=1280,
        policy_kwargs={"n_quantiles": 5},
        **DQN_KWARGS,
    ).learn(40_000)
    assert evaluate(model, env_id=LANDING_ID).summary["length"] > 200


@pytest.mark.parametrize("env_id", [LANDING_ID, GOAL_ID, MANAGER_ID, "PaddleBreakoutPixels-v0"])
def test_torchrl_wraps_single_and_vector_envs(env_id):
    torchrl_envs = pytest.importorskip("torchrl.envs")
    settings = {"action_repeat": 4} if "Breakout" in env_id else {"spawn_interval": 1, "paddle_width": 9}
    envs = [gym.make(env_id, **settings)]
    if env_id != GOAL_ID:  # TorchRL supports no vector environment with Dict observations, not even SyncVectorEnv
        envs.append(gym.make_vec(env_id, 3, autoreset_mode="SameStep", **settings))
    for env in envs:
        wrapped_env = torchrl_envs.GymWrapper(env, categorical_action_encoding=True)
        wrapped_env.set_seed(0)
        torch.manual_seed(0)
        rollout = wrapped_env.rollout(80, break_when_any_done=False)
        assert rollout["next", "terminated"].any()
        assert rollout["next", "reward"].min() < 0
