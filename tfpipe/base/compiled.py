"""Compiling the few loops that run per row. Importing this takes half a second: do it late."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import extending, types

NUMBER = types.int64
KEY = types.uint64
FLOAT = types.float32
NUMBERS = types.Array(NUMBER, 1, "C", readonly=True)
TABLE = types.Array(NUMBER, 2, "C", readonly=True)
RESULTS = types.Array(NUMBER, 1, "C")
FLOATS = types.Array(FLOAT, 1, "C")

CACHE_LINE = 64

Function: TypeAlias = Callable[..., Any]
_Values: TypeAlias = Sequence[ir.Value]
# The signature of an intrinsic, and the function that generates its instructions.
_Lowering: TypeAlias = tuple[object, Callable[..., object]]
_BYTE_POINTER = ir.IntType(8).as_pointer()

# An intrinsic takes its typing context first, which its callers do not pass.
intrinsic: Callable[[Function], Function] = extending.intrinsic
inlined = numba.njit(forceinline=True, error_model="numpy")


def kernel(*arguments: types.Type) -> Callable[[Function], Function]:
    """Compile a function for these types now, so that no loading thread or forked fold has to."""

    def compile_(function: Function) -> Function:
        try:
            return _cached_kernel(function, arguments)
        except (RuntimeError, OSError):  # neither the install nor the home folder can be written
            return numba.njit(arguments, nogil=True, error_model="numpy")(function)

    return compile_


def _cached_kernel(function: Function, arguments: tuple[types.Type, ...]) -> Function:
    compiled = numba.njit(nogil=True, error_model="numpy", cache=True)(function)
    try:
        compiled.compile(arguments)
    except (EOFError, pickle.UnpicklingError):  # a full disk or a failed copy has cut the cache
        compiled.recompile()  # which empties it
        compiled.compile(arguments)
    compiled.disable_compile()
    return compiled


@intrinsic
def move_bytes(_: object, target: types.Type, source: types.Type, size: types.Type) -> _Lowering:
    """Copy bytes between two addresses by `memcpy`. A constant size becomes one instruction."""

    def generate(
        context: object, builder: ir.IRBuilder, signature: object, arguments: _Values
    ) -> None:
        pointers = [builder.inttoptr(address, _BYTE_POINTER) for address in arguments[:2]]
        operands = [_BYTE_POINTER, _BYTE_POINTER, ir.IntType(64)]
        memcpy = builder.module.declare_intrinsic("llvm.memcpy", operands)
        volatile = ir.IntType(1)
        builder.call(memcpy, [*pointers, arguments[2], volatile(0)])

    return types.void(NUMBER, NUMBER, NUMBER), generate


@intrinsic
def stream_line(_: object, target: types.Type, source: types.Type) -> _Lowering:
    """Copy a cache line to an aligned address, without first reading what it replaces."""

    def generate(
        context: object, builder: ir.IRBuilder, signature: object, arguments: _Values
    ) -> None:
        line = ir.VectorType(ir.IntType(64), CACHE_LINE // 8).as_pointer()
        target, source = (builder.inttoptr(address, line) for address in arguments)
        store = builder.store(builder.load(source, align=1), target, align=CACHE_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(NUMBER, NUMBER), generate


@intrinsic
def finish_streaming(_: object) -> _Lowering:
    """Make the streamed lines visible to other threads."""

    def generate(
        context: object, builder: ir.IRBuilder, signature: object, arguments: _Values
    ) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


@intrinsic
def number_at(_: object, address: types.Type, index: types.Type) -> _Lowering:
    """Entry `index` of the int64 array at an address."""

    def generate(
        context: object, builder: ir.IRBuilder, signature: object, arguments: _Values
    ) -> ir.Value:
        numbers = builder.inttoptr(arguments[0], ir.IntType(64).as_pointer())
        return builder.load(builder.gep(numbers, [arguments[1]]))

    return NUMBER(NUMBER, NUMBER), generate


@intrinsic
def prefetch(_: object, address: types.Type) -> _Lowering:
    """Ask the processor for the cache line at an address, without waiting for it."""

    def generate(
        context: object, builder: ir.IRBuilder, signature: object, arguments: _Values
    ) -> None:
        flag = ir.IntType(32)
        type_ = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_BYTE_POINTER], type_)
        for_reading = flag(0)
        in_all_caches = flag(3)
        as_data = flag(1)
        pointer = builder.inttoptr(arguments[0], _BYTE_POINTER)
        builder.call(function, [pointer, for_reading, in_all_caches, as_data])

    return types.void(NUMBER), generate
