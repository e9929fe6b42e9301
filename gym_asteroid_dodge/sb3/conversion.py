"""Conversion of an SB3 model to a stored agent."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib.ars.policies import ARSPolicy
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.vec_env import VecFrameStack, VecTransposeImage
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn

from gym_asteroid_dodge.core.checks import to_builtin
from gym_asteroid_dodge.core.game import Task
from gym_asteroid_dodge.core.view_wrapper import ViewWrapper
from gym_asteroid_dodge.core.views import spaces_match
from gym_asteroid_dodge.models.extractors import DeepSet, MaskDroppingExtractor, SmallCNN
from gym_asteroid_dodge.nn.dense import Layer
from gym_asteroid_dodge.nn.network import (
    DeepSetNetwork,
    Network,
    Normalization,
    PreprocessedNetwork,
    fold_input_scaling,
    make_deep_set,
)
from gym_asteroid_dodge.registration import IDS, check_id
from gym_asteroid_dodge.sb3.agent import ModelAgent, make_model_agent, retarget_stack
from gym_asteroid_dodge.sb3.checkpoints import get_algorithm_name, save_zip
from gym_asteroid_dodge.sb3.normalization import serialize_statistics
from gym_asteroid_dodge.sb3.wrapper_stack import (
    NormalizeFactory,
    WrapperStack,
    changes_only_rewards,
    resolve_view_wrappers,
)
from gym_asteroid_dodge.storage.files import atomic_write, require_empty_directory
from gym_asteroid_dodge.storage.runs import (
    STATISTICS,
    WORKER,
    Job,
    Manifest,
    TrainingInfo,
    get_versions,
    write_manifest,
)
from gym_asteroid_dodge.storage.sources import StrPath
from gym_asteroid_dodge.storage.weights import WEIGHTS, save_policy

_ACTIVATIONS: dict[type, Any] = {nn.ReLU: "relu", nn.Tanh: "tanh"}
_EXTRACTORS = FlattenExtractor, CombinedExtractor, MaskDroppingExtractor, NatureCNN, SmallCNN, DeepSet


class ConversionError(ValueError):
    """Raised for a model that has no equivalent in the `nn` package."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"this model cannot be stored as an agent that runs without PyTorch: {reason}")


def make_unwrapped_env(stack: WrapperStack) -> tuple[Any, dict[str, Any]]:
    """Return an environment without wrappers that is equivalent to `stack`, and its `env_kwargs`."""
    if stack.vector_wrappers:
        raise ConversionError("it uses vector wrappers")
    for wrapper in stack.inspect_env_wrappers():
        is_view = isinstance(wrapper, ViewWrapper) and wrapper.action_space == wrapper.unwrapped.action_space
        if not (is_view or changes_only_rewards(wrapper)):
            raise ConversionError(f"it uses the wrapper {type(wrapper).__name__}")
    env_kwargs = resolve_view_wrappers(stack)
    return gym.make(stack.env_id, **env_kwargs).unwrapped, env_kwargs


def convert_policy(policy: Any, stack: WrapperStack, task: Task) -> Network | DeepSetNetwork | PreprocessedNetwork:
    """Convert an SB3 policy and the `vec_wrappers` of `stack`. `task` is that of `make_unwrapped_env(stack)`."""
    if task.view.parts:
        return _convert_dict_policy(policy, stack, task)
    policy_space, env_space = policy.observation_space, task.view.box
    frame_count, frame_axis, normalization = _convert_vec_wrappers(stack, env_space.low.ndim)
    low, high = (bound.repeat(frame_count, frame_axis) for bound in (env_space.low, env_space.high))
    stacked_space = gym.spaces.Box(low, high, dtype=env_space.dtype)  # type: ignore[arg-type]
    if not spaces_match(policy_space, stacked_space):
        raise ConversionError(f"its observation space differs from that of {stack.env_id}")
    # The action mask is in the last frame of a stack.
    mask_offset = None if task.mask_offset is None else task.mask_offset + policy_space.low.size - env_space.low.size
    channels_last = env_space.low.ndim == 3 and policy_space.shape == stacked_space.shape
    network = convert_network(policy, mask_offset, channels_last)
    if frame_count > 1 or normalization:
        return PreprocessedNetwork(network, frame_count, normalization, frame_axis)
    return network


