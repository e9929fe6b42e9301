"""The `asteroid-dodge` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import json
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from gymnasium.error import Error as GymnasiumError
from typer import Argument, BadParameter, Option, get_app_dir

from gym_asteroid_dodge.registration import IDS

app = typer.Typer(
    help="Play, evaluate, train and publish agents for Asteroid Dodge and Paddle Breakout.",
    epilog="Add --debug to any command to see an error's traceback.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

LOG_INTERVAL_SECONDS = 30
_IDS_BY_CLI_NAME = {entry.nickname: env_id for env_id, entry in IDS.items() if entry.nickname}
_AGENT_HELP = "A bundled name, a directory, a local RL Zoo run or SB3 zip, or owner/repo[@revision] on the Hub."

AgentName = Annotated[str, Argument(help=_AGENT_HELP)]
AgentNames = Annotated[list[str] | None, Argument(help=_AGENT_HELP, show_default=False)]
Seed = Annotated[int, Option(help="The first episode's seed.")]
EnvId = Annotated[str | None, Option("--env", metavar="ID", help="The environment, for a zip that names none.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting, such as paddle_width=7.")]
Explain = Annotated[
    bool, Option("--explain", help="Also render the agent's observation and its action values or probabilities.")
]
EpisodeCount = Annotated[int | None, Option(min=1, help="Quit after this many episodes.")]


def parse_count(text: str) -> int:
    """Parse an integer, accepting forms such as 1e6 and 1_000_000."""
    if not float(text).is_integer():
        raise BadParameter(f"expected an integer, got {text}")
    return int(float(text))


def make_count_option(help: str) -> Any:
    return Option(help=help, parser=parse_count, metavar="INTEGER")


def parse_pairs(pairs: list[str] | None) -> dict[str, Any]:
    """Parse NAME=VALUE pairs, whose values are YAML."""
    from gym_asteroid_dodge.storage.files import parse_number_list, parse_yaml

    parsed = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise ValueError(f"expected NAME=VALUE, got {pair!r}")
        parsed[name.strip()] = parse_number_list(parse_yaml(value, pair), pair)
    return parsed


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Parse `--set` pairs. `seed` is rejected, because each episode's seed also seeds the agent."""
    if "seed" in (settings := parse_pairs(pairs)):
        raise ValueError("seed is not an environment setting; pass --seed")
    return settings


@contextmanager
def open_progress_bars() -> Iterator[Callable[..., None]]:
    """Yield `update_progress(name, done, total, note)`, which draws a bar for each name.

    If stderr is not a terminal, it prints lines instead, and at most one validation score in `LOG_INTERVAL_SECONDS`.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    from gym_asteroid_dodge.training.validation import ValidationNote

    console = Console(stderr=True, highlight=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.fields[note]}")
    progress = Progress(TextColumn("{task.description}"), *columns, console=console)
    bars: dict[str, Any] = {}
    last_log_time = time.monotonic()

    def update_progress(name: str, done: int, total: int, note: str = "") -> None:
        nonlocal last_log_time
        if not console.is_terminal:
            if not isinstance(note, ValidationNote) or time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
                console.out(f"{name}: {done:,} of {total:,}  {note}".rstrip())
                last_log_time = time.monotonic()
            return
        if not bars:
            stack.enter_context(progress)
        if name not in bars:
            bars[name] = progress.add_task(name, total=total, note="")
        progress.update(bars[name], completed=done, total=total, note=note)

    with ExitStack() as stack:
        yield update_progress


@app.command("agents")
def list_agents(
    folder: Annotated[bool, Option("--folder", help="Print only their directory, for RL Zoo's `enjoy -f`.")] = False,
) -> None:
    """List the bundled agents, with descriptions and mean scores on test seeds 0 to 49."""
    from gym_asteroid_dodge.evaluation.results import format_text_table, make_bundled_agents_table
    from gym_asteroid_dodge.storage.sources import ZOO

    print(ZOO if folder else format_text_table(make_bundled_agents_table(), left_aligned=4))


@app.command("evaluate")
def evaluate_agents(
    agents: AgentNames = None,
    episodes: Annotated[int, make_count_option("Episodes per agent.")] = 50,
    seed: Seed = 0,
    settings: Settings = None,
    env: EnvId = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    plot: Annotated[Path | None, Option(help="Also plot the episodes' scores to this image file.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Print the agents' scores beside the paper's. The default agents range from a random policy to the planner."""
    from gym_asteroid_dodge import evaluation
    from gym_asteroid_dodge.evaluation.resolution import resolve_agent
    from gym_asteroid_dodge.evaluation.results import format_text_table, get_paper_summaries, make_summary_table
    from gym_asteroid_dodge.registration import list_games
    from gym_asteroid_dodge.storage.files import require_new_file
    from gym_asteroid_dodge.storage.sources import BUNDLED_PREFIX

    if plot:
        from gym_asteroid_dodge.evaluation import plots

        plot = plot.expanduser()
        plots.check_plot_path(plot)
        require_new_file(plot, overwrite)
    overrides = parse_settings(settings)
    names = agents or [BUNDLED_PREFIX + name for game in list_games() for name in game.lineup]
    loaded = {agent.name: agent for agent in (resolve_agent(name, env, **overrides) for name in names)}
    results = {name: evaluation.evaluate(agent, episodes, seed, env) for name, agent in loaded.items()}
    config_labels = {name: result.config_label for name, result in results.items()}
    if as_json:
        report = {
            name: {"env_id": result.env_id, "settings": result.settings, "seed": seed}
            | {key: value if math.isfinite(value) else None for key, value in result.summary.items()}
            | {"paper": None if config_labels[name] else get_paper_summaries().get(name)}
            for name, result in results.items()
        }
        print(json.dumps(report, indent=2))
    else:
        print(f"Mean ± standard error over seeds {seed} to {seed + episodes - 1}\n")
        print(
            format_text_table(
                make_summary_table({name: result.summary for name, result in results.items()}, config_labels)
            )
        )
    if plot:
        metrics = {name: agent.game.score for name, agent in loaded.items()}
        scores = {
            f"{name}\n{config_labels[name]}".strip(): results[name].episodes[metric] for name, metric in metrics.items()
        }
        plots.plot_distributions(scores, " or ".join(sorted(set(metrics.values()))).capitalize(), plot)


