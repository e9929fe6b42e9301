"""ppo_quick.yml, for `--conf-file gym_asteroid_dodge.hyperparams.ppo_quick`."""

from gym_asteroid_dodge.hyperparams import load_config

hyperparams = load_config("ppo_quick")
