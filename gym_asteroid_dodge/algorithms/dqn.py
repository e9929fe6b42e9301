"""The DQN update, as in Stable-Baselines3: a replay buffer, a target network, the Huber loss, clipping and Adam."""

from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32

from gym_asteroid_dodge.algorithms.dqn_settings import DQNSettings
from gym_asteroid_dodge.core import simd
from gym_asteroid_dodge.core.compiling import Kernel, Record, inline
from gym_asteroid_dodge.core.rng import fraction, get_random_bits
from gym_asteroid_dodge.core.settings import make_record
from gym_asteroid_dodge.nn.dense import (
    Layer,
    PackedMLP,
    allocate_aligned,
    backward,
    forward,
    is_masked,
    pack_layers,
    select_greedy_action,
)

# Column offsets in a replay row. The next observation follows the observation.
ACTION, REWARD, TERMINATED, OBSERVATION = range(4)


class ReplayBuffer(NamedTuple):
    rows: np.ndarray
    added_count: np.ndarray  # one element: the number of rows ever added
    copies: int  # of each transition that terminates its episode: the paper's collision replay
    max_reward: float


def make_replay_buffer(
    capacity: int, observation_size: int, copies: int = 1, max_reward: float = np.inf
) -> ReplayBuffer:
    rows = np.zeros((capacity, OBSERVATION + 2 * observation_size), np.float32)
    return ReplayBuffer(rows, np.zeros(1, np.int64), copies, max_reward)


@inline
def add_transition(
    replay: ReplayBuffer,
    observation: np.ndarray,
    action: int,
    reward: float,
    next_observation: np.ndarray,
    terminated: bool,
) -> None:
    for _ in range(replay.copies if terminated else 1):
        row = replay.rows[replay.added_count[0] % len(replay.rows)]
        row[ACTION], row[REWARD], row[TERMINATED] = action, min(reward, replay.max_reward), terminated
        for i in range(len(observation)):
            row[OBSERVATION + i], row[OBSERVATION + len(observation) + i] = observation[i], next_observation[i]
        replay.added_count[0] += 1


BETA_1, BETA_2, ADAM_EPSILON = 0.9, 0.999, 1e-8  # PyTorch's defaults
_MIN_MOMENT = float32(1e-30)  # smaller moments are flushed to 0, because subnormal arithmetic is slow
_FLOATS_PER_CACHE_LINE = 16


class DQN(NamedTuple):
    online: PackedMLP
    target: PackedMLP
    replay: ReplayBuffer
    params: np.ndarray  # one record: the hyperparameters, and the step and update counters
    batch: np.ndarray  # the replay rows of the last minibatch
    targets: np.ndarray  # their TD targets
    gradient: np.ndarray
    mean: np.ndarray  # Adam's two moments
    square: np.ndarray


def initialize_layers(sizes: list[int], seed: int) -> list[Layer]:
    """Return a ReLU network with layer widths `sizes`, initialized like PyTorch's `nn.Linear`."""
    rng, layers = np.random.default_rng(seed), []
    for inputs, outputs in pairwise(sizes):
        weights = (rng.uniform(-1, 1, (outputs, inputs + 1)) / np.sqrt(inputs)).astype(float32)
        layers.append(Layer(weights[:, :-1], weights[:, -1], "relu"))
    return [*layers[:-1], layers[-1]._replace(activation="none")]


