"""Fast Gymnasium environments (Asteroid Dodge and Paddle Breakout), with trained agents.

Importing the package registers the environment IDs. It imports neither Numba nor PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gym_asteroid_dodge.breakout.ids import IDS as BREAKOUT_IDS
from gym_asteroid_dodge.dodge.ids import IDS as DODGE_IDS
from gym_asteroid_dodge.dodge.route.ids import IDS as ROUTE_IDS
from gym_asteroid_dodge.registration import WORKER_PIPELINE_FACTORIES, register_ids

if TYPE_CHECKING:
    from gym_asteroid_dodge.agents import load_agent
    from gym_asteroid_dodge.core.registering import register_game
    from gym_asteroid_dodge.evaluation import evaluate, load_results

__version__ = "0.3.0"
__all__ = ["evaluate", "load_agent", "load_results", "register_game"]

# The submodule that defines each export, which is imported on first access.
_LAZY_EXPORTS = {
    "load_agent": "agents",
    "evaluate": "evaluation",
    "load_results": "evaluation",
    "register_game": "core.registering",
}

register_ids(DODGE_IDS, "gym_asteroid_dodge.dodge.game:GAME")
register_ids(ROUTE_IDS, "gym_asteroid_dodge.dodge.route.game:GAME")
register_ids(BREAKOUT_IDS, "gym_asteroid_dodge.breakout.game:GAME")
WORKER_PIPELINE_FACTORIES["stable_baselines3"] = "gym_asteroid_dodge.sb3.agent:make_worker_pipeline"


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY_EXPORTS[name]}"), name)
