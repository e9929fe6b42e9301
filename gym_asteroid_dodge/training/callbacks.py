"""The SB3 callbacks that recipes refer to."""

import copy
import math
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.vec_env import VecEnv

from gym_asteroid_dodge.agents.builtin import make_agent
from gym_asteroid_dodge.algorithms.dqn_rollouts import TrainableWorker
from gym_asteroid_dodge.algorithms.zoo_settings import select_training_settings
from gym_asteroid_dodge.core.checks import check_int
from gym_asteroid_dodge.core.game import make_task
from gym_asteroid_dodge.core.rng import get_training_seed
from gym_asteroid_dodge.sb3.agent import ModelAgent
from gym_asteroid_dodge.sb3.checkpoints import ZooRun, load_zip, save_zip
from gym_asteroid_dodge.sb3.conversion import (
    ConversionError,
    convert_policy,
    get_storable_worker,
    get_stored_kwargs,
    load_q_network_weights,
    make_unwrapped_env,
    store_worker,
    verify_policy,
)
from gym_asteroid_dodge.sb3.wrapper_stack import (
    SETTINGS_BEFORE_PRACTICE,
    WrapperStack,
    resolve_view_wrappers,
    select_interface_kwargs,
)
from gym_asteroid_dodge.storage.runs import WORKER
from gym_asteroid_dodge.storage.weights import Policy
from gym_asteroid_dodge.training.compiled import save_joint_worker
from gym_asteroid_dodge.training.policies import MaskedDQNPolicy
from gym_asteroid_dodge.training.recipes import check_collision_replay_steps
from gym_asteroid_dodge.training.replay import CollisionReplayBuffer
from gym_asteroid_dodge.training.validation import NotStoredWarning, Validator
from gym_asteroid_dodge.training.zoo_setup import ZooRunWriter, configure_model, configure_rl_zoo_run


