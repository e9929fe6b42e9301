"""PPO in JAX: its update beside SB3's, its returns at episode ends, and `train --fast`."""

import gymnasium as gym
import numpy as np
import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.algorithms.ppo_settings import PPOSettings
from gym_asteroid_dodge.algorithms.zoo_settings import remove_job_flags
from gym_asteroid_dodge.core import metering
from gym_asteroid_dodge.core.rng import get_training_seed
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.training import train
from gym_asteroid_dodge.training.recipes import TrainOverrides, get_trainable_agents, plan_runs
from tests.helpers import requires_train_extra, run_python

pytest.importorskip("optax")
import jax

from gym_asteroid_dodge.algorithms import ppo
from gym_asteroid_dodge.algorithms.ppo_envs import ManagerEnvs, make_native_envs

TRAINING_MODULE = "gym_asteroid_dodge.training."


def plan_job(agent, **hyperparams):
    job = plan_runs(agent, 0, TrainOverrides(fast=True, hyperparams=hyperparams))[0].job
    return job, PPOSettings(**remove_job_flags(job.hyperparams))


def extract_params(policy):
    """Return the weights of an SB3 policy in the layout of `ppo.Params`."""
    modules = {
        "encoder": [policy.features_extractor],
        "policy": [policy.mlp_extractor.policy_net, policy.action_net],
        "value": [policy.mlp_extractor.value_net, policy.value_net],
    }
    params = {}
    for name, parts in modules.items():
        arrays = [tensor.detach().numpy().copy() for part in parts for tensor in part.parameters()]
        weights = [weight.T if weight.ndim == 2 else weight.transpose(2, 3, 1, 0) for weight in arrays[::2]]
        params[name] = list(zip(weights, arrays[1::2], strict=True))
    return params


@requires_train_extra
@pytest.mark.parametrize(
    ("agent", "max_sparse_width", "hyperparams"),
    [
        ("quick-ppo", 64, {"clip_range": "lin_0.02", "learning_rate": 0.003}),
        ("deep-sets", 64, {"learning_rate": 0.001}),
        ("deep-sets", 0, {"normalize_advantage": False, "max_grad_norm": 100}),  # XLA's matrix products
        ("breakout-pixels", 64, {"vf_coef": 2}),
    ],
)
def test_update_matches_sb3(monkeypatch, agent, max_sparse_width, hyperparams):
    import torch
    from stable_baselines3.common.logger import Logger

    from gym_asteroid_dodge.sb3.conversion import convert_network, load_actor_weights
    from gym_asteroid_dodge.training import make_sb3_env
    from gym_asteroid_dodge.training.resuming import make_sb3_ppo

    job, settings = plan_job(agent, n_envs=1, n_steps=120, batch_size=50, n_epochs=3, **hyperparams)
    env = make_sb3_env(job.env_id, 1, **job.env_kwargs)
    with pytest.warns(UserWarning, match="truncated mini-batch"):
        model = make_sb3_ppo(settings, env)
    model.set_random_seed(0)
    model.policy.apply(lambda module: type(model.policy).init_weights(module, gain=1))
    model.set_logger(Logger(None, []))
    initial_params, permutation = extract_params(model.policy), np.random.default_rng(0).permutation(120)
    monkeypatch.setattr(np.random, "permutation", lambda size: permutation)
    monkeypatch.setattr(ppo, "shuffle_indices", lambda key, permutation: permutation)
    monkeypatch.setattr(ppo, "MAX_SPARSE_WIDTH", max_sparse_width)
    run_update = model.train
    monkeypatch.setattr(model, "train", lambda: None)
    model.learn(120)
    model._update_current_progress_remaining(1, 4)
    run_update()

    buffer, shape = model.rollout_buffer, env.observation_space.shape
    observations = np.moveaxis(buffer.observations, 1, -1).astype(env.observation_space.dtype)
    columns = (
        array.ravel() for array in (buffer.actions.astype(int), buffer.log_probs, buffer.advantages, buffer.returns)
    )
    optimizer_state = ppo.make_optimizer(settings).init(initial_params)
    state = ppo.TrainState(initial_params, optimizer_state, None, None, jax.random.key(0), permutation)
    with jax.default_device("cpu"):
        update = jax.jit(lambda state, batch: ppo.update_params(settings, state, batch, 0.25))
        params = update(state, ppo.Batch(observations, *columns))[0].params
    trees = params, extract_params(model.policy), initial_params
    for actual, expected, initial in zip(*map(jax.tree.leaves, trees), strict=True):
        assert abs(actual - expected).max() < 1e-4 < abs(initial - expected).max() / 5

    new_params = ppo.init_params(settings, shape, 3, np.random.default_rng(0))
    assert jax.tree.map(np.shape, new_params) == jax.tree.map(np.shape, params)
    policy, sb3_policy = ppo.to_policy(settings, params, shape), convert_network(model.policy)
    assert policy.compute_scores(observations) == pytest.approx(sb3_policy.compute_scores(observations), abs=1e-3)
    with torch.no_grad():
        for tensor in model.policy.parameters():
            tensor.zero_()
    exported = convert_network(load_actor_weights(model, policy).policy)
    assert exported.compute_scores(observations) == pytest.approx(policy.compute_scores(observations), abs=1e-4)


