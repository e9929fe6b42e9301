"""An `EnvSpec` that stays current when the environment's settings change."""

import copy
from collections.abc import Iterator
from dataclasses import fields
from typing import Any
from weakref import WeakValueDictionary

from gymnasium.envs.registration import EnvSpec


class SpecCopies:
    """One environment's spec and its deep copies.

    Each Gymnasium wrapper caches a deep copy of the spec below it, so a change must be applied to all of them. A copy
    of the environment gets an empty `SpecCopies`, to which the copies of its specs add themselves.
    """

    def __init__(self) -> None:
        self._specs: WeakValueDictionary[int, TrackedSpec] = WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return SpecCopies, ()

    def __iter__(self) -> Iterator[TrackedSpec]:
        return iter(list(self._specs.values()))

    def track(self, attributes: dict[str, Any]) -> TrackedSpec:
        """Return a new tracked spec whose `EnvSpec` fields are `attributes`."""
        spec = object.__new__(TrackedSpec)
        vars(spec).update(attributes)
        spec.copies = self
        self._specs[id(spec)] = spec
        return spec


class TrackedSpec(EnvSpec):
    """An `EnvSpec` that adds its deep copies to a `SpecCopies`."""

    __slots__ = ("copies",)  # so that `vars` has only the fields of an `EnvSpec`
    copies: SpecCopies | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.copies = None  # `dataclasses.replace` returns an untracked spec

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EnvSpec) and _get_fields(self) == _get_fields(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_spec, (self.copies or SpecCopies(), _get_fields(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> TrackedSpec:
        copies = memo.get(id(self.copies), self.copies) or SpecCopies()
        return copies.track(copy.deepcopy(_get_fields(self), memo))


def _restore_spec(copies: SpecCopies, attributes: dict[str, Any]) -> TrackedSpec:
    """Rebuild a serialized spec. YAML, unlike pickle, can refer only to a module-level function."""
    return copies.track(attributes)


def _get_fields(spec: EnvSpec) -> dict[str, Any]:
    return {field.name: getattr(spec, field.name) for field in fields(spec)}
