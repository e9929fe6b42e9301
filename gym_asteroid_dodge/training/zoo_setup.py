"""Hooks into RL Zoo's stock commands. They reconfigure a run, and add an agent's files to its directory."""

import re
import runpy
import secrets
import sys
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.utils import FloatSchedule
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from gym_asteroid_dodge.core.checks import check_int, check_keywords
from gym_asteroid_dodge.core.game import make_task
from gym_asteroid_dodge.core.rng import get_training_seed, get_validation_seed
from gym_asteroid_dodge.registration import IDS
from gym_asteroid_dodge.sb3.checkpoints import (
    RL_ZOO_SCHEDULE,
    SCHEDULE_ATTRIBUTES,
    ZooRun,
    make_linear_schedule,
    mark_normalization,
    save_zip,
)
from gym_asteroid_dodge.sb3.conversion import get_stored_kwargs
from gym_asteroid_dodge.sb3.private import reset_model_env
from gym_asteroid_dodge.sb3.vec_env import NativeVecEnv
from gym_asteroid_dodge.sb3.wrapper_stack import WrapperStack, select_interface_kwargs
from gym_asteroid_dodge.storage.files import atomic_write, write_text
from gym_asteroid_dodge.storage.runs import BEST_MODEL, CURVE, STATISTICS, VALIDATION_CURVE, WORKER
from gym_asteroid_dodge.storage.weights import WEIGHTS, Policy, embed_weights
from gym_asteroid_dodge.training.recipes import describe_zoo_run
from gym_asteroid_dodge.training.validation import Validator

_DEFAULT_EVAL_OPTIONS = {"eval_freq": 25_000, "eval_episodes": 5, "n_eval_envs": 1, "eval_env_kwargs": None}


def _find_caller_locals(module: str) -> dict[str, Any] | None:
    """Return the local variables of the nearest caller in `module`, or None if there is no such caller.

    RL Zoo passes a recipe's callbacks and wrappers neither its run directory nor its options, and has no other hook.
    """
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return next((dict(frame.f_locals) for frame in frames if frame.f_globals.get("__name__") == module), None)


def native_batch(env: VecEnv, games_per_env: int = 1, **of_version_0_1: Any) -> VecEnv:
    """Replace `env` with the native `VecEnv`, which has the same episodes and is faster. This is a `vec_env_wrapper`.

    Args:
        env: RL Zoo's `VecEnv`. It is returned unchanged if its environments have wrappers or run in subprocesses.
        games_per_env: A multiplier of `num_envs`. Under RL Zoo, it applies only to a training environment with
            `n_envs` above 1, and not to evaluation, `enjoy` or a hyperparameter search.
        **of_version_0_1: Legacy arguments in the recipes of agents from version 0.1. Only RL Zoo's `enjoy` may pass
            them.

    Examples:
        >>> from stable_baselines3.common.env_util import make_vec_env
        >>> from gym_asteroid_dodge.training import native_batch
        >>> env = native_batch(make_vec_env("AsteroidDodge-v0", 4, env_kwargs={"render_mode": None}))
        >>> type(env).__name__
        'NativeVecEnv'
    """
    games_per_env = check_int("games_per_env", games_per_env, 1)
    check_keywords(of_version_0_1.keys() - {"num_envs", "practice", "max_reward"}, ["games_per_env"])
    is_rl_zoo = _find_caller_locals("rl_zoo3.utils") is not None
    monitors: list[Any] = env.envs if isinstance(env, DummyVecEnv) else []
    # Only the monitors of RL Zoo's training environment write to a file.
    results_writer = getattr(monitors[0], "results_writer", None) if monitors else None
    if of_version_0_1 and (results_writer or not is_rl_zoo):
        raise TypeError(f"native_batch takes no {', '.join(of_version_0_1)}; CHANGELOG.md lists the replacements")
    has_default_monitors = monitors and all(type(each) is Monitor and not each.info_keywords for each in monitors)
    stack = WrapperStack.from_vec_env(env) if has_default_monitors and not env.render_mode else None
    if stack is None or stack.has_wrappers or stack.varying_settings:
        if games_per_env > 1 and not is_rl_zoo:
            raise ValueError(
                f"games_per_env={games_per_env} needs a DummyVecEnv of identical environments, with no render_mode "
                "and no wrapper but Monitor; use make_sb3_env"
            )
        return env
    num_envs = env.num_envs
    if not is_rl_zoo or (results_writer and num_envs > 1):
        num_envs *= games_per_env
    native_env = NativeVecEnv(stack.env_id, num_envs, results_writer=results_writer, **stack.env_kwargs)
    env.reset()  # applies the seeds that RL Zoo has set
    native_env.seed(env.get_attr("np_random_seed", [0])[0])
    for monitor in monitors[1:]:
        monitor.close()
    return native_env


