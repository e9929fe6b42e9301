"""a2c.yml, for `--conf-file gym_asteroid_dodge.hyperparams.a2c`."""

from gym_asteroid_dodge.hyperparams import load_config

hyperparams = load_config("a2c")
