"""Tabular and linear Q-learning, SARSA and REINFORCE."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from pydantic import Field

from gym_asteroid_dodge.algorithms.dqn import (
    ACTION,
    OBSERVATION,
    REWARD,
    TERMINATED,
    ReplayBuffer,
    add_transition,
    make_replay_buffer,
)
from gym_asteroid_dodge.core.compiling import ArraySpec, Kernel, inline
from gym_asteroid_dodge.core.engine import Engine
from gym_asteroid_dodge.core.kernels import start_next_episode
from gym_asteroid_dodge.core.rng import Stream, below, draw, fraction, mix_bits
from gym_asteroid_dodge.core.settings import make_record
from gym_asteroid_dodge.nn.dense import (
    NO_MASK,
    Layer,
    PackedMLP,
    allocate_aligned,
    backward,
    forward,
    pack_layers,
    select_greedy_action,
    unpack_layers,
)
from gym_asteroid_dodge.nn.network import Network
from gym_asteroid_dodge.nn.table import QTable, hash_observation
from gym_asteroid_dodge.storage.files import StrictModel

MAX_TABLE_STEPS = 10_000_000


class ClassicSettings(StrictModel):
    games: int = Field(2_000, ge=1)
    epsilon: float = Field(0.1, ge=0, le=1)
    gamma: float = Field(1.0, ge=0, le=1)
    step_size: float = Field(0.1, gt=0)
    max_reward: float | None = None
    trace_decay: float = Field(0.0, ge=0, le=1)  # λ
    replay_size: int = Field(10_000, ge=1, le=10_000_000)
    target_update: int = Field(500, ge=1)
    hidden: int = Field(16, ge=1, le=1_024)
    by: str = "last"  # a metric, "score" or "last"
    every: int = Field(200, ge=1)
    episodes: int = Field(20, ge=1)


class Transition(NamedTuple):
    features: np.ndarray
    action: int
    reward: float
    next_features: np.ndarray
    next_action: int
    terminated: bool
    done: bool  # terminated or truncated


class ClassicAlgorithm(NamedTuple):
    """`select_action(model, features, bits)` returns an action, and `update(model, transition, bits)` learns."""

    model: Any  # a named tuple of arrays and settings
    select_action: Callable[..., int]
    update: Callable[..., None]
    to_policy: Callable[[Any], Any]  # returns a copy of the model as a `Network` or `QTable`


@inline
def select_epsilon_greedy(values: np.ndarray, epsilon: float, bits: Any) -> int:
    """Return an epsilon-greedy action. The search starts at a random action, which breaks ties."""
    first = best = below(bits, len(values))
    if fraction(bits) >= epsilon:
        for offset in range(1, len(values)):
            action = (first + offset) % len(values)
            if values[action] > values[best]:
                best = action
    return best


def make_training_loop(
    algorithm: ClassicAlgorithm, engine: Engine, max_episode_steps: int, max_reward: float = np.inf
) -> Callable[[int, int], Any]:
    """Return `train(episode_count, max_steps)`, which stops at either limit and returns both counts."""
    task, view_params = engine.task, make_record(engine.task.view.options)
    buffers = np.zeros((2, *task.view.box.shape), np.float32)
    functions = task.reset_fn, task.step_fn, task.view.observe, algorithm.select_action, algorithm.update
    kernel = _compile_training_loop(task.state_dtype, view_params.dtype, numba.typeof(algorithm.model), *functions)
    return kernel.bind(engine.states, view_params, algorithm.model, buffers, max_episode_steps, max_reward)


@cache
def _compile_training_loop(
    state_dtype: Any,
    params_type: Any,
    model_type: Any,
    reset_state: Any,
    step_state: Any,
    observe: Any,
    select_action: Any,
    update: Any,
) -> Kernel:
    def train_episodes(
        states: np.ndarray,
        view_params: np.ndarray,
        model: Any,
        buffers: np.ndarray,
        max_episode_steps: int,
        max_reward: float,
        episode_count: int,
        max_steps: int,
    ) -> tuple[int, int]:
        state, features, next_features, steps = states[0], buffers[0], buffers[1], 0
        for episode in range(episode_count):
            start_next_episode(state)
            reset_state(state)
            observe(state, view_params[0], features)
            action, done = select_action(model, features, draw(state, Stream.LEARNER, 0)), False
            while not done:
                reward, terminated = step_state(state, action)
                state.steps += 1
                steps += 1
                done = terminated or state.steps >= max_episode_steps or steps >= max_steps
                observe(state, view_params[0], next_features)
                bits = draw(state, Stream.LEARNER, state.steps)
                next_action = select_action(model, next_features, bits)
                reward = min(reward, max_reward)
                transition = Transition(features, action, reward, next_features, next_action, terminated, done)
                update(model, transition, mix_bits(bits))
                features, next_features, action = next_features, features, next_action
            if steps >= max_steps:
                return episode + 1, steps
        return episode_count, steps

    scalar_types = numba.int64, numba.float64, numba.int64, numba.int64
    buffers_type = ArraySpec(np.float32, 2, per_env=False)
    return Kernel(
        train_episodes, ArraySpec(state_dtype), ArraySpec(params_type), model_type, buffers_type, *scalar_types
    )


class TabularModel(NamedTuple):
    keys: np.ndarray  # a hash table, in which 0 marks a free row
    values: np.ndarray
    epsilon: float
    gamma: float
    step_size: float


@inline
def _find_row(model: TabularModel, features: np.ndarray) -> np.int64:
    key = hash_observation(features)
    row = np.int64(key % np.uint64(len(model.keys)))
    while model.keys[row] != key and model.keys[row] != 0:
        row = (row + 1) % len(model.keys)
    model.keys[row] = key
    return row


@inline
def select_tabular_action(model: TabularModel, features: np.ndarray, bits: Any) -> int:
    return select_epsilon_greedy(model.values[_find_row(model, features)], model.epsilon, bits)


@inline
def update_tabular_q_learning(model: TabularModel, transition: Transition, bits: Any) -> None:
    target = transition.reward
    if not transition.terminated:
        target += model.gamma * max(model.values[_find_row(model, transition.next_features)])
    values = model.values[_find_row(model, transition.features)]
    values[transition.action] += model.step_size * (target - values[transition.action])


def make_tabular_algorithm(
    feature_count: int, action_count: int, settings: ClassicSettings, max_steps: int
) -> ClassicAlgorithm:
    rows = 3 * max_steps  # a step adds at most two, so some stay free
    keys, values = np.zeros(rows, np.uint64), np.zeros((rows, action_count), np.float32)

    def to_policy(model: TabularModel) -> QTable:
        (rows_in_use,) = model.keys.nonzero()
        rows_in_use = rows_in_use[model.values[rows_in_use].any(axis=1)]
        rows_in_use = rows_in_use[model.keys[rows_in_use].argsort()] if len(rows_in_use) else np.zeros(1, int)
        return QTable(model.keys[rows_in_use], model.values[rows_in_use], (feature_count,))

    return ClassicAlgorithm(
        TabularModel(keys, values, settings.epsilon, settings.gamma, settings.step_size),
        select_tabular_action,
        update_tabular_q_learning,
        to_policy,
    )


class LinearModel(NamedTuple):
    layer: PackedMLP
    epsilon: float
    gamma: float
    step_size: float
    # For SARSA(λ)
    traces: np.ndarray
    trace_decay: float
    # For experience replay
    replay: ReplayBuffer
    target_layer: PackedMLP
    target_update: int


@inline
def _compute_value(layer: PackedMLP, features: np.ndarray, action: int) -> float:
    forward(layer, features)
    return layer.outputs[action]


@inline
def _compute_max_value(layer: PackedMLP, features: np.ndarray) -> float:
    return layer.outputs[select_greedy_action(layer, features, NO_MASK)]


@inline
def _add_gradient(layer: PackedMLP, action: int, scale: float, weights: np.ndarray) -> None:
    """Add `scale` times the gradient of the last computed value to `weights`."""
    layer.output_gradients[action] = scale
    backward(layer, weights)


@inline
def _compute_td_error(model: LinearModel, transition: Transition, next_value: float) -> float:
    target = transition.reward if transition.terminated else transition.reward + model.gamma * next_value
    return target - _compute_value(model.layer, transition.features, transition.action)


@inline
def select_linear_action(model: LinearModel, features: np.ndarray, bits: Any) -> int:
    forward(model.layer, features)
    return select_epsilon_greedy(model.layer.outputs, model.epsilon, bits)


@inline
def update_linear_q_learning(model: LinearModel, transition: Transition, bits: Any) -> None:
    """Update toward the value of the greedy next action."""
    error = _compute_td_error(model, transition, _compute_max_value(model.layer, transition.next_features))
    _add_gradient(model.layer, transition.action, model.step_size * error, model.layer.parameters)


@inline
def update_sarsa(model: LinearModel, transition: Transition, bits: Any) -> None:
    """Update toward the value of the next action taken."""
    next_value = _compute_value(model.layer, transition.next_features, transition.next_action)
    error = _compute_td_error(model, transition, next_value)
    _add_gradient(model.layer, transition.action, model.step_size * error, model.layer.parameters)


@inline
def update_sarsa_lambda(model: LinearModel, transition: Transition, bits: Any) -> None:
    """Apply the SARSA update with accumulating eligibility traces."""
    next_value = _compute_value(model.layer, transition.next_features, transition.next_action)
    error = _compute_td_error(model, transition, next_value)
    _add_gradient(model.layer, transition.action, 1.0, model.traces)
    delta = np.float32(model.step_size * error)
    decay = np.float32(0.0 if transition.done else model.gamma * model.trace_decay)
    for i in range(len(model.traces)):
        model.layer.parameters[i] += delta * model.traces[i]
        trace = decay * model.traces[i]
        model.traces[i] = trace if abs(trace) > np.float32(1e-20) else np.float32(0)  # subnormal arithmetic is slow


@inline
def _store_transition(replay: ReplayBuffer, step: Transition) -> None:
    add_transition(replay, step.features, step.action, step.reward, step.next_features, step.terminated)


@inline
def update_q_replay(model: LinearModel, transition: Transition, bits: Any) -> None:
    """Store `transition`, and apply Q-learning to one sampled transition, with a periodically copied target layer."""
    _store_transition(model.replay, transition)
    row = model.replay.rows[int(fraction(bits) * min(model.replay.added_count[0], len(model.replay.rows)))]
    features, next_features = row[OBSERVATION:], row[OBSERVATION + len(transition.features) :]
    sampled = Transition(features, int(row[ACTION]), row[REWARD], next_features, 0, row[TERMINATED] > 0, False)
    error = _compute_td_error(model, sampled, _compute_max_value(model.target_layer, next_features))
    _add_gradient(model.layer, sampled.action, model.step_size * error, model.layer.parameters)
    if model.replay.added_count[0] % model.target_update == 0:
        for i in range(len(model.layer.parameters)):
            model.target_layer.parameters[i] = model.layer.parameters[i]


def _make_zero_layer(inputs: int, outputs: int) -> Layer:
    return Layer(np.zeros((outputs, inputs)), np.zeros(outputs))


def make_linear_algorithm(
    update: Callable[..., None], feature_count: int, action_count: int, settings: ClassicSettings
) -> ClassicAlgorithm:
    layer, target_layer = (pack_layers([_make_zero_layer(feature_count, action_count)]) for _ in range(2))
    model = LinearModel(
        layer=layer,
        epsilon=settings.epsilon,
        gamma=settings.gamma,
        step_size=settings.step_size,
        traces=allocate_aligned(len(layer.parameters)),
        trace_decay=settings.trace_decay,
        replay=make_replay_buffer(settings.replay_size if update is update_q_replay else 0, feature_count),
        target_layer=target_layer,
        target_update=settings.target_update,
    )
    return ClassicAlgorithm(
        model, select_linear_action, update, lambda model: Network(unpack_layers(model.layer), (feature_count,))
    )


class ReinforceModel(NamedTuple):
    network: PackedMLP
    delta: np.ndarray  # the parameter update, accumulated over an episode at fixed weights
    baseline: PackedMLP  # a linear estimate of the return
    trajectory: ReplayBuffer  # the current episode
    gamma: float
    step_size: float


@inline
def compute_action_probabilities(network: PackedMLP, features: np.ndarray) -> None:
    """Write each action's softmax probability to `network.outputs`."""
    probabilities = network.outputs
    max_logit, total = probabilities[select_greedy_action(network, features, NO_MASK)], 0.0
    for action in range(len(probabilities)):
        probabilities[action] = np.exp(probabilities[action] - max_logit)
        total += probabilities[action]
    for action in range(len(probabilities)):
        probabilities[action] /= total


