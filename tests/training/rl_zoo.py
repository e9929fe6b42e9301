"""Runs RL Zoo's stock commands, each in its own process, forked from a server that has already imported PyTorch."""

import contextlib
import io
import multiprocessing
import os
import runpy
import signal
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.helpers import ROOT

HAS_FORK_SERVER = sys.platform != "win32"
PACKAGE_OPTION = ["--gym-packages", "gym_asteroid_dodge"]


def call_in_fork(function, *arguments):
    """Return `function(*arguments)`, computed in a new process. Windows has no fork, so the process is spawned."""
    context = multiprocessing.get_context("forkserver" if HAS_FORK_SERVER else "spawn")
    if HAS_FORK_SERVER:
        context.set_forkserver_preload(["tests.training.preload"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


class SignalingStream(io.TextIOWrapper):
    """An in-memory stdout that raises `signal_number` when text that starts with `prefix` is written."""

    def __init__(self, prefix=None, signal_number=None):
        super().__init__(io.BytesIO(), encoding="utf-8", newline="\n", write_through=True)
        self.prefix, self.signal_number = prefix, signal_number

    def write(self, text):
        if self.prefix and text.startswith(self.prefix):
            signal.raise_signal(self.signal_number)
        return super().write(text)


def run_module_here(module, arguments, cwd, signal_trigger=()):
    """Run `python -m MODULE ARGUMENTS` in this process, which must be disposable, and return its stdout."""
    os.chdir(cwd)
    os.environ["MPLBACKEND"] = "agg"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores SIGINT
    if HAS_FORK_SERVER:
        multiprocessing.set_forkserver_preload(["rl_zoo3"])  # the workers of a `SubprocVecEnv` share one import
    sys.argv[1:], sys.orig_argv = arguments, ["python", "-m", module, *arguments]
    sys.modules.pop("rl_zoo3.train", None)  # `runpy` warns about a module that is already imported
    with contextlib.redirect_stdout(SignalingStream(*signal_trigger)) as stdout:
        try:
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        except SystemExit as error:
            if error.code:
                raise
    return stdout.buffer.getvalue().decode()


def run_module(module, *arguments, cwd=ROOT, signal_trigger=()):
    """Return the stdout of `python -m MODULE ARGUMENTS`. `signal_trigger` has the arguments of `SignalingStream`."""
    return call_in_fork(run_module_here, module, list(map(str, arguments)), cwd, signal_trigger)


def train_agent(log_directory, algo, env_id, steps, *arguments, conf_file=None, signal_trigger=()):
    """Train with seed 1 and `conf_file` (by default, the shipped recipes), and return the run's directory."""
    options = ["--algo", algo, "--env", env_id, *PACKAGE_OPTION, "-n", steps, "-f", log_directory, "--seed", 1]
    options += ["--conf-file", conf_file or ROOT / f"hyperparams/{algo}.yml"]
    run_module("rl_zoo3.train", *options, *arguments, signal_trigger=signal_trigger)
    return max((log_directory / algo).glob(f"{env_id}_*"), default=None)


def get_env_id(run_directory):
    return run_directory.name.rpartition("_")[0]


def _evaluate_with_sb3(run_directory, checkpoint_name, episode_count):
    import yaml
    from rl_zoo3 import ALGOS, create_test_env, get_saved_hyperparams
    from stable_baselines3.common.evaluation import evaluate_policy

    env_id, episodes = get_env_id(run_directory), {"length": [], "reward": []}
    model = ALGOS[run_directory.parent.name].load(run_directory / (checkpoint_name or f"{env_id}.zip"))
    args = yaml.unsafe_load((run_directory / env_id / "args.yml").read_text())
    for seed in range(episode_count):
        hyperparams, statistics_path = get_saved_hyperparams(str(run_directory / env_id), test_mode=True)
        env_kwargs = args["env_kwargs"] or hyperparams.get("env_kwargs")
        env = create_test_env(env_id, 1, statistics_path, seed, None, False, hyperparams, env_kwargs)
        rewards, lengths = evaluate_policy(model, env, 1, return_episode_rewards=True)
        episodes["reward"] += rewards
        episodes["length"] += lengths
    return episodes


def evaluate_with_sb3(run_directory, checkpoint_name=None, episode_count=3):
    """Return the "length" and "reward" for each seed from SB3's `evaluate_policy`, on the environment of `enjoy`."""
    return call_in_fork(_evaluate_with_sb3, run_directory, checkpoint_name, episode_count)
