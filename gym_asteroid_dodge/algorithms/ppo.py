"""PPO (Schulman et al., 2017) with SB3's networks and update. A rollout and its epochs are one JAX program."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gym_asteroid_dodge.algorithms.base import Checkpoint
from gym_asteroid_dodge.algorithms.ppo_envs import ManagerEnvs, TracedEnvs, make_native_envs
from gym_asteroid_dodge.algorithms.ppo_settings import DeepSetKwargs, PPOSettings, SmallCNNKwargs
from gym_asteroid_dodge.algorithms.zoo_settings import get_schedule_range, select_training_settings
from gym_asteroid_dodge.core.game import Task, make_task
from gym_asteroid_dodge.core.rng import get_training_seed
from gym_asteroid_dodge.jax.sparse_layers import MAX_SPARSE_WIDTH, Layers, apply_mlp, pool_items
from gym_asteroid_dodge.nn.dense import Layer
from gym_asteroid_dodge.nn.network import SMALL_CNN_CONVOLUTIONS, Network, NonFiniteError, make_deep_set
from gym_asteroid_dodge.storage.runs import Job, Run
from gym_asteroid_dodge.storage.weights import Policy

Params = dict[str, Layers]  # for "policy", "value" and "encoder", which is empty without a features extractor
_ACTIVATIONS = {"nn.ReLU": ("relu", jax.nn.relu), "nn.Tanh": ("tanh", jnp.tanh)}


class Batch(NamedTuple):
    observations: jax.Array
    actions: jax.Array
    log_probabilities: jax.Array
    advantages: jax.Array
    returns: jax.Array


class TrainState(NamedTuple):
    params: Params
    optimizer_state: Any
    observations: jax.Array
    env_states: Any
    key: jax.Array
    permutation: jax.Array  # of a rollout's indices; it never changes


# The networks


def init_params(
    settings: PPOSettings, input_shape: tuple[int, ...], action_count: int, rng: np.random.Generator
) -> Params:
    """Return orthogonal weights with SB3's gains. NumPy samples them, because JAX would compile each shape."""

    def init_layer(*shape: int, gain: float = math.sqrt(2)) -> Any:
        left, _, right = np.linalg.svd(rng.normal(size=(math.prod(shape[:-1]), shape[-1])), full_matrices=False)
        return (gain * left @ right).reshape(shape).astype(np.float32), np.zeros(shape[-1], np.float32)

    def init_mlp(*sizes: int, last_gain: float = math.sqrt(2)) -> Layers:
        return [*(init_layer(*shape) for shape in pairwise(sizes[:-1])), init_layer(*sizes[-2:], gain=last_gain)]

    encoder, feature_count, net_arch = [], math.prod(input_shape), settings.policy_kwargs.net_arch
    match settings.extractor:
        case DeepSetKwargs() as deep_set:
            encoder = init_mlp(len(deep_set.scales), *deep_set.net_arch)
            feature_count = deep_set.context + deep_set.net_arch[-1]
        case SmallCNNKwargs(features_dim=feature_count):
            height, width, channels = input_shape
            for outputs, size, stride in SMALL_CNN_CONVOLUTIONS:
                encoder.append(init_layer(size, size, channels, outputs))
                height, width, channels = (height - size) // stride + 1, (width - size) // stride + 1, outputs
            encoder.append(init_layer(height * width * channels, feature_count))
    policy = init_mlp(feature_count, *net_arch.pi, action_count, last_gain=0.01)
    return {"encoder": encoder, "policy": policy, "value": init_mlp(feature_count, *net_arch.vf, 1, last_gain=1)}


