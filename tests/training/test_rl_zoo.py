"""RL Zoo's features, through its stock commands and the shipped recipes."""

import json
import pickle
import shutil
import signal
import sys
import zipfile
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest

from gym_asteroid_dodge import evaluate, load_agent
from gym_asteroid_dodge.core.rng import SELECTION_SEED, get_validation_seed
from gym_asteroid_dodge.publishing import export
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.storage.sources import ZOO, resolve_agent_directory
from gym_asteroid_dodge.viewing import record
from tests.helpers import ROOT, assert_tree_equal, requires_train_extra, run_python
from tests.training import rl_zoo
from tests.training.rl_zoo import evaluate_with_sb3, run_module, train_agent

pytestmark = requires_train_extra
requires_posix_signals = pytest.mark.skipif(sys.platform == "win32", reason="raises a POSIX signal")
FLAT, LANDING, MANAGER = "AsteroidDodge-v0", "AsteroidDodgeLanding-v0", "AsteroidDodgeCompactManager-v0"
SHORT_EPISODES = ["--env-kwargs", "spawn_interval:1", "max_rocks:16", "paddle_width:5"]


def open_bundled_run(name):
    return Run.open(resolve_agent_directory(name))


def assert_matches_sb3(directory, checkpoint_name=None, agent=None, expected=None):
    """Assert that `evaluate` gives the episodes of `evaluate_with_sb3`, and return those for reuse as `expected`."""
    expected, env_id = expected or evaluate_with_sb3(directory, checkpoint_name), rl_zoo.get_env_id(directory)
    actual = evaluate(agent or directory / (checkpoint_name or ""), len(expected["length"])).episodes
    if "Manager" not in env_id:  # SB3 counts a manager's decisions, not its environment steps
        assert actual["length"].tolist() == expected["length"]
    config_text = (directory / env_id / "args.yml").read_text() + (directory / env_id / "config.yml").read_text()
    if "sparse" not in config_text:  # a stored agent is evaluated with the default reward
        assert actual["reward"] == pytest.approx(expected["reward"], abs=1e-4)
    assert "cross_lane" not in actual or actual["cross_lane"].any()  # a stationary policy would match trivially
    return expected


def read_episode_lengths(directory):
    return np.loadtxt(directory / "0.monitor.csv", delimiter=",", skiprows=2, ndmin=2)[:, 1]


def write_recipe(path, recipe):
    path.write_text(json.dumps({LANDING: {"n_timesteps": 1} | recipe}))
    return path


@pytest.mark.parametrize(
    ("algo", "env_id", "steps", "options"),
    [
        pytest.param("dqn", LANDING, 30_000, "-params normalize:True", id="normalize"),
        pytest.param("qrdqn", LANDING, 30_000, "-params frame_stack:2", id="frame-stack"),
        pytest.param("a2c", LANDING, 30_000, "--device cpu -params frame_stack:2 normalize:True", id="both-and-device"),
        pytest.param("ppo", "AsteroidDodgePixels-v0", 4_096, "-params frame_stack:2 learning_rate:0.0", id="images"),
        pytest.param("dqn", MANAGER, 200, "-params frame_stack:2", id="manager-frame-stack"),
        pytest.param("dqn", MANAGER, 200, "-params normalize:True", id="manager-normalize"),
        pytest.param(
            "qrdqn", FLAT, 5_000, "-params env_wrapper:'gym_asteroid_dodge.wrappers.LandingObservation'", id="view"
        ),
    ],
)
def test_stored_agent_and_zip_match_sb3(algo, env_id, steps, options, tmp_path):
    directory = train_agent(tmp_path, algo, env_id, steps, *options.split(), *SHORT_EPISODES)
    expected = assert_matches_sb3(directory)
    with np.load(directory / "evaluations.npz") as curve:  # the weights and statistics are those of one validation
        evaluation = evaluate(directory, curve["results"].shape[1], get_validation_seed(env_id, 1))
        assert evaluation.summary["length"] in curve["score"][1:]
    (directory / "manifest.json").unlink()  # so `evaluate` loads the zip, as for a run without `BestCheckpoint`
    assert_matches_sb3(directory, expected=expected)