@app.command("play")
def play_episodes(
    game: Annotated[str, Argument(help=f"{', '.join(_IDS_BY_CLI_NAME)}, or one of their IDs.")] = next(
        iter(_IDS_BY_CLI_NAME)
    ),
    seed: Seed = 0,
    settings: Settings = None,
    games: EpisodeCount = None,
) -> None:
    """Play with the arrow keys. Your best score is kept per environment, settings and speed."""
    from gym_asteroid_dodge.core.checks import check_choice
    from gym_asteroid_dodge.viewing.interactive import BestScoreFile, HumanPlayViewer

    game = game.removeprefix("gym_asteroid_dodge:")
    env_id = _IDS_BY_CLI_NAME.get(check_choice("game", game, [*_IDS_BY_CLI_NAME, *_IDS_BY_CLI_NAME.values()]), game)
    best_scores = BestScoreFile(Path(get_app_dir("gym-asteroid-dodge"), "best-scores.json"))
    HumanPlayViewer(env_id, parse_settings(settings), seed, best_scores).run(games)


@app.command("watch")
def watch_agent(
    agent: AgentName,
    seed: Seed = 0,
    settings: Settings = None,
    games: EpisodeCount = None,
    env: EnvId = None,
    explain: Explain = False,
) -> None:
    """Watch an agent in a window, where you can pause, step, change the speed and take control."""
    from gym_asteroid_dodge.evaluation.resolution import resolve_agent
    from gym_asteroid_dodge.viewing.interactive import Viewer
    from gym_asteroid_dodge.viewing.runner import EpisodeRunner

    Viewer(
        EpisodeRunner.from_agent(resolve_agent(agent, env, **parse_settings(settings)), seed, env, explain=explain)
    ).run(games)


@app.command("record")
def record_video(
    agents: Annotated[list[str], Argument(help="One or more agents for the same environment.")],
    out: Annotated[Path, Option(help="The .gif or .mp4 file to write.")],
    seed: Seed = 0,
    steps: Annotated[
        int | None, make_count_option("Stop after this many steps. [default: 20 seconds of video]")
    ] = None,
    settings: Settings = None,
    env: EnvId = None,
    overwrite: Overwrite = False,
    explain: Explain = False,
) -> None:
    """Write a GIF or MP4 of agents side by side on the same seed."""
    from gym_asteroid_dodge import viewing
    from gym_asteroid_dodge.evaluation.resolution import resolve_agent

    loaded_agents = [resolve_agent(agent, env, **parse_settings(settings)) for agent in agents]
    viewing.record(loaded_agents, out, seed, steps, overwrite, env, explain=explain)
    print(f"Wrote {out}")


