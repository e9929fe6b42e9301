"""Compare the compiled DQN with Stable-Baselines3's."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.algorithms.dqn import ACTION, OBSERVATION, REWARD, TERMINATED, make_update_function
from gym_asteroid_dodge.algorithms.dqn_rollouts import DQNTrainer, TrainableWorker
from gym_asteroid_dodge.algorithms.dqn_settings import get_dqn_settings
from gym_asteroid_dodge.core.game import make_task
from gym_asteroid_dodge.core.rng import get_validation_seed
from gym_asteroid_dodge.nn.dense import unpack_layers
from gym_asteroid_dodge.publishing import export
from gym_asteroid_dodge.registration import IDS
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.training import train
from gym_asteroid_dodge.training.recipes import TrainOverrides, plan_runs
from tests.helpers import requires_train_extra

SEED, TRAINING_MODULE = 5_000_000, "gym_asteroid_dodge.training."
NO_LEARNING = {"learning_starts": 10**9}


def make_trainer(agent, hyperparams, total_steps=10_000, **settings):
    """Return a trainer and the job of `agent`'s last component. A manager gets the bundled worker."""
    key = "manager_hyperparams" if agent.startswith("hrl") else "hyperparams"
    job = plan_runs(agent, 0, TrainOverrides(fast=True, settings=settings, **{key: hyperparams}))[-1].job
    task = make_task(job.env_id, job.env_kwargs)
    worker = task.game.hierarchy.load_worker(task, None) if task.has_worker else None
    return DQNTrainer(task, get_dqn_settings(job), total_steps, IDS[job.env_id].step_limit, SEED, worker), job


def get_transitions(trainer):
    rows = trainer.dqn.replay.rows[: trainer.dqn.replay.added_count[0]]
    observations, next_observations = np.split(rows[:, OBSERVATION:], 2, axis=1)
    return observations, rows[:, ACTION].astype(int), rows[:, REWARD], next_observations, rows[:, TERMINATED]


@requires_train_extra
@pytest.mark.parametrize(
    ("agent", "overrides"),
    [
        ("worker-compact", {}),
        ("hrl-compact", {}),
        ("worker-compact", {"max_grad_norm": 0.05, "learning_rate": "lin_0.002", "tau": 0.5, "gamma": 0.9}),
        ("hrl-compact", {"policy_kwargs": "dict(net_arch=[100, 8])", "replay_buffer_class": None}),
    ],
    ids=["unmasked", "masked", "clipping-schedule-polyak", "custom-net-masked-actions"],
)
def test_updates_match_sb3(agent, overrides):
    import torch
    from stable_baselines3 import DQN
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.type_aliases import ReplayBufferSamples

    from gym_asteroid_dodge.sb3.conversion import convert_network, load_q_network_weights
    from gym_asteroid_dodge.training import MaskedDQNPolicy, make_sb3_env

    overrides = (
        overrides
        | {"target_update_interval": 60}
        | ({"replay_buffer_kwargs": None} if "policy_kwargs" in overrides else {})
    )
    trainer, job = make_trainer(agent, overrides | NO_LEARNING)
    trainer.learn(2_000, np.inf)
    initial_policy, stored, settings = trainer.to_policy(), get_transitions(trainer), get_dqn_settings(job)
    stored[2][::7] *= 30  # so that errors reach the linear part of the Huber loss
    initial_lr, final_lr = settings.learning_rates
    model = DQN(
        MaskedDQNPolicy if job.env_id.endswith("Manager-v0") else "MlpPolicy",
        make_sb3_env(job.env_id),
        lambda remaining: final_lr + remaining * (initial_lr - final_lr),
        policy_kwargs={"net_arch": settings.policy_kwargs.net_arch},
        **settings.model_dump(include={"gamma", "tau", "max_grad_norm", "target_update_interval"}),
        buffer_size=1,
    )
    load_q_network_weights(model, initial_policy).set_logger(Logger(None, []))

    def sample_same_batch(size, env):
        observations, actions, rewards, next_observations, terminated = (
            torch.tensor(part[trainer.dqn.batch]) for part in stored
        )
        return ReplayBufferSamples(
            observations, actions[:, None], next_observations, terminated[:, None], rewards[:, None]
        )

    model.replay_buffer.sample = sample_same_batch
    trainer.dqn.params["vector_steps"] = trainer.dqn.params["learning_starts"] = 0
    for step in range(1, 401):
        make_update_function(trainer.dqn)(step, step / 500)
        model._update_current_progress_remaining(step, 500)
        model._on_step()
        if step % 4 == 0:
            model.train(1, settings.batch_size)
    assert trainer.dqn.params["updates"] == 100 and stored[4].any()
    for actual, expected, initial in zip(
        trainer.to_policy().arrays, convert_network(model.policy).arrays, initial_policy.arrays, strict=True
    ):
        assert abs(actual - expected).max() < 1e-4 < 1e-2 < abs(actual - initial).max()
    assert (
        abs(unpack_layers(trainer.dqn.target)[1].weight - model.q_net_target.q_net[2].weight.detach().numpy()).max()
        < 1e-4
    )


