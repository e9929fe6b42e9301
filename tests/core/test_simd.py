"""The intrinsics that the rules and the views use. The tests of `nn/dense.py` cover the float32 arithmetic."""

import operator

import numba
import numpy as np
import pytest

from gym_asteroid_dodge.core import simd
from gym_asteroid_dodge.core.compiling import ArraySpec, Kernel

INT16_ROWS = ArraySpec(np.int16, 2, per_env=False)
BINARY_OPERATORS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "and_", "eq", "lt", "le", "gt", "ge")},
    "minimum": min,
    "maximum": max,
}


def sample_rows(row_count, seed):
    """Return rows of 16 int16 values, which include ties and both ends of the range."""
    values = np.int16([-(2**15), -496, -2, -1, 0, 0, 1, 2, 31, 496, 2**15 - 1])
    return np.random.default_rng(seed).choice(values, (row_count, simd.INT_VECTOR_SIZE))


@pytest.mark.parametrize(("name", "function"), BINARY_OPERATORS.items())
def test_binary_operator_matches_numpy_and_broadcasts_integers(name, function):
    def apply_operator(rows, out, integer):
        left, right = simd.load_ints(rows[0]), simd.load_ints(rows[1])
        simd.store_ints(out[0], function(left, right))
        simd.store_ints(out[1], function(left, integer))
        simd.store_ints(out[2], function(integer, right))

    kernel, reference = Kernel(apply_operator, INT16_ROWS, INT16_ROWS, numba.int64), getattr(np, name, function)
    for integer in (-496, -1, 0, 2, 2**15 - 1):
        rows, out = sample_rows(2, abs(integer)), np.zeros((3, 16), np.int16)
        kernel(rows, out, integer)
        expected = [reference(*rows), reference(rows[0], integer), reference(integer, rows[1])]
        np.testing.assert_array_equal(out, expected)


def test_int_vector_functions_match_numpy():
    def apply_functions(rows, out):
        first, second = simd.load_ints(rows[0]), simd.load_ints(rows[1])
        simd.store_ints(out[0], -first)
        simd.store_ints(out[1], abs(first))
        simd.store_ints(out[2], simd.where(first, second, 7))
        simd.store_ints(out[3], simd.drop_first(first))
        simd.store_ints(out[4], simd.get_indices() + simd.broadcast(3))
        for index in range(16):
            out[5, index] = simd.get_element(second, index)
        bitmask = simd.to_bitmask(first)
        return bitmask, simd.count_set_bits(bitmask)

    kernel = Kernel(apply_functions, INT16_ROWS, INT16_ROWS)
    for seed in range(50):
        rows, out = sample_rows(2, seed), np.zeros((6, 16), np.int16)
        (first, second), results = rows, kernel(rows, out)
        expected = [-first, abs(first), np.where(first, second, 7), [*first[1:], 0], np.arange(16) + 3, second]
        np.testing.assert_array_equal(out, expected)
        assert results == (sum(1 << int(index) for index in first.nonzero()[0]), np.count_nonzero(first))


def test_int_vector_operator_rejects_float_operand():
    def scale_vector(rows):
        simd.store_ints(rows[0], simd.load_ints(rows[0]) * 0.5)

    with pytest.raises(numba.TypingError):
        Kernel(scale_vector, INT16_ROWS)


def test_find_min_and_find_top_three_match_sorted():
    def find_extremes(values):
        return simd.find_min(simd.load_ints(values)), simd.find_top_three(simd.load_ints(values))

    kernel, rng = Kernel(find_extremes, ArraySpec(np.int16)), np.random.default_rng(0)
    for high in [*range(1, 140), *[2**15] * 20]:
        values = rng.integers(high, size=16, dtype=np.int16)
        assert kernel(values) == (values.min(), tuple(np.argsort(-values, stable=True)[:3]))


def test_fill_zeros_writes_exactly_its_array():
    def fill_zeros(array):
        simd.fill_zeros(array)

    kernel = Kernel(fill_zeros, ArraySpec(np.float32))
    for size in range(100):
        array = np.ones(size + 2, np.float32)
        kernel(array[1:-1])
        assert array.tolist() == [1, *[0] * size, 1]


@pytest.mark.parametrize("size", [1, 54])
def test_store_as_floats_writes_exactly_its_field(size):
    def store_field(records, out):
        simd.store_as_floats(out, 1, records[0].field)

    records, out = np.zeros(1, [("field", "u1", (size,))]), np.full(size + 2, -1, np.float32)
    records["field"] = values = 255 - 4 * np.arange(size)
    Kernel(store_field, ArraySpec(records.dtype), ArraySpec(np.float32, per_env=False))(records, out)
    assert out.tolist() == [-1, *values, -1]


def test_interleave_ratios_matches_numpy_for_each_count():
    def store_ratios(rows, out, count):
        vectors = simd.load_ints(rows[0]), simd.load_ints(rows[1]), simd.load_ints(rows[2]), simd.load_ints(rows[3])
        divisors = np.float32(496), np.float32(31), np.float32(3), np.float32(7)
        simd.store(out, 1, simd.interleave_ratios(vectors, divisors, count))

    kernel, rng = Kernel(store_ratios, INT16_ROWS, ArraySpec(np.float32), numba.int64), np.random.default_rng(0)
    for count in range(17):
        rows, out = rng.integers(-496, 497, (4, 16), np.int16), np.ones(66, np.float32)
        rows[:, count:] = 0
        kernel(rows, out, count)
        ratios = (rows.T.astype(np.float32) / np.float32([496, 31, 3, 7])).ravel()
        assert out.tolist() == [1, *ratios, 1]