def make_dqn(layers: list[Layer], observation_size: int, mask_offset: int, settings: DQNSettings, seed: int) -> DQN:
    """Return a DQN that starts from `layers`. As in SB3, `train_freq` counts steps of the vector environment."""
    num_envs, copies = settings.num_envs, settings.collision_copies
    params = {
        **settings.model_dump(include={"gamma", "tau", "max_grad_norm", "learning_starts", "train_freq"}),
        "initial_lr": settings.learning_rates[0],
        "final_lr": settings.learning_rates[1],
        "gradient_steps": settings.gradient_steps if settings.gradient_steps >= 0 else settings.train_freq * num_envs,
        "target_update_period": max(settings.target_update_interval // num_envs, 1),
        **{"num_envs": num_envs, "mask_offset": mask_offset, "seed": np.uint64(seed), "vector_steps": 0, "updates": 0},
    }
    capacity = settings.buffer_size if copies else max(settings.buffer_size // num_envs, 1) * num_envs
    online = pack_layers(layers)
    replay = make_replay_buffer(capacity, observation_size, copies or 1, settings.max_reward)
    batch, targets = np.zeros(settings.batch_size, np.int64), allocate_aligned(settings.batch_size)
    moments = (allocate_aligned(len(online.parameters)) for _ in range(3))
    return DQN(online, pack_layers(layers), replay, make_record(params), batch, targets, *moments)


def make_update_function(dqn: DQN) -> Any:
    """Return `update(steps, progress)`, which runs the updates due by `steps`. `progress` goes from 0 to 1."""
    return _compile_update(numba.typeof(dqn)).bind(dqn)


@cache
def _compile_update(dqn_type: Any) -> Kernel:
    def update(dqn: DQN, steps: int, progress: float) -> None:
        params = dqn.params[0]
        while params.vector_steps < steps // params.num_envs:
            params.vector_steps += 1
            if params.vector_steps % params.target_update_period == 0:
                _polyak_update(dqn.target.parameters, dqn.online.parameters, float32(params.tau))
            has_started = params.vector_steps * params.num_envs > params.learning_starts
            if has_started and params.vector_steps % params.train_freq == 0:
                learning_rate = params.initial_lr + (params.final_lr - params.initial_lr) * min(progress, 1.0)
                for _ in range(params.gradient_steps):
                    _sample_batch(dqn, params)
                    _compute_gradient(dqn, params)
                    _apply_adam(dqn, params, learning_rate)

    return Kernel(update, dqn_type, numba.int64, numba.float64)


@inline
def _polyak_update(target: np.ndarray, online: np.ndarray, tau: float32) -> None:
    for i in range(len(target)):
        target[i] = (float32(1) - tau) * target[i] + tau * online[i]


@inline
def _sample_batch(dqn: DQN, params: Record) -> None:
    rows = dqn.replay.rows
    for k in range(len(dqn.batch)):
        bits = get_random_bits(params.seed, params.updates * len(dqn.batch) + k)
        dqn.batch[k] = row = int(fraction(bits) * min(dqn.replay.added_count[0], len(rows)))
        for offset in range(0, rows.shape[1] + _FLOATS_PER_CACHE_LINE - 1, _FLOATS_PER_CACHE_LINE):
            simd.prefetch(rows, row * rows.shape[1] + offset)


@inline
def _compute_gradient(dqn: DQN, params: Record) -> None:
    """Accumulate the gradient of the mean Huber loss. One loop per network keeps its weights in the CPU cache."""
    rows, batch_size = dqn.replay.rows, len(dqn.batch)
    size = (rows.shape[1] - OBSERVATION) // 2
    for k in range(batch_size):
        row = rows[dqn.batch[k]]
        dqn.targets[k] = row[REWARD]
        if not row[TERMINATED]:
            best = select_greedy_action(dqn.target, row[OBSERVATION + size :], params.mask_offset)
            dqn.targets[k] += float32(params.gamma) * dqn.target.outputs[best]
    for k in range(batch_size):
        row = rows[dqn.batch[k]]
        observation, action = row[OBSERVATION:], int(row[ACTION])
        if not is_masked(observation, params.mask_offset, action):  # a masked action's value is constant
            forward(dqn.online, observation)
            error = dqn.online.outputs[action] - dqn.targets[k]
            dqn.online.output_gradients[action] = min(max(error, float32(-1)), float32(1)) / float32(batch_size)
            backward(dqn.online, dqn.gradient)


@inline
def _apply_adam(dqn: DQN, params: Record, learning_rate: float) -> None:
    """Apply one Adam step with the clipped gradient, and zero the gradient."""
    parameters, gradient, means, squares = dqn.online.parameters, dqn.gradient, dqn.mean, dqn.square
    norm = 0.0
    for offset in range(0, len(gradient), simd.VECTOR_SIZE):
        vector = simd.load(gradient, offset)
        norm += simd.dot(vector, vector)
    scale = float32(min(params.max_grad_norm / (np.sqrt(norm) + 1e-6), 1.0))
    params.updates += 1
    step_size = float32(learning_rate / (1 - BETA_1 ** float(params.updates)))
    bias_correction = float32(1 / np.sqrt(1 - BETA_2 ** float(params.updates)))
    for i in range(len(gradient)):
        clipped, gradient[i] = scale * gradient[i], 0
        mean = float32(BETA_1) * means[i] + float32(1 - BETA_1) * clipped
        square = float32(BETA_2) * squares[i] + float32(1 - BETA_2) * clipped * clipped
        parameters[i] -= step_size * mean / (np.sqrt(square) * bias_correction + float32(ADAM_EPSILON))
        means[i] = mean if abs(mean) > _MIN_MOMENT else float32(0)
        squares[i] = square if square > _MIN_MOMENT else float32(0)
