"""The training recipes. Each module of this package exposes a YAML file to RL Zoo's `--conf-file`."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from gym_asteroid_dodge.storage.files import parse_yaml


def load_config(name: str) -> dict[str, Any]:
    """Return a new copy of `name`.yml, in which entries that share a YAML anchor do not share objects."""
    return json.loads(_read_as_json(name))


@cache
def _read_as_json(name: str) -> str:
    path = Path(__file__).parent / f"{name}.yml"
    return json.dumps(parse_yaml(path.read_bytes(), path))
