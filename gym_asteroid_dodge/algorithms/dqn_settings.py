"""The recipes of hyperparams/dqn.yml, as validated settings for the compiled DQN.

The defaults are SB3's. A hyperparameter that the compiled DQN does not implement is rejected.
"""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from gym_asteroid_dodge.algorithms.zoo_settings import (
    MAX_SIZE,
    CheckpointKwargs,
    Count,
    Fraction,
    LayerSizes,
    Schedule,
    Size,
    ZooSettings,
    get_schedule_range,
    index_entries,
    parse_python_literal,
    remove_job_flags,
)
from gym_asteroid_dodge.storage.files import StrictModel, validate_model
from gym_asteroid_dodge.storage.runs import Job


class _OptimizerKwargs(StrictModel):
    fused: bool = False  # selects a PyTorch implementation, and does not change the update


class _PolicyKwargs(StrictModel):
    net_arch: LayerSizes = Field(default=[64, 64])
    activation_fn: Literal["nn.ReLU"] = "nn.ReLU"
    optimizer_kwargs: _OptimizerKwargs = _OptimizerKwargs()


class _ReplayBufferKwargs(StrictModel):
    copies: Size = 10


class _Callbacks(StrictModel):
    BestCheckpoint: CheckpointKwargs | None = None
    JointTraining: CheckpointKwargs | None = None

    @model_validator(mode="after")
    def _check_exactly_one(self) -> _Callbacks:
        if (self.BestCheckpoint is None) == (self.JointTraining is None):
            raise ValueError("expected exactly one of BestCheckpoint and JointTraining")
        return self


class DQNSettings(ZooSettings):
    policy: Literal["MlpPolicy", "gym_asteroid_dodge.training.MaskedDQNPolicy"] = "MlpPolicy"
    policy_kwargs: Annotated[_PolicyKwargs, BeforeValidator(parse_python_literal)] = _PolicyKwargs()
    learning_rate: Schedule = 1e-4
    buffer_size: int = Field(1_000_000, ge=1, le=10_000_000)
    learning_starts: int = Field(100, ge=0, le=2**40)
    batch_size: Size = 32
    tau: Fraction = 1.0
    gamma: Fraction = 0.99
    train_freq: Size = 4
    gradient_steps: int = Field(1, ge=-1, le=MAX_SIZE)
    target_update_interval: Count = 10_000
    exploration_fraction: Fraction = 0.1
    exploration_initial_eps: Fraction = 1.0
    exploration_final_eps: Fraction = 0.05
    max_grad_norm: float = Field(10.0, ge=0)
    replay_buffer_class: Literal["get_class_by_name('gym_asteroid_dodge.training.CollisionReplayBuffer')"] | None = None
    replay_buffer_kwargs: Annotated[_ReplayBufferKwargs, BeforeValidator(parse_python_literal)] = _ReplayBufferKwargs()
    callback: Annotated[_Callbacks, BeforeValidator(index_entries)] = _Callbacks(BestCheckpoint=CheckpointKwargs())

    @model_validator(mode="after")
    def _check_consistency(self) -> DQNSettings:
        if self.replay_buffer_class is None and self.replay_buffer_kwargs.model_fields_set:
            raise ValueError("replay_buffer_kwargs sets copies, which requires CollisionReplayBuffer")
        return self

    @property
    def collision_copies(self) -> int | None:
        """The number of times that a collision is stored, or None without collision replay."""
        return self.replay_buffer_kwargs.copies if self.replay_buffer_class else None

    @property
    def learning_rates(self) -> tuple[float, float]:
        """The initial and the final learning rate."""
        return get_schedule_range(self.learning_rate)

    @property
    def checkpoint_kwargs(self) -> CheckpointKwargs:
        return self.callback.BestCheckpoint or self.callback.JointTraining or CheckpointKwargs()


def parse_dqn_settings(hyperparams: dict[str, Any]) -> DQNSettings:
    return validate_model(DQNSettings, hyperparams, "the compiled DQN cannot run this recipe")


def get_dqn_settings(job: Job) -> DQNSettings:
    return parse_dqn_settings(remove_job_flags(job.hyperparams))