class Practice(BaseCallback):
    """A callback that applies training-only settings, such as more rocks. Evaluation keeps the original settings.

    Args:
        **settings: Environment settings. Those that the environment was created with are not changed.

    Examples:
        >>> from stable_baselines3 import DQN
        >>> from gym_asteroid_dodge.training import Practice, make_sb3_env
        >>> env = make_sb3_env("AsteroidDodge-v0")
        >>> _ = DQN("MlpPolicy", env, buffer_size=100).learn(10, callback=Practice(spawn_interval=2))
        >>> env.get_attr("spawn_interval")
        [2]
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = settings

    def _init_callback(self) -> None:
        apply_training_settings(self.training_env, self.settings)

    def _on_step(self) -> bool:
        return True


def apply_training_settings(env: VecEnv, settings: dict[str, Any]) -> None:
    """Apply `settings` to `env`, and record the original values, with which the model is evaluated and stored."""
    spec = env.get_attr("initial_spec", [0])[0]
    changes = dict(env.get_attr(SETTINGS_BEFORE_PRACTICE, [0])[0]) if env.has_attr(SETTINGS_BEFORE_PRACTICE) else {}
    for name, value in select_training_settings(settings, spec.id, spec.kwargs).items():
        original_value = changes[name][1] if name in changes else env.get_attr(name, [0])[0]
        env.env_method("set_wrapper_attr", name, value)
        changes[name] = env.get_attr(name, [0])[0], original_value
    env.env_method("set_wrapper_attr", SETTINGS_BEFORE_PRACTICE, changes)


class _Snapshot(NamedTuple):
    """The state of a model at one validation."""

    state_dict: dict[str, Any]
    obs_rms: Any  # None without observation normalization
    policy: Policy | None  # None if the model cannot be converted
    env_kwargs: dict[str, Any]
    worker: Any


class BestCheckpoint(BaseCallback):
    """A callback that validates a model periodically, and restores its best weights when training ends.

    It also moves the training environments off the test seeds. Under RL Zoo, it saves each new best checkpoint as an
    agent that needs no PyTorch, and keeps the recipe's `env_kwargs` that `--env-kwargs` does not override. In a
    hyperparameter search it does not validate, since RL Zoo's own evaluation ranks the trials.

    Args:
        by: The selection metric, "score" for the environment's main metric, or "last" to keep the last weights.
            A failure metric, such as "collision", is minimized.
        every: The number of steps between validations (SB3's `eval_freq`, but summed over the sub-environments).
        episodes: The number of validation episodes.
        max_games: The episode budget. Training stops early once this many episodes have ended.

    Examples:
        >>> from stable_baselines3 import DQN
        >>> from gym_asteroid_dodge.training import BestCheckpoint, make_sb3_env
        >>> model = DQN("MlpPolicy", make_sb3_env("AsteroidDodge-v0"), buffer_size=100)
        >>> _ = model.learn(100, callback=BestCheckpoint(by="length", every=100))  # doctest: +ELLIPSIS
        step 0 of 100: validation score ...
    """

    def __init__(
        self, by: str = "reward", every: int = 5_000, episodes: int = 20, max_games: int | None = None
    ) -> None:
        super().__init__()
        self.by = by
        self.every = check_int("every", every, 1)
        self.episodes = episodes
        self.max_games = math.inf if max_games is None else check_int("max_games", max_games, 1)
        self._validator: Validator | None = None
        self._episode_count = self._env_steps = 0
        self._run_directory = configure_rl_zoo_run()

    def _init_callback(self) -> None:
        self._run = ZooRun.open(self._run_directory) if self._run_directory else None
        # SB3 calls this before a curriculum callback first changes the dynamics, which apply to training only.
        self._initial_env_kwargs = self._read_wrapper_stack().env_kwargs

    def _on_training_start(self) -> None:
        callbacks = getattr(self.locals["callback"], "callbacks", [])
        eval_callbacks = [callback for callback in callbacks if isinstance(callback, EvalCallback)]
        self._total_steps = self.locals["total_timesteps"]
        self._writer = ZooRunWriter(self._run, self.model, callbacks, self._total_steps) if self._run else None
        self._update_wrapper_stack()
        if isinstance(self.model.policy, MaskedDQNPolicy) and self._task.mask_offset is None:
            raise ValueError("MaskedDQNPolicy requires a manager with mask=True; use MlpPolicy")
        if isinstance(getattr(self.model, "replay_buffer", None), CollisionReplayBuffer):
            check_collision_replay_steps(getattr(self.model, "n_steps", 1))
        configure_model(self.model, self._stack.env_id, eval_callbacks)
        if any(hasattr(callback, "trial") for callback in eval_callbacks):  # a hyperparameter search
            return
        is_resumed = bool(self._run and self._run.args["trained_agent"])
        metric = "score" if is_resumed and self.by == "last" else self.by  # more training can degrade good weights
        self._prepare_validation()
        self._validator = Validator(self._stack.env_id, self.model.seed or 0, metric, self.episodes)
        self._validate(self._validator, is_trained=is_resumed)

    def _on_step(self) -> bool:
        self._episode_count += int(np.count_nonzero(self.locals.get("dones", ())))
        if self._task.has_worker:
            self._env_steps += sum(info.get("steps", 0) for info in self.locals["infos"])
        else:
            self._env_steps = self.num_timesteps * self._task.settings.frames_per_step
        if self._validator and self.num_timesteps // self.every > self._last_validation_step // self.every:
            self._validate(self._validator)
        return self._episode_count < self.max_games

    def _on_training_end(self) -> None:
        # RL Zoo calls this a second time, and also after Ctrl-C or an error.
        if self._validator is None or not self._validator.curve:
            return
        finished = self.model.num_timesteps >= self._total_steps or self._episode_count >= self.max_games
        if finished:  # the last update follows the last step
            self._validate(self._validator)
        # RL Zoo saves the model next, and `enjoy` runs that zip. So it must also be the best checkpoint, and greedy.
        self.model.policy.load_state_dict(self._best.state_dict)
        if self._best.obs_rms and (vec_normalize := self.model.get_vec_normalize_env()):
            vec_normalize.obs_rms = self._best.obs_rms
        if hasattr(self.model, "exploration_rate"):
            self.model.exploration_rate = 0.0
        self._save_best(self._validator, finished)
        self._validator = None

    def _read_wrapper_stack(self) -> WrapperStack:
        env_wrappers = self._run.import_wrappers("env_wrapper") if self._run else None
        stack = WrapperStack.from_vec_env(self.training_env, env_wrappers)
        if stack is None:
            raise ValueError("BestCheckpoint requires a training environment from gym-asteroid-dodge")
        return stack

    def _update_wrapper_stack(self) -> None:
        """Combine the current wrappers, observation settings and action repeat with the initial dynamics."""
        stack = self._read_wrapper_stack()
        interface = select_interface_kwargs(stack.env_id, self._initial_env_kwargs)
        dynamics = {name: value for name, value in self._initial_env_kwargs.items() if name not in interface}
        self._stack = replace(stack, env_kwargs=dynamics | select_interface_kwargs(stack.env_id, stack.env_kwargs))
        self._task = make_task(stack.env_id, get_stored_kwargs(stack.env_id, self._stack.env_kwargs))

    def _prepare_validation(self) -> None:
        """Check that the model converts to an agent. If it does not, SB3 validates it, and only zips are saved."""
        try:
            self._unwrapped_env, _ = make_unwrapped_env(self._stack)
            self._worker = get_storable_worker(self._unwrapped_env)
            task = self._unwrapped_env.engine.task
            policy = convert_policy(self.model.policy, self._stack, task)
            verify_policy(policy, ModelAgent(self.model, self._stack), task)
        except ConversionError as error:
            warnings.warn(str(error), NotStoredWarning, stacklevel=1)
            self._unwrapped_env = self._worker = None

    def _validate(self, validator: Validator, is_trained: bool = True) -> None:
        validator.stop_timer()
        steps = self._last_validation_step = self.model.num_timesteps
        self._update_wrapper_stack()
        env_id, worker = self._stack.env_id, self._get_greedy_worker()
        agent: Any
        if self._unwrapped_env is None:
            agent, policy, env_kwargs = ModelAgent(self.model, self._stack), None, {}
        else:
            env_kwargs = get_stored_kwargs(env_id, resolve_view_wrappers(self._stack))
            try:
                policy = convert_policy(self.model.policy, self._stack, self._unwrapped_env.engine.task)
                agent = make_agent(env_id, env_kwargs, policy, worker)
            except ValueError as error:
                raise ValueError(f"training stopped at step {steps:,}: {error}") from None
        if validator.validate(agent, steps, self._env_steps, self._episode_count, is_trained):
            vec_normalize = self.model.get_vec_normalize_env()
            obs_rms = copy.deepcopy(vec_normalize.obs_rms) if vec_normalize and vec_normalize.norm_obs else None
            self._best = _Snapshot(copy.deepcopy(self.model.policy.state_dict()), obs_rms, policy, env_kwargs, worker)
            self._save_best(validator, finished=False)
        if self._writer:
            validator.save_curve(self._writer.curve_path)
        self.logger.record("eval/score", validator.curve[-1]["score"])
        # `train` parses this line from the log.
        print(f"step {steps:,} of {self._total_steps:,}: {validator.format_last_score()}", flush=True)
        validator.start_timer()

    def _save_best(self, validator: Validator, finished: bool) -> None:
        """Save the best checkpoint under RL Zoo, so that a killed run keeps it. The model must have its weights."""
        if self._writer is None:
            return
        self._writer.save_model()
        if self._best.policy:
            if self._worker:
                self._save_worker(self._writer.run.directory / WORKER)
            self._writer.save_agent(validator, self._best.policy, self._best.env_kwargs, self._worker, finished)

    def _get_greedy_worker(self) -> Any:
        return self._worker

    def _save_worker(self, directory: Path) -> None:
        if not directory.exists():
            store_worker(self._unwrapped_env, directory)


class JointTraining(BestCheckpoint):
    """A `BestCheckpoint` for a manager, which also trains the worker with the worker's recipe, and keeps the best pair.

    Args:
        by, every, episodes, max_games: As for `BestCheckpoint`.

    Examples:
        >>> from stable_baselines3 import DQN
        >>> from gym_asteroid_dodge.training import JointTraining, make_sb3_env
        >>> model = DQN("MlpPolicy", make_sb3_env("AsteroidDodgeCompactManager-v0"), buffer_size=100)
        >>> _ = model.learn(8, callback=JointTraining(episodes=1))  # doctest: +ELLIPSIS
        step 0 of 8: validation score ...
    """

    _trainable_worker: TrainableWorker | None = None

    def _prepare_validation(self) -> None:
        super()._prepare_validation()
        vector_env: Any = getattr(self.training_env.unwrapped, "base_envs", None)
        if vector_env is None:
            raise ValueError("joint training requires the native VecEnv, which env_wrapper and --vec-env disable")
        seed = get_training_seed(self._stack.env_id, self.model.seed or 0)
        self._trainable_worker = TrainableWorker(self._worker, seed)
        vector_env.frozen_worker = replace(self._worker, policy=self._trainable_worker)
        vector_env.step_callback = partial(self._trainable_worker.record_transitions, vector_env.engine)

    def _on_step(self) -> bool:
        if self._trainable_worker:
            self._trainable_worker.learn(self._env_steps, self.num_timesteps / self._total_steps)
        return super()._on_step()

    def _get_greedy_worker(self) -> Any:
        return self._trainable_worker and self._trainable_worker.make_snapshot()

    def _save_worker(self, directory: Path) -> None:
        if checkpoint := save_joint_worker(self._best.worker, self._env_steps, directory).checkpoint:
            save_zip(load_q_network_weights(load_zip(checkpoint), self._best.worker.policy), checkpoint)
