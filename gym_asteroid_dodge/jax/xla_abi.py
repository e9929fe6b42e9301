"""The parts of XLA's foreign function interface (FFI) that our handlers use, as declared in xla/ffi/api/c_api.h.

Each dtype has the leading fields of the C struct with the same name. Pointers are int64 addresses.
"""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numba
import numpy as np
from llvmlite import binding

from gym_asteroid_dodge.core.compiling import Record, compile_c_function, inline
from gym_asteroid_dodge.core.pointers import allocate_stack, call_c, view_struct, view_words

# XLA increments the major version for an incompatible change, and the minor version for an addition.
API_MAJOR, API_MINOR = 0, 4
METADATA_EXTENSION_TYPE = 1
ERROR_CODE_INVALID_ARGUMENT = 3
SUCCESS = 0  # a handler returns this null pointer, or an error


def _define_struct(**fields: Any) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


_HEADER = {"struct_size": "i8", "extension_start": "i8"}
API_VERSION = _define_struct(**_HEADER, major_version="i4", minor_version="i4")
API = _define_struct(**_HEADER, api_version=API_VERSION, internal_api="i8", XLA_FFI_Error_Create="i8")
ARGS = _define_struct(**_HEADER, size="i8", types="i8", args="i8")
RETS = _define_struct(**_HEADER, size="i8", types="i8", rets="i8")
ATTRS = _define_struct(**_HEADER, size="i8", types="i8", names="i8", attrs="i8")
CALL_FRAME = _define_struct(**_HEADER, api="i8", ctx="i8", stage="i4", args=ARGS, rets=RETS, attrs=ATTRS)
BUFFER = _define_struct(**_HEADER, dtype="i4", data="i8", rank="i8", dims="i8")
ARRAY = _define_struct(dtype="i4", size="i8", data="i8")
INTERNAL_EXTENSION = _define_struct(struct_size="i8", type="i4", next="i8")
METADATA_EXTENSION = _define_struct(extension_base=INTERNAL_EXTENSION, metadata="i8")
METADATA = _define_struct(struct_size="i8", api_version=API_VERSION, traits="u4")
ERROR_CREATE_ARGS = _define_struct(**_HEADER, message="i8", errc="i4")

_API_VERSION_SIZE, _ERROR_ARGS_SIZE = API_VERSION.itemsize, ERROR_CREATE_ARGS.itemsize
_engines: list[binding.ExecutionEngine] = []  # they own the machine code of the handlers, which XLA never releases


@inline
def answer_metadata_query(frame: Record) -> bool:
    """If `frame` asks for the handler's API version and traits instead of a result, write them and return True."""
    if not frame.extension_start:
        return False
    extension = view_struct(frame.extension_start, METADATA_EXTENSION)
    if extension.extension_base["type"] != METADATA_EXTENSION_TYPE:
        return False
    metadata = view_struct(extension.metadata, METADATA)
    version, metadata.traits = metadata.api_version, 0
    version.struct_size, version.major_version, version.minor_version = _API_VERSION_SIZE, API_MAJOR, API_MINOR
    return True


@inline
def read_buffers(frame: Record, destination: int) -> int:
    """Write the addresses of the arguments and results to `destination`, and return the first argument's row count."""
    arguments, results, argument_count = view_words(frame.args.args), view_words(frame.rets.rets), frame.args["size"]
    for i in range(argument_count + frame.rets["size"]):
        buffer = arguments[i] if i < argument_count else results[i - argument_count]
        view_words(destination)[i] = view_struct(buffer, BUFFER)["data"]
    first, row_count = view_struct(arguments[0], BUFFER), 1
    for axis in range(first.rank - 1):
        row_count *= view_words(first.dims)[axis]
    return row_count


@inline
def get_attribute(frame: Record) -> int:
    """Return the address of the data of the call's only attribute, which is an array."""
    return view_struct(view_words(frame.attrs.attrs)[0], ARRAY)["data"]


@inline
def create_error(frame: Record, message: int) -> int:
    """Return an error, which JAX raises. `message` is the address of a C string."""
    address = allocate_stack()
    arguments = view_struct(address, ERROR_CREATE_ARGS)
    arguments.struct_size, arguments.message, arguments.errc = _ERROR_ARGS_SIZE, message, ERROR_CODE_INVALID_ARGUMENT
    return call_c(view_struct(frame.api, API).XLA_FFI_Error_Create, (address,))


def read_header() -> str:
    return Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text(encoding="utf-8")


@cache
def check_api_version() -> None:
    header = read_header()
    major, minor = (int(re.findall(rf"#define XLA_FFI_API_{part} (\d+)", header)[0]) for part in ("MAJOR", "MINOR"))
    if major != API_MAJOR or minor < API_MINOR:
        raise RuntimeError(
            f"JAX {jax.__version__} has version {major}.{minor} of XLA's FFI, expected {API_MAJOR}.{API_MINOR} or a "
            'later minor version; pip install --upgrade "gym-asteroid-dodge[jax]" installs a supported JAX'
        )


def register_handler(name: str, platform: str, handler: Callable[..., int], *arguments: int | str) -> None:
    """Register `handler(frame_address, *arguments)` as the FFI target `name`. A string is passed as a C string.

    XLA passes only the frame, so a generated function adds `arguments`. `handler` itself then has no constant that
    differs between processes, and can be cached.
    """
    check_api_version()
    function = compile_c_function(handler, numba.int64(*[numba.int64] * (1 + len(arguments))))
    source, operands = "", ["i64 %frame"]
    for index, argument in enumerate(arguments):
        if isinstance(argument, str):
            source += _format_c_string(f"string{index}", argument)
        operands.append(f"ptr @string{index}" if isinstance(argument, str) else f"i64 {argument}")
    source += f"""define i64 @handler(i64 %frame) {{
      %error = call i64 inttoptr (i64 {function.address} to ptr)({", ".join(operands)})
      ret i64 %error
    }}"""
    machine = binding.Target.from_default_triple().create_target_machine()
    _engines.append(engine := binding.create_mcjit_compiler(binding.parse_assembly(source), machine))
    engine.finalize_object()
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(engine.get_function_address("handler")), platform)


def _format_c_string(name: str, text: str) -> str:
    """Return the LLVM definition of a global C string."""
    data = text.encode() + b"\0"
    escaped = "".join(f"\\{byte:02x}" for byte in data)
    return f'@{name} = private constant [{len(data)} x i8] c"{escaped}"\n'
