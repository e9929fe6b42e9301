"""Model cards for the Hugging Face Hub."""

import re

import yaml
from huggingface_hub import EvalResult, ModelCardData

from gym_asteroid_dodge.agents import Agent
from gym_asteroid_dodge.evaluation import Evaluation
from gym_asteroid_dodge.evaluation.results import format_markdown_table, make_summary_table
from gym_asteroid_dodge.storage.runs import Run

VIDEO_FILENAME = "replay.mp4"
_TAGS = ["reinforcement-learning", "gymnasium", "gym-asteroid-dodge"]

_AGENT_CARD = """\
# {name}

An agent for `{env_id}`, from gym-asteroid-dodge. It runs without PyTorch, and loading it executes nothing from this
repository. [{video}]({video}) shows one episode.

## Use

{usage}

## Scores

Mean ± standard error over seeds {first_seed} to {last_seed}, with greedy actions.

{scores}
## Training

{training}
"""
_USAGE = """\
import gymnasium as gym
from gym_asteroid_dodge import load_agent

agent = load_agent({source!r})
env = gym.make(agent.env_id, **agent.env_kwargs)
observation, _ = env.reset(seed=0)
state, done, steps = None, False, 0
while not done:
    action, state = agent.predict(observation, state)
    observation, _, terminated, truncated, _ = env.step(action)
    done, steps = terminated or truncated, steps + 1
print(steps, "steps")"""
_COMPONENT_CARD = """\
# {algo} on {env_id}

A component of `{agent}`, in the layout that RL Zoo downloads. Its zip holds pickles, so load it only if you trust its
owner.

{commands}

## Training

{training}
"""


def make_agent_card(agent: Agent, name: str, source: str, evaluation: Evaluation) -> str:
    """Return the card of an agent's repository. Its usage example passes `source` to `load_agent`."""
    summary = evaluation.summary
    metadata = ModelCardData(
        library_name="gym-asteroid-dodge",
        tags=[agent.env_id, *_TAGS],
        model_name=name,
        eval_results=[_make_eval_result(evaluation, metric) for metric in (agent.game.score, "reward")],
    )
    body = _AGENT_CARD.format(
        name=name.replace("_", r"\_"),
        env_id=agent.env_id,
        video=VIDEO_FILENAME,
        usage=_format_code_block(_USAGE.format(source=source), "python"),
        first_seed=evaluation.seed,
        last_seed=evaluation.seed + summary["episodes"] - 1,
        scores=format_markdown_table(make_summary_table({"this one": summary}, {"this one": evaluation.config_label})),
        training=_describe_training(agent.run.components) if agent.run else "None: this agent is scripted.",
    )
    return _format_card(metadata, body)


def make_component_card(run: Run, repository: str, agent_repository: str) -> str:
    """Return the card of `repository`, which holds one SB3 model of the agent in `agent_repository`."""
    job = run.manifest.job
    owner, name = repository.split("/")
    arguments = f"--algo {job.algo} --env {job.env_id}"
    commands = (
        f"TRUST_REMOTE_CODE=True python -m rl_zoo3.load_from_hub {arguments} -orga {owner} -name {name} -f logs\n"
        f"python -m rl_zoo3.enjoy {arguments} --gym-packages gym_asteroid_dodge -f logs"
    )
    body = _COMPONENT_CARD.format(
        algo=job.algo.upper(),
        env_id=job.env_id,
        agent=agent_repository,
        commands=_format_code_block(commands, "sh"),
        training=_describe_training([run]),
    )
    return _format_card(ModelCardData(library_name="stable-baselines3", tags=[job.env_id, *_TAGS]), body)


def _make_eval_result(evaluation: Evaluation, metric: str) -> EvalResult:
    env_id, summary = evaluation.env_id, evaluation.summary
    # The Hub's leaderboards group results by dataset type and config, so non-default settings get their own config.
    config = evaluation.config_label.removeprefix(f"{env_id}, ") if evaluation.settings else None
    return EvalResult(
        task_type="reinforcement-learning",
        task_name="reinforcement-learning",
        dataset_type=env_id,
        dataset_name=f"{env_id} ({config})" if config else env_id,
        dataset_config=config,
        dataset_args=evaluation.settings or None,
        metric_type=f"mean_{metric}",
        metric_name=f"mean_{metric}",
        metric_value=f"{summary[metric]:.2f} +/- {summary[f'{metric}_se']:.2f}",
    )


def _describe_training(components: list[Run]) -> str:
    commands = "\n".join(dict.fromkeys(run.manifest.training.command for run in components)).strip()
    if not commands:
        return "It was trained outside the package's recipes."
    paragraphs = [_format_code_block(commands, "sh")]
    if "WORKER_RUN" in commands:
        paragraphs.append("`WORKER_RUN` is the directory of the worker's run.")
    if not all(run.manifest.training.finished for run in components):
        paragraphs.append("Training was interrupted.")
    return "\n\n".join(paragraphs)


def _format_card(metadata: ModelCardData, body: str) -> str:
    # `metadata.to_yaml` would write a tuple with a Python-specific tag.
    return f"---\n{yaml.safe_dump(metadata.to_dict(), sort_keys=False)}---\n\n{body}"


def _format_code_block(code: str, language: str) -> str:
    """Return a Markdown code block whose fence is longer than any run of backticks in `code`."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return f"{fence}{language}\n{code}\n{fence}"
