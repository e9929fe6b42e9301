"""The `env_wrapper`, `vec_env_wrapper` and `callback` entries of a recipe (an RL Zoo hyperparameter configuration).

RL Zoo accepts one entry or a list of them. An entry is a target, or a mapping from a target to its keyword arguments.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class RecipeEntry:
    """One wrapper or callback of a recipe."""

    target: Any  # an import path, or in a Python configuration file, possibly the object itself
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        """The last component of the import path, such as "BestCheckpoint"."""
        return str(self.target).rpartition(".")[2]

    @property
    def package(self) -> str:
        """The first component of the import path, such as "gymnasium"."""
        return str(self.target).partition(".")[0]


def parse_entries(value: Any) -> list[RecipeEntry]:
    """Return the entries in `value`, which is a recipe's value for a wrapper or callback key, or None."""
    if isinstance(value, list):
        return [entry for item in value for entry in parse_entries(item)]
    if isinstance(value, dict):
        return [RecipeEntry(target, kwargs) for target, kwargs in value.items()]
    return [RecipeEntry(value, {})] if value else []


def has_callback(recipe: dict[str, Any], name: str) -> bool:
    return any(entry.name == name for entry in parse_entries(recipe.get("callback")))


def rename_entries(value: Any, old_name: str, new_name: str) -> Any:
    """Return `value` with each entry that is named `old_name` renamed to `new_name`, in the same module.

    The notation of `value` is preserved, because jobs are compared and hashed with their recipes as written.
    """
    if isinstance(value, list):
        return [rename_entries(item, old_name, new_name) for item in value]
    if isinstance(value, dict):
        return {rename_entries(target, old_name, new_name): kwargs for target, kwargs in value.items()}
    if isinstance(value, str) and value.endswith(f".{old_name}"):
        return value.removesuffix(old_name) + new_name
    return value