def configure_rl_zoo_run() -> Path | None:
    """Reconfigure the RL Zoo run that is creating its callbacks, and return its directory, or None outside RL Zoo.

    RL Zoo creates a recipe's callbacks before any environment.
    """
    caller_locals = _find_caller_locals("rl_zoo3.exp_manager")
    if caller_locals is None:
        return None
    experiment = caller_locals["self"]  # an `ExperimentManager`
    env_id, args = experiment.env_name.gym_id, experiment.args
    if env_id not in IDS:
        return None
    if args.env_kwargs:
        _restore_recipe_env_kwargs(experiment, env_id)
    resumed_run = experiment.trained_agent and ZooRun.open(Path(experiment.trained_agent).parent)
    if resumed_run and "worker" in resumed_run.env_kwargs:  # a resumed manager keeps its worker
        experiment.env_kwargs = {"worker": resumed_run.env_kwargs["worker"]} | experiment.env_kwargs
    if args.eval_env_kwargs:
        experiment.eval_env_kwargs = select_interface_kwargs(env_id, experiment.env_kwargs) | args.eval_env_kwargs
    else:
        experiment.eval_env_kwargs = experiment.env_kwargs
    if not _has_eval_options(args):  # RL Zoo's default evaluation takes several times as long as the training
        experiment.eval_freq = -1
    return Path(experiment.save_path)


def _restore_recipe_env_kwargs(experiment: Any, env_id: str) -> None:
    """Add the recipe's `env_kwargs`, which RL Zoo discards if `--env-kwargs` is given, to that option's dictionary."""
    if experiment.config.endswith((".yml", ".yaml")):
        recipes = yaml.safe_load(Path(experiment.config).read_bytes())
    else:  # the module is run again, since RL Zoo has overwritten its values in memory
        path = experiment.config if experiment.config.endswith(".py") else sys.modules[experiment.config].__file__
        recipes = runpy.run_path(str(path))["hyperparams"]
    recipe = (recipes.get(env_id) or recipes["default"]) | (experiment.custom_hyperparams or {})
    env_kwargs = experiment.args.env_kwargs  # RL Zoo trains with this same object, and saves it with the run
    selected_task = make_task(env_id, get_stored_kwargs(env_id, env_kwargs))
    unsupported_names = make_task(env_id).arguments.keys() - selected_task.arguments.keys()
    for name, value in (recipe.get("env_kwargs") or {}).items():
        if name not in unsupported_names:
            env_kwargs.setdefault(name, value)


def _has_eval_options(args: Any) -> bool:
    """Return whether the command sets any option of RL Zoo's own evaluation."""
    is_changed = any(getattr(args, name) != default for name, default in _DEFAULT_EVAL_OPTIONS.items())
    return is_changed or any(re.match("--(n-)?eval", argument) for argument in sys.argv)


