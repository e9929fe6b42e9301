"""Downloading from the Hugging Face Hub, and converting its client's errors to one-line messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download, snapshot_download

from gym_asteroid_dodge.registration import IDS
from gym_asteroid_dodge.storage.runs import CURVE, MANIFEST, STATISTICS, WORKER, Manifest, read_manifest
from gym_asteroid_dodge.storage.weights import WEIGHTS


def download_agent(repository: str, revision: str | None, checkpoints: bool) -> Path:
    """Download an agent into the Hub's cache, and return its directory. `checkpoints` adds the SB3 zips."""
    with translate_hub_errors(repository):
        # Unlike `hf_hub_download`, this falls back to the cache immediately when there is no network. It also skips
        # files that the repository lacks, which it knows from the cached listing when offline.
        directory = Path(snapshot_download(repository, revision=revision, allow_patterns=[MANIFEST]))
        _download_run(repository, directory, "", checkpoints)
    return directory


def _download_run(repository: str, directory: Path, prefix: str, checkpoints: bool) -> None:
    commit = directory.name  # the cache names each snapshot after its commit
    hf_hub_download(repository, prefix + MANIFEST, revision=commit)
    manifest = read_manifest(directory / prefix)
    if not isinstance(manifest, Manifest):
        return
    hf_hub_download(repository, prefix + WEIGHTS, revision=commit)
    env_id = manifest.job.env_id
    if checkpoints:
        optional_files = [prefix + name for name in (WEIGHTS, CURVE, f"{env_id}.zip", f"{env_id}/{STATISTICS}")]
        snapshot_download(repository, revision=commit, allow_patterns=optional_files)
    if IDS[env_id].worker and not prefix:
        _download_run(repository, directory, f"{WORKER}/", checkpoints)


@contextmanager
def translate_hub_errors(repository: str) -> Iterator[None]:
    """Convert the Hub client's exceptions to `OSError` subclasses whose messages name `repository`."""
    try:
        yield
    except errors.RevisionNotFoundError:
        raise FileNotFoundError(f"{repository} has no such revision") from None
    except errors.RemoteEntryNotFoundError:
        raise FileNotFoundError(f"{repository} lacks a file of an agent; expected the output of `publish`") from None
    except errors.GatedRepoError:
        raise PermissionError(f"{repository} is gated; request access, and log in with `hf auth login`") from None
    except errors.RepositoryNotFoundError as error:
        if error.response.request.method == "POST":
            raise PermissionError(f"the Hub rejected your token for {repository}; run `hf auth login`") from None
        raise FileNotFoundError(
            f"{repository} is neither a directory nor a Hub repository that you can access"
        ) from None
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        if isinstance(error.__cause__, errors.HfHubHTTPError):  # the client tried the cache after this response
            raise _convert_http_error(error.__cause__, repository) from None
        reason = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "the Hub cannot be reached"
        raise ConnectionError(f"{repository} is not available: {reason}, and there is no copy in the cache") from None
    except errors.HfHubHTTPError as error:
        raise _convert_http_error(error, repository) from None
    except Exception as error:
        if not type(error).__module__.startswith(("httpx", "httpcore")):  # the client does not wrap these
            raise
        raise ConnectionError(f"the connection to the Hub failed for {repository} ({error}); try again") from None


def _convert_http_error(error: errors.HfHubHTTPError, repository: str) -> OSError:
    status = error.response.status_code
    message = f"the Hub returned status {status} for {repository}: {error.server_message or 'no reason given'}"
    if status == 401:
        return PermissionError(f"{message}; run `hf auth login`")
    if status == 403:
        return PermissionError(f"{message}; check your token's permissions, or log in again with `hf auth login`")
    if status == 429:
        return ConnectionError(f"{message}; the rate limit is exceeded, so wait a few minutes and try again")
    return ConnectionError(f"{message}; try again later" if status >= 500 else message)
