"""The single and vector Gymnasium environments of Asteroid Dodge."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gym_asteroid_dodge.core.batch import GameBatch
from gym_asteroid_dodge.core.checks import check_choice
from gym_asteroid_dodge.core.env import GameEnv, extend_signature
from gym_asteroid_dodge.dodge.game import GAME
from gym_asteroid_dodge.dodge.managers import set_subgoals
from gym_asteroid_dodge.dodge.rocks import GRID_SIZE
from gym_asteroid_dodge.dodge.settings import GoalSettings, SurvivalWorkerSettings
from gym_asteroid_dodge.dodge.subgoals import NUM_LANES, compute_goal_reward, is_near
from gym_asteroid_dodge.dodge.views import make_landing_view

# Every possible normalized distance between a paddle of any width and its target
_DISTANCES = np.unique([gap / max_position for max_position in range(1, GRID_SIZE) for gap in range(max_position + 1)])


@extend_signature(SurvivalWorkerSettings, make_landing_view)
class DodgeEnv(GameEnv):
    """Asteroid Dodge: rocks fall through a grid of 32 by 32 cells, and a paddle in the last row must avoid them.

    **Actions:** 0 moves the paddle one column left, 1 stays, and 2 moves it one column right.

    **Observation:** `AsteroidDodge-v0` has 65 values: the paddle's position, then the column, row, drift and speed of
    up to 16 rocks, oldest first. Drifts are scaled to [-1, 1], and the other values to [0, 1]. Other IDs have the same
    dynamics and another observation function.

    **Reward:** -1 for a collision. Otherwise it is 0.01 for staying alive, plus up to 0.02 for clearance from the rocks
    that are about to land, minus 0.04 for each of those that is close, but at most 0.15. Worker IDs reward proximity to
    the subgoal in addition, or instead.

    **Episode end:** a collision terminates the episode, and `gym.make` truncates it after 2,000 steps.

    Args:
        task: The observation function, such as "flat", "landing", "nearby" or "pixels". Each ID sets its own.
        render_mode: "rgb_array" for frames, "human" for a window, or "ansi" for text.
        spawn_interval: The number of steps between two new rocks.
        max_rocks: The maximum number of rocks at any time, up to 16.
        speeds: The possible speeds of a new rock, in rows per step.
        paddle_width: The width in columns, from 1 to 31.
        max_drift: The maximum horizontal speed of a rock in columns per step, as a multiple of 1/16.
        reward: "shaped" is the reward above, "alive" keeps its -1 and 0.01 terms, and "sparse" keeps only the -1.
            The Reach worker ID has its own reward, and rejects this argument.
        interval: For worker IDs, the duration of each random subgoal in steps.
        subgoal_bonus: For the Full, Compact and Landing worker IDs, the reward for a step near the subgoal.
        landing_steps: For the Landing observation, the number of future steps in its map.
        landing_reach: For the Landing observation, the number of positions on each side of the paddle.

    Examples:
        >>> import gymnasium as gym
        >>> env = gym.make("gym_asteroid_dodge:AsteroidDodge-v0", paddle_width=5)
        >>> observation, info = env.reset(seed=0)
        >>> observation, reward, terminated, truncated, info = env.step(2)
        >>> observation.shape, reward
        ((65,), 0.01)
    """

    game, metadata = GAME, GAME.metadata

    def __init__(self, task: str | None = None, render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(self.game, render_mode, task=task, **settings)

    def _before_reset(self, reset_mask: Any) -> None:
        self.engine.states["has_pending_subgoal"] = False

    def set_subgoal(self, lanes: int, steps: int | None = None, where: bool | None = None) -> Any:
        """Set the worker's target lane, and return the updated observation.

        Args:
            lanes: The lane, from 0 on the left to 11 on the right.
            steps: The duration of the subgoal. The default is the `interval` setting.
            where: If False, nothing changes. It corresponds to the mask of `DodgeBatch.set_subgoal`.

        Examples:
            >>> import gymnasium as gym
            >>> env = gym.make("gym_asteroid_dodge:AsteroidDodgeCompactWorker-v0").unwrapped
            >>> _ = env.reset(seed=0)
            >>> observation = env.set_subgoal(11, steps=8)
            >>> env.get_state()["target"]
            11
        """
        self.require_reset()
        set_subgoals(self.engine, lanes, steps, where)
        return self.observe()


class DodgeBatch(GameBatch):
    """The vector environment of Asteroid Dodge, which steps in one compiled loop. It has all methods of `GameBatch`.

    Args:
        num_envs: The number of sub-environments.
        **kwargs: The arguments of `GameBatch` and of `DodgeEnv`.

    Examples:
        >>> import gymnasium as gym
        >>> gym.make_vec("gym_asteroid_dodge:AsteroidDodge-v0", 64, max_rocks=16).reset(seed=0)[0].shape
        (64, 65)
    """

    env_class: Callable[..., DodgeEnv] = DodgeEnv

    def __init__(self, num_envs: int = 1, **kwargs: Any) -> None:
        super().__init__(self.env_class, num_envs, **kwargs)

    def _before_reset(self, reset_mask: Any) -> None:
        self.engine.states["has_pending_subgoal"][reset_mask] = False

    def set_subgoal(self, lanes: Any, steps: Any = None, where: Any = None) -> Any:
        """Set the workers' target lanes, and return the updated observations.

        A sub-environment that is waiting for next-step autoreset starts its next episode with the subgoal.

        Args:
            lanes: One lane, or one per sub-environment, from 0 on the left to 11 on the right.
            steps: One duration, or one per sub-environment. The default is the `interval` setting.
            where: A boolean mask of the sub-environments to change. By default, all change.

        Examples:
            >>> import gymnasium as gym
            >>> envs = gym.make_vec("gym_asteroid_dodge:AsteroidDodgeCompactWorker-v0", 3)
            >>> _ = envs.reset(seed=0)
            >>> envs.set_subgoal([0, 5, 11], steps=8, where=[True, False, True]).shape
            (3, 15)
        """
        self.require_reset()
        set_subgoals(self.engine, lanes, steps, where)
        return self.observe()


@extend_signature(GoalSettings)
class GoalEnv(DodgeEnv):
    """Goal-conditioned Asteroid Dodge for hindsight experience replay (HER): reach a lane, and avoid the rocks.

    **Observation:** a Dict. `observation` describes the paddle and the three lowest rocks. `achieved_goal` and
    `desired_goal` each hold a position, its lane and a collision flag. The desired goal lasts for the whole episode.

    **Reward:** 0.1 for a step within one lane of the goal, or else a small penalty that grows with the distance. A
    collision adds -1. The actions and the episode end are those of `DodgeEnv`.

    Args:
        task: Must be "goal".
        render_mode, spawn_interval, max_rocks, speeds, paddle_width, max_drift: As for `DodgeEnv`.

    Examples:
        >>> import gymnasium as gym
        >>> sorted(gym.make("gym_asteroid_dodge:AsteroidDodgeGoal-v0").reset(seed=0)[0])
        ['achieved_goal', 'desired_goal', 'observation']
    """

    def __init__(self, task: str = "goal", render_mode: str | None = None, **settings: Any) -> None:
        super().__init__(check_choice("task", task, ["goal"]), render_mode, **settings)

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> Any:
        """Return the reward of a step for any desired goal, as HER requires.

        Args:
            achieved_goal: The `achieved_goal` of one observation, or an array of them.
            desired_goal: One goal for each achieved goal.
            info: Unused. It is part of the goal-conditioned interface.

        Examples:
            >>> import gymnasium as gym
            >>> env = gym.make("gym_asteroid_dodge:AsteroidDodgeGoal-v0").unwrapped
            >>> goal = env.reset(seed=0)[0]["achieved_goal"]
            >>> float(env.compute_reward(goal, goal))
            0.1
        """
        achieved, desired = np.asarray(achieved_goal, float), np.asarray(desired_goal, float)
        in_region = is_near(np.rint(achieved[..., 1] * (NUM_LANES - 1)), np.rint(desired[..., 1] * (NUM_LANES - 1)))
        # Goals are float32. Rounding to the nearest possible distance reproduces the step's reward exactly.
        index = np.searchsorted((_DISTANCES[1:] + _DISTANCES[:-1]) / 2, abs(achieved[..., 0] - desired[..., 0]))
        return compute_goal_reward(in_region, _DISTANCES[index], achieved[..., 2])

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> Any:
        """Return whether a step terminated the episode, which is the collision flag of `achieved_goal`.

        Args:
            achieved_goal: The `achieved_goal` of one observation, or an array of them.
            desired_goal, info: Unused, because reaching a goal does not end the episode.

        Examples:
            >>> import gymnasium as gym
            >>> env = gym.make("gym_asteroid_dodge:AsteroidDodgeGoal-v0").unwrapped
            >>> env.compute_terminated([[0, 0, 0], [0, 0, 1]], [[1, 1, 0], [1, 1, 0]], [{}, {}]).tolist()
            [False, True]
        """
        return np.asarray(achieved_goal)[..., 2] != 0

    def compute_truncated(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> Any:
        """Return False for each step, because only the `TimeLimit` wrapper truncates an episode.

        Args:
            achieved_goal: The `achieved_goal` of one observation, or an array of them.
            desired_goal, info: Unused. They are part of the goal-conditioned interface.

        Examples:
            >>> import gymnasium as gym
            >>> env = gym.make("gym_asteroid_dodge:AsteroidDodgeGoal-v0").unwrapped
            >>> goal = env.reset(seed=0)[0]["achieved_goal"]
            >>> bool(env.compute_truncated(goal, goal, {}))
            False
        """
        return np.zeros(np.shape(achieved_goal)[:-1], bool)[()]


class GoalBatch(DodgeBatch):
    env_class = GoalEnv
