"""Rebuild zoo/ from the `zoo` study, training any missing runs. Training all takes over an hour on two cores."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from gym_asteroid_dodge import evaluate, hyperparams, load_agent
from gym_asteroid_dodge.core.rng import SELECTION_SEED
from gym_asteroid_dodge.evaluation.results import get_all_metrics
from gym_asteroid_dodge.storage.runs import Run
from gym_asteroid_dodge.storage.sources import INDEX, ZOO, get_bundled_agents
from gym_asteroid_dodge.studies import run_study
from gym_asteroid_dodge.studies.results import Results
from gym_asteroid_dodge.studies.running import Trial

SELECTION_EPISODES = 200
# Episode counts for agents that fail too rarely to rank in 50 episodes. 50,000 episodes are 100 million steps.
LONG_TESTS = {
    "deep-sets": 10_000,
    "pixels": 1_000,
    "tuned": 50_100,
    "planner": 50_100,
    "wide-tuned": 5_000,
    "breakout-tuned": 1_000,
}


def build_zoo(trials: list[Trial], results: Results, zoo: Path = ZOO) -> None:
    """Replace the agents of `results` in a copy of `zoo`, then move that copy into place."""
    if failed := [trial for trial in trials if trial.error]:
        sys.exit(f"{failed[0].label}: {failed[0].error}")
    with tempfile.TemporaryDirectory(dir=zoo.parent) as temporary_directory:
        new_zoo, index = shutil.copytree(zoo, Path(temporary_directory, "new")), dict(get_bundled_agents())
        for name in results.trials:
            index[name] = add_agent(name, [trial for trial in trials if trial.name == name], results, new_zoo)
        index = {name: index[name] for name in hyperparams.load_config("studies/zoo")["variants"] if name in index}
        (new_zoo / INDEX).write_text(json.dumps({"format": 1, "agents": index}, indent=1) + "\n", encoding="utf-8")
        zoo.rename(Path(temporary_directory, "old"))
        new_zoo.rename(zoo)


def add_agent(name: str, trials: list[Trial], results: Results, zoo: Path) -> dict[str, Any]:
    is_trained, entry = bool(trials[0].runs), dict[str, Any]()
    first_run = results.trials[name][trials[0].seed].episodes
    arrays: dict[str, Any] = {
        metric: results.get_matrix(name, metric)[: None if is_trained else 1].astype(_get_storage_dtype(metric))
        for metric in get_all_metrics()
        if metric in first_run
    }
    if is_trained:
        scores = [compute_validation_score(trial.runs[-1]) for trial in trials]
        median_trial = trials[np.argsort(scores, kind="stable")[len(trials) // 2]]
        for run in median_trial.runs[-1].components:
            directory = f"{run.manifest.job.algo}/{run.manifest.job.env_id}_1"
            shutil.rmtree(zoo / directory, ignore_errors=True)
            run.copy_to(zoo / directory, embed_worker=False)  # the manager ID's default worker is this one
        entry |= {"run": directory, "training_seed": median_trial.seed}
        curves = results.get_curves(name)
        arrays |= {
            f"curve_{column}": np.concatenate([curve[column] for curve in curves.values()])
            for column in curves[median_trial.seed]
        }
        arrays["curve_seed"] = np.concatenate([np.full(len(curve["score"]), seed) for seed, curve in curves.items()])
        arrays["training_seed"], arrays["training_validation"] = [trial.seed for trial in trials], scores
        arrays["training_seconds"] = [sum(run.manifest.training.seconds for run in trial.runs) for trial in trials]
    np.savez_compressed(zoo / "results" / f"{name}.npz", **arrays)
    agent = load_agent(zoo / entry["run"] if is_trained else name)
    summary = {key: value for key, value in evaluate(agent).summary.items() if np.isfinite(value)}
    entry |= {"env_id": agent.env_id, "measure": agent.game.score, "summary": summary}
    if name in LONG_TESTS:
        episodes = evaluate(agent, LONG_TESTS[name]).episodes
        totals = {
            key: int(values.sum())
            for key, values in episodes.items()
            if key in ("length", "collision", "score", "cleared")
        }
        entry["long_test"] = {"episodes": LONG_TESTS[name], **totals}
    print(name, entry.get("run", ""), flush=True)
    return entry


def compute_validation_score(run: Run) -> float:
    agent = load_agent(run.directory)
    return evaluate(agent, SELECTION_EPISODES, SELECTION_SEED).summary[agent.game.score]


def _get_storage_dtype(metric: str) -> type:
    return {"reward": np.float32, "in_region": np.float32, "collision": bool, "cleared": bool}.get(metric, np.int32)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the study's directory")
    parser.add_argument("--reuse", type=Path, nargs="*", default=[], help="directories to take finished runs from")
    study = hyperparams.load_config("studies/zoo")
    parser.add_argument(
        "--only", nargs="*", choices=list(study["variants"]), metavar="AGENT", help="rebuild only these"
    )
    arguments = parser.parse_args()
    study["variants"] = {name: study["variants"][name] for name in arguments.only or study["variants"]}
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "zoo.yml")).write_text(yaml.safe_dump(study, sort_keys=False), encoding="utf-8")
        build_zoo(run_study(path, arguments.out, reuse=arguments.reuse, progress=print), Results.read(arguments.out))