def test_run_with_third_party_wrapper_is_evaluated_but_not_stored(tmp_path):
    wrapper = "env_wrapper:'gymnasium.wrappers.TimeAwareObservation'"
    directory = train_agent(tmp_path, "dqn", LANDING, 3_000, "-params", wrapper)
    assert_matches_sb3(directory)
    assert not (directory / "manifest.json").exists()
    with pytest.raises(ValueError, match="uses the wrapper TimeAwareObservation"):
        export(directory, tmp_path / "exported")
    with pytest.raises(ValueError, match="contains pickles"):
        load_agent(directory)
    record([directory], tmp_path / "run.mp4", steps=3)


def test_evaluate_rejects_env_wrapper_with_unsaved_statistics(tmp_path):
    directory = train_agent(
        tmp_path, "dqn", FLAT, 50, "-params", "env_wrapper:'gymnasium.wrappers.NormalizeObservation'"
    )
    with pytest.raises(ValueError, match="NormalizeObservation, whose statistics RL Zoo does not save"):
        evaluate(directory)


def test_subproc_vec_env_trains_same_weights_as_native_vec_env(tmp_path):
    hyperparams = ["-params", "n_envs:2", "vec_env_wrapper:'gym_asteroid_dodge.training.native_batch'"]
    native_run = Run.open(train_agent(tmp_path / "native", "dqn", LANDING, 600, *hyperparams))
    options = ["-params", "n_envs:2", "--vec-env", "subproc", "--eval-freq", -1]
    run = Run.open(train_agent(tmp_path / "subproc", "dqn", LANDING, 600, *options))
    assert run.manifest.sha256 == native_run.manifest.sha256 and run.manifest.training.finished
    assert "--vec-env subproc" in run.manifest.training.command
    assert_matches_sb3(run.directory)


def test_checkpoints_evaluations_tensorboard_and_plots_count_total_steps(tmp_path):
    options = ["--save-freq", 16_384, "--eval-freq", 16_384, "--eval-episodes", 2, "-tb", tmp_path / "tb"]
    directory = train_agent(tmp_path, "ppo", LANDING, 49_152, *options, "-params", "normalize:True")
    expected_steps = [16_384, 32_768, 49_152]
    checkpoint_names = sorted(path.name for path in directory.glob("rl_model_*"))
    assert checkpoint_names == [f"rl_model_{steps}_steps.zip" for steps in expected_steps]
    with np.load(directory / "evaluations.npz") as curve:
        assert curve["timesteps"].tolist() == expected_steps and curve["results"].shape == (3, 2)
    assert Run.open(directory).curve()["timesteps"].tolist() == [0, 49_152]
    assert b"eval/score" in next((tmp_path / "tb").rglob("events.*")).read_bytes()
    assert len(read_episode_lengths(directory)) > 500
    assert_matches_sb3(directory)
    assert_matches_sb3(directory, "rl_model_32768_steps.zip")

    shutil.copytree(directory, directory.with_name(f"{LANDING}_2"))  # `plot_from_file` requires two runs
    selection = ["-a", "ppo", "-e", LANDING, "-f", tmp_path]
    assert LANDING in run_module("rl_zoo3.plots.all_plots", *selection, "--no-display", "-o", tmp_path / "results")
    assert pickle.loads((tmp_path / "results.pkl").read_bytes())[LANDING]
    assert "keys: ['PPO-" in run_module("rl_zoo3.plots.plot_from_file", "-i", tmp_path / "results.pkl")
    run_module("rl_zoo3.plots.plot_train", *selection)


def test_hyperparameter_search_runs_and_its_trial_trains_agent(tmp_path):
    options = ["-optimize", "--n-trials", "2", "--n-evaluations", "2", "--no-optim-plots", "--eval-episodes", "2"]
    options += ["-params", "n_envs:2", "normalize:True", "--optimization-log-path", tmp_path / "trials"]
    study_options = ["--storage", tmp_path / "study.log", "--study-name", "search"]
    train_agent(tmp_path, "a2c", LANDING, 600, *options, *study_options)
    assert next(tmp_path.glob("a2c/report_*.csv")).read_text().count("COMPLETE") == 2
    with np.load(tmp_path / "trials/trial_1/evaluations.npz") as curve:
        assert curve["timesteps"].tolist()[:2] == [300, 600]
    assert_matches_sb3(train_agent(tmp_path / "best", "a2c", LANDING, 20_000, *study_options, "--trial-id", 0))


