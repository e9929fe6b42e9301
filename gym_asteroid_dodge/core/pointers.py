"""Intrinsics through which compiled code exchanges memory with C code. Only compiled code can call them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gym_asteroid_dodge.core.simd import intrinsic

MAX_STACK_WORDS = 16
_WORD = ir.IntType(64)


@intrinsic
def view_struct(_: Any, address: Any, dtype: Any) -> Any:
    """Return the record of the structured `dtype` at `address`."""
    return dtype.dtype(types.int64, dtype), _cast_address


@intrinsic
def view_words(_: Any, address: Any) -> Any:
    """Return a pointer to the int64 values at `address`, which can be indexed."""
    return types.CPointer(types.int64)(types.int64), _cast_address


def _cast_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def allocate_stack(_: Any) -> Any:
    """Return the address of `MAX_STACK_WORDS` 64-bit zeros, which is valid until the calling function returns."""

    def codegen(context: Any, builder: Any, *_: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, ir.ArrayType(_WORD, MAX_STACK_WORDS), zfill=True), _WORD)

    return types.int64(), codegen


@intrinsic
def call_c(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address`. Its result, and each item of the tuple `arguments`, is a 64-bit word."""

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        function = builder.inttoptr(values[0], ir.FunctionType(_WORD, [_WORD] * len(arguments)).as_pointer())
        return builder.call(function, cgutils.unpack_tuple(builder, values[1]))

    return types.int64(types.int64, types.UniTuple(types.int64, len(arguments))), codegen


@intrinsic
def view_rows(_: Any, buffers: Any, index: Any, layout: Any) -> Any:
    """Return a tuple with row `index` of each array that `buffers` points to.

    The structured dtype `layout` has a field for each array, with the type of one row: a subarray or a record.
    """
    fields = [field for _, field in layout.dtype.members]
    row_types = [
        field if isinstance(field, types.Record) else types.Array(field.dtype, field.ndim, "C") for field in fields
    ]

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = []
        for position, (field, row_type) in enumerate(zip(fields, row_types, strict=True)):
            start = builder.load(builder.gep(arguments[0], [_WORD(position)]))
            row_size = field.size if isinstance(field, types.Record) else field.shape[0] * field.strides[0]
            pointer = builder.gep(start, [builder.mul(arguments[1], _WORD(row_size))])
            if isinstance(field, types.Record):
                rows.append(builder.bitcast(pointer, context.get_value_type(field)))
            else:
                array = context.make_array(row_type)(context, builder)
                shape, strides = list(map(_WORD, field.shape)), list(map(_WORD, field.strides))
                data = builder.bitcast(pointer, array.data.type)
                context.populate_array(
                    array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None
                )
                rows.append(array._getvalue())
        return context.make_tuple(builder, signature.return_type, rows)

    return types.Tuple(row_types)(buffers, types.int64, layout), codegen
