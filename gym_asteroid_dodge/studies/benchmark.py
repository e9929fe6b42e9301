"""Runs the benchmark as a study of a user's methods, and reports them beside the bundled baselines."""

import os
from collections.abc import Sequence
from pathlib import Path

from gym_asteroid_dodge.core.checks import check_int, check_names
from gym_asteroid_dodge.registration import get_game
from gym_asteroid_dodge.studies.definition import (
    BENCHMARK_NAME,
    BUNDLED_STUDY_DIRECTORY,
    Study,
    StudyConfig,
    TrainingFunction,
    find_function,
)
from gym_asteroid_dodge.studies.results import RunKey, Scorecard
from gym_asteroid_dodge.studies.running import Progress, Trial, run_trials
from gym_asteroid_dodge.studies.tracks import CEILING, FLOOR, Track, read_tracks
from gym_asteroid_dodge.training.pipeline import ignore_progress


def run_benchmark(
    out: str | os.PathLike[str],
    functions: Sequence[str] = (),
    tracks: Sequence[str] = (),
    baselines: Sequence[str] = (),
    seeds: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    reuse: Sequence[Path] = (),
    progress: Progress = ignore_progress,
) -> list[Trial]:
    """Score your methods on the benchmark's tracks, and write a scorecard that compares them with the baselines.

    Args:
        out: The output directory for runs and the scorecard. Finished runs in it are reused.
        functions: Your methods, each as "FILE.py:NAME" or "MODULE:NAME". Each is called as
            `NAME(env_id, settings, steps, seed)`, and returns anything that `evaluate` accepts.
        tracks: Any of "flat", "pixels", "wide" and "route". The default is all four.
        baselines: Baselines to retrain instead of using their stored results.
        seeds: The number of each track's training seeds to run. The default is all of them.
        jobs: The number of parallel runs. The default is one per CPU core.
        scheduler: The address of a Dask scheduler, to run on its cluster.
        reuse: Directories to copy identical finished runs from.
        progress: Called with a stage's name, and its finished and total task counts.

    Returns:
        A `Trial` for each run, including failed ones.

    Examples:
        >>> from pathlib import Path
        >>> from gym_asteroid_dodge.studies import run_benchmark
        >>> trials = run_benchmark("scorecard", tracks=["flat"])  # with no function, the baselines alone
        >>> Path("scorecard/scorecard.pdf").exists()
        True
    """
    for parameter, value in (("functions", functions), ("tracks", tracks), ("baselines", baselines)):
        if isinstance(value, str):
            raise TypeError(f"{parameter} must be a list of names, such as [{value!r}], got a string")
    check_names("track", tracks, read_tracks())
    selected_tracks = {name: track for name, track in read_tracks().items() if name in tracks or not tracks}
    stored_methods = dict.fromkeys(name for track in selected_tracks.values() for name in track.stored_methods)
    check_names("baseline", baselines, stored_methods)
    if seeds is not None:
        seeds = check_int("seeds", seeds, 1, max(len(track.seeds) for track in selected_tracks.values()))
    study, keys, user_functions = make_empty_study(), dict[str, RunKey](), _find_functions(functions)
    for name, track in selected_tracks.items():
        methods = [method for method in track.stored_methods if method in baselines]
        keys |= add_track_runs(study, name, track, methods, user_functions, seeds)
    output_directory = Path(out).expanduser()
    trials, results = run_trials(study, output_directory, jobs, scheduler, reuse, progress)

    # The stored floor and ceiling always stay: they are deterministic, and every normalized score needs them.
    retrained = set(baselines) - {FLOOR, CEILING}
    stored_runs = {
        key: run
        for key, run in Scorecard.read().runs.items()
        if key.track in selected_tracks and key.method not in retrained
    }
    scorecard = Scorecard(stored_runs | Scorecard.from_results(results, keys).runs)
    scorecard.write(output_directory)
    from gym_asteroid_dodge.studies.report import write_benchmark_report  # imported lazily, as in `run_study`

    failed_labels = [trial.label for trial in trials if trial.error]
    write_benchmark_report(scorecard, list(selected_tracks), failed_labels, output_directory)
    return trials


def _find_functions(references: Sequence[str]) -> dict[str, TrainingFunction]:
    """Return the functions by their method names on the scorecard, which have the form `MODULE:NAME`."""
    functions: dict[str, TrainingFunction] = {}
    for reference in dict.fromkeys(references):
        location, _, name = reference.rpartition(":")
        path, is_file_name = Path(location).expanduser().resolve(), location.endswith(".py")
        module, directory = (path.stem, path.parent) if is_file_name else (location, Path.cwd())
        if not all(part.isidentifier() for part in (*module.split("."), name)):
            raise ValueError(
                f"a function must be FILE.py:NAME or MODULE:NAME, such as method.py:train, got {reference}"
            )
        if is_file_name and not path.is_file():
            raise FileNotFoundError(f"function file {path} does not exist")
        method = f"{module}:{name}"
        if method in functions:
            raise ValueError(f"functions must have distinct MODULE:NAME labels, got {method} twice")
        functions[method] = find_function(method, directory)
    return functions


def make_empty_study() -> Study:
    return Study(BENCHMARK_NAME, StudyConfig.model_construct(seeds=[], variants={}))


def add_track_runs(
    study: Study,
    track_name: str,
    track: Track,
    methods: list[str],
    functions: dict[str, TrainingFunction],
    seed_count: int | None,
) -> dict[str, RunKey]:
    """Add a variant to `study` for each run of the stored `methods` and of `functions`, and return their keys."""
    keys = {}
    for method in (*methods, *functions):
        for level, seed, settings in track.iter_runs(seed_count):
            name = ", ".join(filter(None, (track_name, method, level, f"seed {seed}")))
            keys[name] = RunKey(track_name, method, level, seed)
            study.config.variants[name] = variant = track.make_variant(method, seed, settings)
            study.games[name] = get_game(track.env_id)
            if variant.function:
                study.functions[name] = functions.get(method) or find_function(
                    variant.function, BUNDLED_STUDY_DIRECTORY
                )
    return keys
