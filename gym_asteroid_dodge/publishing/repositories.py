"""Writing and uploading Hub repositories: one per agent, and one per SB3 component in RL Zoo's layout."""

import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, ModelInfo, errors, get_token, hf_hub_download
from huggingface_hub.utils import validate_repo_id

from gym_asteroid_dodge.agents import Agent, load_agent
from gym_asteroid_dodge.agents.builtin import ScriptedAgent, get_scripted_agents
from gym_asteroid_dodge.evaluation import evaluate
from gym_asteroid_dodge.evaluation.resolution import is_sb3_checkpoint, resolve_agent
from gym_asteroid_dodge.evaluation.results import get_paper_summaries
from gym_asteroid_dodge.publishing.cards import VIDEO_FILENAME, make_agent_card, make_component_card
from gym_asteroid_dodge.publishing.privacy import remove_private_data
from gym_asteroid_dodge.registration import IDS, check_id
from gym_asteroid_dodge.sb3.extra import has_train_extra
from gym_asteroid_dodge.storage.files import atomic_write, require_empty_directory, write_text
from gym_asteroid_dodge.storage.hub import translate_hub_errors
from gym_asteroid_dodge.storage.runs import (
    BEST_MODEL,
    CURVE,
    MANIFEST,
    MASKABLE_PPO,
    Run,
    ScriptedManifest,
    write_manifest,
)
from gym_asteroid_dodge.storage.sources import (
    BUNDLED_PREFIX,
    StrPath,
    find_manifest_directory,
    match_bundled_name,
    resolve_agent_directory,
)
from gym_asteroid_dodge.training.recipes import describe_zoo_run, needs_sb3_checkpoint
from gym_asteroid_dodge.viewing import record

CARD_FILENAME = "README.md"
_MAX_NAME_LENGTH = 70
# A pickle of `NoNormalisation()`, as a literal because publishing must work without SB3.
_NO_NORMALIZATION_PICKLE = b"cgym_asteroid_dodge.training\nNoNormalisation\n)R."


def export(agent: StrPath, folder: str | os.PathLike[str], env_id: str | None = None, **settings: Any) -> None:
    """Write an agent's Hub repository to a directory: its files, a video, and a model card with a new evaluation.

    Args:
        agent: Anything that `load_agent` accepts, or a local SB3 zip or RL Zoo run.
        folder: A new or empty output directory.
        env_id: The environment ID, for an SB3 zip that does not record it.
        **settings: The environment's settings, for such a zip.

    Examples:
        >>> from gym_asteroid_dodge.publishing import export
        >>> export("stay", "exported")
    """
    output_directory = Path(folder).expanduser()
    require_empty_directory(output_directory)
    with tempfile.TemporaryDirectory() as work_directory:
        shareable_agent = load_shareable_copy(agent, env_id, Path(work_directory, "agent"), **settings)
        with atomic_write(output_directory) as temporary_directory:
            _write_agent(shareable_agent, temporary_directory, get_short_name(agent), source=".")