def apply_networks(settings: PPOSettings, params: Params, observations: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the log-probability of each action, and the value. The extractors are those of `models/extractors.py`."""
    _, activate = _ACTIVATIONS[settings.policy_kwargs.activation_fn]
    apply, pool = partial(_apply_layers, activate=activate), _pool_items
    is_narrow = all(len(bias) <= MAX_SPARSE_WIDTH for layers in params.values() for _, bias in layers)
    if activate is jax.nn.relu and is_narrow:  # the same functions, but they skip zeros
        apply, pool = partial(apply_mlp, differentiates_inputs=bool(settings.extractor)), pool_items
    features = observations / np.float32(255) if observations.dtype == jnp.uint8 else observations
    match settings.extractor:
        case DeepSetKwargs(context=context_size) as deep_set:
            items = features[:, context_size:].reshape(len(features), deep_set.slots, -1)
            inputs = jnp.concatenate([features[:, None, :context_size].repeat(deep_set.slots, axis=1), items], axis=2)
            inputs = (inputs - np.array(deep_set.centres, np.float32)) * np.array(deep_set.scales, np.float32)
            features = jnp.hstack([inputs[:, 0, :context_size], pool(params["encoder"], inputs, items.any(axis=2))])
        case SmallCNNKwargs(channel_scales=scales):
            features *= np.array(scales, np.float32)
            *convolutions, dense_layer = params["encoder"]
            for (weight, bias), (_, _, stride) in zip(convolutions, SMALL_CNN_CONVOLUTIONS, strict=True):
                features = jax.nn.relu(_convolve(features, weight, stride) + bias)
            features = jax.nn.relu(_flatten(features) @ dense_layer[0] + dense_layer[1])
    features = _flatten(features)
    return jax.nn.log_softmax(apply(params["policy"], features)), apply(params["value"], features)[:, 0]


def _convolve(images: jax.Array, weight: jax.Array, stride: int) -> jax.Array:
    """Multiply the patches of `images` by `weight`. Inside a loop, XLA's own convolution is much slower on the CPU."""
    size, (_, height, width, _) = len(weight), images.shape
    offsets = product(range(size), repeat=2)
    patches = [images[:, y : height - size + y + 1 : stride, x : width - size + x + 1 : stride] for y, x in offsets]
    return jnp.concatenate(patches, axis=3) @ weight.reshape(-1, weight.shape[3])


def _flatten(features: jax.Array) -> jax.Array:
    """Flatten each row, and as in SB3 put the channels of an image first."""
    return jnp.moveaxis(features, -1, 1).reshape(len(features), -1)


def _apply_layers(layers: Layers, inputs: jax.Array, activate: Callable[..., jax.Array]) -> jax.Array:
    for weight, bias in layers[:-1]:
        inputs = activate(inputs @ weight + bias)
    return inputs @ layers[-1][0] + layers[-1][1]


def _pool_items(layers: Layers, items: jax.Array, is_occupied: jax.Array) -> jax.Array:
    return jax.nn.relu(jnp.where(is_occupied[..., None], _apply_layers(layers, items, jax.nn.relu), 0).max(axis=1))


def to_policy(settings: PPOSettings, params: Params, input_shape: tuple[int, ...]) -> Policy:
    """Return a copy of the policy that runs without JAX."""

    def copy_layers(name: str, activation: Any) -> list[Layer]:
        return [Layer(np.array(weight).T, np.array(bias), activation) for weight, bias in params[name]]

    activation, _ = _ACTIVATIONS[settings.policy_kwargs.activation_fn]
    encoder, head = copy_layers("encoder", "relu"), copy_layers("policy", activation)
    head[-1] = head[-1]._replace(activation="none")
    match settings.extractor:
        case DeepSetKwargs() as deep_set:
            scaling = np.array([deep_set.centres, deep_set.scales], np.float32)
            return make_deep_set(encoder, head, scaling[0], scaling[1], deep_set.slots, stochastic=True)
        case SmallCNNKwargs(channel_scales=scales):
            for depth, (_, _, stride) in enumerate(SMALL_CNN_CONVOLUTIONS):
                encoder[depth] = encoder[depth]._replace(weight=encoder[depth].weight.swapaxes(2, 3), stride=stride)
            encoder[0].weight[...] *= np.reshape(scales, (-1, 1, 1))
    return Network(encoder + head, input_shape, stochastic=True)


# The rollout


def collect_rollout(settings: PPOSettings, envs: TracedEnvs, state: TrainState) -> tuple[TrainState, Batch, jax.Array]:
    """Step each environment `n_steps` times. The last result is the number of episodes that ended."""
    apply = partial(apply_networks, settings, state.params)
    key, action_key = jax.random.split(state.key)
    # A truncation's return is bootstrapped from its final observation. An environment has at most one in each window
    # of `time_limit` steps, so only that one is kept.
    windows = np.arange(settings.n_steps) // envs.time_limit

    def step(carry: Any, inputs: Any) -> Any:
        (observations, env_states, final_observations), (window, uniforms) = carry, inputs
        log_probabilities, values = apply(observations)
        actions = (jnp.exp(log_probabilities[:, :-1]).cumsum(axis=1) <= uniforms[:, None]).sum(axis=1)
        next_observations, env_states, rewards, terminated, truncated, finals = envs.step(env_states, actions)
        kept = jax.vmap(jnp.where)(truncated, finals, final_observations[window])
        outputs = observations, actions, _select(log_probabilities, actions), values, rewards, terminated, truncated
        return (next_observations, env_states, final_observations.at[window].set(kept)), outputs

    shape = settings.n_steps, settings.num_envs
    carry = state.observations, state.env_states, state.observations[None].repeat(windows[-1] + 1, axis=0)
    inputs = windows, jax.random.uniform(action_key, shape, jnp.float32)
    (last_observations, env_states, final_observations), outputs = jax.lax.scan(step, carry, inputs)
    observations, actions, log_probabilities, values, rewards, terminated, truncated = outputs

    end_observations = _merge_leading_axes(jnp.concatenate([final_observations, last_observations[None]]))
    end_values = apply(end_observations)[1].reshape(-1, settings.num_envs)
    next_values = jnp.where(truncated, end_values[windows], jnp.concatenate([values[1:], end_values[-1:]]))
    errors = jnp.minimum(rewards, settings.max_reward) + settings.gamma * ~terminated * next_values - values
    dones = terminated | truncated
    advantages = _estimate_advantages(errors, np.float32(settings.gamma * settings.gae_lambda) * ~dones)
    batch = Batch(observations, actions, log_probabilities, advantages, advantages + values)
    state = state._replace(observations=last_observations, env_states=env_states, key=key)
    return state, jax.tree.map(_merge_leading_axes, batch), dones.sum()


def _estimate_advantages(errors: jax.Array, decays: jax.Array) -> jax.Array:
    """Return the generalized advantage estimates (GAE), which are decayed sums of the future TD errors."""

    def accumulate(next_advantages: jax.Array, inputs: Any) -> Any:
        advantages = inputs[0] + inputs[1] * next_advantages
        return advantages, advantages

    return jax.lax.scan(accumulate, jnp.zeros_like(errors[0]), (errors, decays), reverse=True)[1]


def _merge_leading_axes(array: jax.Array) -> jax.Array:
    return array.reshape(-1, *array.shape[2:])


def _select(log_probabilities: jax.Array, actions: jax.Array) -> jax.Array:
    return jnp.where(actions[:, None] == np.arange(log_probabilities.shape[1]), log_probabilities, 0).sum(axis=1)


# The update


def compute_loss(params: Params, settings: PPOSettings, batch: Batch, clip_range: jax.Array) -> jax.Array:
    log_probabilities, values = apply_networks(settings, params, batch.observations)
    advantages = batch.advantages
    if settings.normalize_advantage and len(advantages) > 1:
        advantages = (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-8)
    ratios = jnp.exp(_select(log_probabilities, batch.actions) - batch.log_probabilities)
    policy_losses = -jnp.minimum(advantages * ratios, advantages * ratios.clip(1 - clip_range, 1 + clip_range))
    entropies = -(jnp.exp(log_probabilities) * log_probabilities).sum(axis=1)
    return (policy_losses - settings.ent_coef * entropies + settings.vf_coef * (batch.returns - values) ** 2).mean()


def make_optimizer(settings: PPOSettings) -> Any:
    adam = optax.scale_by_adam(eps=settings.policy_kwargs.optimizer_kwargs.eps)
    return optax.chain(optax.clip_by_global_norm(settings.max_grad_norm), adam)


def shuffle_indices(key: jax.Array, permutation: jax.Array) -> jax.Array:
    """Apply a random `permutation` twice, with a random shift in between. A new permutation would need a slow sort."""
    return permutation[(permutation + jax.random.randint(key, (), 0, len(permutation))) % len(permutation)]


def update_params(
    settings: PPOSettings, state: TrainState, batch: Batch, progress: jax.Array
) -> tuple[TrainState, jax.Array]:
    """Run `n_epochs` over `batch`, and sum the losses. `progress` is the fraction of the step budget that is used."""
    learning_rate, clip_range = (
        initial + (final - initial) * progress
        for initial, final in map(get_schedule_range, (settings.learning_rate, settings.clip_range))
    )

    def learn_minibatch(state: TrainState, indices: jax.Array) -> tuple[TrainState, jax.Array]:
        minibatch = jax.tree.map(lambda array: array[indices], batch)
        loss, gradients = jax.value_and_grad(compute_loss)(state.params, settings, minibatch, clip_range)
        directions, optimizer_state = make_optimizer(settings).update(gradients, state.optimizer_state)
        params = optax.tree.add_scale(state.params, -learning_rate, directions)
        return state._replace(params=params, optimizer_state=optimizer_state), loss

    def learn_epoch(state: TrainState, _: None) -> tuple[TrainState, jax.Array]:
        key, shuffle_key = jax.random.split(state.key)
        size = len(batch.actions)
        batch_size = min(settings.batch_size, size)
        indices, remainder = jnp.split(shuffle_indices(shuffle_key, state.permutation), [size - size % batch_size])
        state, losses = jax.lax.scan(learn_minibatch, state._replace(key=key), indices.reshape(-1, batch_size))
        state, last_loss = learn_minibatch(state, remainder) if len(remainder) else (state, 0)
        return state, losses.sum() + last_loss

    state, losses = jax.lax.scan(learn_epoch, state, length=settings.n_epochs)
    return state, losses.sum()


# The training loop


class PPOTrainer:
    def __init__(self, settings: PPOSettings, envs: TracedEnvs, seed: int) -> None:
        def run_iteration(state: TrainState, progress: jax.Array) -> tuple[Any, ...]:
            state, batch, episode_count = collect_rollout(settings, envs, state)
            return *update_params(settings, state, batch, progress), episode_count

        rng = np.random.default_rng(seed)
        params = init_params(settings, envs.observations.shape[1:], envs.action_count, rng)
        optimizer_state = jax.jit(make_optimizer(settings).init)(params)
        key = jax.random.key(rng.integers(2**32, dtype=np.uint32))
        permutation = rng.permutation(settings.rollout_size).astype(np.int32)
        state = TrainState(params, optimizer_state, envs.observations, envs.states, key, permutation)
        self.state = jax.device_put(state, key.sharding)
        self.steps = self.episode_count = 0
        self._rollout_size = settings.rollout_size
        self._run_iteration = jax.jit(run_iteration).lower(self.state, np.float32(0)).compile()

    def learn(self, until_step: int, total_steps: int, max_episodes: float = math.inf) -> None:
        while self.steps < until_step and self.episode_count < max_episodes:
            self.steps += self._rollout_size
            self.state, *results = self._run_iteration(self.state, np.float32(min(self.steps / total_steps, 1)))
            loss, episode_count = jax.device_get(results)
            if not math.isfinite(loss):
                raise NonFiniteError
            self.episode_count += int(episode_count)


def iter_checkpoints(job: Job, task: Task, settings: PPOSettings, worker_run: Run | None) -> Iterator[Checkpoint]:
    env_kwargs = job.env_kwargs | select_training_settings(settings.callback.Practice, job.env_id, job.env_kwargs)
    env_settings, seed = make_task(job.env_id, env_kwargs).settings, get_training_seed(job.env_id, job.seed)
    worker = task.game.hierarchy.load_worker(task, worker_run) if task.game.hierarchy and worker_run else None
    managers = ManagerEnvs(job.env_id, env_kwargs | {"worker": worker}, settings.num_envs, seed) if worker else None
    with jax.default_device("cpu"):  # the environments and the sparse layers run only there
        envs = managers.traced if managers else make_native_envs(job.env_id, env_kwargs, settings.num_envs, seed)
        trainer = PPOTrainer(settings, envs, seed)
    max_episodes = settings.max_episodes
    while True:
        policy, steps = to_policy(settings, trainer.state.params, task.view.box.shape), trainer.steps
        env_steps = managers.env_steps if managers else steps * env_settings.frames_per_step
        yield Checkpoint(policy, steps, env_steps, trainer.episode_count, worker, env_settings)
        if steps >= job.steps or trainer.episode_count >= max_episodes:
            return
        trainer.learn(settings.get_next_validation_step(steps, job.steps), job.steps, max_episodes)
