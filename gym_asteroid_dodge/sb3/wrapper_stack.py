"""The environment and wrappers that an SB3 model was trained on."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec, load_env_creator
from gymnasium.wrappers import vector
from gymnasium.wrappers.utils import RunningMeanStd
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from gym_asteroid_dodge.core.count_bonus import CountBonus
from gym_asteroid_dodge.core.game import make_task
from gym_asteroid_dodge.core.rng import get_validation_seed
from gym_asteroid_dodge.core.settings import tuple_to_list
from gym_asteroid_dodge.core.view_wrapper import ViewWrapper
from gym_asteroid_dodge.registration import IDS, get_game
from gym_asteroid_dodge.sb3.cloning import clone_wrapper, list_layers
from gym_asteroid_dodge.sb3.normalization import serialize_statistics
from gym_asteroid_dodge.sb3.vec_env import NativeVecEnv, make_sb3_env

type WrapperFactory = Callable[[Any], Any]

# An attribute of the sub-environments. It maps each setting that `Practice` changed to (new value, old value).
SETTINGS_BEFORE_PRACTICE = "settings_before_practice"
# Library wrappers that change neither observations nor actions. They are matched by name, as in an `EnvSpec`.
_PASSIVE_WRAPPERS = {
    "gymnasium": (
        *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
        *("RecordVideo", "RenderCollection", "HumanRendering"),
    ),
    "stable_baselines3": ("Monitor", "VecMonitor", "VecCheckNan", "VecVideoRecorder"),
    "rl_zoo3": ("PatchedTimeLimit",),
    "gym_asteroid_dodge": ("CapReward", "native_batch", "ReturnAccumulator", "MaskedResetAdapter"),
}
_REWARD_WRAPPERS = (
    gym.RewardWrapper,
    gym.wrappers.NormalizeReward,
    gym.vector.VectorRewardWrapper,
    vector.NormalizeReward,
    CountBonus,
)
_PROBE_STEPS = 48


@dataclass(frozen=True)
class NormalizeFactory:
    """Wraps a `VecEnv` in a `VecNormalize` with a frozen copy of the current statistics of `source`."""

    source: VecNormalize

    def __call__(self, env: VecEnv) -> VecNormalize:
        frozen = pickle.loads(serialize_statistics(self.source))
        frozen.set_venv(env)
        frozen.training = frozen.norm_reward = False
        return frozen


@dataclass
class WrapperStack:
    """An environment ID, its arguments, and a factory for each wrapper. Each list starts with the innermost wrapper."""

    env_id: str
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    env_wrappers: list[WrapperFactory] = field(default_factory=list)  # wrappers of single environments
    vector_wrappers: list[WrapperFactory] = field(default_factory=list)  # Gymnasium vector wrappers
    vec_wrappers: list[WrapperFactory] = field(default_factory=list)  # SB3 `VecEnv` wrappers
    num_envs: int | None = None  # set if a cloned wrapper may hold an array of this length
    varying_settings: list[str] = field(default_factory=list)  # settings that differ between sub-environments

    @classmethod
    def from_vec_env(cls, env: VecEnv | None, env_wrappers: Sequence[WrapperFactory] | None = None) -> Self | None:
        """Return the current stack of a live environment, or None if `env` does not belong to this package.

        `env_wrappers` rebuild the wrappers of sub-environments in other processes. By default, their spec does.
        """
        if env is not None and getattr(env.unwrapped, "closed", False):
            raise ValueError(
                "the model's environment is closed, so its wrappers and settings cannot be read; "
                "call this before env.close(), or call model.set_env with a new one"
            )
        if env is None or not env.unwrapped.has_attr("get_unwrapped_spec"):
            return None
        base_env = env.unwrapped
        spec = base_env.env_method("get_unwrapped_spec", indices=[0])[0]
        stack = cls(spec.id, dict(spec.kwargs)) if spec and spec.id in IDS else cls(*_infer_id_and_kwargs(base_env))
        outer_spec = base_env.get_attr("spec", [0])[0]
        stack._read_settings(base_env, outer_spec)
        if isinstance(base_env, NativeVecEnv):
            wrappers = [layer for layer in list_wrappers(base_env.stepper.envs) if not changes_only_rewards(layer)]
            stack.vector_wrappers = [partial(clone_wrapper, wrapper) for wrapper in wrappers]
            stack.num_envs = base_env.num_envs if wrappers else None
        else:
            if isinstance(base_env, DummyVecEnv):
                sub_env = base_env.envs[0]
            else:
                sub_env = stack._rebuild_remote_env(base_env, outer_spec, env_wrappers)
            stack.env_wrappers = [partial(clone_wrapper, wrapper) for wrapper in list_wrappers(sub_env)]
        return stack.with_vec_wrappers_of(env)

    @property
    def has_wrappers(self) -> bool:
        return bool(self.env_wrappers or self.vector_wrappers or self.vec_wrappers)

    def with_vec_wrappers_of(self, env: VecEnv | None) -> Self:
        """Return this stack with the `VecEnvWrapper`s of a live environment."""
        stack = replace(self, vec_wrappers=[])
        wrappers = list_wrappers(env) if env else []
        if wrappers and type(wrappers[-1]) is VecTransposeImage and not wrappers[-1].skip:
            wrappers.pop()  # SB3's `predict` transposes images itself
        for wrapper in wrappers:
            factory: WrapperFactory
            if isinstance(wrapper, VecNormalize):
                factory = NormalizeFactory(wrapper)
            elif type(wrapper) is VecTransposeImage:
                factory = partial(VecTransposeImage, skip=wrapper.skip)
            elif type(wrapper) is VecFrameStack and isinstance(wrapper.observation_space, gym.spaces.Box):
                order = "first" if wrapper.stacked_obs.channels_first else "last"
                factory = partial(VecFrameStack, n_stack=wrapper.stacked_obs.n_stack, channels_order=order)
            else:
                factory, stack.num_envs = partial(clone_wrapper, wrapper), wrapper.num_envs
            stack.vec_wrappers.append(factory)
        return stack

    def wrap_env(self, env: gym.Env) -> gym.Env:
        for wrap in self.env_wrappers:
            env = wrap(env)
        return env

    def wrap_vec_env(self, env: VecEnv) -> VecEnv:
        for wrap in self.vec_wrappers:
            env = wrap(env)
        return env

    def make_env(self, num_envs: int, innermost: WrapperFactory | None = None) -> VecEnv:
        """Return a new `VecEnv` with all wrappers.

        `innermost` wraps each sub-environment if there are `env_wrappers`, and otherwise the vector environment.
        """
        if not self.env_wrappers:
            wrappers = [innermost, *self.vector_wrappers] if innermost else self.vector_wrappers
            return self.wrap_vec_env(make_sb3_env(self.env_id, num_envs, None, wrappers, **self.env_kwargs))

        def make_single_env() -> gym.Env:
            env = gym.make(self.env_id, **self.env_kwargs)
            return self.wrap_env(innermost(env) if innermost else env)

        return self.wrap_vec_env(DummyVecEnv([make_single_env] * num_envs))

    def inspect_env_wrappers(self) -> list[Any]:
        """Return instances of `env_wrappers`, built around a new environment."""
        return list_wrappers(self.wrap_env(gym.make(self.env_id, **self.env_kwargs))) if self.env_wrappers else []

    def sample_steps(self) -> Iterator[tuple[VecEnv, Any]]:
        """Yield a new `VecEnv` and its observations for the first steps of an episode with random actions."""
        env = self.make_env(self.num_envs or 1)
        env.seed(get_validation_seed(self.env_id, 0))
        observations = env.reset()
        for actions in np.random.default_rng(0).integers(env.action_space.n, size=(_PROBE_STEPS, env.num_envs)):  # type: ignore[attr-defined]
            yield env, observations
            observations, _, dones, _ = env.step(actions)
            if dones[0]:
                break
        env.close()

    def _read_settings(self, env: VecEnv, outer_spec: EnvSpec | None) -> None:
        """Update `env_kwargs` from `env`. Settings that differ between sub-environments get their initial values."""
        kwargs, initial_settings = self.env_kwargs, env.get_attr("initial_settings", [0])[0]
        kwargs.pop("render_mode", None)
        if outer_spec and outer_spec.max_episode_steps != IDS[self.env_id].step_limit:
            kwargs["max_episode_steps"] = outer_spec.max_episode_steps or -1
        for name in initial_settings.get_names():
            if len(set(map(repr, env.get_attr(name)))) > 1:
                self.varying_settings.append(name)
                kwargs[name] = getattr(initial_settings, name)
        if env.has_attr(SETTINGS_BEFORE_PRACTICE):
            defaults = make_task(self.env_id).arguments
            for name, (practice_value, previous_value) in env.get_attr(SETTINGS_BEFORE_PRACTICE, [0])[0].items():
                if name in kwargs and kwargs[name] == practice_value:
                    kwargs[name] = previous_value
                    if name not in IDS[self.env_id].kwargs and tuple_to_list(previous_value) == defaults[name]:
                        del kwargs[name]

    def _rebuild_remote_env(
        self, env: VecEnv, spec: EnvSpec | None, factories: Sequence[WrapperFactory] | None
    ) -> gym.Env:
        """Return a local copy of a sub-environment in another process, with its wrappers' numeric attributes."""
        if factories is None:
            if spec is None:
                raise ValueError("a sub-environment in another process has no spec, so its wrappers are unknown")
            entries = [entry for entry in spec.additional_wrappers if not is_passive(entry.entry_point, entry.name)]
            factories = [partial(_build_wrapper, entry) for entry in entries]
        local_env = replace(self, env_wrappers=list(factories)).wrap_env(gym.make(self.env_id, **self.env_kwargs))
        shadowed_names = set[str]()  # `get_attr` reads the outermost wrapper that has the name
        for wrapper in reversed(list_wrappers(local_env)):
            for name, value in list(vars(wrapper).items()):
                is_numeric = isinstance(value, (int, float, np.ndarray, np.generic, RunningMeanStd))
                if is_numeric and name not in shadowed_names and not isinstance(wrapper, ViewWrapper):
                    vars(wrapper)[name] = env.get_attr(name, [0])[0]
            shadowed_names |= vars(wrapper).keys()
        return local_env


