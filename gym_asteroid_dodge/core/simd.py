"""SIMD intrinsics for two vector types: 64 float32 values for the dense layers, and 16 int16 values for the rules.

Numba's auto-vectorization does not keep such vectors in registers. The intrinsics can be called only from compiled
code. They are portable, because LLVM splits a vector across the registers of the target CPU.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typing import templates

from gym_asteroid_dodge.core.compiling import inline

IntVector = Any  # 16 int16 values in registers, which only compiled code can hold

VECTOR_SIZE = 64
INT_VECTOR_SIZE = 16
_FILL_SIZE = 16  # float32 values per iteration of `fill_zeros`

_INT16, _INT32, _INT64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_SIZE)
_LLVM_INT_VECTOR = ir.VectorType(_INT16, INT_VECTOR_SIZE)
_ZEROS, _INT_ZEROS = _LLVM_VECTOR(None), _LLVM_INT_VECTOR(None)
# Callers omit an intrinsic's first parameter, the typing context. This annotation hides it from mypy.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic


class _VectorType(types.Type):
    pass


class _IntVectorType(types.Type):
    pass


@extending.register_model(_VectorType)
@extending.register_model(_IntVectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR if numba_type == VECTOR else _LLVM_INT_VECTOR)


VECTOR, INT_VECTOR = _VectorType("vector"), _IntVectorType("int_vector")


# Vectors of 64 float32 values


@intrinsic
def zeros(_: Any) -> Any:
    return VECTOR(), lambda *_: _ZEROS


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Return `array[offset : offset + VECTOR_SIZE]`."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, _LLVM_VECTOR, array, *arguments), align=4)

    return VECTOR(array, types.int64), codegen


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Set `array[offset : offset + VECTOR_SIZE]` to `vector`."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointer = _get_vector_pointer(context, builder, _LLVM_VECTOR, array, *arguments[:2])
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, types.int64, VECTOR), codegen


@inline
def fill_zeros(array: Any) -> None:
    """Set a contiguous float32 array to 0, without the `memset` call that LLVM emits for a plain loop."""
    if len(array) < _FILL_SIZE:
        for i in range(len(array)):
            array[i] = 0
    else:
        for offset in range(0, len(array), _FILL_SIZE):
            _store_zeros(array, min(offset, len(array) - _FILL_SIZE))


@intrinsic
def _store_zeros(_: Any, array: Any, offset: Any) -> Any:
    """Set `array[offset : offset + _FILL_SIZE]` to 0."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        vector_type = ir.VectorType(ir.FloatType(), _FILL_SIZE)
        builder.store(vector_type(None), _get_vector_pointer(context, builder, vector_type, array, *arguments), align=4)

    return types.void(array, types.int64), codegen


@intrinsic
def add_scaled(_: Any, total: Any, scale: Any, vector: Any) -> Any:
    """Return `total + scale * vector`."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        total, scale, vector = arguments
        scales = _broadcast_scalar(builder, scale, VECTOR_SIZE)
        function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR] * 3)
        multiply_add = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.fmuladd.v{VECTOR_SIZE}f32")
        return builder.call(multiply_add, [scales, vector, total])

    return VECTOR(VECTOR, types.float32, VECTOR), codegen


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        sums = builder.fmul(*arguments)
        while sums.type.count > 1:
            sums = builder.fadd(*_split_vector(builder, sums))
        return builder.extract_element(sums, _INT32(0))

    return types.float32(VECTOR, VECTOR), codegen


@intrinsic
def where_positive(_: Any, signs: Any, vector: Any) -> Any:
    """Return `np.where(signs <= 0, 0, vector)`."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", arguments[0], _ZEROS), _ZEROS, arguments[1])

    return VECTOR(VECTOR, VECTOR), codegen


