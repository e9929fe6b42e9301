"""dqn.yml, for `--conf-file gym_asteroid_dodge.hyperparams.dqn`."""

from gym_asteroid_dodge.hyperparams import load_config

hyperparams = load_config("dqn")
