"""Compiling the few loops that run per row. Importing this takes half a second: do it late."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

NUMBER, KEY, FLOAT = types.int64, types.uint64, types.float32
NUMBERS = types.Array(NUMBER, 1, "C", readonly=True)
TABLE = types.Array(NUMBER, 2, "C", readonly=True)
RESULTS = types.Array(NUMBER, 1, "C")
FLOATS = types.Array(FLOAT, 1, "C")

_BYTE_POINTER = ir.IntType(8).as_pointer()

inlined = numba.njit(forceinline=True, error_model="numpy")


def kernel(*arguments: types.Type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function for these types now, so that no loading thread or forked fold has to."""

    def compile_(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return numba.njit(arguments, nogil=True, error_model="numpy", cache=True)(function)
        except (RuntimeError, OSError):  # neither the install nor the home folder can be written
            return numba.njit(arguments, nogil=True, error_model="numpy")(function)

    return compile_


@intrinsic
def move_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    """`memcpy` between two addresses. A constant size becomes a single instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = [builder.inttoptr(address, _BYTE_POINTER) for address in arguments[:2]]
        cgutils.raw_memcpy(builder, pointers[0], pointers[1], arguments[2], 1)

    return types.void(NUMBER, NUMBER, NUMBER), generate


@intrinsic
def number_at(_: Any, address: Any, index: Any) -> Any:
    """Entry `index` of the int64 array at an address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.load(builder.gep(numbers, [arguments[1]]))

    return NUMBER(NUMBER, NUMBER), generate


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Ask the processor for the cache line at an address, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        flag = ir.IntType(32)
        type_ = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_BYTE_POINTER], type_)
        for_reading, in_all_caches, as_data = flag(0), flag(3), flag(1)
        pointer = builder.inttoptr(arguments[0], _BYTE_POINTER)
        builder.call(function, [pointer, for_reading, in_all_caches, as_data])

    return types.void(NUMBER), generate
