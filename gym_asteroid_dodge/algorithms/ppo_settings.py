"""The recipes of hyperparams/ppo.yml, as validated settings for PPO in JAX. This module does not import JAX.

The defaults are SB3's. A hyperparameter that `ppo.py` does not implement is rejected.
"""

from functools import cached_property
from importlib.util import find_spec
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gym_asteroid_dodge.algorithms.zoo_settings import (
    CheckpointKwargs,
    Fraction,
    LayerSizes,
    Schedule,
    Size,
    ZooSettings,
    index_entries,
    parse_python_literal,
)
from gym_asteroid_dodge.core.checks import check_choice, check_names
from gym_asteroid_dodge.core.game import Task
from gym_asteroid_dodge.storage.files import StrictModel, validate_model

MAX_ROLLOUT_BYTES = 2**32  # of observations
_Coefficient = Annotated[float, Field(ge=0, le=1e6)]
_Scale = Annotated[float, Field(gt=0)]


class _OptimizerKwargs(StrictModel):
    fused: bool = False  # selects a PyTorch implementation, and does not change the update
    eps: _Coefficient = 1e-8


class _NetArch(StrictModel):
    pi: LayerSizes = Field(default=[])
    vf: LayerSizes = Field(default=[])


def _expand_net_arch(value: Any) -> Any:
    return {"pi": value, "vf": value} if isinstance(value, list) else value


class DeepSetKwargs(StrictModel):
    context: int = Field(ge=0)
    slots: Size
    centres: list[float]
    scales: list[_Scale]
    net_arch: LayerSizes = Field(default=[32, 32], min_length=1)


class SmallCNNKwargs(StrictModel):
    features_dim: int = Field(64, ge=1, le=4_096)
    channel_scales: list[_Scale] = Field(default=[1])


_EXTRACTORS: dict[str, type[StrictModel]] = {
    "get_class_by_name('gym_asteroid_dodge.training.DeepSet')": DeepSetKwargs,
    "get_class_by_name('gym_asteroid_dodge.training.SmallCNN')": SmallCNNKwargs,
}


class _PolicyKwargs(StrictModel):
    net_arch: Annotated[_NetArch, BeforeValidator(_expand_net_arch)] = _NetArch(pi=[64, 64], vf=[64, 64])
    activation_fn: Literal["nn.Tanh", "nn.ReLU"] = "nn.Tanh"
    optimizer_kwargs: _OptimizerKwargs = _OptimizerKwargs(eps=1e-5)
    features_extractor_class: str | None = None
    features_extractor_kwargs: dict[str, Any] = Field(default={})

    @cached_property
    def extractor(self) -> Any:
        """The arguments of the features extractor, as an instance of a class in `_EXTRACTORS`, or None."""
        if self.features_extractor_class is None and not self.features_extractor_kwargs:
            return None
        kwargs_class = _EXTRACTORS[check_choice("features_extractor_class", self.features_extractor_class, _EXTRACTORS)]
        return validate_model(kwargs_class, self.features_extractor_kwargs, "features_extractor_kwargs")


class _Callbacks(StrictModel):
    BestCheckpoint: CheckpointKwargs
    Practice: dict[str, Any] = Field(default={})


class PPOSettings(ZooSettings):
    policy: Literal["MlpPolicy", "CnnPolicy"] = "MlpPolicy"
    policy_kwargs: Annotated[_PolicyKwargs, BeforeValidator(parse_python_literal)] = _PolicyKwargs()
    learning_rate: Schedule = 3e-4
    n_steps: Size = 2_048
    batch_size: int = Field(64, ge=2)
    n_epochs: Size = 10
    gamma: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    clip_range: Schedule = 0.2
    normalize_advantage: bool = True
    ent_coef: _Coefficient = 0.0
    vf_coef: _Coefficient = 0.5
    max_grad_norm: _Coefficient = 0.5
    callback: Annotated[_Callbacks, BeforeValidator(index_entries)] = _Callbacks(BestCheckpoint=CheckpointKwargs())

    @property
    def rollout_size(self) -> int:
        return self.n_steps * self.num_envs

    @property
    def extractor(self) -> DeepSetKwargs | SmallCNNKwargs | None:
        return self.policy_kwargs.extractor

    @property
    def checkpoint_kwargs(self) -> CheckpointKwargs:
        return self.callback.BestCheckpoint


def check_ppo_task(task: Task, settings: PPOSettings) -> None:
    box = task.view.box
    if task.view.parts:
        raise ValueError(f"expected Box observations, got the {task.view.name} view")
    if (byte_count := settings.rollout_size * box.low.nbytes) > MAX_ROLLOUT_BYTES:
        raise ValueError(
            f"n_steps times the number of environments must give at most {MAX_ROLLOUT_BYTES:,} bytes of observations, "
            f"got {byte_count:,}"
        )
    match settings.extractor:
        case DeepSetKwargs(context=context, slots=slots, centres=centres, scales=scales):
            if len(centres) != len(scales) or (context + slots * (len(scales) - context),) != box.shape:
                raise ValueError(f"DeepSet's context, slots, centres and scales must describe the shape {box.shape}")
        case SmallCNNKwargs(channel_scales=scales):
            if len(box.shape) != 3 or len(scales) not in (1, box.shape[2]):
                raise ValueError(f"SmallCNN requires an image, and channel_scales for its channels, got {box.shape}")
        case None if settings.policy == "CnnPolicy":
            raise ValueError("CnnPolicy requires SmallCNN as its features_extractor_class")
    check_names("Practice setting", settings.callback.Practice, task.settings.get_names())
    if not (find_spec("jax") and find_spec("optax")):
        raise ModuleNotFoundError('--fast runs a PPO recipe on JAX and optax: pip install "gym-asteroid-dodge[jax]"')
