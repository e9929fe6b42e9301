"""qrdqn.yml, for `--conf-file gym_asteroid_dodge.hyperparams.qrdqn`."""

from gym_asteroid_dodge.hyperparams import load_config

hyperparams = load_config("qrdqn")