def _convert_dict_policy(policy: Any, stack: WrapperStack, task: Task) -> Network:
    """Convert a `MultiInputPolicy` to a network whose input is the array that `task.view` splits into a Dict."""
    view = task.view
    if task.game.hierarchy is None:
        raise ConversionError("its observation space must be a Box or that of a goal-conditioned worker")
    for factory in stack.vec_wrappers:
        if not isinstance(factory, NormalizeFactory):
            raise ConversionError("it applies VecFrameStack or another VecEnv wrapper to a Dict observation")
        if factory.source.norm_obs:
            raise ConversionError("it applies VecNormalize to a Dict observation; train it with norm_obs=False")
    if not spaces_match(policy.observation_space, view.space):
        raise ConversionError(f"its observation space differs from that of {stack.env_id}")
    network = convert_network(policy)
    assert isinstance(network, Network)
    # `CombinedExtractor` concatenates the values in the key order of its space, which differs from that of `view`.
    columns = view.split(np.eye(view.box.low.size, dtype=np.float32))
    permutation = np.hstack([columns[key] for key in policy.observation_space])
    first_layer, *other_layers = network.layers
    return replace(network, layers=[first_layer._replace(weight=first_layer.weight @ permutation.T), *other_layers])


def _convert_vec_wrappers(stack: WrapperStack, ndim: int) -> tuple[int, int, Normalization | None]:
    """Return the frame count, the frame axis and the normalization, for observations with `ndim` dimensions."""
    frame_count, frame_axis, normalization = 1, -1, None
    axes = list(range(-ndim, 0))  # the environment's axes, in the order in which the next wrapper receives them
    for factory in stack.vec_wrappers:
        wrapper_class, kwargs = (factory.func, factory.keywords) if isinstance(factory, partial) else (None, {})
        if wrapper_class is VecFrameStack and frame_count == 1:
            channels_order = kwargs.get("channels_order") or ("first" if axes[0] == -1 else "last")
            frame_count, frame_axis = kwargs["n_stack"], axes[0 if channels_order == "first" else -1]
        elif wrapper_class is VecTransposeImage:
            axes = axes if kwargs.get("skip") else [-1, -3, -2]
        elif not isinstance(factory, NormalizeFactory) or normalization:
            raise ConversionError("it uses a VecEnv wrapper other than one VecNormalize and one VecFrameStack")
        elif (source := factory.source).norm_obs:
            if len(shape := source.observation_space.shape or ()) != 1:
                raise ConversionError(f"its VecNormalize must have 1-dimensional observations, got shape {shape}")
            statistics: Any = source.obs_rms
            normalization = Normalization(statistics.mean, np.sqrt(statistics.var + source.epsilon), source.clip_obs)
    return frame_count, frame_axis, normalization


def verify_policy(policy: Any, agent: ModelAgent, task: Task) -> None:
    """Raise `ConversionError` unless the converted `policy` computes the same action scores as `agent`.

    This detects what `convert_policy` cannot, such as a subclass that overrides a method of a supported class.
    """
    history_args = []
    if isinstance(policy, PreprocessedNetwork):
        history_args = [np.zeros((1, *policy.network.input_shape), task.view.box.dtype)]
    for env, observations in agent.wrapper_stack.sample_steps():
        get_masks = partial(env.env_method, "action_masks") if task.mask_offset is not None else None
        episode_starts, active_mask = np.zeros(env.num_envs, bool), np.ones(env.num_envs, bool)
        (observation,) = env.env_method("observe", indices=[0])
        if task.view.parts:
            observation = np.hstack([observation[key] for key in task.view.parts])
        (actual,) = policy.compute_scores(observation[None], *history_args)
        actions, _ = agent.act(observations, None, episode_starts, active_mask, get_masks)
        expected, _ = agent.compute_scores(observations, get_masks)
        tolerance = 1e-3 * (1 + np.abs(actual[np.isfinite(actual)]).max(initial=0))
        is_action_suboptimal = actual[actions[0]] < actual.max() - tolerance
        if is_action_suboptimal or (
            expected is not None
            and not np.allclose(actual - actual.max(), expected[0] - expected[0].max(), rtol=0, atol=tolerance)
        ):
            raise ConversionError("the outputs of its policy and wrappers differ from those of the converted network")