def publish(
    agents: Sequence[StrPath], owner: str, private: bool = False, overwrite: bool = False, env_id: str | None = None
) -> list[str]:
    """Upload agents to the Hugging Face Hub, and their components for RL Zoo. Log in first with `hf auth login`.

    Args:
        agents: Anything that `export` accepts. An empty list selects the paper's four agents.
        owner: Your user or organization on the Hub.
        private: Whether the repositories must be private. An existing public one then raises an error before any
            upload. Otherwise new ones get the owner's default visibility, or are private if their agent's is.
        overwrite: Whether to replace a repository that contains another agent or an edited card. Otherwise such a
            repository raises an error before any upload.
        env_id: The environment ID, for SB3 zips that do not record it.

    Returns:
        The names of the repositories.

    Examples:
        >>> from gym_asteroid_dodge.publishing import publish
        >>> publish(["stay"], owner="ada")
        ['ada/asteroid-dodge-stay']
    """
    sources: list[StrPath] = [agents] if isinstance(agents, (str, Path)) else list(agents)
    sources = sources or [BUNDLED_PREFIX + name for name in get_paper_summaries()]
    names = [f"{owner}/asteroid-dodge-{get_short_name(source).removeprefix('asteroid-dodge-')}" for source in sources]
    for name in names:
        validate_repo_id(name)
    if get_token() is None:
        raise PermissionError("publishing needs a Hugging Face token: run `hf auth login`, or set HF_TOKEN")
    with tempfile.TemporaryDirectory() as work_directory:
        root = Path(work_directory)
        copies = [load_shareable_copy(source, env_id, root / f".{index}") for index, source in enumerate(sources)]
        repositories = names + [repository for agent in copies for repository, _ in _list_components(agent, owner)]
        for repository in repositories:
            if repositories.count(repository) > 1:
                raise ValueError(f"two of these agents would be published as {repository}")
        agents_by_name = dict(zip(names, copies, strict=True))
        is_private = {}
        for name, agent in agents_by_name.items():
            components = dict(_list_components(agent, owner))
            _write_agent(agent, root / name, name.split("/")[1], source=name)
            for repository, run in components.items():
                _write_component(run, root / repository, repository, name, commit="main")
            is_private[name] = _check_remote_repositories(name, list(components), root, private, overwrite)
        for name, agent in agents_by_name.items():
            commit = _upload_directory(name, root / name, is_private[name], overwrite)
            for repository, run in _list_components(agent, owner):
                _write_component(run, root / repository, repository, name, commit)
                _upload_directory(repository, root / repository, is_private[name], overwrite)
    return repositories


def load_shareable_copy(source: StrPath, env_id: str | None, directory: Path, **settings: Any) -> Agent:
    """Copy an agent to `directory`, with its SB3 zips and without private data, and return the copy."""
    env_id = env_id and check_id(env_id)
    if is_sb3_checkpoint(source):
        _store_model(resolve_agent(source, env_id, True, **settings), directory)
    else:
        if settings:
            raise ValueError(f"{source} is a stored agent, so its settings cannot be changed, got {settings}")
        is_scripted = match_bundled_name(source, get_scripted_agents())
        agent = load_agent(source if is_scripted else resolve_agent_directory(source, checkpoints=True))
        if env_id not in (None, agent.env_id, agent.run and agent.run.manifest.job.env_id):
            raise ValueError(f"env_id must be {agent.env_id} for the stored agent {source}, got {env_id}")
        if agent.run is None:
            return agent
        if has_train_extra() and any(map(needs_sb3_checkpoint, agent.run.components)):
            from gym_asteroid_dodge.training.resuming import copy_with_checkpoints

            copy_with_checkpoints(agent.run, directory)
        else:
            agent.run.copy_to(directory)
    for component in Run.open(directory).components:
        remove_private_data(component)
    return load_agent(directory)


def _store_model(agent: Any, directory: Path) -> None:
    """Store a `ModelAgent`, with its hyperparameters and training command if it comes from an RL Zoo run."""
    from gym_asteroid_dodge.sb3.conversion import get_stored_kwargs, store_model

    if (run := agent.zoo_run) is None:
        return store_model(agent, directory)
    job, command = describe_zoo_run(run, get_stored_kwargs(run.env_id, run.env_kwargs), agent.model.num_timesteps, None)
    return store_model(agent, directory, job.hyperparams, command)


def get_short_name(source: StrPath) -> str:
    """Return the last component of a name, path or repository, restricted to the characters that the Hub allows."""
    path = Path(str(source).removeprefix(BUNDLED_PREFIX)).expanduser()
    if path.name == BEST_MODEL or path.stem in IDS:  # a checkpoint is named after its agent
        path = find_manifest_directory(path.parent) or path
    if path.exists():
        name = (find_manifest_directory(path) or path).resolve().name.removesuffix(".zip")
    else:
        name = path.name.split("@")[0]
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:_MAX_NAME_LENGTH].rstrip("-") or "agent"


