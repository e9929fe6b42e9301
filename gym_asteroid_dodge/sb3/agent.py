"""An agent that runs an SB3 model with the wrappers that it was trained with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorWrapper
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from gym_asteroid_dodge.agents.base import MaskFn
from gym_asteroid_dodge.agents.external import ExternalAgent
from gym_asteroid_dodge.core.checks import to_builtin
from gym_asteroid_dodge.core.game import make_task
from gym_asteroid_dodge.core.view_wrapper import ViewWrapper
from gym_asteroid_dodge.registration import IDS, get_default_id
from gym_asteroid_dodge.sb3.checkpoints import NORMALIZED_ATTRIBUTE, ZooRun, is_from_this_python, load_zip
from gym_asteroid_dodge.sb3.private import get_last_observations, has_unnormalized_observations
from gym_asteroid_dodge.sb3.vec_env import NativeVecEnv
from gym_asteroid_dodge.sb3.wrapper_stack import (
    NormalizeFactory,
    WrapperFactory,
    WrapperStack,
    changes_only_rewards,
    list_wrappers,
    select_interface_kwargs,
)
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.storage.sources import find_manifest_directory

_MASKED_SCORE_THRESHOLD = -1e7  # MaskablePPO and MaskedDQNPolicy give an invalid action a score of -1e8


class ModelAgent(ExternalAgent):
    """An SB3 model together with its `WrapperStack`."""

    wrapper_stack: WrapperStack
    zoo_run: ZooRun | None = None  # the RL Zoo run that the model was loaded from

    def __init__(self, model: BaseAlgorithm, wrapper_stack: WrapperStack, name: str = "") -> None:
        super().__init__(model, wrapper_stack.env_id, wrapper_stack.env_kwargs, name)
        self.wrapper_stack = wrapper_stack
        has_statistics = any(isinstance(factory, NormalizeFactory) for factory in wrapper_stack.vec_wrappers)
        # Other wrappers can also produce observations outside the bounds of the observation space.
        may_rescale = wrapper_stack.env_wrappers or wrapper_stack.num_envs
        if not has_statistics and _was_trained_normalized(model, check_bounds=not may_rescale):
            raise ValueError(
                "the model was trained with VecNormalize, but its statistics are missing; pass its RL Zoo run, or load "
                "it with env=VecNormalize.load(...); if only its rewards were normalized, load it without env"
            )

    def compute_scores(self, observations: Any, get_masks: MaskFn) -> tuple[np.ndarray | None, bool]:
        """Return each action's Q-value or logit, and whether the scores are logits.

        The scores are None for a recurrent policy, because they depend on its hidden state.
        """
        policy = self.model.policy
        inputs, has_logits = policy.obs_to_tensor(observations)[0], hasattr(policy, "get_distribution")
        with torch.no_grad():
            if hasattr(policy, "q_net"):
                scores = policy.q_net(inputs)
            elif hasattr(policy, "quantile_net"):
                scores = policy.quantile_net(inputs).mean(dim=1)
            elif has_logits and not hasattr(policy, "lstm_actor"):
                scores = policy.get_distribution(inputs, **self.get_mask_kwargs(get_masks)).distribution.logits
            else:
                return None, False
        return scores.masked_fill(scores < _MASKED_SCORE_THRESHOLD, -np.inf).cpu().numpy(), has_logits

    def make_vector_env(
        self,
        env_id: str,
        env_kwargs: dict[str, Any],
        num_envs: int,
        innermost: WrapperFactory = lambda env: env,
        vector_wrappers: Sequence[WrapperFactory] = (),
    ) -> VecEnvAdapter:
        """Return a vector environment with the model's wrappers around `innermost(env)`.

        The first sub-environment is not reset automatically, so its final state can be read and rendered.
        """
        stack = replace(self.wrapper_stack, env_id=env_id, env_kwargs=env_kwargs)
        if vector_wrappers and stack.env_wrappers:
            raise ValueError("wrappers must be empty for a model that was trained with single-environment wrappers")
        stack.vector_wrappers = list(vector_wrappers) or stack.vector_wrappers
        skip_autoreset = _SkipAutoreset if stack.env_wrappers else _SkipFirstEnvAutoreset
        return VecEnvAdapter(stack.make_env(num_envs, lambda env: skip_autoreset(innermost(env))))


def load_model_agent(
    path: Path, env_id: str | None, settings: dict[str, Any], name: str, for_training: bool
) -> ModelAgent:
    """Load an RL Zoo run, a zip in a run or in an agent directory, or a standalone zip."""
    directory = path if path.is_dir() else path.parent
    if run := ZooRun.open(directory):
        path = run.checkpoint if path.is_dir() else path
        stack = run.read_wrapper_stack(path)
    elif find_manifest_directory(directory):
        stack = ZooRun.from_run(Run.open(directory)).read_wrapper_stack(path)
    elif env_id or path.stem in IDS:
        stack = WrapperStack(env_id or path.stem)
    else:
        raise ValueError(f"{path} does not record its environment; pass --env or env_id")
    for wrapper in stack.inspect_env_wrappers():
        if hasattr(wrapper, "obs_rms"):
            raise ValueError(f"{path} was trained with {type(wrapper).__name__}, whose statistics RL Zoo does not save")
    if env_id not in (None, stack.env_id):
        stack = retarget_stack(stack, str(env_id))
    stack = replace(stack, env_kwargs=stack.env_kwargs | to_builtin(settings))
    agent = ModelAgent(load_zip(path, for_training=for_training and is_from_this_python(path)), stack, name)
    agent.zoo_run = run
    return agent


def make_model_agent(model: BaseAlgorithm, env_id: str | None) -> ModelAgent:
    """Return an agent for a live model, with the settings that `save_agent` would store.

    If `env_id` is given, the dynamics are those of that ID.
    """
    stack = WrapperStack.from_vec_env(model.get_env())
    if stack is None:
        return ModelAgent(model, WrapperStack(env_id or get_default_id()).with_vec_wrappers_of(model.get_env()))
    settings = make_task(stack.env_id).settings
    kept_names = settings.memorized if env_id else set(settings.get_names()) - set(settings.training_only)
    dynamics_kwargs = {name: value for name, value in stack.env_kwargs.items() if name in kept_names}
    stack = replace(stack, env_kwargs=select_interface_kwargs(stack.env_id, stack.env_kwargs) | dynamics_kwargs)
    return ModelAgent(model, stack if env_id in (None, stack.env_id) else retarget_stack(stack, str(env_id)))


def retarget_stack(stack: WrapperStack, env_id: str) -> WrapperStack:
    """Return `stack` for `env_id`, without the arguments that this ID defines itself or does not accept."""
    task, wrappers = make_task(env_id), stack.inspect_env_wrappers()
    has_only_view_wrappers = wrappers and all(isinstance(wrapper, ViewWrapper) for wrapper in wrappers)
    env_wrappers = (
        [] if has_only_view_wrappers and wrappers[-1].observation_space == task.view.space else stack.env_wrappers
    )
    accepted = {*task.arguments, "max_episode_steps"} | ({"worker"} if task.has_worker else set())
    accepted -= {"task", *IDS[env_id].kwargs}
    kwargs = {name: value for name, value in stack.env_kwargs.items() if name in accepted}
    return replace(stack, env_id=env_id, env_kwargs=kwargs, env_wrappers=env_wrappers)


def _was_trained_normalized(model: BaseAlgorithm, check_bounds: bool) -> bool:
    """Return whether `model` was evidently trained on normalized observations.

    With `check_bounds`, the evidence includes last observations that are outside the bounds of their space.
    """
    observations, space = get_last_observations(model), model.observation_space
    if observations is None:  # SB3 discards them when it assigns another environment
        return vars(model).get(NORMALIZED_ATTRIBUTE, has_unnormalized_observations(model))
    if not check_bounds:
        return False
    if isinstance(space, gym.spaces.Dict):
        return any(_is_out_of_bounds(observations[key], subspace) for key, subspace in space.items())
    return _is_out_of_bounds(observations, space)


def _is_out_of_bounds(observations: np.ndarray, space: gym.Space) -> bool:
    return isinstance(space, gym.spaces.Box) and all(
        ((observations < low) | (observations > high)).any() for low, high in _iter_candidate_bounds(space)
    )


def _iter_candidate_bounds(space: gym.spaces.Box) -> Iterator[np.ndarray]:
    """Yield the bounds of `space`, and the true bounds for each frame stack that could have produced it.

    `VecFrameStack` computes its bounds with `repeat`, although its observations are laid out as by `tile`.
    """
    bounds = np.stack([space.low, space.high])
    for frame_count in range(1, bounds.shape[-1] + 1):
        frame_bounds = bounds[..., ::frame_count]
        if np.array_equal(bounds, frame_bounds.repeat(frame_count, axis=-1)):
            yield np.tile(frame_bounds, frame_count)


class _SkipAutoreset(gym.Wrapper):
    """Ignores SB3's automatic reset, so that the final state remains available for metrics and rendering."""

    skips_resets = False  # `VecEnvAdapter.reset` clears it for its duration, since a wrapper may reset more than once
    _is_done = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._is_done = self.skips_resets
        if not self._is_done:
            _, self._reset_info = self.env.reset(seed=seed, options=options)
        return self.get_wrapper_attr("observe")(), dict(self._reset_info)

    def step(self, action: Any) -> Any:
        if self._is_done:
            return self.get_wrapper_attr("observe")(), 0.0, False, False, dict(self._reset_info)
        return self.env.step(action)