def convert_network(
    policy: Any, mask_offset: int | None = None, channels_last: bool = False
) -> Network | DeepSetNetwork:
    """Convert the modules of an SB3 policy that select the action.

    `mask_offset` is the index of the action mask in an observation, which a MaskablePPO policy does not record.
    """
    modules: list[Any]
    if isinstance(policy, DQNPolicy):
        modules = [policy.q_net.features_extractor, policy.q_net.q_net]
        mask_offset = getattr(policy.q_net, "mask_at", None)
    elif isinstance(policy, QRDQNPolicy):
        modules, mask_offset = [policy.quantile_net.features_extractor, policy.quantile_net.quantile_net], None
    elif isinstance(policy, ARSPolicy):
        modules, mask_offset = [policy.features_extractor, policy.action_net], None
    elif isinstance(policy, (ActorCriticPolicy, MaskableActorCriticPolicy)) and not hasattr(policy, "lstm_actor"):
        modules = [policy.pi_features_extractor, policy.mlp_extractor.policy_net, policy.action_net]
        mask_offset = mask_offset if isinstance(policy, MaskableActorCriticPolicy) else None
    else:
        raise ConversionError(f"{type(policy).__name__} is a recurrent or otherwise unsupported policy")
    extractor = modules[0]
    if type(extractor) not in _EXTRACTORS:
        raise ConversionError(f"it uses {type(extractor).__name__}")
    shape = (extractor.features_dim,) if isinstance(extractor, CombinedExtractor) else policy.observation_space.shape
    if len(shape) == 3 and not policy.normalize_images:
        raise ConversionError("it has normalize_images=False")
    layers = _extract_layers(nn.Sequential(*(modules[1:] if isinstance(extractor, DeepSet) else modules)))
    if isinstance(extractor, MaskDroppingExtractor):
        mask_size = shape[0] - extractor.features_dim
        layers[0] = layers[0]._replace(weight=np.pad(layers[0].weight, [(0, 0), (0, mask_size)]))
    if isinstance(extractor, SmallCNN):
        layers[0] = layers[0]._replace(weight=layers[0].weight * extractor.scales.cpu().numpy())
    if isinstance(policy, QRDQNPolicy):  # an action's value is the mean of its quantiles
        weight, bias = (array.reshape(policy.n_quantiles, -1, *array.shape[1:]).mean(0) for array in layers[-1][:2])
        layers[-1] = Layer(weight, bias)
    stochastic = hasattr(policy, "mlp_extractor")
    if isinstance(extractor, DeepSet):
        if shape != (extractor.frame_size,) or mask_offset is not None:
            raise ConversionError("it uses DeepSet with a frame stack or a mask")
        scaling = extractor.centres.cpu().numpy(), extractor.scales.cpu().numpy()
        return make_deep_set(_extract_layers(extractor.each), layers, *scaling, extractor.slots, stochastic)
    if channels_last:  # SB3 did not transpose the images, and `Network` flattens them with the channels first
        if layers[0].weight.ndim == 4:
            raise ConversionError("it applies convolutions to channels-last images")
        weight = np.moveaxis(layers[0].weight.reshape(-1, *shape), -1, 1).reshape(layers[0].weight.shape)
        layers[0] = layers[0]._replace(weight=weight)
    input_shape = (*shape[1:], shape[0]) if len(shape) == 3 and not channels_last else shape
    return Network(layers, input_shape, mask_offset, stochastic)


