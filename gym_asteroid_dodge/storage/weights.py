"""Saving and loading policy.safetensors: a policy's arrays, with its architecture in the file's metadata."""

import base64
import hashlib
import json
import tempfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import Field, PositiveInt

from gym_asteroid_dodge.core.metering import record_usage
from gym_asteroid_dodge.nn.dense import Layer
from gym_asteroid_dodge.nn.network import DeepSetNetwork, Network, Normalization, PreprocessedNetwork
from gym_asteroid_dodge.nn.table import QTable
from gym_asteroid_dodge.storage.files import StrictModel, atomic_write, read_bytes_limited, validate_model

WEIGHTS = "policy.safetensors"
EMBEDDED_PREFIX = "safetensors:"  # precedes a base64-encoded weights file that is passed in place of a path
MAX_WEIGHTS_BYTES = 2**30
_METADATA_KEY = "gym-asteroid-dodge"
_FIRST_FORMAT_BY_FIELD = {"frames": 2, "clip": 2, "each_layers": 3, "slots": 3, "frame_axis": 4}

Policy = Network | DeepSetNetwork | PreprocessedNetwork | QTable
_LayerSpecs = list[tuple[Literal["relu", "tanh", "none"], PositiveInt]]  # each layer's activation and stride


class _PolicyMetadata(StrictModel):
    format: Literal[1, 2, 3, 4] = 1
    input_shape: tuple[PositiveInt, ...] = Field(min_length=1, max_length=3)
    layers: _LayerSpecs | None = None
    mask_at: int | None = None
    stochastic: bool = False
    # A file uses the lowest format that can represent its policy. Format 2 adds preprocessing.
    frames: PositiveInt = 1
    clip: float | None = None  # if set, the file has the tensors `mean` and `deviation`
    # Format 3 adds a Deep Sets encoder, whose tensor names have the prefix "each."
    each_layers: _LayerSpecs | None = None
    slots: PositiveInt = 1
    # Format 4 adds frame stacks along an axis other than the channel axis.
    frame_axis: int = -1


def save_policy(policy: Policy, path: Path) -> str:
    """Write `policy` to `path` atomically, and return the file's SHA-256."""
    tensors, fields = _flatten_policy(policy)
    metadata = _PolicyMetadata(**fields)
    newer_fields = {name for name, first_format in _FIRST_FORMAT_BY_FIELD.items() if first_format > metadata.format}
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    contents = safetensors.numpy.save(tensors, {_METADATA_KEY: metadata.model_dump_json(exclude=newer_fields)})
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(contents)
    sha256 = hashlib.sha256(contents).hexdigest()
    record_usage(saved_agents={sha256})
    return sha256


def _flatten_policy(policy: Policy) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the tensors of `policy`, and the fields of its `_PolicyMetadata`."""
    if isinstance(policy, QTable):
        return {"keys": policy.keys, "values": policy.values}, {"input_shape": policy.input_shape}
    if isinstance(policy, PreprocessedNetwork):
        tensors, fields = _flatten_policy(policy.network)
        if policy.normalization:
            tensors["mean"], tensors["deviation"], fields["clip"] = policy.normalization
        if policy.frame_axis != -1:
            fields |= {"format": 4, "frame_axis": policy.frame_axis}
        return tensors, {"format": 2} | fields | {"frames": policy.frames}
    if isinstance(policy, DeepSetNetwork):
        tensors, fields = _flatten_policy(policy.head)
        encoder_tensors, encoder_fields = _flatten_policy(policy.encoder)
        tensors |= {f"each.{name}": tensor for name, tensor in encoder_tensors.items()}
        return tensors, fields | {"format": 3, "each_layers": encoder_fields["layers"], "slots": policy.slots}
    tensors = {}
    for index, layer in enumerate(policy.layers):
        tensors |= {f"{index}.weight": layer.weight, f"{index}.bias": layer.bias}
    fields = {"input_shape": policy.input_shape, "mask_at": policy.mask_at, "stochastic": policy.stochastic}
    return tensors, fields | {"layers": [(layer.activation, layer.stride) for layer in policy.layers]}


def load_policy(path: Path, sha256: str | None = None) -> Policy:
    """Load the policy at `path`. If `sha256` is given, the file must have that checksum."""
    actual_sha256 = hashlib.sha256(read_bytes_limited(path, MAX_WEIGHTS_BYTES)).hexdigest()
    record_usage(loaded_agents={actual_sha256})
    if sha256 not in (None, actual_sha256):
        raise ValueError(f"{path} is corrupt: it does not match the checksum in its manifest")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return _read_policy(file)
    except KeyError:
        raise ValueError(f"{path} was not written by gym-asteroid-dodge") from None
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise ValueError(f"{path} is corrupt: {error}") from None


def _read_policy(file: Any) -> Policy:
    metadata = validate_model(_PolicyMetadata, json.loads((file.metadata() or {})[_METADATA_KEY]), "its metadata")
    if metadata.layers is None:
        return QTable(file.get_tensor("keys"), file.get_tensor("values"), metadata.input_shape)
    head = Network(_read_layers(file, "", metadata.layers), metadata.input_shape, metadata.mask_at, metadata.stochastic)
    network: Network | DeepSetNetwork = head
    if metadata.each_layers:
        layers = _read_layers(file, "each.", metadata.each_layers)
        network = DeepSetNetwork(Network(layers, layers[0].weight.shape[1:]), head, metadata.slots)
    if metadata.clip is not None:
        normalization = Normalization(file.get_tensor("mean"), file.get_tensor("deviation"), metadata.clip)
        return PreprocessedNetwork(network, metadata.frames, normalization)
    if metadata.frames > 1:
        return PreprocessedNetwork(network, metadata.frames, None, metadata.frame_axis)
    return network


def _read_layers(file: Any, prefix: str, specs: _LayerSpecs) -> list[Layer]:
    return [
        Layer(file.get_tensor(f"{prefix}{index}.weight"), file.get_tensor(f"{prefix}{index}.bias"), *spec)
        for index, spec in enumerate(specs)
    ]


def embed_weights(path: Path) -> str:
    """Return the weights file at `path` as a string for `load_embedded_policy`."""
    return EMBEDDED_PREFIX + base64.b64encode(path.read_bytes()).decode()


def load_embedded_policy(text: str) -> Policy:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "embedded.safetensors")
        path.write_bytes(base64.b64decode(text.removeprefix(EMBEDDED_PREFIX)))
        return load_policy(path)
