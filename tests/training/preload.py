"""The one-time imports and initialization of the fork server in rl_zoo.py, which all of its children inherit."""

import gc
from importlib import import_module

from gym_asteroid_dodge import evaluate

for module in ("rl_zoo3.train", "torch._dynamo", "gym_asteroid_dodge.training.callbacks", "tests.training.rl_zoo"):
    import_module(module)
for agent in ("flat", "tuned", "hrl-compact"):
    evaluate(agent, 1)  # loads the kernels from Numba's cache
gc.freeze()
