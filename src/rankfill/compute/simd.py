"""A vector type for Numba kernels.

Rows of factors are one to a few processor vectors long, which is too short for LLVM's loop vectoriser and for
BLAS. Kernels therefore load whole vectors, from rows that are padded with zeros. LLVM maps the type to the
instructions of any processor.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from rankfill.compute.arrays import Array

Function = TypeVar("Function", bound=Callable[..., Any])


def _target_features() -> list[str]:
    """Those that Numba compiles for. Its cache is keyed by them, so a cached kernel has the width that they give."""
    chosen = numba.config.CPU_FEATURES
    return (codegen.get_host_cpu_features() if chosen is None else chosen).split(",")


VECTOR_BYTES = 64 if "+avx512f" in _target_features() else 32
_FAST = ("contract", "reassoc")


def kernel(function: Function) -> Function:
    """Compile at the first call, to run without the GIL.

    Numba's cache notices edits to a kernel's own file only: after editing this one, delete ``__pycache__``.
    """
    compiled = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()
    return cast(Function, compiled)


def padded_width(width: int, dtype: DTypeLike) -> int:
    step = VECTOR_BYTES // np.dtype(dtype).itemsize
    return -(-width // step) * step


def empty_rows(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array whose last axis is padded to aligned vectors, with room for one vector past its end."""
    shape = (*shape[:-1], padded_width(shape[-1], dtype))
    memory = np.empty(prod(shape) * np.dtype(dtype).itemsize + 2 * VECTOR_BYTES, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % VECTOR_BYTES)


def padded(array: Array) -> Array:
    rows = empty_rows(array.shape, array.dtype)
    rows[...] = 0
    rows[..., : array.shape[-1]] = array
    return rows


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = 8 * VECTOR_BYTES // dtype.bitwidth
        self.llvm = ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), self.lanes)
        super().__init__(f"Vector({dtype} x {self.lanes})")


register_model(_Vector)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm))


def _instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """`definition` maps argument types to a signature and the code that it stands for."""
    return cast(Callable[..., Any], intrinsic(definition))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    parts = zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    index = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def _repeat(builder: Any, vector: _Vector, scalar: Any) -> Any:
    first = builder.insert_element(vector.llvm(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.lanes)(None))


@_instruction
def lanes(_: Any, array: Any) -> Any:
    """How many of the array's items make a vector."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, _Vector(array.dtype).lanes)


@_instruction
def splat(_: Any, array: Any, scalar: Any) -> Any:
    """A vector of the array's dtype, with `scalar` in every lane."""
    vector = _Vector(array.dtype)

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeat(builder, vector, context.cast(builder, args[1], scalar, array.dtype))

    return vector(array, scalar), code


@_instruction
def spread(_: Any, array: Any, index: Any) -> Any:
    """``splat(array, array[index])``, without the cost of allowing for a negative index."""
    vector = _Vector(array.dtype)

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeat(builder, vector, builder.load(_address(context, builder, signature, args)))

    return vector(array, index), code


@_instruction
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at ``array[index]``."""
    vector = _Vector(array.dtype)

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), vector.llvm.as_pointer())
        return builder.load(address, align=1)

    return vector(array, index), code


@_instruction
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, args), vector.llvm.as_pointer())
        builder.store(args[2], address, align=1)

    return types.void(array, index, vector), code


@_instruction
def total(_: Any, vector: Any) -> Any:
    """The sum of a vector's lanes."""

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = vector.llvm.element
        name = f"llvm.vector.reduce.fadd.v{vector.lanes}f{vector.dtype.bitwidth}"
        reduce = cgutils.get_or_insert_function(builder.module, ir.FunctionType(scalar, [scalar, vector.llvm]), name)
        return builder.call(reduce, [scalar(-0.0), args[0]], fastmath=_FAST)

    return vector.dtype(vector), code


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: a if isinstance(a, _Vector) and a == b else None)
    lower_builtin(operation, _Vector, _Vector)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args, flags=_FAST)
    )


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.isub, "fsub")
_define(operator.mul, "fmul")
_define(operator.imul, "fmul")
_define(operator.truediv, "fdiv")
