"""Policy networks for inference without PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
from numba import int64
from numpy.lib.stride_tricks import sliding_window_view

from gym_asteroid_dodge.core.compiling import ArraySpec, Kernel
from gym_asteroid_dodge.core.engine import DropCachesMixin
from gym_asteroid_dodge.nn.dense import (
    NO_MASK,
    PACKED_MLP_TYPE,
    Layer,
    PackedMLP,
    forward,
    pack_layers,
    select_greedy_action,
)

_FLOAT, _ACTION = np.dtype(np.float32), np.dtype(np.int64)
_NON_FINITE_MESSAGE = "the observation contains NaN or infinity"
SMALL_CNN_CONVOLUTIONS = (16, 4, 4), (16, 3, 2), (16, 1, 1)  # the output channels, kernel size and stride of each
_IMAGE_CHUNK_SIZE = 64  # keeps a convolution's intermediate arrays in the CPU cache


class NonFiniteError(ValueError):
    """A weight or a loss is NaN or infinite."""


def _make_shape_error(shape: tuple[int, ...], observations: np.ndarray) -> ValueError:
    return ValueError(f"expected observations of shape {shape}, got {observations.shape[1:]}")


@dataclass
class Network(DropCachesMixin):
    """Optional convolutions followed by dense layers, with one output per action."""

    layers: list[Layer]
    input_shape: tuple[int, ...]  # (size,) for floats, or (height, width, channels) for a uint8 image
    mask_at: int | None = None  # the offset of the action mask in an observation
    stochastic: bool = False  # whether the scores are logits, rather than values

    def __post_init__(self) -> None:
        """Validate the layers' shapes, because the kernel does not check bounds."""
        shape = self.input_shape
        for weight, bias, activation, stride in self.layers:
            if weight.ndim == 4 and len(shape) == 3 and weight.shape[1] == shape[2] and activation == "relu":
                height, width = ((shape[axis] - weight.shape[2 + axis]) // stride + 1 for axis in (0, 1))
                shape = (height, width, len(weight))
            elif weight.ndim == 2 and weight.shape[1] == np.prod(shape):
                shape = (len(weight),)
            else:
                raise ValueError(f"a layer of shape {weight.shape} cannot take inputs of shape {shape}")
            if bias.shape != (len(weight),) or min(shape) < 1 or weight.size == 0:
                raise ValueError(f"weight {weight.shape} and bias {bias.shape} give an invalid output shape {shape}")
            if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
                raise NonFiniteError("the weights are not all finite")
        if not self.layers or len(shape) != 1:
            raise ValueError("a network must end in a dense layer")
        if self.mask_at is not None and not 0 <= self.mask_at <= self.layers[0].weight.shape[1] - self.actions:
            raise ValueError(f"mask_at={self.mask_at} is outside an observation of shape {self.input_shape}")

    @property
    def actions(self) -> int:
        return len(self.layers[-1].bias)

    @property
    def arrays(self) -> list[np.ndarray]:
        return [array for layer in self.layers for array in (layer.weight, layer.bias)]

    def act(self, observations: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Return the greedy action for each observation. With `rng`, a stochastic policy samples instead."""
        if rng is None or not self.stochastic:
            return self._infer(observations)
        scores = self.compute_scores(observations)
        return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)

    def compute_scores(self, observations: np.ndarray) -> np.ndarray:
        """Return each action's value or logit, or -infinity for a masked action."""
        scores = np.empty((len(observations), self.actions), np.float32)
        self._infer(observations, scores)
        return scores

    @cached_property
    def packed(self) -> PackedMLP:
        return pack_layers([layer for layer in self.layers if layer.weight.ndim == 2], inference_only=True)

    @cached_property
    def _infer(self) -> Callable[..., np.ndarray]:
        """A function that returns the greedy actions for a batch of observations, and fills `scores` if given."""
        forward = partial(_compile_forward().unchecked, self.packed, NO_MASK if self.mask_at is None else self.mask_at)
        shape, has_image_input = self.input_shape, len(self.input_shape) == 3
        no_scores = np.empty((0, self.actions), _FLOAT)

        def infer(observations: np.ndarray, scores: np.ndarray = no_scores) -> np.ndarray:
            if observations.shape[1:] != shape:
                raise _make_shape_error(shape, observations)
            actions = np.empty(len(observations), _ACTION)
            if not has_image_input:
                is_finite = forward(np.ascontiguousarray(observations, _FLOAT), scores, actions)
            else:
                chunks = [slice(i, i + _IMAGE_CHUNK_SIZE) for i in range(0, len(actions), _IMAGE_CHUNK_SIZE)]
                is_finite = all(
                    forward(self._convolve(observations[chunk]), scores[chunk], actions[chunk]) for chunk in chunks
                )
            if not is_finite:
                raise ValueError(_NON_FINITE_MESSAGE)
            return actions

        return infer

    def _convolve(self, images: np.ndarray) -> np.ndarray:
        values = np.divide(images, _FLOAT.type(255), dtype=_FLOAT)
        for weight, bias, _, stride in self.layers:
            if weight.ndim == 4:
                windows = sliding_window_view(values, weight.shape[2:], axis=(1, 2))[:, ::stride, ::stride]
                # Channels-last matches the memory layout, so each row of a patch is one contiguous copy.
                patches = np.moveaxis(windows, 3, -1).reshape(len(images), -1, weight[0].size)
                values = patches @ weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))
                values += bias
                values = np.maximum(values, 0, out=values).reshape(*windows.shape[:3], -1)
        return np.ascontiguousarray(values.transpose(0, 3, 1, 2).reshape(len(images), -1), _FLOAT)