def test_hyperparameter_search_evaluates_with_recipe_env_kwargs(tmp_path):
    """The recipe's `env_kwargs` change the observation's shape, and RL Zoo omits them from its evaluation."""
    options = ["-optimize", "--n-trials", "1", "--n-evaluations", "1", "--no-optim-plots", "--sampler", "random"]
    options += ["--seed", 2]  # samples a trial with one epoch of 32 steps, which is fast
    train_agent(tmp_path, "ppo", LANDING, 32, *options, "-params", "n_envs:1")
    assert "COMPLETE" in next(tmp_path.glob("ppo/report_*.csv")).read_text()


def collect_episode_seeds(arguments, cwd):
    """Train, and return the seed of every episode that takes a step, in training or in any evaluation."""
    from gym_asteroid_dodge.core.batch import GameBatch
    from gym_asteroid_dodge.core.env import GameEnv
    from gym_asteroid_dodge.evaluation.metrics import MetricAccumulator

    seeds = set()

    def patch_method(cls, name):
        original = getattr(cls, name)

        def record_seeds(self, *arguments):
            seeds.update(self.engine.states["seed"].tolist())
            return original(self, *arguments)

        setattr(cls, name, record_seeds)

    for cls, name in ((GameBatch, "step_arrays"), (GameEnv, "step"), (MetricAccumulator, "get_results")):
        patch_method(cls, name)
    rl_zoo.run_module_here("rl_zoo3.train", arguments, cwd)
    return seeds


@pytest.mark.parametrize(
    "options",
    ["--eval-freq 500 --n-eval-envs 2", "-optimize --n-trials 1 --n-evaluations 1 --no-optim-plots"],
    ids=["evaluation", "search"],
)
def test_no_episode_uses_test_seed(options, tmp_path):
    recipe = f"--algo a2c --env {LANDING} --gym-packages gym_asteroid_dodge -c gym_asteroid_dodge.hyperparams.a2c"
    arguments = f"{recipe} -n 1000 --seed 1 --env-kwargs max_drift:0 -params n_envs:2 {options}".split()
    seeds = rl_zoo.call_in_fork(collect_episode_seeds, arguments, tmp_path)
    assert len(seeds) > 2 and min(seeds) > SELECTION_SEED


def test_resumed_run_keeps_initial_weights_if_best(tmp_path):
    flat_run = open_bundled_run("flat")
    run = Run.open(train_agent(tmp_path, "dqn", FLAT, 600, "-i", flat_run.checkpoint, "-params", "learning_rate:0.05"))
    assert run.manifest.training.best_step == 0 and run.manifest.sha256 == flat_run.manifest.sha256
    assert run.manifest.job.start and "--trained-agent" in run.manifest.training.command
    assert_matches_sb3(run.directory)


def test_resumed_run_inherits_normalization_and_evaluates_with_recipe_view(tmp_path):
    first_directory = train_agent(tmp_path, "ppo", LANDING, 16_384, "-params", "normalize:True")
    options = ["--eval-freq", 16_384, "--eval-env-kwargs", "max_episode_steps:7"]
    directory = train_agent(tmp_path, "ppo", LANDING, 16_384, "-i", first_directory / f"{LANDING}.zip", *options)
    assert directory != first_directory and Run.open(directory).statistics_path
    with np.load(directory / "evaluations.npz") as curve:
        assert (curve["ep_lengths"] == 7).all()
    assert_matches_sb3(directory)


