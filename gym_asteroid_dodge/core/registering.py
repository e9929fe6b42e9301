"""Registration of custom environments."""

from functools import partial

from gym_asteroid_dodge.core.batch import GameBatch
from gym_asteroid_dodge.core.env import GameEnv
from gym_asteroid_dodge.core.game import Game
from gym_asteroid_dodge.registration import register_ids


def register_game(game: Game) -> None:
    """Register the IDs of a custom environment, for `gym.make`, `gym.make_vec`, `make_sb3_env` and `evaluate`.

    Args:
        game: The environment definition.

    Examples:
        >>> from gym_asteroid_dodge import evaluate, register_game
        >>> from gym_asteroid_dodge.core import Game, Id, View, inline, unit_box
        >>> @inline
        ... def reset_state(state):
        ...     state.position = 0
        >>> @inline
        ... def step_state(state, action):
        ...     state.position += action == 2
        ...     return -1.0, state.position == 5
        >>> @inline
        ... def observe_position(state, options, observation):
        ...     observation[0] = state.position / 5
        >>> views = {"position": lambda: View(observe_position, unit_box(1))}
        >>> game = Game({"Walk-v0": Id(step_limit=50)}, [("position", "i8")], reset_state, step_state, views)
        >>> register_game(game)
        >>> evaluate(lambda observation: 2, env_id="Walk-v0").summary["length"]
        5.0
    """
    make_env = partial(GameEnv, game)
    make_env.metadata = game.metadata  # type: ignore[attr-defined]  # gym.make reads the render modes here
    register_ids(game.ids, game, (make_env, partial(GameBatch, make_env)))