def load_q_network_weights(model: Any, network: Network) -> Any:
    """Copy the weights of `network` into the online and target networks of the DQN `model`, and return `model`."""
    for q_net in (model.q_net, model.q_net_target):
        _load_layers(q_net, network.layers)
    return model


def load_actor_weights(model: Any, network: Any) -> Any:
    """Invert `convert_network` for the actor-critic `model`, and return `model`. Its value network does not change."""
    policy, extractor = model.policy, model.policy.pi_features_extractor
    if isinstance(extractor, DeepSet):
        centers, scales = -(extractor.centres * extractor.scales).numpy(), 1 / extractor.scales.numpy()
        head = fold_input_scaling(network.head.layers, centers[: extractor.context], scales[: extractor.context])
        layers = fold_input_scaling(network.encoder.layers, centers, scales) + head
    else:
        layers = list(network.layers)
    if isinstance(extractor, SmallCNN):
        layers[0] = layers[0]._replace(weight=layers[0].weight / extractor.scales.numpy())
    _load_layers(nn.Sequential(extractor, policy.mlp_extractor.policy_net, policy.action_net), layers)
    return model


def _load_layers(model: nn.Module, layers: list[Layer]) -> None:
    modules = [module for module in model.modules() if isinstance(module, (nn.Linear, nn.Conv2d))]
    for module, layer in zip(modules, layers, strict=True):
        weight = layer.weight[:, : module.weight.shape[1]]  # drops the zero columns of an action mask
        module.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(layer.bias)})


def _extract_layers(model: nn.Module) -> list[Layer]:
    layers: list[Layer] = []
    for module in model.modules():
        if isinstance(module, (nn.Linear, nn.Conv2d)):
            weight, *bias = (tensor.detach().cpu().numpy().copy() for tensor in module.parameters())
            stride = module.stride[0] if isinstance(module, nn.Conv2d) else 1
            layers.append(Layer(weight, bias[0] if bias else np.zeros(len(weight), np.float32), stride=stride))
        elif type(module) in _ACTIVATIONS:
            layers[-1] = layers[-1]._replace(activation=_ACTIVATIONS[type(module)])
        elif not any(module.children()) and not isinstance(module, (nn.Flatten, nn.Sequential, MaskDroppingExtractor)):
            raise ConversionError(f"it uses {type(module).__name__}, but only ReLU and Tanh are supported")
    return layers


def save_agent(model: BaseAlgorithm, folder: StrPath, env_id: str | None = None, **env_kwargs: Any) -> None:
    """Store an SB3 model, with its normalization and frame stack, as an agent that runs without PyTorch.

    Args:
        model: The model.
        folder: A new or empty directory, which `load_agent` and a manager's `worker` argument then accept.
        env_id: The ID of the training environment. By default, it is read from the model's environment.
        **env_kwargs: Settings that replace the current ones of the model's environment.

    Examples:
        >>> from stable_baselines3 import PPO
        >>> from gym_asteroid_dodge import load_agent
        >>> from gym_asteroid_dodge.training import make_sb3_env, save_agent
        >>> save_agent(PPO("MlpPolicy", make_sb3_env("AsteroidDodgeLanding-v0")), "untrained")
        >>> agent = load_agent("untrained")
    """
    env_id, stack = env_id and check_id(env_id), WrapperStack.from_vec_env(model.get_env())
    if stack is None and env_id is None:
        raise ValueError("env_id is required, because the model has no environment from this package")
    stack = stack or WrapperStack(str(env_id)).with_vec_wrappers_of(model.get_env())
    if env_id and env_id != stack.env_id:
        stack = retarget_stack(stack, env_id)
    for name in stack.varying_settings:
        if name not in env_kwargs:
            raise ValueError(f"{name} differs between the model's sub-environments; pass {name}=... to choose a value")
    agent = ModelAgent(model, replace(stack, env_kwargs=stack.env_kwargs | to_builtin(env_kwargs)))
    store_model(agent, Path(folder).expanduser())


