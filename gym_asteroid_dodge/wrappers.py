"""The public wrappers. All but `CountBonus` wrap a single environment."""

import gymnasium as gym

from gym_asteroid_dodge.breakout.wrappers import FeatureObservation, GridObservation
from gym_asteroid_dodge.core.count_bonus import CountBonus
from gym_asteroid_dodge.core.view_wrapper import ViewWrapper
from gym_asteroid_dodge.dodge.wrappers import (
    CompactObservation,
    FullObservation,
    LandingObservation,
    Manager,
    ManagerObservation,
    ReachObservation,
)

__all__ = [
    "CompactObservation",
    "CountBonus",
    "FeatureObservation",
    "FullObservation",
    "GridObservation",
    "LandingObservation",
    "Manager",
    "ManagerObservation",
    "PixelObservation",
    "ReachObservation",
]


class PixelObservation(ViewWrapper):
    """Replaces the observation with a small uint8 image, centered on the paddle, for convolutional networks.

    Args:
        env: A single Asteroid Dodge or Paddle Breakout environment.

    Examples:
        >>> import gymnasium as gym
        >>> from gym_asteroid_dodge.wrappers import PixelObservation
        >>> env = PixelObservation(gym.make("AsteroidDodge-v0"))
        >>> env.reset(seed=0)[0].shape
        (36, 36, 1)
    """

    view_name = "pixels"

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
