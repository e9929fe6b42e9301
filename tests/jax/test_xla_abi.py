"""The structs and constants of `xla_abi.py`, compared with the header that jaxlib ships."""

import re

import numpy as np
import pytest

pytest.importorskip("jax")
from gym_asteroid_dodge.jax import xla_abi

HEADER = re.sub(r"//.*", "", xla_abi.read_header())
STRUCTS = {
    "".join(name.split("_")).lower(): body
    for name, body in re.findall(r"struct XLA_FFI_(\w+) \{(.*?)\}", HEADER, re.DOTALL)
}
ENUMS = re.findall(r"typedef enum \{[^}]*\} (\w+);", HEADER)
INTEGER_SIZES = {"size_t": 8, "int64_t": 8, "int": 4, "XLA_FFI_Handler_Traits": 4} | dict.fromkeys(ENUMS, 4)


def iter_fields(struct_name):
    """Yield the name and the dtype of each field that the header declares for a struct."""
    body = STRUCTS[struct_name.removeprefix("XLA_FFI_").replace("_", "").lower()]
    for declaration in re.sub(r"_XLA_FFI_API_STRUCT_FIELD\((\w+)\)", r"void* \1", body).split(";")[:-1]:
        *_, c_type, name = declaration.split()
        if "*" in c_type or c_type in INTEGER_SIZES:
            yield name, np.dtype(f"i{INTEGER_SIZES.get(c_type, 8)}")
        else:
            yield name, np.dtype(list(iter_fields(c_type)), align=True)


def describe_layout(dtype):
    return [(name, offset, field.itemsize) for name, (field, offset) in dtype.fields.items()]


@pytest.mark.parametrize("name", [name for name, value in vars(xla_abi).items() if isinstance(value, np.dtype)])
def test_struct_matches_header(name):
    actual = describe_layout(getattr(xla_abi, name))
    assert actual == describe_layout(np.dtype(list(iter_fields(name)), align=True))[: len(actual)]


def test_constants_match_header():
    assert f"XLA_FFI_Extension_Metadata = {xla_abi.METADATA_EXTENSION_TYPE}," in HEADER
    assert f"XLA_FFI_Error_Code_INVALID_ARGUMENT = {xla_abi.ERROR_CODE_INVALID_ARGUMENT}," in HEADER


@pytest.mark.parametrize(("major", "minor"), [(1, 9), (0, 0)])
def test_unknown_version_is_an_error(monkeypatch, major, minor):
    header = f"#define XLA_FFI_API_MAJOR {major}\n#define XLA_FFI_API_MINOR {minor}\n"
    monkeypatch.setattr(xla_abi, "read_header", lambda: header)
    with pytest.raises(RuntimeError, match=f"has version {major}.{minor} of XLA's FFI, expected 0"):
        xla_abi.check_api_version.__wrapped__()
