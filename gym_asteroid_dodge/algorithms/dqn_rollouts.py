"""Rollout collection for the DQN."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

from gym_asteroid_dodge.algorithms.dqn import (
    ReplayBuffer,
    add_transition,
    initialize_layers,
    make_dqn,
    make_replay_buffer,
    make_update_function,
)
from gym_asteroid_dodge.algorithms.dqn_settings import DQNSettings, parse_dqn_settings
from gym_asteroid_dodge.algorithms.zoo_settings import JOB_FLAGS, parse_python_literal
from gym_asteroid_dodge.core.compiling import ArraySpec, Kernel, Record, inline
from gym_asteroid_dodge.core.engine import Engine
from gym_asteroid_dodge.core.game import Task
from gym_asteroid_dodge.core.kernels import start_next_episode
from gym_asteroid_dodge.core.rng import Stream, below, draw, fraction, get_random_bits, make_consecutive_seeds
from gym_asteroid_dodge.core.settings import ENDED, make_record
from gym_asteroid_dodge.nn.dense import NO_MASK, PackedMLP, select_greedy_action, unpack_layers
from gym_asteroid_dodge.nn.network import Network

# The keys of a recipe or a stored job that do not configure the DQN.
_NON_DQN_KEYS = ("callback", "device", "vec_env", "n_timesteps", "env_kwargs", *JOB_FLAGS)


def parse_worker_settings(hyperparams: dict[str, Any]) -> DQNSettings:
    """Return the DQN settings with which a worker trained on `hyperparams` continues training."""
    dqn_hyperparams = {name: value for name, value in hyperparams.items() if name not in _NON_DQN_KEYS}
    try:
        policy_kwargs = dict(parse_python_literal(dqn_hyperparams.get("policy_kwargs")))
        policy_kwargs.pop("activation_fn", None)  # the stored layers specify it
        return parse_dqn_settings(dqn_hyperparams | {"policy_kwargs": policy_kwargs})
    except ValueError as error:
        raise ValueError(f"for the worker in joint training, {error}") from None


class TrainableWorker:
    """A stored DQN worker in joint training, with its recipe's final exploration rate and an empty replay buffer.

    A compiled manager uses its arrays directly. An SB3 manager calls `act` and `record_transitions`.
    """

    def __init__(self, worker: Any, seed: int) -> None:
        job = worker and worker.run and worker.run.manifest.job
        if not job or job.algo != "dqn" or "policy" not in job.hyperparams:
            raise ValueError("joint training needs a worker that was trained by a DQN recipe")
        settings = parse_worker_settings(job.hyperparams)
        network = replace(worker.policy)  # a copy, whose packed layers are trained in place
        dqn = make_dqn(network.layers, network.input_shape[0], NO_MASK, settings, seed + 1)
        self.dqn = dqn._replace(online=network.packed)
        self.worker, self.epsilon = replace(worker, policy=network), settings.exploration_final_eps
        self.learn = make_update_function(self.dqn)
        self._reward_view, self._rng = worker.make_reward_view(), np.random.default_rng(seed)

    def make_snapshot(self) -> Any:
        """Return a frozen, greedy copy of the worker."""
        return replace(self.worker, policy=replace(self.worker.policy, layers=unpack_layers(self.dqn.online)))

    def act(self, observations: np.ndarray) -> np.ndarray:
        actions = self.worker.policy.act(observations)
        is_exploring = self._rng.random(len(actions)) < self.epsilon
        return np.where(is_exploring, self._rng.integers(self.worker.policy.actions, size=len(actions)), actions)

    def record_transitions(
        self, engine: Engine, observations: np.ndarray, actions: np.ndarray, active_mask: np.ndarray
    ) -> None:
        """Add the last step of the sub-environments in `active_mask` to the replay buffer."""
        next_observations, outcomes = self.worker.observe(engine), engine.observe(self._reward_view)
        add_transitions = _compile_add_transitions(numba.typeof(self.dqn.replay))
        add_transitions(self.dqn.replay, observations, actions, outcomes, next_observations, active_mask)


@cache
def _compile_add_transitions(replay_type: Any) -> Kernel:
    def add_transitions(
        replay: ReplayBuffer,
        observations: np.ndarray,
        actions: np.ndarray,
        outcomes: np.ndarray,
        next_observations: np.ndarray,
        active_mask: np.ndarray,
    ) -> None:
        for i in range(len(active_mask)):
            if active_mask[i]:
                reward, terminated = outcomes[i, 0], outcomes[i, 1] > 0
                add_transition(replay, observations[i], actions[i], reward, next_observations[i], terminated)

    matrix = ArraySpec(np.float32, 2)
    types = matrix, ArraySpec(np.int64), ArraySpec(float, 2), matrix, ArraySpec(bool)
    return Kernel(add_transitions, replay_type, *types)


class _WorkerBuffers(NamedTuple):
    """A manager's worker, for the rollout kernel. A frozen worker has `epsilon` 0 and an empty replay buffer."""

    network: PackedMLP
    view_params: np.ndarray
    observations: np.ndarray  # the observation and the next observation
    epsilon: float
    replay: ReplayBuffer
    reward_params: np.ndarray
    outcome: np.ndarray  # the worker's reward and termination flag


