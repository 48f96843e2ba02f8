"""Compiling the few loops that run per row. Importing this takes half a second: do it late."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

NUMBER, KEY, FLOAT = types.int64, types.uint64, types.float32
NUMBERS = types.Array(NUMBER, 1, "C", readonly=True)
TABLE = types.Array(NUMBER, 2, "C", readonly=True)
RESULTS = types.Array(NUMBER, 1, "C")
FLOATS = types.Array(FLOAT, 1, "C")

CACHE_LINE = 64

_BYTE_POINTER = ir.IntType(8).as_pointer()

# An intrinsic takes its typing context first, which its callers do not pass.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic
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
def stream_line(_: Any, target: Any, source: Any) -> Any:
    """Copy a cache line to an aligned address, without first reading what it replaces."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        line = ir.VectorType(ir.IntType(64), CACHE_LINE // 8).as_pointer()
        target, source = (builder.inttoptr(address, line) for address in arguments)
        store = builder.store(builder.load(source, align=1), target, align=CACHE_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(NUMBER, NUMBER), generate


@intrinsic
def finish_streaming(_: Any) -> Any:
    """Make the streamed lines visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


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
