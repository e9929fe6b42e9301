"""Choose each action by a depth-first search over saved states."""

from typing import Any

import gymnasium as gym

ENV_ID, DEPTH = "gym_asteroid_dodge:AsteroidDodge-v0", 5
simulator: Any = gym.make(ENV_ID).unwrapped  # unwrapped, since TimeLimit's count does not rewind


def find_safe_action(state: dict[str, Any], depth: int) -> int | None:
    """Return the first action of a sequence that survives `depth` steps, or None."""
    for action in (1, 0, 2):
        simulator.set_state(state, seed=1_000_000)  # another seed, so that the search cannot see future rocks
        terminated = simulator.step(action)[2]
        if not terminated and (depth == 1 or find_safe_action(simulator.get_state(), depth - 1) is not None):
            return action
    return None


env: Any = gym.make(ENV_ID)
env.reset(seed=0)
steps, done = 0, False
while not done:
    action = find_safe_action(env.unwrapped.get_state(), DEPTH)
    _, _, terminated, truncated, _ = env.step(1 if action is None else action)
    steps, done = steps + 1, terminated or truncated
print(f"survived {steps} steps")