def configure_model(model: BaseAlgorithm, env_id: str, eval_callbacks: list[EvalCallback]) -> None:
    """Record the normalization of `model`, clamp its schedules, and move its environments off the test seeds."""
    mark_normalization(model)
    _clamp_schedules(model)
    assert model.env is not None
    # The trials of a hyperparameter search have no seed. They train on different episodes, and share the evaluation's.
    model.env.seed(get_training_seed(env_id, secrets.randbits(32) if model.seed is None else model.seed))
    reset_model_env(model)
    for callback in eval_callbacks:
        callback.eval_env.seed(get_validation_seed(env_id, model.seed or 0))


def _clamp_schedules(model: BaseAlgorithm) -> None:
    """Replace RL Zoo's `lin_` schedules, which become negative when the last rollout overshoots the step budget."""
    for name, derived_name in SCHEDULE_ATTRIBUTES.items():
        schedule: Any = getattr(model, name, None)
        if isinstance(schedule, FloatSchedule):
            schedule = schedule.value_schedule
        if f"{type(schedule).__module__}.{type(schedule).__name__}" == RL_ZOO_SCHEDULE:
            for attribute in (name, derived_name):
                setattr(model, attribute, FloatSchedule(make_linear_schedule(schedule.initial_value)))


class ZooRunWriter:
    """Writes the learning curve and the best checkpoint of `model` to the directory of an RL Zoo `run` in progress."""

    def __init__(self, run: ZooRun, model: BaseAlgorithm, callbacks: list[BaseCallback], total_steps: int) -> None:
        self.run, self.model, self.total_steps = run, model, total_steps
        self._config_directory = run.directory / run.env_id
        has_eval_callback = any(isinstance(callback, EvalCallback) for callback in callbacks)
        self.curve_path = run.directory / (VALIDATION_CURVE if has_eval_callback else CURVE)
        self._record_normalization()
        self._configure_callbacks(callbacks)

    def save_model(self) -> None:
        """Save the model's current weights as the best zip, with its observation statistics."""
        vec_normalize = self.model.get_vec_normalize_env()
        if vec_normalize and vec_normalize.norm_obs:
            with atomic_write(self._config_directory / STATISTICS) as temporary_path:
                vec_normalize.save(str(temporary_path))
        save_zip(self.model, self.run.directory / BEST_MODEL)

    def save_agent(
        self, validator: Validator, policy: Policy, env_kwargs: dict[str, Any], worker: Any, finished: bool
    ) -> None:
        """Save `policy` and its manifest. A manager's `worker` must have been saved in the run's directory."""
        if worker:  # `enjoy` reads the environment's arguments only from args.yml
            embedded_worker = embed_weights(self.run.directory / WORKER / WEIGHTS)
            args = self.run.args | {"env_kwargs": self.run.env_kwargs | {"worker": embedded_worker}}
            write_text(self._config_directory / "args.yml", yaml.dump(args))
        job, command = describe_zoo_run(self.run, env_kwargs, self.total_steps, worker)
        validator.save_best(self.run.directory, job, policy, finished, command)

    def _record_normalization(self) -> None:
        """Add `normalize` to config.yml if the run inherits it from a trained agent, which RL Zoo does not record."""
        if getattr(self.model.get_vec_normalize_env(), "norm_obs", False) and not self.run.config.get("normalize"):
            self.run = replace(self.run, config=self.run.config | {"normalize": True})
            write_text(self._config_directory / "config.yml", yaml.dump(self.run.config))

    def _configure_callbacks(self, callbacks: list[BaseCallback]) -> None:
        """Rescale RL Zoo's frequencies to the actual `num_envs`, and stop its evaluation from saving a best model."""
        args, num_envs = self.run.args, self.model.n_envs
        for callback in callbacks:
            if isinstance(callback, CheckpointCallback) and args["save_freq"] > 0:
                callback.save_freq = max(args["save_freq"] // num_envs, 1)
            elif isinstance(callback, EvalCallback) and args["eval_freq"] > 0:
                callback.eval_freq = max(args["eval_freq"] // num_envs, 1)
                callback.best_model_save_path = callback.callback_on_new_best = None