class _SkipFirstEnvAutoreset(VectorWrapper):
    """Ignores SB3's automatic reset for sub-environment 0, which a viewer renders. The next step resets it."""

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if options and "reset_mask" in options:
            options = options | {"reset_mask": options["reset_mask"] & (np.arange(self.num_envs) > 0)}
        return self.env.reset(seed=seed, options=options)


class VecEnvAdapter:
    """Gives an SB3 `VecEnv` the part of Gymnasium's vector API needed to run one episode per sub-environment."""

    def __init__(self, env: VecEnv) -> None:
        self.env, self.num_envs, self.single_observation_space = env, env.num_envs, env.observation_space
        self.close, self.first_env = env.close, env.get_attr("unwrapped", [0])[0]
        if env.has_attr("action_masks"):
            self.action_masks = lambda: np.array(env.env_method("action_masks"))

    def reset(self, *, seed: int) -> tuple[Any, dict[str, Any]]:
        self._set_skips_resets(False)
        self.env.seed(seed)
        observations = self.env.reset()
        self._set_skips_resets(True)
        return observations, {}

    def step(self, actions: Any) -> tuple[Any, Any, np.ndarray, np.ndarray, dict[str, Any]]:
        observations, rewards, dones, _ = self.env.step(np.asarray(actions))
        return observations, rewards, dones, dones, {}

    def _set_skips_resets(self, value: bool) -> None:
        if self.env.has_attr("skips_resets"):
            self.env.env_method("set_wrapper_attr", "skips_resets", value)


