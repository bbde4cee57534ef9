"""Emit the thread pool of compiled code. Each thread takes the next shard of a job until none remains.

The threads are started and joined within one call, so none is left spinning or is lost in a fork. A job's
shards depend only on its size, and each writes separate memory, so any thread count gives the same bits.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from . import interrupts
from .llvm import MachineCode, get_processor, get_symbol_address
from .llvm_builder import UNBOUNDED_TRIP_COUNT, FunctionBuilder, Integer, ModuleBuilder

MAX_THREADS = 16
# The pool's slots in %memory, on a cache line of their own. The caller of the kernel sets the first.
THREAD_COUNT_SLOT, _JOB_SLOT, _PENDING_COUNT_SLOT, _DONE_COUNT_SLOT, _HANDLE_COUNT_SLOT, _HANDLES_SLOT = (
    range(8, 14)
)
RESERVED_SLOT_COUNT = _HANDLES_SLOT + MAX_THREADS
_START, _DISPATCH, _STOP = range(3)  # the requests to the pool's runtime
_IS_WINDOWS = sys.platform == "win32"
_INFINITE_TIMEOUT = -1  # of WaitForSingleObject

# Emits the body of a shard's function, given the shard's index. It can read only that and %memory.
type ShardEmitter = Callable[[FunctionBuilder, str], None]


def get_thread_count() -> int:
    """Return the number of usable cores, limited by OMP_NUM_THREADS."""
    core_count = os.process_cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(core_count, int(limit)) if limit.isdecimal() and int(limit) else core_count


# The operating system's threads


def _load_kernel32() -> ctypes.CDLL:
    return ctypes.CDLL("kernel32")


def _emit_kernel32_call(
    function: FunctionBuilder, name: str, return_type: str, typed_arguments: str = ""
) -> str:
    return function.emit_address_call(
        get_symbol_address(_load_kernel32(), name), return_type, typed_arguments
    )


def _emit_thread_creation(function: FunctionBuilder, worker: FunctionBuilder, handle_pointer: str) -> str:
    """Run `worker(%memory)` in a new thread, and store its handle. The result is whether that succeeded."""
    start_arguments = f"ptr @{worker.name}, ptr %memory"
    if _IS_WINDOWS:
        arguments = f"ptr null, i64 0, {start_arguments}, i32 0, ptr null"
        handle = _emit_kernel32_call(function, "CreateThread", "i64", arguments)
        function.emit_store(handle, handle_pointer, 0, "i64")
        return function.emit_integer_op("icmp ne", handle, 0)
    arguments = f"ptr {handle_pointer}, ptr null, {start_arguments}"
    error_code = function.emit_libc_call("pthread_create", "i32", arguments)
    return function.emit_instruction(f"icmp eq i32 {error_code}, 0")


def _emit_thread_join(function: FunctionBuilder, handle: str) -> None:
    if _IS_WINDOWS:
        _emit_kernel32_call(function, "WaitForSingleObject", "i32", f"i64 {handle}, i32 {_INFINITE_TIMEOUT}")
        _emit_kernel32_call(function, "CloseHandle", "i32", f"i64 {handle}")
    else:
        function.emit_libc_call("pthread_join", "i32", f"i64 {handle}, ptr null")


def _emit_thread_yield(function: FunctionBuilder) -> None:
    if _IS_WINDOWS:
        _emit_kernel32_call(function, "SwitchToThread", "i32")
    else:
        function.emit_libc_call("sched_yield", "i32", "")


# The pool's runtime


def _emit_atomic_load(function: FunctionBuilder, slot: int) -> str:
    address = function.emit_address("%memory", slot)
    return function.emit_instruction(f"load atomic i64, ptr {address} acquire, align 8")


def _emit_atomic_store(function: FunctionBuilder, slot: int, value: Integer) -> None:
    address = function.emit_address("%memory", slot)
    function.emit_void_instruction(f"store atomic i64 {value}, ptr {address} release, align 8")


def _emit_work_step_body(function: FunctionBuilder) -> str:
    """Run one shard, or yield if none is pending. The result is the pending count, or −1 after a stop."""
    pending_count = _emit_atomic_load(function, _PENDING_COUNT_SLOT)
    with function.emit_if(function.emit_integer_op("icmp sgt", pending_count, 0)):
        shard_index = function.emit_integer_op("sub", pending_count, 1)
        pending_address = function.emit_address("%memory", _PENDING_COUNT_SLOT)
        exchange = function.emit_instruction(
            f"cmpxchg ptr {pending_address}, i64 {pending_count}, i64 {shard_index} acq_rel acquire"
        )
        with function.emit_if(function.emit_instruction(f"extractvalue {{ i64, i1 }} {exchange}, 1")):
            with function.emit_if(function.emit_not(interrupts.emit_is_interrupted(function))):
                job = function.emit_load("%memory", _JOB_SLOT, "ptr")
                function.emit_void_instruction(f"call void {job}(ptr %memory, i64 {shard_index})")
            done_address = function.emit_address("%memory", _DONE_COUNT_SLOT)
            function.emit_instruction(f"atomicrmw add ptr {done_address}, i64 1 release")
    with function.emit_if(function.emit_integer_op("icmp eq", pending_count, 0)):
        _emit_thread_yield(function)
    return pending_count


def _emit_work_step(function: FunctionBuilder) -> str:
    callee = function.module.get_or_define_function("work", "ptr %memory", _emit_work_step_body, "i64")
    return function.emit_call(callee, "%memory")


def _emit_worker_body(function: FunctionBuilder) -> str:
    with function.emit_loop(UNBOUNDED_TRIP_COUNT) as loop:
        loop.exit_condition = function.emit_integer_op("icmp slt", _emit_work_step(function), 0)
    return "null"


def _emit_start_handler(function: FunctionBuilder, max_threads: str) -> None:
    """If a thread cannot be created, the others run its shards."""
    _emit_atomic_store(function, _PENDING_COUNT_SLOT, 0)
    worker = function.module.get_or_define_function("helper", "ptr %memory", _emit_worker_body, "ptr")
    thread_count = function.emit_integer_min(_emit_atomic_load(function, THREAD_COUNT_SLOT), max_threads)
    worker_count = function.emit_integer_op("sub", thread_count, 1)
    with (
        function.emit_if(function.emit_integer_op("icmp sgt", worker_count, 0)),
        function.emit_loop(worker_count),
    ):
        handle_count = _emit_atomic_load(function, _HANDLE_COUNT_SLOT)
        handle_pointer = function.emit_address(function.emit_address("%memory", _HANDLES_SLOT), handle_count)
        with function.emit_if(_emit_thread_creation(function, worker, handle_pointer)):
            _emit_atomic_store(function, _HANDLE_COUNT_SLOT, function.emit_integer_op("add", handle_count, 1))


def _emit_stop_handler(function: FunctionBuilder) -> None:
    _emit_atomic_store(function, _PENDING_COUNT_SLOT, -1)
    handle_count = _emit_atomic_load(function, _HANDLE_COUNT_SLOT)
    has_workers = function.emit_integer_op("icmp sgt", handle_count, 0)
    with function.emit_if(has_workers), function.emit_loop(handle_count) as loop:
        handles = function.emit_address("%memory", _HANDLES_SLOT)
        _emit_thread_join(function, function.emit_load(handles, loop.index, "i64"))
    _emit_atomic_store(function, _HANDLE_COUNT_SLOT, 0)


def _emit_dispatch_handler(function: FunctionBuilder, shard_count: str) -> None:
    _emit_atomic_store(function, _DONE_COUNT_SLOT, 0)
    _emit_atomic_store(function, _PENDING_COUNT_SLOT, shard_count)
    with function.emit_loop(UNBOUNDED_TRIP_COUNT) as loop:
        _emit_work_step(function)
        interrupts.emit_poll(function)  # also while this thread waits for the workers' last shards
        done_count = _emit_atomic_load(function, _DONE_COUNT_SLOT)
        loop.exit_condition = function.emit_integer_op("icmp eq", done_count, shard_count)


@cache
def _compile_runtime() -> MachineCode:
    """Compile the function that handles the requests of every program."""
    module = ModuleBuilder(get_processor())
    entry = module.add_function("entry", "ptr %memory, i64 %action, i64 %count")
    with entry.emit_if(entry.emit_integer_op("icmp eq", "%action", _START)):
        _emit_start_handler(entry, "%count")
    with entry.emit_if(entry.emit_integer_op("icmp eq", "%action", _DISPATCH)):
        _emit_dispatch_handler(entry, "%count")
    with entry.emit_if(entry.emit_integer_op("icmp eq", "%action", _STOP)):
        _emit_stop_handler(entry)
    for function in module.functions.values():
        function.optimization_level = 0
    return module.compile_entry(entry, ctypes.CFUNCTYPE(None))


# Requests from a kernel


def _emit_request(function: FunctionBuilder, action: int, count: int) -> None:
    runtime = _compile_runtime()
    function.module.referenced_objects.append(runtime)
    function.emit_address_call(runtime.address, "void", f"ptr %memory, i64 {action}, i64 {count}")


def emit_start(function: FunctionBuilder, max_threads: int) -> None:
    """Start the workers. `max_threads` counts the calling thread too."""
    _emit_request(function, _START, min(max_threads, MAX_THREADS))


def emit_stop(function: FunctionBuilder) -> None:
    _emit_request(function, _STOP, 0)


@contextmanager
def emit_join_on_exit(function: FunctionBuilder) -> Iterator[None]:
    """Enclose a call that may return with threads running, as an interrupted one does."""
    _emit_atomic_store(function, _HANDLE_COUNT_SLOT, 0)
    yield
    emit_stop(function)


@contextmanager
def emit_running_pool(function: FunctionBuilder, max_threads: int) -> Iterator[None]:
    """Enclose code that runs between a start and a stop of the pool."""
    emit_start(function, max_threads)
    yield
    emit_stop(function)


def emit_dispatch(function: FunctionBuilder, emit_shard: ShardEmitter, shard_count: int) -> None:
    """Run `shard_count` shards on the pool, which must be running, and wait for them all."""
    module = function.module
    job = module.add_function(f"shard{len(module.functions)}", "ptr %memory, i64 %shard")
    emit_shard(job, "%shard")
    function.emit_store(f"@{job.name}", "%memory", _JOB_SLOT, "ptr")
    _emit_request(function, _DISPATCH, shard_count)
    function.emit_return_if(interrupts.emit_is_interrupted(function))