@requires_train_extra
@pytest.mark.parametrize("agent", ["worker-compact", "hrl-compact"])
def test_replay_buffer_matches_sb3(agent):
    from gym_asteroid_dodge.training import CollisionReplayBuffer, make_sb3_env

    settings = {"max_paddle_steps": 100, "gamma": 0.9} if agent == "hrl-compact" else {"spawn_interval": 100}
    trainer, job = make_trainer(agent, NO_LEARNING, **settings)
    trainer.learn(6_000 if agent == "worker-compact" else 600, np.inf)
    actual, env = get_transitions(trainer), make_sb3_env(job.env_id, seed=SEED, **job.env_kwargs)
    buffer, observations = CollisionReplayBuffer(10_000, env.observation_space, env.action_space), env.reset()
    truncations = env_steps = 0
    while buffer.pos < len(actual[0]):
        action = actual[1][buffer.pos, None]
        next_observations, rewards, dones, (info,) = env.step(action)
        assert info.get("executed_action", action) == action  # a manager stores only lanes that are legal
        buffer.add(
            observations, info.get("terminal_observation", next_observations[0])[None], action, rewards, dones, [info]
        )
        observations, truncations = next_observations, truncations + info["TimeLimit.truncated"]
        env_steps += info.get("steps", 1)
    expected = buffer.observations, buffer.actions[..., 0], buffer.rewards, buffer.next_observations, buffer.dones
    for actual_column, expected_column in zip(actual, expected, strict=True):
        assert np.array_equal(actual_column, expected_column[: buffer.pos, 0])
    assert truncations and actual[4].any() and trainer.counts["env_steps"] == env_steps


def test_epsilon_decays_linearly():
    schedule = {"exploration_initial_eps": 0.9, "exploration_final_eps": 0.3, "exploration_fraction": 0.5}
    frozen_weights = {"learning_rate": 0, "batch_size": 1, "replay_buffer_kwargs": "dict(copies=1)"}
    trainer, _ = make_trainer("worker-compact", schedule | frozen_weights, total_steps=40_000)
    trainer.learn(40_000, np.inf)
    observations, actions, *_ = get_transitions(trainer)
    explored = (actions != trainer.to_policy().act(observations)).reshape(4, -1).mean(axis=1) * 3 / 2
    assert explored == pytest.approx([0.75, 0.45, 0.3, 0.3], abs=0.025)


@pytest.mark.parametrize(
    ("hyperparams", "message"),
    [
        ({"n_steps": 3}, "n_steps"),
        ({"normalize": True}, "normalize"),
        ({"learning_rate": "cos_0.1"}, "learning_rate"),
        ({"gamma": 1.5}, "gamma"),
        ({"train_freq": [1, "episode"]}, "train_freq"),
        ({"policy_kwargs": "dict(activation_fn=nn.Tanh)"}, "activation_fn"),
        ({"policy_kwargs": "dict(optimizer_kwargs=dict(eps=1e-5))"}, "eps"),
        ({"policy_kwargs": "dict("}, "policy_kwargs"),
        ({"policy_kwargs": "dict(net_arch=[64] * 2)"}, "net_arch"),
        ({"vec_env_wrapper": "CapReward"}, "CapReward does not begin with"),
        ({"callback": [{"gym_asteroid_dodge.training.BestCheckpoint": {"by": "lenght"}}]}, "lenght"),
        ({"replay_buffer_class": None}, "copies"),
        ({"vec_env_wrapper": "stable_baselines3.common.vec_env.VecCheckNan"}, "VecCheckNan"),
        ({"callback": ["gym_asteroid_dodge.training.Practice"]}, "Practice"),
        ({"policy": "gym_asteroid_dodge.training.MaskedDQNPolicy"}, "MlpPolicy"),
    ],
)
def test_unsupported_hyperparameter_is_named_in_error(hyperparams, message):
    with pytest.raises(ValueError, match=message):
        plan_runs("flat", 0, TrainOverrides(fast=True, hyperparams=hyperparams))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"hyperparams": {"policy_kwargs": "dict(optimizer_class=th.optim.RMSprop)"}}, "optimizer_class"),
        ({"manager_hyperparams": {"callback": None}}, "needs BestCheckpoint"),
        (
            {
                "manager_hyperparams": {"callback": [f"{TRAINING_MODULE}BestCheckpoint", f"{TRAINING_MODULE}Practice"]},
                "fast": True,
            },
            "Practice",
        ),
    ],
)
def test_joint_training_rejects_unsupported_entries(overrides, message):
    with pytest.raises(ValueError, match=message):
        plan_runs("hrl-compact", 0, TrainOverrides(joint=True, **overrides))