def test_manager_trains_on_custom_worker(tmp_path):
    worker = open_bundled_run("hrl-compact").worker.copy_to(tmp_path / "mon ouvrier é")
    options = ["--env-kwargs", f"worker:{str(worker.directory)!r}", "interval:8"]
    run = Run.open(train_agent(tmp_path, "dqn", MANAGER, 2_100, *options))
    curve, training, agent = run.curve(), run.manifest.training, load_agent(run.directory)
    assert curve["timesteps"].tolist() == [0, 1_000, 2_000, 2_100] and training.finished
    assert training.best_step == curve["timesteps"][1 + curve["score"][1:].argmax()]
    assert evaluate(agent, 20, get_validation_seed(MANAGER, 1)).summary["length"] == curve["score"][1:].max()
    assert 7 * 2_100 < curve["paddle_steps"][-1] <= 8 * 2_100
    assert agent.params == {"interval": 8} and str(tmp_path) not in (run.directory / "manifest.json").read_text()


def test_manager_keeps_custom_worker_when_copied_enjoyed_and_resumed(tmp_path):
    original = shutil.copytree(ROOT / "tests/data/format-1/study/folder/runs/d3a796fc05c75240", tmp_path / "original")
    env_id, worker_sha256 = "AsteroidDodgeReachManager-v0", Run.open(original).worker.manifest.sha256
    assert worker_sha256 != open_bundled_run("hrl-reach").worker.manifest.sha256
    copied_run = Run.open(original).copy_to(tmp_path / "copied/dqn" / f"{env_id}_1")
    options = ["--algo", "dqn", "--env", env_id, *rl_zoo.PACKAGE_OPTION, "--no-render", "-n", 40]
    stdout = run_module("rl_zoo3.enjoy", *options, "-f", tmp_path / "copied", cwd=tmp_path)
    assert f"Episode Reward: {evaluate(original, 1).summary['reward']:.2f}" in stdout
    run = Run.open(train_agent(tmp_path, "dqn", env_id, 150, "-i", copied_run.checkpoint))
    assert run.worker.manifest.sha256 == run.manifest.job.worker == worker_sha256
    expected = evaluate_with_sb3(run.directory)["reward"]
    assert evaluate(run.directory, 3).episodes["reward"] == pytest.approx(expected, abs=1e-4)


def test_joint_training_saves_best_manager_and_worker(tmp_path):
    from gym_asteroid_dodge.sb3.conversion import convert_network
    from gym_asteroid_dodge.training import load_model

    callback = "callback:[{'gym_asteroid_dodge.training.JointTraining':{'by':'length','every':100,'episodes':5}}]"
    run = Run.open(train_agent(tmp_path, "dqn", MANAGER, 300, "-params", callback))
    initial_worker, curve = open_bundled_run("hrl-compact").worker.manifest, run.curve()
    assert run.manifest.job.worker == initial_worker.sha256 != run.worker.manifest.sha256
    assert run.worker.manifest.training.steps == initial_worker.training.steps + curve["paddle_steps"][-1]
    assert evaluate(run.directory, 5, get_validation_seed(MANAGER, 1)).summary["length"] == curve["score"][1:].max()
    zip_network = convert_network(load_model(run.directory, worker=True).policy)
    assert all(map(np.array_equal, zip_network.arrays, run.worker.load_policy().arrays, strict=True))


@pytest.mark.parametrize(
    ("algo", "hyperparams"),
    [
        ("ppo_lstm", {"policy": "MlpLstmPolicy", "n_steps": 64, "n_epochs": 1}),
        ("trpo", {"policy": "MlpPolicy", "n_steps": 128}),
        ("ars", {"policy": "MlpPolicy", "n_delta": 2, "zero_policy": False}),
    ],
    ids=["ppo_lstm", "trpo", "ars"],
)
def test_run_without_package_callbacks_is_agent(algo, hyperparams, tmp_path):
    conf_file = write_recipe(tmp_path / "recipe.yml", {"normalize": True, "frame_stack": 2} | hyperparams)
    directory = train_agent(tmp_path, algo, LANDING, 256, conf_file=conf_file)
    expected = assert_matches_sb3(directory)
    record([directory], tmp_path / "run.mp4", steps=3)
    if algo == "ppo_lstm":
        with pytest.raises(ValueError, match="recurrent"):
            export(directory, tmp_path / "exported")
    else:
        export(directory, tmp_path / "exported")
        assert_matches_sb3(directory, agent=load_agent(tmp_path / "exported"), expected=expected)

    standalone_zip = shutil.copy(directory / f"{LANDING}.zip", tmp_path / "standalone.zip")
    with pytest.raises(ValueError, match="--env"):
        evaluate(standalone_zip)
    if algo == "ars":  # its zip has no last observations, which would reveal the normalization
        with pytest.raises(ValueError, match="its run directory if it stacks frames"):
            record([standalone_zip], tmp_path / "standalone.mp4", env_id=LANDING)
    else:
        with pytest.raises(ValueError, match="its statistics are missing"):
            evaluate(standalone_zip, env_id=LANDING)