def list_wrappers(env: Any) -> list[Any]:
    """Return the wrappers of `env` that are not passive, starting with the innermost."""
    wrappers = list_layers(env)[1:]
    return [wrapper for wrapper in wrappers if not is_passive(type(wrapper).__module__, type(wrapper).__name__)]


def is_passive(module: str, name: str) -> bool:
    """Return whether the class `name` in `module` is a wrapper that changes neither observations nor actions."""
    return name in _PASSIVE_WRAPPERS.get(module.partition(".")[0], ())


def changes_only_rewards(wrapper: Any) -> bool:
    """Return whether `wrapper` inherits both `step` and `reset` from one of `_REWARD_WRAPPERS`."""
    return any(type(wrapper).step is base.step and type(wrapper).reset is base.reset for base in _REWARD_WRAPPERS)


def select_interface_kwargs(env_id: str, env_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the `env_kwargs` entries that define observations and action repeat, excluding dynamics and rewards."""
    task = make_task(env_id)
    defaults = task.settings
    excluded = {*defaults.training_only, *task.game.settings.get_names(), "max_episode_steps"}

    def repeats_actions(name: str) -> bool:
        return name in defaults.get_names() and replace(defaults, **{name: env_kwargs[name]}).frames_per_step > 1

    return {name: value for name, value in env_kwargs.items() if name not in excluded or repeats_actions(name)}


def resolve_view_wrappers(stack: WrapperStack) -> dict[str, Any]:
    """Return the `env_kwargs` of an unwrapped environment with the observations of the outermost `ViewWrapper`."""
    view_wrappers = [wrapper for wrapper in stack.inspect_env_wrappers() if isinstance(wrapper, ViewWrapper)]
    if not view_wrappers:
        return dict(stack.env_kwargs)
    outermost = view_wrappers[-1]
    base_view_params = outermost.unwrapped.engine.task.view.arguments.keys() - {"interval"}  # type: ignore[attr-defined]
    accepted = {*get_game(stack.env_id).list_keywords(outermost.view_name), "max_episode_steps"} - base_view_params
    kwargs = {name: value for name, value in stack.env_kwargs.items() if name in accepted}
    return kwargs | {"task": outermost.view_name, **outermost.view_arguments}


def _infer_id_and_kwargs(env: VecEnv) -> tuple[str, dict[str, Any]]:
    """Return the ID and arguments of an environment that was created from its class or under a user-defined ID."""
    base_env = env.stepper.envs.unwrapped if isinstance(env, NativeVecEnv) else env.get_attr("unwrapped", [0])[0]
    for name in ("step", "reset"):
        if not getattr(type(base_env), name).__module__.startswith("gym_asteroid_dodge."):
            raise ValueError(f"{type(base_env).__name__} overrides {name}, so it cannot be rebuilt; use a wrapper")
    task = env.get_attr("engine", [0])[0].task
    env_id = next(env_id for env_id, entry in task.game.ids.items() if bool(entry.worker) == task.has_worker)
    defaults = make_task(env_id).arguments
    arguments = task.fixed_arguments | env.env_method("get_current_arguments", indices=[0])[0]
    return env_id, {name: value for name, value in arguments.items() if tuple_to_list(value) != defaults.get(name)}


def _build_wrapper(spec: WrapperSpec, env: gym.Env) -> gym.Env:
    if spec.kwargs is None:
        raise ValueError(f"cannot clone {spec.name} from another process, because it does not record its arguments")
    return load_env_creator(spec.entry_point)(env, **spec.kwargs)  # type: ignore[call-arg, return-value]
