"""Study files, and functions that run them without the slow report figures."""

from gym_asteroid_dodge.studies.definition import read_study
from gym_asteroid_dodge.studies.running import run_trials
from gym_asteroid_dodge.training.pipeline import ignore_progress

STUDY = """\
seeds: [1, 2]
episodes: 6
variants:
  sarsa:
    agent: breakout-sarsa
    env_id: AsteroidDodgeLanding-v0
    steps: 2e4
    hyperparams: {step_size: 1e-2, episodes: 2, by: last}
  still: {agent: stay}
  mine: {function: "method:train", arguments: {offset: 1}}
"""
METHOD = "def train(seed, offset):\n    return lambda observation: (seed + offset) % 3\n"


def write_study(directory, variant, seeds="[1]"):
    """Write a study whose only variant is named "one", and return its path."""
    path = directory / "one.yml"
    path.write_text(f"{{seeds: {seeds}, episodes: 2, variants: {{one: {variant}}}}}")
    return path


def run_without_report(study_path, name="out", jobs=1, scheduler=None, reuse=(), progress=ignore_progress):
    """Run a study into the directory `name` beside its file, and return its trials and results."""
    return run_trials(read_study(study_path), study_path.parent / name, jobs, scheduler, reuse, progress)


def get_results_csv(study_path, name="out", **kwargs):
    """Run a study that must succeed, and return the text of its results.csv."""
    trials, _ = run_without_report(study_path, name, **kwargs)
    assert [trial.error for trial in trials] == [None] * len(trials)
    return (study_path.parent / name / "results.csv").read_text()


def count_tasks(study_path, name="out", **kwargs):
    """Run a study that must succeed, and return the number of uncached tasks in each stage."""
    counts = {}
    get_results_csv(study_path, name, progress=lambda stage, _, total: counts.update({stage: total}), **kwargs)
    return counts


def get_episodes(results):
    """Return the test episodes by variant and seed."""
    return {name: {seed: trial.episodes for seed, trial in trials.items()} for name, trials in results.trials.items()}