def test_shuffle_gives_distinct_permutations():
    permutation = jax.numpy.asarray(np.random.default_rng(0).permutation(1_000))
    first, second = (np.asarray(ppo.shuffle_indices(jax.random.key(seed), permutation)) for seed in (0, 1))
    assert sorted(first) == sorted(second) == list(range(1_000))
    assert len(set(first[:500]) & set(second[:500])) == pytest.approx(250, abs=40)


@pytest.mark.parametrize("is_manager", [False, True])
def test_rollout_bootstraps_at_truncation_but_not_at_termination(is_manager):
    reward_clipping = [{f"{TRAINING_MODULE}CapReward": {"max_reward": 0.02}}]
    settings = PPOSettings(n_envs=6, n_steps=90, gamma=0.9, gae_lambda=0.7, vec_env_wrapper=reward_clipping)
    env_id = "AsteroidDodgeReachManager-v0" if is_manager else "AsteroidDodge-v0"
    env_kwargs = {"max_paddle_steps": 70} if is_manager else {"max_episode_steps": 25, "spawn_interval": 1}
    seed = get_training_seed(env_id, 0)
    managers = ManagerEnvs(env_id, env_kwargs, 6, seed) if is_manager else None
    traced_envs = managers.traced if managers else make_native_envs(env_id, env_kwargs, 6, seed)
    params = ppo.init_params(
        settings, traced_envs.observations.shape[1:], traced_envs.action_count, np.random.default_rng(0)
    )
    state = ppo.TrainState(params, None, traced_envs.observations, traced_envs.states, jax.random.key(0), None)
    get_values = jax.jit(lambda observations: ppo.apply_networks(settings, params, observations)[1])
    with jax.default_matmul_precision("highest"):
        _, batch, episode_count = jax.jit(lambda state: ppo.collect_rollout(settings, traced_envs, state))(state)
        batch = jax.tree.map(lambda array: np.reshape(array, (90, 6, *array.shape[1:])), batch)

        envs, steps, env_steps = gym.make_vec(env_id, 6, autoreset_mode="SameStep", **env_kwargs), [], 0
        observations, _ = envs.reset(seed=seed)
        for expected_observations, actions in zip(batch.observations, batch.actions, strict=True):
            assert np.array_equal(observations, expected_observations)
            values = np.asarray(get_values(observations))
            observations, rewards, terminated, truncated, info = envs.step(np.asarray(actions))
            finals = np.array(
                [info["final_obs"][i] if done else observations[i] for i, done in enumerate(terminated | truncated)]
            )
            targets = np.minimum(rewards, 0.02) + 0.9 * np.where(terminated, 0, get_values(finals))
            steps.append((targets - values, values, terminated, truncated))
            env_steps += np.sum(info.get("steps", 0)) + np.sum(info.get("final_info", {}).get("steps", 0))
    errors, values, terminated, truncated = map(np.array, zip(*steps, strict=True))
    advantages = errors.copy()
    for t in reversed(range(89)):
        advantages[t] += 0.9 * 0.7 * ~(terminated[t] | truncated[t]) * advantages[t + 1]
    assert terminated.any() and (truncated & ~terminated).sum(axis=0).max() > 1
    assert episode_count == (terminated | truncated).sum() and (not managers or managers.env_steps == env_steps > 540)
    assert np.allclose(batch.advantages, advantages, atol=1e-5) and np.allclose(
        batch.returns, advantages + values, atol=1e-5
    )
    assert set(np.unique(batch.actions)) == set(range(traced_envs.action_count))