@cache
def _compile_forward() -> Kernel:
    def select_actions(
        mlp: PackedMLP,
        mask_at: int,
        observations: np.ndarray,
        scores: np.ndarray,
        actions: np.ndarray,
    ) -> bool:
        finite = 0
        for row in range(len(observations)):
            observation = observations[row]
            for i in range(len(observation)):
                finite += abs(observation[i]) < np.float32(np.inf)
            actions[row] = select_greedy_action(mlp, observation, mask_at)
            for action in range(scores.shape[1] if len(scores) else 0):
                scores[row, action] = mlp.outputs[action]
        return finite == observations.size

    return Kernel(
        select_actions,
        PACKED_MLP_TYPE,
        int64,
        ArraySpec(_FLOAT, 2),
        ArraySpec(_FLOAT, 2, per_env=False),
        ArraySpec(_ACTION),
    )


MAX_SLOTS = 65_536


@dataclass
class DeepSetNetwork:
    """A permutation-invariant network for observations of a context vector followed by `slots` items.

    `encoder` takes the context and one item. `head` takes the context and the encoder's outputs, max-pooled over the
    items. A slot of zeros is empty.
    """

    encoder: Network
    head: Network
    slots: int

    def __post_init__(self) -> None:
        has_vector_inputs = len(self.encoder.input_shape) == len(self.head.input_shape) == 1
        if not (
            has_vector_inputs and 0 <= self._context_size < self.encoder.input_shape[0] and 1 <= self.slots <= MAX_SLOTS
        ):
            shapes = f"encoder inputs {self.encoder.input_shape}, head inputs {self.head.input_shape}"
            raise ValueError(f"invalid deep set: {shapes}, slots={self.slots}")

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self._context_size + self.slots * (self.encoder.input_shape[0] - self._context_size),)

    @property
    def actions(self) -> int:
        return self.head.actions

    @property
    def arrays(self) -> list[np.ndarray]:
        return [*self.encoder.arrays, *self.head.arrays]

    @property
    def stochastic(self) -> bool:
        return self.head.stochastic

    def act(self, observations: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        return self.head.act(self._pool(observations), rng)

    def compute_scores(self, observations: np.ndarray) -> np.ndarray:
        return self.head.compute_scores(self._pool(observations))

    def _pool(self, observations: np.ndarray) -> np.ndarray:
        if observations.shape[1:] != self.input_shape:
            raise _make_shape_error(self.input_shape, observations)
        pooled = np.zeros((len(observations), *self.head.input_shape), np.float32)
        values, inputs = np.array(observations, np.float32, order="C"), np.empty(self.encoder.input_shape, np.float32)
        if not _compile_pool()(values, pooled, inputs, self.encoder.packed, self._context_size):
            raise ValueError(_NON_FINITE_MESSAGE)
        return pooled

    @property
    def _context_size(self) -> int:
        return self.head.input_shape[0] - self.encoder.actions


def make_deep_set(
    encoder: list[Layer], head: list[Layer], centers: np.ndarray, scales: np.ndarray, slots: int, stochastic: bool
) -> DeepSetNetwork:
    """Return a network for raw observations, given layers that take the context and an item after scaling."""
    context_size = head[0].weight.shape[1] - len(encoder[-1].bias)
    encoder = fold_input_scaling(encoder, centers, scales)
    head = fold_input_scaling(head, centers[:context_size], scales[:context_size])
    encoder_shape, head_shape = encoder[0].weight.shape[1:], head[0].weight.shape[1:]
    return DeepSetNetwork(Network(encoder, encoder_shape), Network(head, head_shape, stochastic=stochastic), slots)


def fold_input_scaling(layers: list[Layer], centers: np.ndarray, scales: np.ndarray) -> list[Layer]:
    """Return layers for raw inputs, given `layers` whose first inputs are `(value - center) * scale`."""
    first_layer, *other_layers = layers
    weight, input_count = first_layer.weight.copy(), len(scales)
    weight[:, :input_count] *= scales
    bias = first_layer.bias - weight[:, :input_count] @ centers
    return [first_layer._replace(weight=weight, bias=bias), *other_layers]


@cache
def _compile_pool() -> Kernel:
    def pool(
        observations: np.ndarray, pooled: np.ndarray, inputs: np.ndarray, encoder: PackedMLP, context_size: int
    ) -> bool:
        """Max-pool into `pooled`, which starts at ReLU's minimum of 0. Return whether all items are finite."""
        size, finite = len(inputs) - context_size, True
        for row in range(len(observations)):
            observation, maxima = observations[row], pooled[row, context_size:]
            for i in range(context_size):
                inputs[i] = pooled[row, i] = observation[i]
            for offset in range(context_size, len(observation), size):
                is_occupied = False
                for i in range(size):
                    inputs[context_size + i] = value = observation[offset + i]
                    is_occupied, finite = is_occupied | (value != 0), finite & (abs(value) < np.inf)
                if is_occupied:
                    forward(encoder, inputs)
                    for i in range(len(maxima)):
                        maxima[i] = max(maxima[i], encoder.outputs[i])
        return finite

    return Kernel(
        pool,
        ArraySpec(np.float32, 2),
        ArraySpec(np.float32, 2),
        ArraySpec(np.float32, per_env=False),
        PACKED_MLP_TYPE,
        int64,
    )


class Normalization(NamedTuple):
    mean: np.ndarray  # with the shape of one frame, or of the stack if it was normalized after stacking
    deviation: np.ndarray
    clip: float

    def apply(self, values: np.ndarray) -> np.ndarray:
        return np.clip((values - self.mean) / self.deviation, -self.clip, self.clip).astype(np.float32)


@dataclass
class PreprocessedNetwork:
    """A network with observation normalization and a stack of the last `frames` observations along `frame_axis`."""

    network: Network | DeepSetNetwork
    frames: int = 1
    normalization: Normalization | None = None
    frame_axis: int = -1  # counted from the end

    def __post_init__(self) -> None:
        shape = self.network.input_shape
        if self.frames < 1 or not -len(shape) <= self.frame_axis < 0 or shape[self.frame_axis] % self.frames:
            raise ValueError(f"inputs of shape {self.network.input_shape} are not a stack of {self.frames} frames")
        if self.normalization:
            mean, deviation, clip = self.normalization
            has_valid_shape = mean.shape == deviation.shape and mean.shape in (
                self.input_shape,
                self.network.input_shape,
            )
            if not (
                has_valid_shape and mean.ndim == 1 and np.isfinite(mean).all() and (deviation > 0).all() and clip > 0
            ):
                raise ValueError(f"normalization needs finite statistics of the vector shape {shape}, got {mean.shape}")

    @property
    def input_shape(self) -> tuple[int, ...]:
        shape = list(self.network.input_shape)
        shape[self.frame_axis] //= self.frames
        return tuple(shape)

    @property
    def actions(self) -> int:
        return self.network.actions

    @property
    def arrays(self) -> list[np.ndarray]:
        return [*self.network.arrays, *(self.normalization[:2] if self.normalization else ())]

    @property
    def stochastic(self) -> bool:
        return self.network.stochastic

    def act(
        self, observations: np.ndarray, rng: np.random.Generator | None = None, stack: np.ndarray | None = None
    ) -> np.ndarray:
        return self.network.act(self._preprocess(observations, stack), rng)

    def compute_scores(self, observations: np.ndarray, stack: np.ndarray | None = None) -> np.ndarray:
        return self.network.compute_scores(self._preprocess(observations, stack))

    def _preprocess(self, observations: np.ndarray, stack: np.ndarray | None) -> np.ndarray:
        """Return the network's inputs. With `frames` > 1, append `observations` to `stack` in place."""
        normalization = self.normalization
        if normalization and normalization.mean.shape == self.input_shape:
            observations, normalization = normalization.apply(observations), None
        if self.frames > 1:
            if stack is None:
                raise ValueError("a policy that stacks frames requires `stack`; run it as an agent, which keeps one")
            frames, newest = (array.swapaxes(self.frame_axis, -1) for array in (stack, observations))
            frames[...] = np.concatenate([frames[..., newest.shape[-1] :], newest], axis=-1)
            observations = stack
        return normalization.apply(observations) if normalization else observations