@inline
def sample_policy_action(model: ReinforceModel, features: np.ndarray, bits: Any) -> int:
    compute_action_probabilities(model.network, features)
    remainder, probabilities = fraction(bits), model.network.outputs
    for action in range(len(probabilities) - 1):
        remainder -= probabilities[action]
        if remainder < 0:
            return action
    return len(probabilities) - 1


@inline
def accumulate_gradient(model: ReinforceModel, features: np.ndarray, action: int, scale: float) -> None:
    """Add `scale` times the gradient of log π(action | features) to `model.delta`."""
    compute_action_probabilities(model.network, features)
    for other in range(len(model.network.outputs)):
        model.network.output_gradients[other] = scale * ((other == action) - model.network.outputs[other])
    backward(model.network, model.delta)


@inline
def update_reinforce(model: ReinforceModel, transition: Transition, bits: Any) -> None:
    _store_transition(model.trajectory, transition)
    if transition.done:
        discounted_return = 0.0
        for t in range(model.trajectory.added_count[0] - 1, -1, -1):
            row = model.trajectory.rows[t]
            discounted_return = row[REWARD] + model.gamma * discounted_return
            advantage = discounted_return - _compute_value(model.baseline, row[OBSERVATION:], 0)
            _add_gradient(model.baseline, 0, model.step_size * advantage, model.baseline.parameters)
            accumulate_gradient(model, row[OBSERVATION:], int(row[ACTION]), model.step_size * advantage)
        for i in range(len(model.delta)):
            model.network.parameters[i] += model.delta[i]
            model.delta[i] = 0
        model.trajectory.added_count[0] = 0


def make_reinforce_algorithm(
    feature_count: int, action_count: int, settings: ClassicSettings, max_episode_steps: int, seed: int
) -> ClassicAlgorithm:
    weights = np.random.default_rng(seed).normal(0, 0.5, (settings.hidden, feature_count + 1))
    network = pack_layers(
        [Layer(weights[:, :-1], weights[:, -1], "relu"), _make_zero_layer(settings.hidden, action_count)]
    )
    model = ReinforceModel(
        network=network,
        delta=allocate_aligned(len(network.parameters)),
        baseline=pack_layers([_make_zero_layer(feature_count, 1)]),
        trajectory=make_replay_buffer(max_episode_steps, feature_count),
        gamma=settings.gamma,
        step_size=settings.step_size,
    )
    return ClassicAlgorithm(
        model,
        sample_policy_action,
        update_reinforce,
        lambda model: Network(unpack_layers(model.network), (feature_count,), stochastic=True),
    )
