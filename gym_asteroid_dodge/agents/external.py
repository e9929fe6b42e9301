"""The adapter for a user's model or function."""

import inspect
from typing import Any

import numpy as np

from gym_asteroid_dodge.agents.base import BaseAgent, MaskFn
from gym_asteroid_dodge.core.checks import to_builtin
from gym_asteroid_dodge.registration import check_id, get_game


class ExternalAgent(BaseAgent):
    """Wraps an object with SB3's `predict`, or a function from one observation of `env_id` to an action."""

    def __init__(self, model: Any, env_id: str, env_kwargs: dict[str, Any] | None = None, name: str = "") -> None:
        if not callable(model) and not callable(getattr(model, "predict", None)):
            raise TypeError(f"agent must be a function or have a predict method, got {type(model).__name__}")
        self.model, self.env_id, self.env_kwargs = model, check_id(env_id), env_kwargs or {}
        self.game = get_game(env_id)
        self.name = name or str(getattr(model, "__name__", type(model).__name__))
        self.observation_space = getattr(model, "observation_space", None)
        self.is_function = not hasattr(model, "predict")
        self._takes_masks = not self.is_function and "action_masks" in inspect.signature(model.predict).parameters

    def act(
        self, observations: Any, state: Any, episode_starts: np.ndarray, active_mask: np.ndarray, get_masks: MaskFn
    ) -> tuple[Any, Any]:
        if self.is_function:  # the batch has one environment
            return np.array([self.call_function(_get_first_observation(observations))]), None
        kwargs = self.get_mask_kwargs(get_masks)
        return self.model.predict(observations, state=state, episode_start=episode_starts, deterministic=True, **kwargs)

    def call_function(self, observation: Any) -> int:
        """Return the function's action for `observation`, which may be of any type that `check_int` accepts."""
        action = self.model(observation)
        if type(action) is int:
            return action
        action = to_builtin(action)
        if isinstance(action, bool) or not isinstance(action, int):
            raise ValueError(f"{self.name} must return an integer action, got {action!r}")
        return int(action)

    def get_mask_kwargs(self, get_masks: MaskFn) -> dict[str, Any]:
        """Return the `action_masks` keyword argument, if the environment has masks and the model takes them."""
        return {"action_masks": get_masks()} if get_masks and self._takes_masks else {}


def _get_first_observation(observations: Any) -> Any:
    if isinstance(observations, dict):
        return {name: values[0] for name, values in observations.items()}
    return observations[0]
