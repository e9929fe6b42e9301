"""Observation wrappers for Paddle Breakout."""

from typing import Any

import gymnasium as gym

from gym_asteroid_dodge.breakout.game import GAME
from gym_asteroid_dodge.breakout.views import DEFAULT_FEATURES
from gym_asteroid_dodge.core.view_wrapper import ViewWrapper


class GridObservation(ViewWrapper):
    """Discretize the paddle's position and the ball's position and direction, for tabular methods.

    Args:
        env: A Paddle Breakout environment that is not vectorized.

    Examples:
        >>> import gymnasium as gym
        >>> from gym_asteroid_dodge.wrappers import GridObservation
        >>> env = GridObservation(gym.make("PaddleBreakout-v0"))
        >>> env.reset(seed=0)[0][:3].tolist()
        [42.0, 48.0, 63.0]
    """

    game, view_name = GAME, "grid"

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)


class FeatureObservation(ViewWrapper):
    """Replace the observation with named feature sets, for linear function approximation and small networks.

    Args:
        env: A Paddle Breakout environment that is not vectorized.
        features: One or more of "positions", "distances", "interactions", "sides", "landing", "zones" and "tiles".

    Examples:
        >>> import gymnasium as gym
        >>> from gym_asteroid_dodge.wrappers import FeatureObservation
        >>> env = FeatureObservation(gym.make("PaddleBreakout-v0"), ["positions", "distances"])
        >>> env.reset(seed=0)[0].shape
        (12,)
    """

    game, view_name = GAME, "features"

    def __init__(self, env: gym.Env, features: Any = DEFAULT_FEATURES) -> None:
        super().__init__(env, features=features)
