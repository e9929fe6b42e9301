"""Numba compilation: `inline` functions, `Kernel` entry points and their disk cache."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import EnumType
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding
from numba.extending import register_jitable

from gym_asteroid_dodge.core.private import WITHOUT_C_WRAPPER, WITHOUT_REFERENCE_COUNTING

Record = Any  # one element of a structured array, whose fields compiled code reads as attributes

_C_OPTIONS: dict[str, Any] = {"error_model": "numpy", **WITHOUT_REFERENCE_COUNTING}
_JIT_OPTIONS = _C_OPTIONS | WITHOUT_C_WRAPPER
_NUMBA_CONFIG_NAMES = ("BOUNDSCHECK", "CPU_NAME", "CPU_FEATURES", "ENABLE_AVX", "OPT")
_PACKAGE = Path(__file__).parent.parent
# Covers `_JIT_OPTIONS` and the intrinsics, which `_describe_value` does not inspect. It is computed on import, so that
# it matches the loaded code even if the files are edited later.
_CORE_DIGEST = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(_PACKAGE.glob("core/*.py"))))).hexdigest()


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Make `function` callable from compiled code. It remains a Python function, so tests can call it directly.

    Args:
        function: A function that Numba can compile and that allocates no memory.

    Examples:
        >>> from gym_asteroid_dodge.core import inline
        >>> @inline
        ... def clamp(position, max_position):
        ...     return min(max(position, 0), max_position)
        >>> clamp(12, 9)
        9
    """
    return register_jitable(forceinline=True, **_JIT_OPTIONS)(function)


class ArraySpec(NamedTuple):
    """The type of a kernel's array argument."""

    dtype: Any
    ndim: int = 1
    per_env: bool = True  # whether it has one row per environment; all such arguments must have the same length
    contiguous: bool = True

    def to_numba_type(self) -> numba.types.Array:
        return numba.types.Array(numba.from_dtype(np.dtype(self.dtype)), self.ndim, "C" if self.contiguous else "A")


class Kernel:
    """A compiled function. The machine code does not validate its arrays, so `__call__` and `bind` do.

    `unchecked` is the raw entry point, for the few modules that create every array that they pass to it.
    """

    def __init__(self, function: Callable[..., Any], *specs: Any, nogil: bool = False) -> None:
        """Compile `function`. `specs` holds an `ArraySpec` or a Numba type for each of its arguments."""
        self.name = function.__name__
        self._array_specs = [
            (index, np.dtype(spec.dtype), spec.ndim, spec.per_env, spec.contiguous)
            for index, spec in enumerate(specs)
            if isinstance(spec, ArraySpec)
        ]
        signature = tuple(spec.to_numba_type() if isinstance(spec, ArraySpec) else spec for spec in specs)
        self.unchecked = _compile_or_load(function, signature, nogil)

    def __call__(self, *arguments: Any) -> Any:
        self._check_arrays(arguments)
        return self.unchecked(*arguments)

    def bind(self, *arguments: Any) -> Callable[..., Any]:
        """Validate the arrays in `arguments` once, and return a function of the remaining scalar arguments."""
        self._check_arrays(arguments)
        return partial(self.unchecked, *arguments)

    def _check_arrays(self, arguments: tuple[Any, ...]) -> None:
        num_envs = None
        for index, dtype, ndim, per_env, contiguous in self._array_specs:
            array = arguments[index]
            if not (
                isinstance(array, np.ndarray)
                and array.ndim == ndim
                and (array.dtype is dtype or array.dtype == dtype)
                and (array.flags.carray if contiguous else array.flags.behaved)  # both imply aligned and writable
            ):
                actual = f"{array.dtype} with shape {array.shape}" if hasattr(array, "dtype") else type(array).__name__
                raise TypeError(
                    f"argument {index} of {self.name} must be a writable{' contiguous' if contiguous else ''} "
                    f"{ndim}-d array of {dtype}, got {actual}"
                )
            if per_env:
                if num_envs not in (None, len(array)):
                    raise ValueError(f"argument {index} of {self.name} must have {num_envs} rows, got {len(array)}")
                num_envs = len(array)