def store_model(
    agent: ModelAgent, directory: Path, hyperparams: dict[str, Any] | None = None, command: str = ""
) -> None:
    """Write `agent` to a new or empty `directory`. `hyperparams` and `command` describe its training, if known."""
    require_empty_directory(directory)
    model, stack = agent.model, agent.wrapper_stack
    env, env_kwargs = make_unwrapped_env(stack)
    policy, worker = convert_policy(model.policy, stack, env.engine.task), get_storable_worker(env)
    verify_policy(policy, agent, env.engine.task)
    job = Job(
        env_id=agent.env_id,
        env_kwargs=to_builtin(get_stored_kwargs(agent.env_id, env_kwargs)),
        hyperparams=_describe_vec_wrappers(stack, policy) if hyperparams is None else hyperparams,
        algo=get_algorithm_name(model),
        seed=int(model.seed or 0),
        steps=model.num_timesteps,
    )
    training = TrainingInfo(
        finished=True, steps=job.steps, best_step=job.steps, seconds=0, command=command, versions=get_versions()
    )
    with atomic_write(directory) as temporary_directory:
        for factory in stack.vec_wrappers:
            if isinstance(factory, NormalizeFactory):
                statistics_path = temporary_directory / job.env_id / STATISTICS
                statistics_path.parent.mkdir(parents=True)
                statistics_path.write_bytes(serialize_statistics(factory.source))
        save_zip(model, temporary_directory / f"{job.env_id}.zip")
        if worker:
            store_worker(env, temporary_directory / WORKER)
        sha256 = save_policy(policy, temporary_directory / WEIGHTS)
        write_manifest(temporary_directory, Manifest(job=job, training=training, sha256=sha256))


def _describe_vec_wrappers(stack: WrapperStack, policy: Any) -> dict[str, Any]:
    """Return the RL Zoo entries for a storable stack. RL Zoo applies `vec_env_wrapper`, `normalize`, `frame_stack`."""
    recipe: dict[str, Any] = {}
    for factory in stack.vec_wrappers:
        if not isinstance(factory, partial):
            recipe["normalize"] = True
        elif factory.func is VecFrameStack and (
            "normalize" in recipe or (len(stack.vec_wrappers) == 1 and policy.frame_axis == -1)
        ):
            recipe["frame_stack"] = factory.keywords["n_stack"]
        else:
            class_path = f"stable_baselines3.common.vec_env.{factory.func.__name__}"
            recipe.setdefault("vec_env_wrapper", []).append({class_path: factory.keywords})
    return recipe


def get_stored_kwargs(env_id: str, env_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the `env_kwargs` that a manifest records, including those that `env_id` defines."""
    excluded = ("worker", "max_episode_steps", "render_mode")
    return IDS[env_id].kwargs | {name: value for name, value in env_kwargs.items() if name not in excluded}


def get_storable_worker(env: Any) -> Any:
    """Return the worker of a manager environment, or None for any other environment."""
    worker = getattr(env, "frozen_worker", None)
    if worker is None:
        return None
    is_sb3_model = isinstance(getattr(worker.policy, "model", None), BaseAlgorithm)
    if worker.transform or not (worker.run or is_sb3_model):
        raise ConversionError("its worker must be a stored agent, or an SB3 model with untransformed observations")
    return worker


def store_worker(env: Any, directory: Path) -> None:
    """Write the worker of the manager environment `env` to `directory`, so that the pair loads as one agent."""
    worker = env.frozen_worker
    if worker.run is not None:
        worker.run.copy_to(directory)
    else:
        game = make_model_agent(worker.policy.model, None).game  # may differ from the manager's, as in the Route
        env_ids = (env_id for env_id, entry in game.ids.items() if entry.kwargs.get("task") == worker.view.name)
        params = {name: value for name, value in worker.view.arguments.items() if value is not None}
        save_agent(worker.policy.model, directory, next(env_ids, game.default_id), task=worker.view.name, **params)
