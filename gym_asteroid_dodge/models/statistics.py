"""The classes of the `VecNormalize` pickles that RL Zoo loads for `--trained-agent`."""

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecNormalize


class NoNormalisation(VecNormalize):
    """A no-op `VecNormalize` for a model without normalization, because RL Zoo requires `vec_normalize.pkl`."""

    def __init__(self) -> None:
        vars(self).update(venv=None, class_attributes={}, returns=np.zeros(0))

    def set_venv(self, venv: VecEnv) -> None:
        super().__init__(venv, norm_obs=False, norm_reward=False)


class RecipeStatistics(VecNormalize):
    """A `VecNormalize` that accepts any observation space. Agents of formats 2 and 3 have pickles of this class."""

    def set_venv(self, venv: VecEnv) -> None:
        self.observation_space = venv.observation_space
        super().set_venv(venv)