def _compile_or_load(function: Callable[..., Any], signature: tuple[Any, ...], nogil: bool) -> Callable[..., Any]:
    """Compile `function`, or load it from the disk cache."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise RuntimeError("NUMBA_DISABLE_JIT must not be set: the environments rely on Numba's integer arithmetic")
    cache_key = compute_cache_key(function, signature, nogil)
    function.__qualname__ = f"{function.__name__}_{cache_key}"  # Numba names the cache files after the function
    jit = numba.njit(nogil=nogil, **_JIT_OPTIONS)
    dispatcher = jit(function)
    if cache_key:
        with suppress(RuntimeError):  # raised when neither the package directory nor the home directory is writable
            dispatcher.enable_caching()
    try:
        try:
            return dispatcher.compile(signature)
        except EOFError, pickle.UnpicklingError:  # a crash or a full disk has truncated a cache file
            dispatcher.recompile()  # clears this kernel's cache
            return dispatcher.compile(signature)
    except OSError:  # the cache cannot be read or written; after a failed write, the dispatcher holds the code
        return (dispatcher if dispatcher.signatures else jit(function)).compile(signature)


@cache
def compile_c_function(function: Callable[..., Any], signature: Any) -> Any:
    """Compile `function` for C callers, or load it from the disk cache, and return Numba's `CFunc`."""
    if cache_key := compute_cache_key(function, (signature.return_type, *signature.args)):
        function.__qualname__ = f"{function.__name__}_{cache_key}"
        with suppress(RuntimeError, OSError, EOFError, pickle.UnpicklingError):  # as in `_compile_or_load`
            return numba.cfunc(signature, cache=True, **_C_OPTIONS)(function)
    return numba.cfunc(signature, **_C_OPTIONS)(function)


@cache
def get_cache_directory() -> Path | None:
    """Return the directory of Numba's disk cache, or None if no such directory is writable."""
    with suppress(RuntimeError):
        return Path(str(numba.njit(cache=True)(_list_globals).stats.cache_path))
    return None


def compute_cache_key(function: Callable[..., Any], signature: tuple[Any, ...], nogil: bool = False) -> str | None:
    """Return a digest of everything that determines the machine code, or None if `function` calls a user's code.

    Numba's own cache detects edits only to the file that defines `function`.
    """
    functions: list[FunctionType] = []
    description = list(_describe_value((function, signature, nogil), functions))
    if not all(Path(called.__code__.co_filename).is_relative_to(_PACKAGE) for called in functions):
        return None
    cpu = binding.get_process_triple(), binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()
    compiler = numba.__version__, np.__version__, [getattr(numba.config, name) for name in _NUMBA_CONFIG_NAMES]
    return hashlib.sha256(repr((_CORE_DIGEST, description, cpu, compiler)).encode()).hexdigest()[:16]


def _describe_value(value: Any, functions: list[FunctionType]) -> Iterator[Any]:
    """Yield the bytecode, constants and types reachable from `value`, and append each function to `functions`."""
    match value:
        case FunctionType() if value in functions:
            yield functions.index(value)
        case FunctionType():
            functions.append(value)
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            yield value.__module__, value.__name__
            yield from _describe_value((value.__code__, value.__defaults__, closure, _list_globals(value)), functions)
        case CodeType():
            yield value.co_code, value.co_names
            yield from _describe_value(value.co_consts, functions)
        case tuple() | list():
            yield len(value), getattr(value, "_fields", None)
            for item in value:
                yield from _describe_value(item, functions)
        case numba.types.NamedTuple() | numba.types.NamedUniTuple():  # their repr omits the field names
            yield from _describe_value((value.fields, value.types), functions)
        case EnumType():
            yield dict(value.__members__)
        case np.ndarray() | np.generic():
            yield value.dtype, value.shape, value.tobytes()
        case int() | float() | str() | None | np.dtype() | numba.types.Type():
            yield value
        case _:  # a class, a module, a built-in function or an intrinsic
            yield getattr(value, "__name__", None), getattr(value, "_fields", None)


def _list_globals(function: FunctionType) -> list[Any]:
    """Return the globals that `function` references, and the attributes that it reads from this package's modules."""
    names = function.__code__.co_names
    values = [function.__globals__.get(name) for name in names]
    modules = [value for value in values if isinstance(value, ModuleType) and value.__name__.startswith(_PACKAGE.name)]
    return values + [vars(module).get(name) for module in modules for name in names]
