"""Train a MaskablePPO manager on a custom worker. Needs the `train` extra."""

import numpy as np
from sb3_contrib import MaskablePPO

from gym_asteroid_dodge import evaluate
from gym_asteroid_dodge.training import make_sb3_env

ENV_ID = "AsteroidDodgeReachManager-v0"


class ScriptedWorker:
    """Moves straight to the target. Index 2 of a Reach observation is the signed distance to it."""

    def predict(self, observations: np.ndarray, deterministic: bool = True) -> np.ndarray:
        return 1 + np.sign(observations[:, 2]).astype(int)


env_kwargs = {"worker": ScriptedWorker(), "interval": 8}
env = make_sb3_env(ENV_ID, num_envs=128, **env_kwargs)
manager = MaskablePPO(
    "MlpPolicy", env, learning_rate=3e-3, n_steps=16, batch_size=512, n_epochs=3, gamma=0.8, seed=1_000_000
)
manager.learn(60_000)
print(f"survived {evaluate(manager, env_id=ENV_ID, env_kwargs=env_kwargs).summary['length']:.0f} steps on average")