def test_evaluate_and_export_accept_standalone_zip(tmp_path):
    flat_zip = shutil.copy(open_bundled_run("flat").checkpoint, tmp_path / "model.zip")
    arguments = ["evaluate", "model.zip", "flat", "--env", FLAT, "--json", "--episodes", 2]
    report = json.loads(run_module("gym_asteroid_dodge", *arguments, cwd=tmp_path))
    assert report["model.zip"]["reward"] == report["flat"]["reward"]
    export(flat_zip, tmp_path / "exported", FLAT)
    assert_tree_equal(evaluate(tmp_path / "exported", 2).episodes, evaluate("flat", 2).episodes)

    tuned_run = open_bundled_run("tuned")
    tuned_zip = shutil.copy(tuned_run.checkpoint, tmp_path / "landing.zip")
    export(tuned_zip, tmp_path / "landing", LANDING, landing_steps=12, landing_reach=6)
    assert Run.open(tmp_path / "landing").manifest.sha256 == tuned_run.manifest.sha256
    with pytest.raises(ValueError, match="its settings cannot be changed"):
        export("tuned", tmp_path / "other", paddle_width=7)

    (tmp_path / "truncated.zip").write_bytes(flat_zip.read_bytes()[:5_000])
    with pytest.raises(ValueError, match="not a valid SB3 zip"):
        evaluate(tmp_path / "truncated.zip", env_id=FLAT)


def test_evaluate_accepts_zip_with_hindsight_replay(tmp_path):
    from stable_baselines3 import DQN, HerReplayBuffer

    env_id = "AsteroidDodgeGoal-v0"
    model = DQN("MultiInputPolicy", env_id, replay_buffer_class=HerReplayBuffer, buffer_size=10, seed=0)
    model.save(tmp_path / "her.zip")
    assert_tree_equal(evaluate(tmp_path / "her.zip", 2, env_id=env_id).episodes, evaluate(model, 2).episodes)


def test_learning_rate_is_clamped_when_rollout_overshoots_budget(tmp_path):
    import torch

    # The second budget needs one more rollout.
    directories = [train_agent(tmp_path / str(steps), "ppo", LANDING, steps) for steps in (98_304, 98_305)]
    scores = [evaluate(directory, 200).summary["length"] for directory in directories]
    assert min(scores) > 500 and max(scores) < 1.25 * min(scores)
    for path in (directories[1] / "best_model.zip", *ZOO.glob("ppo/*/*.zip")):
        with zipfile.ZipFile(path) as archive, archive.open("policy.optimizer.pth") as file:
            assert torch.load(file)["param_groups"][0]["lr"] >= 0, path


def test_env_kwargs_override_training_only_settings(tmp_path):
    options = ["--env-kwargs", "spawn_interval:100", "-params", "n_envs:2"]
    assert read_episode_lengths(train_agent(tmp_path, "a2c", LANDING, 20_000, *options)).min() > 100


def test_native_vec_env_keeps_max_episode_steps(tmp_path):
    directory = train_agent(tmp_path, "a2c", LANDING, 2_000, "--env-kwargs", "max_episode_steps:7")
    assert set(read_episode_lengths(directory)) == {7}