@intrinsic
def get_nonzero_mask(_: Any, vector: Any) -> Any:
    """Return an int64 with one bit set for each nonzero element."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fcmp_unordered("!=", arguments[0], _ZEROS), ir.IntType(VECTOR_SIZE))

    return types.int64(VECTOR), codegen


# Vectors of 16 int16 values. They support the operators below, which work elementwise as in NumPy: an integer operand
# is cast to int16 and broadcast, and results wrap around. A comparison gives 0 or 1.


@extending.lower_cast(types.Integer, _IntVectorType)
def _broadcast_integer(context: Any, builder: Any, integer_type: Any, _: Any, integer: Any) -> Any:
    return _broadcast_scalar(builder, context.cast(builder, integer, integer_type, types.int16), INT_VECTOR_SIZE)


def _register_operator(function: Any, operand_count: int, emit: Callable[..., Any]) -> None:
    """Compile `function` to `emit(builder, *vectors)` if its operands are integers and at least one int16 vector."""

    @templates.infer_global(function)
    class Template(templates.AbstractTemplate):
        def generic(self, operands: Any, keywords: Any) -> Any:
            is_supported = all(isinstance(operand, (_IntVectorType, types.Integer)) for operand in operands)
            if is_supported and len(operands) == operand_count and INT_VECTOR in operands:
                return INT_VECTOR(*[INT_VECTOR] * operand_count)
            return None

    extending.lower_builtin(function, *[_IntVectorType] * operand_count)(
        lambda context, builder, _, vectors: emit(builder, *vectors)
    )


def _emit_comparison(symbol: str, builder: Any, left: Any, right: Any) -> Any:
    return builder.zext(builder.icmp_signed(symbol, left, right), left.type)


def _emit_min(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.icmp_signed("<", left, right), left, right)


def _emit_max(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.icmp_signed(">", left, right), left, right)


_register_operator(operator.add, 2, ir.IRBuilder.add)
_register_operator(operator.sub, 2, ir.IRBuilder.sub)
_register_operator(operator.mul, 2, ir.IRBuilder.mul)
_register_operator(operator.and_, 2, ir.IRBuilder.and_)
_register_operator(operator.eq, 2, partial(_emit_comparison, "=="))
_register_operator(operator.lt, 2, partial(_emit_comparison, "<"))
_register_operator(operator.le, 2, partial(_emit_comparison, "<="))
_register_operator(operator.gt, 2, partial(_emit_comparison, ">"))
_register_operator(operator.ge, 2, partial(_emit_comparison, ">="))
_register_operator(min, 2, _emit_min)
_register_operator(max, 2, _emit_max)
_register_operator(operator.neg, 1, lambda builder, vector: builder.sub(_INT_ZEROS, vector))
_register_operator(abs, 1, lambda builder, vector: _emit_max(builder, vector, builder.sub(_INT_ZEROS, vector)))


@intrinsic
def load_ints(_: Any, array: Any) -> Any:
    """Return the first 16 elements of a contiguous int16 array."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, _LLVM_INT_VECTOR, array, arguments[0], _INT64(0))
        return builder.load(pointer, align=2)

    return INT_VECTOR(array), codegen


@intrinsic
def store_ints(_: Any, array: Any, vector: Any) -> Any:
    """Set the first 16 elements of a contiguous int16 array to `vector`."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointer = _get_vector_pointer(context, builder, _LLVM_INT_VECTOR, array, arguments[0], _INT64(0))
        builder.store(arguments[1], pointer, align=2)

    return types.void(array, INT_VECTOR), codegen


@intrinsic
def broadcast(_: Any, integer: Any) -> Any:
    """Return `np.full(16, integer)`."""
    return INT_VECTOR(INT_VECTOR), lambda context, builder, _, arguments: arguments[0]


@intrinsic
def get_indices(_: Any) -> Any:
    """Return `np.arange(16)`."""
    return INT_VECTOR(), lambda *_: _LLVM_INT_VECTOR(list(range(INT_VECTOR_SIZE)))


@intrinsic
def get_element(_: Any, vector: Any, index: Any) -> Any:
    """Return `vector[index]`, for an `index` from 0 to 15."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, arguments[1], _INT64(INT_VECTOR_SIZE))
        return builder.extract_element(*arguments)

    return types.int16(INT_VECTOR, types.int64), codegen


