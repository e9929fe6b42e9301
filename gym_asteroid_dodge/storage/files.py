"""Atomic writes, and validated reads of JSON and YAML files."""

import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

TEMPORARY_PREFIX = ".unfinished-"
MAX_DOCUMENT_BYTES = 2**20
MAX_YAML_VALUES = 100_000  # with aliases expanded
MAX_YAML_DEPTH = 100
_TOO_MANY_VALUES = f"it expands to more than {MAX_YAML_VALUES:,} values"
_TAG_PREFIX = "tag:yaml.org,2002:"


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which is moved to `target` if the block succeeds."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=target.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, target.name)
        yield temporary_path
        if target.is_dir() and temporary_path.is_dir():
            # Keep `target`, which may be a working directory. The manifest marks it as complete, so it moves last.
            require_empty_directory(target)
            for entry in sorted(temporary_path.iterdir(), key=lambda entry: entry.name == "manifest.json"):
                entry.replace(target / entry.name)
        else:
            _replace_file(temporary_path, target)


def _replace_file(source: Path, target: Path) -> None:
    """Move `source` to `target`, retrying for about a second, because Windows denies it while `target` is open."""
    for delay in (0.01, 0.05, 0.2, 0.8):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(delay)
    source.replace(target)


def write_text(target: Path, text: str) -> None:
    """Write `text` atomically, in UTF-8 with Unix line endings."""
    with atomic_write(target) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def copy_file(source: Path, target: Path) -> None:
    """Copy `source` to `target` atomically."""
    with atomic_write(target) as temporary_path:
        shutil.copyfile(source, temporary_path)


def require_new_file(path: Path, overwrite: bool) -> None:
    if path.is_dir() or (path.exists() and not overwrite):
        raise FileExistsError(f"{path} already exists; choose another name, or pass --overwrite or overwrite=True")


def is_nonempty(path: Path) -> bool:
    """Return whether `path` is a file, or a directory with entries other than leftovers of `atomic_write`."""
    if path.is_dir():
        return any(not entry.name.startswith(TEMPORARY_PREFIX) for entry in path.iterdir())
    return path.exists()


def require_empty_directory(path: Path) -> None:
    if is_nonempty(path):
        raise FileExistsError(f"{path} is already in use; expected a new path or an empty directory")


def read_bytes_limited(path: Path, limit: int = MAX_DOCUMENT_BYTES) -> bytes:
    if (size := path.stat().st_size) > limit:
        raise ValueError(f"{path} has {size:,} bytes, and the limit is {limit:,}")
    return path.read_bytes()


class StrictModel(BaseModel):
    """An immutable Pydantic model that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def validate_model[Model: BaseModel](model: type[Model], contents: Any, source: object) -> Model:
    """Return `contents` as a `model`, or raise a one-line `ValueError` that names `source` and the first error."""
    try:
        return model.model_validate(contents)
    except ValidationError as error:
        # A misspelled key is reported as both unknown and missing. The unknown name is the more helpful one.
        details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
    message = "unknown key" if details["type"] == "extra_forbidden" else details["msg"].removeprefix("Value error, ")
    location = ".".join(map(str, details["loc"]))
    raise ValueError(f"{source}: {location}: {message}" if location else f"{source}: {message}")


class _Loader(yaml.CSafeLoader):
    """Parses numbers unlike YAML 1.1: `1e-3` is a number, `010` is decimal, and `1:30` is a string."""


def _construct_scientific(loader: _Loader, node: yaml.ScalarNode) -> float:
    """Return an `int` where possible, because step counts are written like `2e4`."""
    number = float(node.value)
    return int(number) if number.is_integer() else number


def _construct_number(loader: _Loader, node: yaml.ScalarNode) -> Any:
    """Parse a number without YAML 1.1's base 8 (a leading zero) and base 60 (colons)."""
    if ":" in node.value:
        return node.value
    if node.tag == f"{_TAG_PREFIX}float":
        return loader.construct_yaml_float(node)
    return int(node.value.replace("_", ""), 0 if re.search("[xb]", node.value) else 10)


_Loader.add_implicit_resolver("!scientific", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "+-.0123456789")
_Loader.add_implicit_resolver(f"{_TAG_PREFIX}int", re.compile(r"^[-+]?0[0-9]+$"), "+-0")
_Loader.add_constructor("!scientific", _construct_scientific)
_Loader.add_constructor(f"{_TAG_PREFIX}int", _construct_number)
_Loader.add_constructor(f"{_TAG_PREFIX}float", _construct_number)


def parse_yaml(text: str | bytes, source: object, name_sections: Collection[str] = ()) -> Any:
    """Parse untrusted YAML, raising a one-line `ValueError` that names `source`.

    Under the top-level keys in `name_sections`, keys and list items are strings, even if they look like `1.10`.
    """
    try:
        _check_size(text)
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        for key, section in _get_items(root):
            if key.value in name_sections:
                for name, value in _get_items(section):
                    _tag_as_strings([name, *(value.value if isinstance(value, yaml.SequenceNode) else ())])
        _check_keys(loader, root)
        return loader.construct_document(root)
    except (yaml.YAMLError, RecursionError, ValueError, TypeError) as error:
        raise ValueError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None


def parse_number_list(value: Any, source: object) -> Any:
    """Convert the strings "(1, 2)" and "1,2" to a list. Return any other `value` unchanged."""
    if isinstance(value, str) and (match := re.fullmatch(r"\(([-\d., ]+)\)|([-\d. ]+,[-\d., ]*)", value)):
        return parse_yaml(f"[{match[1] or match[2]}]", source)
    return value


def _check_size(text: str | bytes) -> None:
    """Raise at the first event that exceeds a limit, before any node is constructed."""
    depth = 0
    for index, event in enumerate(yaml.parse(text, _Loader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_YAML_DEPTH:
            raise yaml.YAMLError(f"it is nested more than {MAX_YAML_DEPTH} levels deep")
        if index > 2 * MAX_YAML_VALUES:  # a collection has two events
            raise yaml.YAMLError(_TOO_MANY_VALUES)


def _check_keys(loader: _Loader, root: yaml.Node) -> None:
    """Reject duplicate keys, and aliases that expand past the limit. Keys such as `on` are tagged as strings."""
    pending, visited_count = [root], 0
    while pending:
        node = pending.pop()
        visited_count += 1
        if visited_count + len(pending) > MAX_YAML_VALUES:
            raise yaml.YAMLError(_TOO_MANY_VALUES)
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            keys = [key for key, _ in node.value if _is_ordinary_scalar(key)]
            _tag_as_strings([key for key in keys if key.value.lower() in ("yes", "no", "on", "off")])
            for key, count in Counter(map(loader.construct_object, keys)).items():
                if count > 1:
                    raise yaml.YAMLError(f"the key {key!r} is repeated")
            pending += [child for item in node.value for child in item]


def _get_items(node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
    return node.value if isinstance(node, yaml.MappingNode) else []


def _is_ordinary_scalar(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag != f"{_TAG_PREFIX}merge"


def _tag_as_strings(nodes: list[yaml.Node]) -> None:
    for node in filter(_is_ordinary_scalar, nodes):
        node.tag = f"{_TAG_PREFIX}str"