@app.command("train")
def train_agent(
    agent: Annotated[str, Argument(help="An agent in hyperparams/agents.yml, such as hrl-compact or quick.")],
    out: Annotated[Path, Option(help="The output directory. Rerun with the same one to resume.")],
    seed: Annotated[int, Option(help="The training seed.")] = 0,
    steps: Annotated[
        int | None, make_count_option("Steps for the agent, or its worker. A manager's budget scales in proportion.")
    ] = None,
    manager_steps: Annotated[int | None, make_count_option("Decisions for the manager.")] = None,
    settings: Settings = None,
    hyperparam: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A hyperparameter override for the agent, or its worker.")
    ] = None,
    manager_hyperparam: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A hyperparameter override for the manager.")
    ] = None,
    fast: Annotated[bool, Option("--fast", help="Use the compiled DQN, or PPO in JAX. Neither needs PyTorch.")] = False,
    joint: Annotated[bool, Option("--joint", help="Keep training the worker while the manager trains.")] = False,
    learned_features: Annotated[
        bool, Option("--learned-features", help="Give the manager Flat instead of lane features.")
    ] = False,
    env: Annotated[
        str | None, Option(help="Another ID for a classic algorithm, such as AsteroidDodgeLanding-v0.")
    ] = None,
) -> None:
    """Train every component of an agent in order, skipping those that are finished."""
    from gym_asteroid_dodge import training

    _enable_jax_cache()
    overrides = parse_pairs(settings) | ({"manager_observation": "flat"} if learned_features else {})
    hyperparams = {"hyperparams": parse_pairs(hyperparam), "manager_hyperparams": parse_pairs(manager_hyperparam)}
    options = {"steps": steps, "manager_steps": manager_steps, "fast": fast, "joint": joint, "env_id": env}
    with open_progress_bars() as update_progress:
        training.train(agent, out, seed, update_progress, settings=overrides, **hyperparams, **options)
    print(f"Trained {agent} into {out}")


@app.command("study")
def run_study_command(
    study: Annotated[
        str,
        Argument(
            metavar="NAME_OR_FILE",
            help="benchmark, hierarchy, breakout, landing, recipes, tuning, route-tuning, zoo, or a YAML file.",
        ),
    ],
    out: Annotated[Path, Option(help="The output directory. Rerun with the same one to resume.")],
    jobs: Annotated[int | None, Option(help="Parallel runs. [default: one per core]")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
    ] = None,
    reuse: Annotated[list[Path] | None, Option(help="A directory of finished runs to reuse.")] = None,
    function: Annotated[
        list[str] | None, Option(metavar="FILE.py:NAME", help="For the benchmark: a method of yours to score.")
    ] = None,
    track: Annotated[
        list[str] | None, Option(metavar="NAME", help="For the benchmark: flat, pixels, wide or route. [default: all]")
    ] = None,
    baseline: Annotated[
        list[str] | None, Option(metavar="NAME", help="For the benchmark: a stored baseline to train again.")
    ] = None,
    seeds: Annotated[
        int | None, Option(help="For the benchmark: how many of a track's training seeds to run. [default: all]")
    ] = None,
) -> None:
    """Run every variant on every training seed, and write results.csv, tables and plots."""
    from gym_asteroid_dodge.studies import run_benchmark, run_study
    from gym_asteroid_dodge.studies.definition import BENCHMARK_NAME
    from gym_asteroid_dodge.studies.store import REPORT_FILE

    _enable_jax_cache()
    with open_progress_bars() as update_progress:
        run_arguments = jobs, scheduler, reuse or (), update_progress
        if study == BENCHMARK_NAME:
            trials = run_benchmark(out, function or (), track or (), baseline or (), seeds, *run_arguments)
        elif function or track or baseline or seeds is not None:
            raise ValueError("--function, --track, --baseline and --seeds are only for `study benchmark`")
        else:
            trials = run_study(study, out, *run_arguments)
    print((out.expanduser() / REPORT_FILE).read_text(encoding="utf-8"))
    if failed := [trial for trial in trials if trial.error]:
        first = failed[0]
        raise RuntimeError(
            f"{len(failed)} of {len(trials)} runs failed, and the rest are saved. "
            f"The first was {first.label}: {first.error}. Its traceback is in {first.folder}"
        )


@app.command("export")
def export_agent(
    agent: AgentName,
    folder: Annotated[Path, Argument(help="A new or empty directory.")],
    env: EnvId = None,
    settings: Settings = None,
) -> None:
    """Write the agent's Hub repository to a directory: weights, SB3 zips, a video and a model card."""
    from gym_asteroid_dodge import publishing

    publishing.export(agent, folder, env, **parse_settings(settings))
    print(f"Exported {agent} to {folder}")


@app.command("publish")
def publish_agents(
    owner: Annotated[str, Option(help="Your user or organization on the Hub.")],
    agents: AgentNames = None,
    private: Annotated[bool, Option("--private", help="Publish only to private repositories.")] = False,
    env: EnvId = None,
    overwrite: Overwrite = False,
) -> None:
    """Upload agents (by default the paper's four) to the Hugging Face Hub, and their components for RL Zoo."""
    from gym_asteroid_dodge import publishing

    for repository in publishing.publish(agents or [], owner, private, overwrite, env):
        print(f"Published {repository}")


def _enable_jax_cache() -> None:
    """Keep JAX's compiled programs beside Numba's, unless the user has configured that. JAX reads this on import."""
    from gym_asteroid_dodge.core.compiling import get_cache_directory

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (directory := get_cache_directory()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(directory / "jax")
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def main() -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # not every encoding has "±"
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that a run keeps its best weights
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    try:
        app(arguments, prog_name="asteroid-dodge")
    except (ValueError, TypeError, OSError, ImportError, RuntimeError, FloatingPointError, GymnasiumError) as error:
        if "--debug" in sys.argv:
            raise
        sys.exit(f"error: {' '.join(str(error).split())}")