class DQNTrainer:
    """A new DQN and its environments. A manager's task requires a `worker`, which may be a `TrainableWorker`."""

    def __init__(
        self,
        task: Task,
        settings: DQNSettings,
        total_steps: int,
        max_episode_steps: int | None,
        seed: int,
        worker: Any = None,
    ) -> None:
        (size,), is_masked = task.view.box.shape, settings.policy != "MlpPolicy"
        self._mask_offset = task.mask_offset if is_masked else None
        # As with `MaskDroppingExtractor`, a mask at the end of the observation is not an input of the network.
        inputs = size - task.action_count if self._mask_offset == size - task.action_count else size
        layers = initialize_layers([inputs, *settings.policy_kwargs.net_arch, task.action_count], seed)
        self.dqn = make_dqn(layers, size, NO_MASK if self._mask_offset is None else self._mask_offset, settings, seed)
        self._update, self._total_steps, self._observation_size = make_update_function(self.dqn), total_steps, size
        self._trainable_worker = worker if isinstance(worker, TrainableWorker) else None

        engine = Engine(task).with_new_envs(settings.num_envs)
        engine.seed(make_consecutive_seeds(seed, settings.num_envs))
        observations = engine.allocate_outputs()[0]
        engine.reset(np.ones(settings.num_envs, bool), observations)
        self.counts = make_record({"steps": 0, "env_steps": 0, "episodes": 0})
        params = {
            **settings.model_dump(include={"learning_starts", "train_freq"}),
            "initial_epsilon": settings.exploration_initial_eps,
            "final_epsilon": settings.exploration_final_eps,
            "exploration_steps": settings.exploration_fraction * total_steps,
            "stores_executed_action": settings.collision_copies is not None,
            "mask_offset": self.dqn.params["mask_offset"].item(),
            "max_episode_steps": max_episode_steps or total_steps,
            "frames_per_step": task.settings.frames_per_step,
        }
        worker_buffers, worker_functions = _pack_worker(task, worker)
        arrays = engine.states, observations, make_record(task.view.options), make_record(params), self.counts
        arguments = *arrays, np.zeros(size, np.float32), self.dqn.online, self.dqn.replay, worker_buffers
        types = tuple(map(_get_kernel_type, arguments))
        kernel = _compile_rollout(types, task.reset_fn, task.step_fn, task.view.observe, *worker_functions)
        self._collect_rollout = kernel.bind(*arguments)

    def learn(self, max_steps: int, max_episodes: float) -> None:
        """Alternate whole rollouts and updates until the total reaches `max_steps` or `max_episodes`."""
        steps, episodes = 0, 0
        while steps < max_steps and episodes < max_episodes:
            steps, env_steps, episodes = self._collect_rollout()
            progress = steps / self._total_steps
            self._update(steps, progress)
            if self._trainable_worker:
                self._trainable_worker.learn(env_steps, progress)

    def to_policy(self) -> Network:
        first, *rest = unpack_layers(self.dqn.online)
        mask_size = self._observation_size - first.weight.shape[1]
        weight = np.pad(first.weight, [(0, 0), (0, mask_size)])  # the mask gets zero weights
        return Network([first._replace(weight=weight), *rest], (self._observation_size,), self._mask_offset)


def _get_kernel_type(argument: Any) -> Any:
    is_array = isinstance(argument, np.ndarray)
    return ArraySpec(argument.dtype, argument.ndim, per_env=False) if is_array else numba.typeof(argument)