def test_every_bundled_recipe_is_accepted():
    agents = [name for name, recipes in get_trainable_agents().items() if recipes[0].startswith("ppo")]
    assert len(agents) > 8 and all(plan_runs(agent, 0, TrainOverrides(fast=True))[-1].is_compiled for agent in agents)


@pytest.mark.parametrize(
    ("hyperparams", "message"),
    [
        ({"target_kl": 0.01}, "target_kl: unknown key"),
        ({"normalize": True}, "normalize: unknown key"),
        ({"gae_lambda": 2}, "gae_lambda"),
        ({"policy": "CnnPolicy"}, "CnnPolicy requires SmallCNN"),
        ({"policy_kwargs": "dict(activation_fn=nn.GELU)"}, "activation_fn"),
        ({"policy_kwargs": "dict(ortho_init=False)"}, "ortho_init: unknown key"),
        ({"policy_kwargs": "dict(features_extractor_class=NatureCNN)"}, "features_extractor_class.*NatureCNN"),
        ({"policy_kwargs": "dict(features_extractor_kwargs=dict(slots=3))"}, "features_extractor_class"),
        ({"n_steps": 65_536}, "n_steps times the number of environments"),
        ({"callback": [f"{TRAINING_MODULE}BestCheckpoint", {f"{TRAINING_MODULE}Practice": {"rocks": 1}}]}, "rocks"),
    ],
)
def test_unsupported_hyperparameter_is_rejected_by_name(hyperparams, message):
    with pytest.raises(ValueError, match=f"the compiled ppo cannot run this recipe.*{message}"):
        plan_job("quick-ppo", **hyperparams)


def test_command_learns_without_pytorch_and_gymnax(tmp_path):
    script = (
        "import sys; sys.modules['torch'] = sys.modules['gymnax'] = None; import gym_asteroid_dodge.cli as c; c.main()"
    )
    run_python("-c", script, "train", "quick-ppo", "--fast", "--seed", 1, "--out", tmp_path)
    assert evaluate(tmp_path).summary["length"] > 1_900
    run = Run.open(tmp_path)
    assert run.manifest.job.env_kwargs == {"task": "landing", "reward": "sparse"}  # without those of `Practice`
    assert "optax" in run.manifest.training.versions
    assert (np.diff(run.curve()["games"]) > 0).all() and run.curve()["timesteps"][-1] == 600_064


def test_missing_jax_reports_install_command(tmp_path):
    script = "import sys; sys.modules['jax'] = None; import gym_asteroid_dodge.cli as c; c.main()"
    result = run_python("-c", script, "train", "quick-ppo", "--fast", "--out", tmp_path, check=False)
    assert 'pip install "gym-asteroid-dodge[jax]"' in result.stderr and not any(tmp_path.iterdir())


def test_divergence_is_an_error_and_saves_nothing(tmp_path):
    hyperparams = {"learning_rate": 1e6, "policy_kwargs": "dict(net_arch=[64, 64], activation_fn=nn.ReLU)"}
    with pytest.raises(FloatingPointError, match="ppo diverged, and was not saved"):
        train("quick-ppo", tmp_path, fast=True, steps=20_000, hyperparams=hyperparams)
    assert not any(tmp_path.iterdir())


@requires_train_extra
def test_hierarchy_is_metered_and_exports_to_sb3(tmp_path, monkeypatch):
    from gym_asteroid_dodge.publishing import export
    from gym_asteroid_dodge.training import load_model

    monkeypatch.setattr(metering, "_usage", metering.Usage())
    run = train("hrl-route", tmp_path / "run", fast=True, steps=16_384, manager_steps=2_048)
    env_steps = [component.curve()["paddle_steps"][-1] for component in run.components]
    assert metering.get_usage().env_steps == sum(env_steps) and 10 * 2_048 < env_steps[1] <= 16 * 2_048
    export(run.directory, tmp_path / "exported")
    model, observations = load_model(tmp_path / "exported"), np.eye(14, dtype=np.float32)
    assert (model.n_steps, model.batch_size, model.n_envs, model.num_timesteps) == (32, 256, 64, 2_048)
    assert np.array_equal(model.predict(observations, deterministic=True)[0], run.load_policy().act(observations))
    assert load_agent(tmp_path / "exported").run.worker.checkpoint
