"""Environment settings, and the structured arrays in which compiled code reads them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cache, lru_cache
from typing import Any, ClassVar, Self

import numpy as np

_BYTE = np.dtype(np.uint8)

UNSTARTED, RUNNING, ENDED = range(3)  # the values of `status`
# Every state starts with these fields, which the core maintains.
HEADER_FIELDS = [("seed", "u8"), ("episode", "i8"), ("steps", "i8"), ("status", "u1")]


def make_record(values: Mapping[str, Any]) -> np.ndarray:
    """Return a structured array of length 1 with one field per item of `values`, typed like its value."""
    arrays = [(name, np.asarray(value)) for name, value in values.items()]
    arrays.sort(key=lambda item: -item[1].itemsize)  # widest first, so that padding is needed only at the end
    # NumPy does not copy implicit padding. As a field, it makes equal records bytewise equal, and no record empty.
    byte_count = sum(array.nbytes for _, array in arrays)
    padding = -byte_count % arrays[0][1].itemsize if arrays else 1
    if padding:
        arrays.append(("padding", np.zeros(padding, np.uint8)))
    dtype = np.dtype([(name, array.dtype, array.shape) for name, array in arrays], align=True)
    return np.array([tuple(array for _, array in arrays)], dtype)


def copy_records(records: np.ndarray) -> np.ndarray:
    """Return a writable copy. Copying raw bytes is ten times faster than NumPy's field-by-field copy."""
    if not records.flags.c_contiguous:
        return records.copy()
    return np.ndarray(len(records), records.dtype, np.ndarray(records.nbytes, _BYTE, records).copy())


def view_as_bytes(records: np.ndarray) -> np.ndarray:
    """Return a view of `records` whose `tolist` yields one hashable `bytes` object per record."""
    return records.view(f"V{records.itemsize}")


@dataclass(frozen=True)
class Settings:
    """The base class of an environment's settings.

    A subclass declares them as fields with defaults, and validates them in `__post_init__`. Compiled code reads them
    as `state.settings.NAME`. Override `encode` and `decode` to give it other fields.

    Examples:
        >>> from dataclasses import dataclass
        >>> from gym_asteroid_dodge.core import Settings
        >>> @dataclass(frozen=True)
        ... class LineSettings(Settings):
        ...     length: int = 10
        >>> LineSettings(length=20).as_dict()
        {'length': 20}
    """

    # Settings that apply only to training. A loaded agent uses their defaults unless the caller overrides them.
    training_only: ClassVar[tuple[str, ...]] = ()
    # Settings that affect only rendering. A saved state omits them.
    render_only: ClassVar[tuple[str, ...]] = ()
    # Unobserved settings that a policy must memorize. A model keeps them on every ID of the same `Game`.
    memorized: ClassVar[tuple[str, ...]] = ()
    # Inherited settings that have no effect on a task, which therefore rejects them.
    unused: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @cache
    def get_names(cls) -> tuple[str, ...]:
        return tuple(setting.name for setting in fields(cls) if setting.name not in cls.unused)

    @property
    def frames_per_step(self) -> int:
        """The action repeat: the number of environment steps per agent step."""
        return 1

    def as_dict(self) -> dict[str, Any]:
        """Return the settings as JSON-serializable values."""
        return {name: tuple_to_list(value) for name, value in vars(self).items()}

    def without_training_only(self) -> Self:
        """Return a copy with the `training_only` settings at their defaults."""
        return replace(self, **{name: getattr(type(self), name) for name in self.training_only})

    def encode(self) -> dict[str, Any]:
        """Return the fields that compiled code reads, as numbers and arrays."""
        return dict(vars(self))

    @classmethod
    def decode(cls, stored: np.void) -> dict[str, Any]:
        """Return the constructor arguments of the settings that `encode` converted to `stored`."""
        return {setting.name: stored[setting.name].tolist() for setting in fields(cls)}

    def to_record(self) -> np.ndarray:
        """Return the result of `encode` as a structured array of length 1."""
        settings_class: Any = type(self)
        record = np.zeros(1, get_settings_dtype(settings_class))
        for name, value in self.encode().items():
            with suppress(TypeError, ValueError, OverflowError):  # reported by the comparison below
                record[name] = value
            if np.shape(value) != record[name][0].shape or not np.array_equal(record[name][0], value):
                raise ValueError(f"{name} must have the type and the size of its default, got {value!r}")
        return record


def tuple_to_list(value: Any) -> Any:
    """Return a setting's value in the form of `Settings.as_dict`, which has lists for tuples."""
    return list(value) if isinstance(value, tuple) else value


@cache
def get_settings_dtype(settings_class: Any) -> np.dtype:
    return make_record(settings_class().encode()).dtype


@lru_cache(maxsize=256)
def decode_settings(settings_class: Any, data: bytes) -> Settings:
    """Return the instance of `settings_class` whose record has the bytes `data`."""
    return settings_class(**settings_class.decode(np.frombuffer(data, get_settings_dtype(settings_class))[0]))
