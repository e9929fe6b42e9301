"""Environment definitions, the compiled kernels that run them, and the Gymnasium base classes.

The names exported here are the API for custom environments.
"""

from gym_asteroid_dodge.core.compiling import inline
from gym_asteroid_dodge.core.game import Game, Measure
from gym_asteroid_dodge.core.rng import Stream, below, draw, fraction
from gym_asteroid_dodge.core.settings import Settings
from gym_asteroid_dodge.core.views import View, unit_box
from gym_asteroid_dodge.registration import Id

__all__ = ["Game", "Id", "Measure", "Settings", "Stream", "View", "below", "draw", "fraction", "inline", "unit_box"]