def _write_agent(agent: Agent, directory: Path, name: str, source: str) -> None:
    if isinstance(agent, ScriptedAgent):
        write_manifest(directory, ScriptedManifest(scripted=agent.script, settings=agent.arguments))
    elif agent.run:
        agent.run.copy_to(directory)
    agent.name = name
    record([agent], directory / VIDEO_FILENAME)
    write_text(directory / CARD_FILENAME, make_agent_card(agent, name, source, evaluate(agent)))


def _write_component(run: Run, directory: Path, repository: str, agent_repository: str, commit: str) -> None:
    """Write the files that `rl_zoo3.load_from_hub` downloads. A manager's worker is pinned to the agent's `commit`."""
    job = run.manifest.job
    assert run.checkpoint is not None
    write_text(directory / CARD_FILENAME, make_component_card(run, repository, agent_repository))
    shutil.copyfile(run.checkpoint, directory / f"{job.algo}-{job.env_id}.zip")
    shutil.copyfile(run.directory / MANIFEST, directory / MANIFEST)
    for name, text in run.make_zoo_config_files(f"{agent_repository}@{commit}" if run.worker else None).items():
        write_text(directory / name, text)
    statistics = run.statistics_path.read_bytes() if run.statistics_path else _NO_NORMALIZATION_PICKLE
    (directory / "vec_normalize.pkl").write_bytes(statistics)
    with zipfile.ZipFile(directory / "train_eval_metrics.zip", "w") as archive:
        if run.curve_path.exists():  # `ZipInfo` has a fixed timestamp, so the archive is reproducible
            archive.writestr(zipfile.ZipInfo(CURVE), run.curve_path.read_bytes())


def _list_components(agent: Agent, owner: str) -> list[tuple[str, Run]]:
    """Return the repository name and the run of each component of `agent` that RL Zoo can load."""
    return [
        (f"{owner}/{run.manifest.job.algo}-{run.manifest.job.env_id}", run)
        for run in (agent.run.components if agent.run else ())
        if run.checkpoint and run.manifest.job.algo != MASKABLE_PPO
    ]


def _check_remote_repositories(name: str, components: list[str], root: Path, private: bool, overwrite: bool) -> bool:
    """Raise unless the agent `name` and its `components` in `root` can be uploaded. Return whether they are private."""
    for repository in (name, *components):
        if (info := _fetch_model_info(repository)) is None:
            continue
        if repository == name and info.private:
            private = True
        if private and not info.private:
            raise PermissionError(
                f"{repository} exists and is public, but {name} must be private; "
                "make it private on the Hub, or publish under another owner"
            )
        if not overwrite:
            _require_same_files(info, root / repository)
    return private


def _fetch_model_info(repository: str) -> ModelInfo | None:
    with translate_hub_errors(repository):
        try:
            return HfApi().model_info(repository)
        except errors.RepositoryNotFoundError:
            return None


def _require_same_files(info: ModelInfo, directory: Path) -> None:
    """Raise `FileExistsError` unless the repository is empty, or has the manifest and the card in `directory`."""
    repository = info.id
    filenames = {file.rfilename for file in info.siblings or ()} - {".gitattributes"}
    if not filenames:
        return
    descriptions = {MANIFEST: "another model", CARD_FILENAME: "another card, which may have been edited"}
    with translate_hub_errors(repository):
        for filename, description in descriptions.items():
            remote = Path(hf_hub_download(repository, filename)).read_bytes() if filename in filenames else None
            if remote != (directory / filename).read_bytes():
                raise FileExistsError(f"{repository} already contains {description}; pass --overwrite to replace it")


def _upload_directory(repository: str, directory: Path, private: bool, overwrite: bool) -> str:
    """Upload `directory` in one commit, or in none if no file has changed. Return the commit that has these files."""
    api = HfApi()
    with translate_hub_errors(repository):
        api.create_repo(repository, private=private or None, exist_ok=True)
        commit = api.upload_folder(
            repo_id=repository,
            folder_path=directory,
            commit_message="Publish from gym-asteroid-dodge",
            delete_patterns="*" if overwrite else None,
        )
    return commit.oid
