"""Inspecting and filtering an SB3 zip without unpickling it or importing PyTorch."""

import base64
import json
import pickletools
import re
import zipfile
from pathlib import Path
from typing import Any

from gym_asteroid_dodge.storage.files import atomic_write
from gym_asteroid_dodge.storage.weights import Policy

# The attributes without which a model cannot be loaded. SB3 has a default for each of the others.
REQUIRED_ATTRIBUTES = ("policy_class", "policy_kwargs", "observation_space", "action_space")
_PORTABLE_MODULES = {
    *("builtins", "collections", "copyreg", "functools", "gym_asteroid_dodge", "gymnasium", "numpy"),
    *("rl_zoo3", "sb3_contrib", "stable_baselines3", "torch"),
}


def read_member(path: Path, name: str) -> bytes:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.read(name)
    except zipfile.BadZipFile, KeyError:
        raise ValueError(f"{path} is not a valid SB3 zip: its member {name!r} cannot be read") from None


def read_attributes(path: Path) -> dict[str, Any]:
    """Return the model's attributes. Each one that is not JSON-serializable is a dictionary with a pickle."""
    return json.loads(read_member(path, "data"))


def read_python_version(path: Path) -> tuple[int, ...]:
    """Return the major and minor version of the Python that saved the model."""
    match = re.search(rb"Python: (\d+)\.(\d+)", read_member(path, "system_info.txt"))
    return tuple(map(int, match.groups())) if match else ()


def extract_pickle(attribute: Any) -> bytes:
    """Return the pickle of a value of `read_attributes`, or b"" if it is plain JSON."""
    return base64.b64decode(attribute.get(":serialized:", "")) if isinstance(attribute, dict) else b""


def list_imports(pickled: bytes) -> set[str]:
    """Return the `module.name` of each global that unpickling would import."""
    imports: set[str] = set()
    pushed: list[Any] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in pickletools.genops(pickled) if pickled else ():
        match opcode.name:
            case "GLOBAL":
                imports.add(str(argument).replace(" ", "."))
            case "STACK_GLOBAL":
                imports.add(f"{pushed[-2]}.{pushed[-1]}")
        if opcode.name == "MEMOIZE":
            memo[len(memo)] = pushed[-1]
        elif opcode.name != "FRAME":
            pushed.append(memo.get(argument) if opcode.name.endswith("GET") else argument)
    return imports


def has_bytecode(pickled: bytes) -> bool:
    """Return whether cloudpickle has stored a function or a class by value, with its globals and its file's path."""
    return any(name.startswith("cloudpickle.") for name in list_imports(pickled))


def is_portable(pickled: bytes) -> bool:
    """Return whether a pickle imports only from `_PORTABLE_MODULES`, and so has no user-defined object."""
    return all(name.partition(".")[0] in _PORTABLE_MODULES for name in list_imports(pickled))


def remove_user_objects(path: Path) -> bool:
    """Rewrite a zip without the user's functions, objects and log directory. Return False if it requires one."""
    attributes = read_attributes(path)
    removed = {name for name, value in attributes.items() if not is_portable(extract_pickle(value))}
    if removed.intersection(REQUIRED_ATTRIBUTES):
        return False
    for name in list(removed):  # a replay buffer's class and its arguments are removed together
        removed |= {re.sub("_(class|kwargs)$", suffix, name) for suffix in ("_class", "_kwargs")}
    if attributes.get("tensorboard_log"):
        removed.add("tensorboard_log")
    if removed:
        data = json.dumps({name: value for name, value in attributes.items() if name not in removed}, indent=4)
        with (
            atomic_write(path) as temporary_path,
            zipfile.ZipFile(path) as old,
            zipfile.ZipFile(temporary_path, "w") as new,
        ):
            for member in old.infolist():
                new.writestr(member, data if member.filename == "data" else old.read(member))
    return True


def contains_weights(path: Path, policy: Policy) -> bool:
    """Return whether a zip has every array of `policy`'s network. PyTorch stores tensors as their raw bytes."""
    tensors = read_member(path, "policy.pth")
    return all(array.tobytes() in tensors for array in getattr(policy, "network", policy).arrays)
