"""`load_model`, which loads a stored agent as an SB3 model for further training."""

import tempfile
from pathlib import Path
from typing import Any

from stable_baselines3 import DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from gym_asteroid_dodge.algorithms.dqn_settings import get_dqn_settings
from gym_asteroid_dodge.algorithms.ppo_settings import DeepSetKwargs, PPOSettings
from gym_asteroid_dodge.algorithms.zoo_settings import (
    ZooSettings,
    get_schedule_range,
    is_linear_schedule,
    remove_job_flags,
)
from gym_asteroid_dodge.core.checks import to_builtin
from gym_asteroid_dodge.core.metering import record_usage
from gym_asteroid_dodge.core.rng import get_training_seed
from gym_asteroid_dodge.models.extractors import DeepSet, SmallCNN
from gym_asteroid_dodge.sb3.checkpoints import ZooRun, load_zip, make_linear_schedule, save_zip
from gym_asteroid_dodge.sb3.conversion import load_actor_weights, load_q_network_weights
from gym_asteroid_dodge.sb3.vec_env import make_sb3_env
from gym_asteroid_dodge.storage.recipe import parse_entries
from gym_asteroid_dodge.storage.runs import BEST_MODEL, Run
from gym_asteroid_dodge.storage.sb3_zip import read_attributes
from gym_asteroid_dodge.storage.sources import StrPath, resolve_agent_directory
from gym_asteroid_dodge.training.callbacks import apply_training_settings
from gym_asteroid_dodge.training.policies import MaskedDQNPolicy
from gym_asteroid_dodge.training.recipes import needs_sb3_checkpoint
from gym_asteroid_dodge.training.replay import CollisionReplayBuffer


def load_model(agent: StrPath, worker: bool = False, num_envs: int | None = None, **kwargs: Any) -> BaseAlgorithm:
    """Return the SB3 model of a stored agent, with its training environment attached, ready for `learn`.

    An SB3 zip contains pickles, which can run code, so this function never downloads one.

    Args:
        agent: A bundled agent's name, an agent's directory, or a zip in such a directory.
        worker: If True, return the worker of a hierarchy instead of its manager.
        num_envs: The number of sub-environments. The default is the number that the model was trained with.
        **kwargs: Passed to SB3's `load`. A `seed` selects a block of training seeds.

    Examples:
        >>> from gym_asteroid_dodge.training import load_model
        >>> model = load_model("hrl-compact", worker=True).learn(100)
    """
    path = Path(agent).expanduser()
    if "/" in str(agent) and not path.exists():
        raise FileNotFoundError(f"{agent} does not exist. A zip can run code, so load_model does not download one")
    is_zip = path.suffix == ".zip" and path.is_file()
    run = Run.open(resolve_agent_directory(path.parent if is_zip else agent))
    if worker:
        if run.worker is None:
            raise ValueError(f"worker=True requires a hierarchy, but {agent} has no worker")
        run = run.worker
    record_usage(loaded_agents={run.manifest.sha256})
    with tempfile.TemporaryDirectory() as temporary_directory:
        checkpoint = path if is_zip and not worker else run.checkpoint
        if checkpoint is None and needs_sb3_checkpoint(run):
            checkpoint = copy_with_checkpoints(run, Path(temporary_directory)).checkpoint
        if checkpoint is None:
            raise ValueError(f"{agent} has no SB3 checkpoint")
        env = _make_training_env(run, read_attributes(checkpoint)["n_envs"] if num_envs is None else num_envs)
        model = load_zip(checkpoint, env, **to_builtin(kwargs))
    # SB3 has seeded the environment with the model's seed, which may be a test seed.
    job = run.manifest.job
    seed = job.seed if model.seed is None else model.seed
    env.seed(get_training_seed(f"{job.env_id} after {run.manifest.sha256}", seed))
    return model


def copy_with_checkpoints(run: Run, directory: Path) -> Run:
    """Copy `run` to `directory`, adding an SB3 zip to each component that was trained with `--fast`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        temporary_run = run.copy_to(Path(temporary_directory))
        for component in filter(needs_sb3_checkpoint, temporary_run.components):
            model = (_to_sb3_ppo if component.manifest.job.algo == "ppo" else _to_sb3_dqn)(component)
            model.num_timesteps = component.manifest.training.steps
            save_zip(model, component.directory / BEST_MODEL)
        return temporary_run.copy_to(directory)


def _to_sb3_dqn(run: Run) -> DQN:
    """Return an SB3 DQN with the hyperparameters and weights of a compiled DQN's `run`, and a new optimizer."""
    settings = get_dqn_settings(run.manifest.job)
    kwargs = _to_sb3_kwargs(settings)
    del kwargs["policy_kwargs"]["activation_fn"]  # ReLU is the default
    if settings.policy != "MlpPolicy":
        kwargs["policy"] = MaskedDQNPolicy
    if settings.collision_copies:
        kwargs["replay_buffer_class"] = CollisionReplayBuffer
    else:
        del kwargs["replay_buffer_kwargs"]
    model = DQN(env=_make_training_env(run, settings.num_envs), device="cpu", **kwargs)
    return load_q_network_weights(model, run.load_policy())  # type: ignore[arg-type]


def _to_sb3_ppo(run: Run) -> PPO:
    """Return an SB3 PPO with the hyperparameters and policy of `run`, and a new value network and optimizer."""
    settings = PPOSettings(**remove_job_flags(run.manifest.job.hyperparams))
    return load_actor_weights(make_sb3_ppo(settings, _make_training_env(run, settings.num_envs)), run.load_policy())


def make_sb3_ppo(settings: PPOSettings, env: VecEnv) -> PPO:
    kwargs = _to_sb3_kwargs(settings)
    policy_kwargs = kwargs["policy_kwargs"]
    policy_kwargs["activation_fn"] = getattr(nn, policy_kwargs["activation_fn"].removeprefix("nn."))
    if settings.extractor:
        policy_kwargs["features_extractor_class"] = (
            DeepSet if isinstance(settings.extractor, DeepSetKwargs) else SmallCNN
        )
    else:
        del policy_kwargs["features_extractor_class"]
    return PPO(env=env, device="cpu", **kwargs)


def _to_sb3_kwargs(settings: ZooSettings) -> dict[str, Any]:
    """Return the values of `settings` that RL Zoo passes to SB3, with each "lin_" schedule as a function."""
    kwargs = settings.model_dump(exclude={"n_envs", "vec_env_wrapper", "callback"})
    schedules = {name: value for name, value in kwargs.items() if is_linear_schedule(value)}
    return kwargs | {name: make_linear_schedule(get_schedule_range(value)[0]) for name, value in schedules.items()}


def _make_training_env(run: Run, num_envs: int) -> VecEnv:
    stack = ZooRun.from_run(run).read_wrapper_stack(for_training=True)
    if stack.env_wrappers:
        env_kwargs = {"render_mode": None} | stack.env_kwargs
        env = make_vec_env(stack.env_id, num_envs, env_kwargs=env_kwargs, wrapper_class=stack.wrap_env)
    else:
        env = make_sb3_env(stack.env_id, num_envs, **stack.env_kwargs)
    for callback in parse_entries(run.manifest.job.hyperparams.get("callback")):
        if callback.package == "gym_asteroid_dodge" and callback.name == "Practice":
            apply_training_settings(env, callback.kwargs)
    return stack.wrap_vec_env(env)