@dataclass
class ObservationPipeline:
    """Applies the observation functions of live wrappers to a batch, without updating their statistics."""

    wrappers: list[Any]
    takes_dict: bool = False  # whether the innermost wrapper receives Dict observations

    def __call__(self, observations: Any) -> Any:
        for wrapper in self.wrappers:
            if is_updating := hasattr(type(wrapper), "update_running_mean") and wrapper.update_running_mean:
                wrapper.update_running_mean = False
            if isinstance(wrapper, VecNormalize):
                observations = wrapper.normalize_obs(observations)
            elif isinstance(wrapper, gym.vector.VectorObservationWrapper):
                observations = wrapper.observations(observations)
            elif isinstance(wrapper, gym.ObservationWrapper):
                observations = _stack_rows([wrapper.observation(row) for row in _list_rows(observations)])
            if is_updating:
                wrapper.update_running_mean = True
        return observations


def make_worker_pipeline(model: BaseAlgorithm) -> ObservationPipeline | None:
    """Return the function that maps the environment's observations to the model's, or None for the identity.

    Raise `ValueError` if it does not reproduce the model's wrappers, because one is stateful or changes actions.
    """
    stack, env = make_model_agent(model, None).wrapper_stack, model.get_env()
    if env is None or not stack.has_wrappers:
        return None
    base_env: Any = env.unwrapped
    if isinstance(base_env, NativeVecEnv):
        base_env = base_env.stepper.envs
    elif isinstance(base_env, DummyVecEnv):
        base_env = base_env.envs[0]
    wrappers = [layer for layer in list_wrappers(base_env) + list_wrappers(env) if not changes_only_rewards(layer)]
    pipeline = ObservationPipeline([wrapper for wrapper in wrappers if not isinstance(wrapper, ViewWrapper)])
    action_wrappers = gym.ActionWrapper, gym.vector.VectorActionWrapper
    is_reproduced = not any(isinstance(wrapper, action_wrappers) for wrapper in wrappers)
    for probe_env, expected in stack.sample_steps():
        if is_reproduced:
            observations = _stack_rows(probe_env.env_method("observe"))
            pipeline.takes_dict = isinstance(observations, dict)
            is_reproduced = data_equivalence(_to_float32(pipeline(observations)), _to_float32(expected))
    if not is_reproduced:
        names = ", ".join(type(wrapper).__name__ for wrapper in wrappers) or "wrappers in another process"
        raise ValueError(
            f"the worker was trained with {names}, which is not a function of the current observation alone; "
            "pass an object whose predict method applies the wrappers, or a function as worker_observation"
        )
    return pipeline if pipeline.wrappers else None


def _list_rows(batch: Any) -> list[Any]:
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
    return list(batch)


def _stack_rows(rows: list[Any]) -> Any:
    if isinstance(rows[0], dict):
        return {key: np.stack([row[key] for row in rows]) for key in rows[0]}
    return np.stack(rows)


def _to_float32(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _to_float32(values) for key, values in batch.items()}
    return np.asarray(batch, np.float32)