def test_joint_worker_transitions_match_between_managers():
    job = plan_runs("hrl-compact", 0, TrainOverrides(fast=True, manager_hyperparams=NO_LEARNING))[-1].job
    envs = gym.make_vec(job.env_id, 1, autoreset_mode="SameStep")
    compiled, stepped = TrainableWorker(envs.frozen_worker, 0), TrainableWorker(envs.frozen_worker, 0)
    compiled.epsilon, compiled.dqn.params["learning_starts"] = 0.0, 10**9
    trainer = DQNTrainer(envs.task, get_dqn_settings(job), 400, None, SEED, compiled)
    trainer.learn(400, np.inf)
    envs.step_callback = partial(stepped.record_transitions, envs.engine)
    envs.reset(seed=SEED)
    _, lanes, rewards, _, terminated = get_transitions(trainer)
    for lane in lanes[(terminated == 0) | (terminated.cumsum() % 10 == 1)]:  # each collision once
        envs.step([lane])
    assert np.array_equal(compiled.dqn.replay.rows, stepped.dqn.replay.rows)
    observations, _, worker_rewards, next_observations, collisions = get_transitions(compiled)
    assert collisions.sum() == terminated.sum() > 0 and (observations != next_observations).any(axis=1).all()
    bonuses = worker_rewards[(collisions == 0) | (collisions.cumsum() % 10 == 1)].sum() - rewards[terminated == 0].sum()
    bonuses -= rewards[terminated == 1].sum() / 10
    assert bonuses == pytest.approx(
        0.04 * next_observations[collisions == 0, 4].sum(), abs=0.01
    )  # the flag for being in region


def test_full_replay_buffer_samples_uniformly_and_clips_rewards():
    reward_clipping = [{f"{TRAINING_MODULE}CapReward": {"max_reward": 0.005}}]
    overrides = {"n_envs": 3, "buffer_size": 50, "batch_size": 5_000, "gradient_steps": -1, "learning_starts": 108}
    trainer, _ = make_trainer("worker-compact", overrides | {"vec_env_wrapper": reward_clipping})
    trainer.learn(120, np.inf)
    assert trainer.dqn.params["updates"] == 12 and trainer.dqn.replay.rows[:, REWARD].max() == np.float32(0.005)
    assert np.bincount(trainer.dqn.batch) == pytest.approx([100] * 50, abs=35)


def test_vectorized_recipe_learns(tmp_path):
    run = train("quick", tmp_path, seed=1, fast=True)
    assert evaluate(tmp_path).summary["length"] > 1_500 and run.manifest.training.steps == 200_064


@pytest.fixture(scope="module")
def hierarchy(tmp_path_factory):
    return train("hrl-compact", tmp_path_factory.mktemp("fast"), seed=1, fast=True, steps=36_000)


def test_run_keeps_best_checkpoint_and_is_reproducible(hierarchy, tmp_path):
    for run in hierarchy.components:
        curve, seed = run.curve(), get_validation_seed(run.manifest.job.env_id, 1)
        assert (
            evaluate(run.directory, 20, seed).summary["length"] == curve["score"][1:].max() > curve["score"][1:].min()
        )
    assert hierarchy.curve()["timesteps"].tolist() == [0, 1000, 2000, 3000]
    assert (
        hierarchy.manifest.training.command
        == "asteroid-dodge train hrl-compact --seed 1 --steps 36000 --fast --out FOLDER"
    )
    assert train("hrl-compact", tmp_path, seed=1, fast=True, steps=36_000).manifest.sha256 == hierarchy.manifest.sha256


@requires_train_extra
def test_run_converts_to_sb3_model_and_exports(hierarchy, tmp_path):
    from gym_asteroid_dodge.sb3.conversion import convert_network
    from gym_asteroid_dodge.training import load_model, save_agent

    for worker, run in zip((True, False), hierarchy.components, strict=True):
        model = load_model(hierarchy.directory, worker)
        assert all(map(np.array_equal, convert_network(model.policy).arrays, run.load_policy().arrays, strict=True))
        assert (model.batch_size, model.replay_buffer.copies) == (64, 10)
        assert model.learn(120).num_timesteps == 120
    save_agent(model, tmp_path / "further")
    assert Run.open(tmp_path / "further").worker.manifest == hierarchy.worker.manifest
    export(hierarchy.directory, tmp_path / "shared")
    exported = Run.open(tmp_path / "shared")
    assert all(run.checkpoint for run in exported.components) and not hierarchy.checkpoint
    assert load_agent(exported.directory).run.manifest == hierarchy.manifest
