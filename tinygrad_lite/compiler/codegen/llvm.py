"""The only module that uses llvmlite: describe the host processor, and compile LLVM IR to machine code."""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec

lazy from llvmlite import binding

# A ctypes function type, which makes a callable from an address.
type Prototype = Callable[[int], Callable[..., object]]

_llvm_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child would inherit LLVM's locks, held by a thread that it lacks.
    os.register_at_fork(
        before=_llvm_lock.acquire, after_in_parent=_llvm_lock.release, after_in_child=_llvm_lock.release
    )
_unused_engines: list[binding.ExecutionEngine] = []


def _run_in_worker_thread[Result](task: Callable[[], Result]) -> Result:
    """Run `task` where KeyboardInterrupt cannot be raised. When interrupted, llvmlite frees memory twice."""
    future: Future[Result] = Future()

    def run_task() -> None:
        try:
            with _llvm_lock:
                while _unused_engines:
                    _unused_engines.pop().close()
                future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run_task, name="tinygrad_lite compiler", daemon=False)
    thread.start()
    thread.join()  # os.fork warns while another thread is alive
    return future.result()


@dataclass(frozen=True)
class Processor:
    """The target of compilation. `name` and `features` are in LLVM's notation."""

    name: str
    features: str
    lane_count: int  # doubles in a vector register
    register_count: int  # vector registers
    has_fma: bool  # a fused multiply-add instruction


@cache
def _initialize_llvm() -> Processor | None:
    """Return the host processor, or None if the system does not allow JIT compilation."""
    try:
        binding.check_jit_execution()
    except ImportError, OSError:
        return None
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot detect them on every system
        features = binding.FeatureMap()
    if features.get("avx512f"):
        lane_count = 8
    elif features.get("avx"):
        lane_count = 4
    else:
        lane_count = 2
    is_arm64 = binding.get_process_triple().startswith(("aarch64", "arm64"))
    return Processor(
        name=binding.get_host_cpu_name(),
        features=features.flatten(),
        lane_count=lane_count,
        register_count=32 if lane_count == 8 or is_arm64 else 16,
        has_fma=is_arm64 or bool(features.get("fma")),
    )


@cache
def is_available() -> bool:
    """Whether llvmlite is installed, and the system allows it to run generated code."""
    return find_spec("llvmlite") is not None and _run_in_worker_thread(_initialize_llvm) is not None


def get_processor() -> Processor:
    """Return the host processor. `is_available()` must be true."""
    processor = _initialize_llvm() if is_available() else None
    assert processor is not None
    return processor


def get_symbol_address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


@cache
def get_libc_address(name: str) -> int:
    """Return the address of `name` in the C library that Python's `math` uses, so both give the same bits."""
    return get_symbol_address(ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None), name)


def _create_target_machine(processor: Processor, optimization_level: int) -> binding.TargetMachine:
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(processor.name, processor.features, opt=optimization_level, jit=True)


# A machine's first use builds tables, so it is shared. An engine needs a separate one, which it frees.
_get_shared_target_machine = cache(_create_target_machine)


class MachineCode:
    """A compiled function. After this object is collected, the next compilation frees its memory.

    Args:
        sources: Modules of LLVM IR, each with its optimisation level.
        entry_name: The function that `address` and `call` refer to.
        prototype: The ctypes type of that function.
        referenced_objects: Objects whose addresses are in the code, which are kept alive with it.
    """

    def __init__(
        self,
        sources: Iterable[tuple[str, int]],
        entry_name: str,
        prototype: Prototype,
        referenced_objects: list[object],
    ) -> None:
        self._referenced_objects = referenced_objects
        self.address = _run_in_worker_thread(
            partial(self._compile_sources, sources, entry_name, get_processor())
        )
        self.call = prototype(self.address)

    def _compile_sources(
        self, sources: Iterable[tuple[str, int]], entry_name: str, processor: Processor
    ) -> int:
        engine = binding.create_mcjit_compiler(
            binding.parse_assembly(""), _create_target_machine(processor, 0)
        )
        weakref.finalize(self, _unused_engines.append, engine)
        for source, optimization_level in sources:
            with binding.create_context() as context, binding.parse_assembly(source, context) as module:
                machine = _get_shared_target_machine(processor, optimization_level)
                module.triple = machine.triple
                # The data layout also specifies symbol mangling, which differs on macOS.
                module.data_layout = str(machine.target_data)
                object_code = machine.emit_object(module)
            engine.add_object_file(binding.ObjectFileRef.from_data(object_code))
        engine.finalize_object()
        return int(engine.get_function_address(entry_name))