def _pack_worker(task: Task, worker: Any) -> tuple[_WorkerBuffers | None, tuple[Any, ...]]:
    """Return the worker's buffers and inline functions for the rollout kernel."""
    if worker is None:
        return None, (None,) * 5
    assert task.game.hierarchy is not None
    if isinstance(worker, TrainableWorker):
        epsilon, replay, worker = worker.epsilon, worker.dqn.replay, worker.worker
    else:
        epsilon, replay = 0.0, make_replay_buffer(0, 0)
    view, reward_view = worker.view, worker.make_reward_view()
    arrays = make_record(view.options), np.zeros((2, *view.box.shape), np.float32)
    reward_arrays = make_record(reward_view.options), np.zeros(2)
    buffers = _WorkerBuffers(worker.policy.packed, *arrays, epsilon, replay, *reward_arrays)
    return buffers, (*task.game.hierarchy.option, view.observe, reward_view.observe)


@cache
def _compile_rollout(
    types: tuple[Any, ...],
    reset_state: Any,
    step_state: Any,
    observe: Any,
    start_option: Any,
    accumulate_reward: Any,
    is_option_done: Any,
    observe_worker: Any,
    observe_reward: Any,
) -> Kernel:
    def collect_rollout(
        states: np.ndarray,
        observations: np.ndarray,
        view_params: np.ndarray,
        params_array: np.ndarray,
        counts_array: np.ndarray,
        next_observation: np.ndarray,
        network: PackedMLP,
        replay: ReplayBuffer,
        worker: Any,
    ) -> tuple[int, int, int]:
        """Collect one rollout, and return the total agent steps, environment steps and episodes."""
        params, counts = params_array[0], counts_array[0]

        def run_option(state: Any, bits: Any) -> tuple[float, bool]:
            """Run the worker for one option, and return its cumulative reward and whether the episode terminated."""
            total, step, observation, next_observation = 0.0, 0, worker.observations[0], worker.observations[1]
            while True:
                observe_worker(state, worker.view_params[0], observation)
                if worker.epsilon > 0 and fraction(get_random_bits(bits, step)) < worker.epsilon:
                    action = below(get_random_bits(bits, step), len(worker.network.outputs))
                else:
                    action = select_greedy_action(worker.network, observation, NO_MASK)
                reward, terminated = step_state(state, action)
                total, step = total + accumulate_reward(state, reward, terminated, step), step + 1
                if len(worker.replay.rows):
                    observe_worker(state, worker.view_params[0], next_observation)
                    observe_reward(state, worker.reward_params[0], worker.outcome)
                    add_transition(worker.replay, observation, action, worker.outcome[0], next_observation, terminated)
                if state.status == ENDED or is_option_done(state):
                    counts.env_steps += step * params.frames_per_step
                    return total, terminated

        for _ in range(params.train_freq):
            # As in SB3, one random draw decides for all sub-environments.
            epsilon = _compute_epsilon(params, counts.steps)
            is_exploring = fraction(draw(states[0], Stream.LEARNER, states[0].steps)) < epsilon
            for i in range(len(states)):
                state, observation = states[i], observations[i]
                bits = draw(state, Stream.LEARNER, state.steps)
                if is_exploring:
                    action = below(bits, len(network.outputs))
                else:
                    action = select_greedy_action(network, observation, params.mask_offset)
                if worker is None:
                    reward, terminated = step_state(state, action)
                    counts.env_steps += params.frames_per_step
                else:
                    executed_action = start_option(state, state.settings, action)
                    action = executed_action if params.stores_executed_action else action
                    reward, terminated = run_option(state, bits)
                state.steps += 1
                observe(state, view_params[0], next_observation)
                add_transition(replay, observation, action, reward, next_observation, terminated)
                if terminated or state.status == ENDED or state.steps >= params.max_episode_steps:
                    counts.episodes += 1
                    start_next_episode(state)
                    reset_state(state)
                    observe(state, view_params[0], next_observation)
                for k in range(len(next_observation)):
                    observation[k] = next_observation[k]
            counts.steps += len(states)
        return counts.steps, counts.env_steps, counts.episodes

    return Kernel(collect_rollout, *types)


@inline
def _compute_epsilon(params: Record, steps: int) -> float:
    if steps < params.learning_starts:
        return 1.0
    progress = steps / params.exploration_steps if steps < params.exploration_steps else 1.0
    return params.initial_epsilon + progress * (params.final_epsilon - params.initial_epsilon)