@intrinsic
def where(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return `np.where(condition, if_true, if_false)`."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.select(builder.icmp_signed("!=", arguments[0], _INT_ZEROS), *arguments[1:])

    return INT_VECTOR(INT_VECTOR, INT_VECTOR, INT_VECTOR), codegen


@intrinsic
def drop_first(_: Any, vector: Any) -> Any:
    """Return `[*vector[1:], 0]`."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _shuffle_vectors(builder, arguments[0], _INT_ZEROS, range(1, INT_VECTOR_SIZE + 1))

    return INT_VECTOR(INT_VECTOR), codegen


@intrinsic
def to_bitmask(_: Any, vector: Any) -> Any:
    """Return an int64 with one bit set for each nonzero element."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(builder.icmp_signed("!=", arguments[0], _INT_ZEROS), _INT16), _INT64)

    return types.int64(INT_VECTOR), codegen


@intrinsic
def find_min(_: Any, vector: Any) -> Any:
    """Return the smallest element of a non-negative `vector`."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        function_type, name = ir.FunctionType(_INT16, [_LLVM_INT_VECTOR]), "llvm.vector.reduce.umin.v16i16"
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)

    return types.uint16(INT_VECTOR), codegen


@intrinsic
def find_top_three(_: Any, vector: Any) -> Any:
    """Return the indices of the three largest elements of a non-negative `vector`. The lower index wins a tie."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def maximum(*vectors: Any) -> Any:
            return reduce(lambda a, b: builder.select(builder.icmp_unsigned(">", a, b), a, b), vectors)

        def minimum(a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_unsigned("<", a, b), a, b)

        # A key has the element in its high 16 bits, and the complement of its index in its low 16 bits.
        key_type = ir.VectorType(_INT32, INT_VECTOR_SIZE)
        high_bits = builder.shl(builder.zext(arguments[0], key_type), key_type([16] * INT_VECTOR_SIZE))
        keys = builder.or_(high_bits, key_type([0xFFFF - index for index in range(INT_VECTOR_SIZE)]))
        # `top[k]` holds the k-th largest key of each group. Each iteration merges pairs of groups in parallel.
        top = keys, key_type(None), key_type(None)
        while top[0].type.count > 1:
            a, b = zip(*(_split_vector(builder, vector) for vector in top), strict=True)
            third = maximum(a[2], b[2], minimum(a[0], b[1]), minimum(a[1], b[0]))
            top = maximum(a[0], b[0]), maximum(a[1], b[1], minimum(a[0], b[0])), third
        indices = [builder.not_(builder.trunc(builder.extract_element(keys, _INT32(0)), _INT16)) for keys in top]
        return context.make_tuple(builder, signature.return_type, indices)

    return types.UniTuple(types.uint16, 3)(INT_VECTOR), codegen


@intrinsic
def interleave_ratios(_: Any, vectors: Any, divisors: Any, count: Any) -> Any:
    """Return the float32 vector whose element `4 * i + j` is `vectors[j][i] / divisors[j]`, for `j` from 0 to 3.

    The elements of `vectors` from index `count` on must be 0. If `count` is at most 8, half the divisions are skipped.
    """

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        half_size, denominators = INT_VECTOR_SIZE // 2, ir.VectorType(ir.FloatType(), 4)(None)
        for j, divisor in enumerate(cgutils.unpack_tuple(builder, arguments[1])):
            denominators = builder.insert_element(denominators, divisor, _INT32(j))
        denominators = _select_lanes(builder, denominators, [0, 1, 2, 3] * half_size)

        def interleave(left: Any, right: Any) -> Any:
            count = left.type.count
            return _shuffle_vectors(builder, left, right, [i // 2 + i % 2 * count for i in range(2 * count)])

        def divide_half(half: int) -> Any:
            a, b, c, d = (_split_vector(builder, row)[half] for row in cgutils.unpack_tuple(builder, arguments[0]))
            numerators = interleave(interleave(a, c), interleave(b, d))
            return builder.fdiv(builder.sitofp(numerators, denominators.type), denominators)

        lower_half, upper_half_pointer = divide_half(0), cgutils.alloca_once_value(builder, denominators.type(None))
        with builder.if_then(builder.icmp_signed(">", arguments[2], _INT64(half_size))):
            builder.store(divide_half(1), upper_half_pointer)
        return _shuffle_vectors(builder, lower_half, builder.load(upper_half_pointer), range(VECTOR_SIZE))

    return VECTOR(types.UniTuple(INT_VECTOR, 4), types.UniTuple(types.float32, 4), types.int64), codegen


# Other intrinsics, and helper functions


@intrinsic
def store_as_floats(_: Any, array: Any, offset: Any, field: Any) -> Any:
    """Set `array[offset : offset + len(field)]` to `field`, which must be a record's field of uint8 values."""
    if not (isinstance(field, types.NestedArray) and field.dtype == types.uint8):
        return None

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        byte_type, float_type = ir.VectorType(ir.IntType(8), field.nitems), ir.VectorType(ir.FloatType(), field.nitems)
        values = builder.load(_get_vector_pointer(context, builder, byte_type, field, arguments[2], _INT64(0)), align=1)
        pointer = _get_vector_pointer(context, builder, float_type, array, *arguments[:2])
        builder.store(builder.uitofp(values, float_type), pointer, align=4)

    return types.void(array, types.int64, field), codegen


@intrinsic
def hash_words(_: Any, field: Any, salt: Any, increment: Any) -> Any:
    """Hash a record's field of uint64 values with NH (Black et al., 1999), which takes one multiplication for each.

    Element `i` is added to the key `salt + i * increment`. The result is the sum of the products of their two halves.
    """

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        count = field.nitems
        vector_type = ir.VectorType(_INT64, count)
        words = builder.load(
            _get_vector_pointer(context, builder, vector_type, field, arguments[0], _INT64(0)), align=8
        )
        salts, increments = (_broadcast_scalar(builder, scalar, count) for scalar in arguments[1:])
        sums = builder.add(builder.add(words, salts), builder.mul(increments, vector_type(list(range(count)))))
        halves = builder.and_(sums, vector_type([2**32 - 1] * count)), builder.lshr(sums, vector_type([32] * count))
        function_type, name = ir.FunctionType(_INT64, [vector_type]), f"llvm.vector.reduce.add.v{count}i64"
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), [builder.mul(*halves)])

    return types.uint64(field, types.uint64, types.uint64), codegen


@intrinsic
def count_set_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, arguments: builder.ctpop(arguments[0])


@intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit. `bits` must not be 0."""
    return types.int64(types.int64), lambda context, builder, _, arguments: builder.cttz(arguments[0], cgutils.true_bit)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading element `index` of a contiguous array into the CPU cache. `index` may be out of bounds."""

    def codegen(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointer = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read_access, max_locality, data_cache = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), read_access, max_locality, data_cache])

    return types.void(array, types.int64), codegen


def _shuffle_vectors(builder: Any, left: Any, right: Any, indices: Sequence[int]) -> Any:
    """Return the elements at `indices` of the concatenation of `left` and `right`."""
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(indices))(list(indices)))


def _select_lanes(builder: Any, vector: Any, indices: Sequence[int]) -> Any:
    return _shuffle_vectors(builder, vector, vector, indices)


def _broadcast_scalar(builder: Any, scalar: Any, count: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, count)(None), scalar, _INT32(0))
    return _select_lanes(builder, vector, [0] * count)


def _split_vector(builder: Any, vector: Any) -> tuple[Any, Any]:
    """Return the lower and the upper half of `vector`."""
    half = vector.type.count // 2
    return _select_lanes(builder, vector, range(half)), _select_lanes(builder, vector, range(half, 2 * half))


def _get_vector_pointer(context: Any, builder: Any, vector_type: Any, array_type: Any, array: Any, offset: Any) -> Any:
    """Return a pointer to the vector at `offset` of a contiguous array. Check its bounds if Numba's checks are on."""
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for index in (offset, builder.add(offset, offset.type(vector_type.count - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [offset]), vector_type.as_pointer())
