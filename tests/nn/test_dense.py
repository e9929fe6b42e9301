"""Compare the dense layers with NumPy."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gym_asteroid_dodge.core.compiling import ArraySpec, Kernel
from gym_asteroid_dodge.nn.dense import (
    PACKED_MLP_TYPE,
    Layer,
    allocate_aligned,
    backward,
    forward,
    pack_layers,
    unpack_layers,
)
from gym_asteroid_dodge.nn.network import Network

ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0), "tanh": np.tanh, "none": lambda x: x}
DERIVATIVES = {"relu": lambda y: y > 0, "tanh": lambda y: 1 - y * y, "none": np.ones_like}
SIZES = st.sampled_from([1, 3, 16, 17, 63, 64, 65, 130])  # on both sides of each size at which the layout changes


@cache
def compile_forward_backward():
    def run_forward_backward(mlp, observation, gradient):
        forward(mlp, observation)
        backward(mlp, gradient)

    return Kernel(run_forward_backward, PACKED_MLP_TYPE, ArraySpec("f4", per_env=False), ArraySpec("f4", per_env=False))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(SIZES, st.lists(st.tuples(SIZES, st.sampled_from(["relu", "tanh"])), max_size=3), SIZES, st.integers(0, 99))
@example(240, [], 3, 0)
def test_outputs_and_gradients_match_numpy(inputs, hidden, outputs, seed):
    rng, layers, values = np.random.default_rng(seed), [], []
    values.append(rng.normal(size=inputs) * rng.integers(2, size=inputs))
    for size, activation in [*hidden, (outputs, "none")]:
        weight = rng.normal(size=(size, len(values[-1]))) / np.sqrt(len(values[-1]))
        layers.append(Layer(weight.astype("f4"), rng.normal(size=size).astype("f4"), activation))
        values.append(ACTIVATIONS[activation](layers[-1].weight @ values[-1] + layers[-1].bias))
    mlp, output_gradients = pack_layers(layers), rng.normal(size=outputs)
    for unpacked, original in zip(unpack_layers(mlp), layers, strict=True):
        assert all(map(np.array_equal, unpacked, original, strict=True))
    gradient = allocate_aligned(len(mlp.parameters))
    for _ in range(2):  # the second pass shows that the first resets its state
        mlp.output_gradients[:] = output_gradients
        compile_forward_backward()(mlp, values[0].astype("f4"), gradient)
    np.testing.assert_allclose(mlp.outputs, values[-1], atol=1e-4)
    layer_gradients = unpack_layers(mlp._replace(parameters=gradient / 2))
    assert np.count_nonzero(gradient) == sum(np.count_nonzero(part) for layer in layer_gradients for part in layer[:2])
    for depth, layer in reversed(list(enumerate(layers))):
        output_gradients = output_gradients * DERIVATIVES[layer.activation](values[depth + 1])
        np.testing.assert_allclose(layer_gradients[depth].bias, output_gradients, atol=1e-4)
        np.testing.assert_allclose(layer_gradients[depth].weight, np.outer(output_gradients, values[depth]), atol=1e-3)
        output_gradients = output_gradients @ layer.weight


@pytest.mark.parametrize("non_finite", [np.nan, np.inf])
def test_non_finite_input_stays_in_bounds_and_does_not_persist(non_finite):
    """`make test` runs this with bounds checks on."""
    rng = np.random.default_rng(0)
    layers = [Layer(rng.normal(size=(b, a)), rng.normal(size=b), "relu") for a, b in pairwise([5, 20, 30, 3])]
    mlp = pack_layers(layers)
    mlp.output_gradients[:] = 1
    compile_forward_backward()(mlp, np.full(5, non_finite, "f4"), allocate_aligned(len(mlp.parameters)))
    network, observations = Network(layers, (5,)), rng.normal(size=(4, 5))
    expected = network.compute_scores(observations)
    with pytest.raises(ValueError, match="NaN or infinity"):
        network.act(np.full((1, 5), non_finite))
    assert np.array_equal(network.compute_scores(observations), expected)
