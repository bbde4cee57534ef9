"""Ctrl-C in compiled code. Long loops poll for signals, and return at once if a handler has raised.

They return, and do not merely leave the loop, because later code could use an unfilled buffer as indices.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .llvm import get_symbol_address
from .llvm_builder import CarryTypes, FunctionBuilder, Integer, LoopState

# The first slots of %memory. The times are monotonic, in nanoseconds.
_FUEL_SLOT, _IS_INTERRUPTED_SLOT, _CALLING_THREAD_SLOT, _CURRENT_TIME_SLOT, _NEXT_CHECK_TIME_SLOT = range(5)
POLL_COST = 4_000_000  # simple operations between two polls
CHECK_INTERVAL = 20_000_000  # nanoseconds between two checks for signals, each of which takes the GIL
POLL_FUNCTION_NAME = "poll"
_THREAD_ID_TYPE = f"i{8 * ctypes.sizeof(ctypes.c_ulong)}"


def _emit_python_call(
    function: FunctionBuilder, name: str, return_type: str, typed_arguments: str = ""
) -> str:
    return function.emit_address_call(
        get_symbol_address(ctypes.pythonapi, name), return_type, typed_arguments
    )


def _emit_thread_id(function: FunctionBuilder) -> str:
    return _emit_python_call(function, "PyThread_get_thread_ident", _THREAD_ID_TYPE)


@contextmanager
def emit_gil_release(function: FunctionBuilder) -> Iterator[None]:
    """Enclose code that polls. `function` is called with the GIL, so ctypes raises a handler's exception."""
    thread_state = _emit_python_call(function, "PyEval_SaveThread", "ptr")
    function.emit_store(_emit_thread_id(function), "%memory", _CALLING_THREAD_SLOT, _THREAD_ID_TYPE)
    for slot, initial_value in (
        (_FUEL_SLOT, POLL_COST),
        (_IS_INTERRUPTED_SLOT, 0),
        (_NEXT_CHECK_TIME_SLOT, 0),
    ):
        function.emit_store(str(initial_value), "%memory", slot, "i64")
    yield
    _emit_python_call(function, "PyEval_RestoreThread", "void", f"ptr {thread_state}")


def emit_is_interrupted(function: FunctionBuilder) -> str:
    """Return whether a signal handler has raised during this call."""
    address = function.emit_address("%memory", _IS_INTERRUPTED_SLOT)
    flag = function.emit_instruction(f"load atomic i64, ptr {address} monotonic, align 8")
    return function.emit_integer_op("icmp ne", flag, 0)


def _emit_signal_check(function: FunctionBuilder) -> None:
    gil_state = _emit_python_call(function, "PyGILState_Ensure", "i32")
    error_code = _emit_python_call(function, "PyErr_CheckSignals", "i32")
    _emit_python_call(function, "PyGILState_Release", "void", f"i32 {gil_state}")
    with function.emit_if(function.emit_instruction(f"icmp ne i32 {error_code}, 0")):
        address = function.emit_address("%memory", _IS_INTERRUPTED_SLOT)
        function.emit_void_instruction(f"store atomic i64 1, ptr {address} monotonic, align 8")


def _emit_poll_body(function: FunctionBuilder) -> str:
    """Only the calling thread can run signal handlers. Worker threads read the flag that it sets."""
    calling_thread = function.emit_load("%memory", _CALLING_THREAD_SLOT, _THREAD_ID_TYPE)
    current_thread = _emit_thread_id(function)
    is_caller = function.emit_instruction(f"icmp eq {_THREAD_ID_TYPE} {current_thread}, {calling_thread}")
    is_interrupted = emit_is_interrupted(function)
    with function.emit_if(function.emit_instruction(f"select i1 {is_interrupted}, i1 false, i1 {is_caller}")):
        time_address = function.emit_address("%memory", _CURRENT_TIME_SLOT)
        _emit_python_call(function, "PyTime_MonotonicRaw", "i32", f"ptr {time_address}")
        current_time = function.emit_load("%memory", _CURRENT_TIME_SLOT, "i64")
        check_time = function.emit_load("%memory", _NEXT_CHECK_TIME_SLOT, "i64")
        with function.emit_if(function.emit_integer_op("icmp sge", current_time, check_time)):
            next_check_time = function.emit_integer_op("add", current_time, CHECK_INTERVAL)
            function.emit_store(next_check_time, "%memory", _NEXT_CHECK_TIME_SLOT, "i64")
            # The first poll only starts the timer.
            with function.emit_if(function.emit_integer_op("icmp ne", check_time, 0)):
                _emit_signal_check(function)
    return emit_is_interrupted(function)


def emit_poll(function: FunctionBuilder) -> str:
    """Run any signal handlers that are due. The result is whether the call has been interrupted."""
    callee = function.module.get_or_define_function(POLL_FUNCTION_NAME, "ptr %memory", _emit_poll_body, "i1")
    return function.emit_call(callee, "%memory")


def emit_fuel_check(function: FunctionBuilder, cost: int) -> None:
    """Count `cost` operations of a loop iteration, and poll after every POLL_COST of them."""
    fuel = function.emit_load("%memory", _FUEL_SLOT, "i64")
    fuel = function.emit_integer_op("sub", fuel, min(cost, POLL_COST))
    function.emit_store(fuel, "%memory", _FUEL_SLOT, "i64")
    with function.emit_if(function.emit_integer_op("icmp slt", fuel, 0), is_unlikely=True):
        function.emit_store(str(POLL_COST), "%memory", _FUEL_SLOT, "i64")
        function.emit_return_if(emit_poll(function))


@contextmanager
def emit_polling_loop(
    function: FunctionBuilder,
    stop: Integer,
    step: int,
    start: Integer = 0,
    carry_types: CarryTypes = "i64",
    initial_carries: Sequence[str] = (),
    *,
    index_count: int,
    cost_per_index: float,
) -> Iterator[LoopState]:
    """Like `emit_loop`, over at most `index_count` indices. A long loop polls between chunks of them."""
    if index_count * cost_per_index <= POLL_COST:
        with function.emit_loop(stop, step, start, carry_types, initial_carries) as loop:
            yield loop
        return
    chunk_size = step * max(1, int(POLL_COST / (step * cost_per_index)))
    with function.emit_loop(stop, chunk_size, start, carry_types, initial_carries) as chunk_loop:
        chunk_stop = function.emit_integer_min(
            function.emit_integer_op("add", chunk_loop.index, chunk_size), stop
        )
        with function.emit_loop(chunk_stop, step, chunk_loop.index, carry_types, chunk_loop.carries) as loop:
            yield loop
        chunk_loop.carries = loop.carries
        function.emit_return_if(emit_poll(function))
