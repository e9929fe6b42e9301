"""The Gymnasium environment and vector environment of Paddle Breakout."""

from typing import Any

from gym_asteroid_dodge.breakout.game import GAME
from gym_asteroid_dodge.breakout.rules import BreakoutSettings
from gym_asteroid_dodge.breakout.views import make_features_view
from gym_asteroid_dodge.core.batch import GameBatch
from gym_asteroid_dodge.core.env import GameEnv, extend_signature


@extend_signature(BreakoutSettings, make_features_view)
class BreakoutEnv(GameEnv):
    """Paddle Breakout: keep the ball in play until it has broken all 54 bricks.

    **Actions:** 0 moves the paddle left, 1 stays, and 2 moves it right.

    **Observation:** `PaddleBreakout-v0` has 59 values: the paddle's position, the ball's position and velocity, and a
    flag for each brick. The other IDs have the same dynamics and other observation functions.

    **Reward:** 3 for each brick but the first, and 1,000 more for the last. A miss costs 0.05 for each pixel between
    the ball and the paddle's center. `info["score"]` is the episode's score so far.

    **Episode end:** a miss or the last brick terminates the episode, and `gym.make` truncates it after 20,000 steps.

    Args:
        task: The observation function: "state", "grid", "features" or "pixels". Each ID sets its own.
        render_mode: "rgb_array" for frames, or "human" for a window.
        action_repeat: The number of frames for which each action is repeated, from 1 to 100.
        features: With `task="features"`, one or more of "positions", "distances", "interactions", "sides", "landing",
            "zones" and "tiles".

    Examples:
        >>> import gymnasium as gym
        >>> env = gym.make("gym_asteroid_dodge:PaddleBreakout-v0", action_repeat=4)
        >>> _ = env.reset(seed=0)
        >>> env.step(1)[-1]
        {'score': 0}
    """

    metadata = GAME.metadata

    def __init__(self, task: str = "state", render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(GAME, render_mode, task=task, **settings)


class BreakoutBatch(GameBatch):
    def __init__(self, num_envs: int = 1, **kwargs: Any) -> None:
        super().__init__(BreakoutEnv, num_envs, **kwargs)