@pytest.mark.parametrize(
    ("algo", "env_id", "conf_file", "expected"),
    [
        ("dqn", "AsteroidDodgeCompactWorker-v0", None, {"subgoal_bonus": 0.04}),
        ("ppo", LANDING, "gym_asteroid_dodge.hyperparams.ppo", {"landing_steps": 12, "reward": "sparse"}),
    ],
    ids=["yaml", "module"],
)
def test_env_kwargs_option_keeps_other_recipe_settings(algo, env_id, conf_file, expected, tmp_path):
    options = ["--env-kwargs", "paddle_width:5", "-params", "n_envs:1"]
    directory = train_agent(tmp_path, algo, env_id, 64, *options, conf_file=conf_file)
    assert (expected | {"paddle_width": 5}).items() <= Run.open(directory).manifest.job.env_kwargs.items()
    assert evaluate_with_sb3(directory, episode_count=1)["length"]  # `enjoy` gets observations of the same shape


@pytest.mark.parametrize(
    ("env_id", "options", "error", "message"),
    [
        (LANDING, "-params n_steps:5", ValueError, "n_steps must be 1 with collision replay"),
        (
            LANDING,
            "-params vec_env_wrapper:[{'gym_asteroid_dodge.training.native_batch':{'num_envs':8}}]",
            TypeError,
            "takes no num_envs",
        ),
        ("AsteroidDodgeFullManager-v0", "--env-kwargs worker:'hrl-reach'", ValueError, r"observations of shape \(6,\)"),
    ],
    ids=["n-steps", "legacy-argument", "incompatible-worker"],
)
def test_invalid_option_is_rejected(env_id, options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        train_agent(tmp_path, "dqn", env_id, 100, *options.split())


def test_enjoy_accepts_legacy_arguments_in_stored_recipe(tmp_path):
    directory = shutil.copytree(resolve_agent_directory("tuned"), tmp_path / "ppo" / f"{LANDING}_1")
    config_path = directory / LANDING / "config.yml"
    config_text = config_path.read_text()
    assert "games_per_env: 32" in config_text
    config_path.write_text(config_text.replace("games_per_env: 32", "num_envs: 512\n    max_reward: 0"))
    assert evaluate_with_sb3(directory, episode_count=1) == {"length": [2_000], "reward": [0]}


def test_loading_restores_training_envs_without_importing_rl_zoo(tmp_path):
    # Both zips refer to RL Zoo's schedule class.
    ppo_directory = train_agent(tmp_path, "ppo", LANDING, 64, "-params", "n_envs:1", "callback:None", "--eval-freq", -1)
    conf_file = write_recipe(tmp_path / "ars.yml", {"policy": "LinearPolicy", "n_delta": 2, "delta_std": "lin_0.1"})
    ars_directory = train_agent(tmp_path, "ars", LANDING, 64, conf_file=conf_file)
    script = """
import sys
from gym_asteroid_dodge import evaluate
from gym_asteroid_dodge.training import load_model
model = load_model("tuned")
for directory in sys.argv[1:]:
    evaluate(directory, 1)
print(model.n_envs, model.env.get_attr("spawn_interval", 0), "rl_zoo3" in sys.modules)
"""
    assert run_python("-c", script, ppo_directory, ars_directory).stdout == "512 [1] False\n"


@requires_posix_signals
def test_run_interrupted_by_sigint_is_unfinished(tmp_path):
    directory = train_agent(tmp_path, "dqn", FLAT, 50_000, signal_trigger=("step 0 of", signal.SIGINT))
    assert not Run.open(directory).manifest.training.finished


@requires_posix_signals
def test_run_killed_by_sigterm_keeps_best_weights(tmp_path):
    with pytest.raises(BrokenProcessPool):
        train_agent(tmp_path, "dqn", LANDING, 1_000_000, signal_trigger=("step 40,", signal.SIGTERM))
    run = Run.open(tmp_path / f"dqn/{LANDING}_1")
    assert not run.manifest.training.finished and run.manifest.training.best_step > 0
    for source in (run.directory, run.directory / "best_model.zip"):
        assert evaluate(source, 50, get_validation_seed(LANDING, 1)).summary["length"] == run.curve()["score"][1:].max()
