"""The Gymnasium environments and vector environments of the Route."""

from typing import Any

from gym_asteroid_dodge.core.env import extend_signature
from gym_asteroid_dodge.dodge.envs import DodgeBatch, DodgeEnv
from gym_asteroid_dodge.dodge.manager_envs import ManagerBatch, ManagerEnv
from gym_asteroid_dodge.dodge.route.game import GAME, make_manager_task
from gym_asteroid_dodge.dodge.route.rules import RouteManagerSettings, RouteSettings
from gym_asteroid_dodge.dodge.views import make_landing_view


@extend_signature(RouteSettings, make_landing_view)
class RouteEnv(DodgeEnv):
    """The Route: dodge the rocks, and be at the next stop of a hidden route on every 32nd step.

    A route is a sequence of lanes, and is the same in every episode. The *leg* counts the consecutive stops that the
    paddle has reached, and resets to 0 when it misses one. Actions and termination are as in `DodgeEnv`.

    **Observation:** the Flat or Landing observation, followed by the one-hot leg (12 values) and the clock.

    **Reward:** 1 for a complete route, and -1 for a collision.

    Args:
        task: "route" or "route_landing". Each ID sets its own.
        render_mode, spawn_interval, max_rocks, speeds, paddle_width, max_drift, landing_steps, landing_reach: As
            for `DodgeEnv`.
        reward: "routes" is the reward above, and "stops" gives 1 at every stop instead.
        stops: The length of the route, from 1 to 12.
        route_seed: Selects the route.
        route_distribution: "alternating" routes switch sides at each stop, and "uniform" ones have no pattern.
        action_repeat: The number of environment steps for which each action is repeated, from 1 to 8.
        show_route: Whether rendered frames show the route. Observations are unaffected.

    Examples:
        >>> import gymnasium as gym
        >>> env = gym.make("gym_asteroid_dodge:AsteroidDodgeRoute-v0", stops=4, route_seed=3)
        >>> env.unwrapped.route  # for analysis only, not as an input to the policy
        (9, 2, 9, 3)
    """

    game = GAME

    @property
    def route(self) -> tuple[int, ...]:
        """The lanes of this episode's stops, which are hidden from the observation."""
        settings: Any = self.engine.get_settings(0) if self.started else self.engine.get_pending_settings(0)
        return settings.route


class RouteBatch(DodgeBatch):
    env_class = RouteEnv


@extend_signature(make_manager_task, RouteManagerSettings)
class RouteManagerEnv(ManagerEnv, RouteEnv):
    """The Route for a manager, which selects lanes as subgoals while a frozen worker avoids the rocks.

    **Observation:** the paddle's position, the one-hot leg (12 values) and the clock. It includes no rocks. Actions,
    rewards and termination are as in `ManagerEnv`, with the dynamics of `RouteEnv`.

    Args:
        worker, render_mode, worker_observation, interval, gamma, max_paddle_steps: As for `ManagerEnv`.
        spawn_interval, max_rocks, speeds, paddle_width, max_drift: As for `DodgeEnv`.
        reward, stops, route_seed, route_distribution, action_repeat, show_route: As for `RouteEnv`.
        mask: Must be False, because this manager does not observe rocks.

    Examples:
        >>> import gymnasium as gym
        >>> env = gym.make("gym_asteroid_dodge:AsteroidDodgeRouteManager-v0", stops=1)
        >>> _ = env.reset(seed=0)
        >>> [env.step(9)[1] for _ in range(2)]  # an alternating route starts in lane 9
        [0.0, 1.0]
    """


class RouteManagerBatch(ManagerBatch):
    env_class = RouteManagerEnv
