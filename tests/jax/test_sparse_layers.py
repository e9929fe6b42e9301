"""The sparse passes beside XLA's matrix products, for each weight layout of `nn.dense`."""

from itertools import pairwise

import numpy as np
import pytest

pytest.importorskip("jax")
import jax
import jax.numpy as jnp

from gym_asteroid_dodge.jax.sparse_layers import apply_mlp, pool_items
from tests.jax.helpers import on_cpu


def apply_densely(layers, inputs):
    for weight, bias in layers[:-1]:
        inputs = jax.nn.relu(inputs @ weight + bias)
    return inputs @ layers[-1][0] + layers[-1][1]


def pool_densely(layers, items, is_occupied):
    return jax.nn.relu(jnp.where(is_occupied[..., None], apply_densely(layers, items), 0).max(axis=1))


@on_cpu
@pytest.mark.parametrize(("encoder_sizes", "head_sizes"), [((5, 32, 32), (32, 70, 8, 3)), ((2, 9), (9, 1))])
def test_outputs_and_gradients_match_dense_layers(encoder_sizes, head_sizes):
    rng = np.random.default_rng(0)

    def sample(*shape):
        return rng.normal(size=shape).astype(np.float32)

    params = [
        [(sample(*shape), sample(shape[1])) for shape in pairwise(sizes)] for sizes in (encoder_sizes, head_sizes)
    ]
    items, is_occupied = sample(40, 70, encoder_sizes[0]), rng.random((40, 70)) < np.linspace(0, 0.5, 40)[:, None]
    items[:, 1] = items[:, 0]  # a tie, which must not double the gradient
    weights = sample(40, head_sizes[-1])

    def differentiate(apply, pool):
        def compute_loss(params):
            outputs = apply(params[1], pool(params[0], items, is_occupied))
            return (outputs * weights).sum(), outputs

        return jax.tree.leaves(jax.jit(jax.grad(compute_loss, has_aux=True))(params))

    sparse_results = differentiate(lambda layers, inputs: apply_mlp(layers, inputs, True), pool_items)
    for actual, expected in zip(sparse_results, differentiate(apply_densely, pool_densely), strict=True):
        assert abs(actual - expected).max() <= 1e-5 * abs(expected).max() > 0
