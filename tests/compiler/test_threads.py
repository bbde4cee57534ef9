"""The threads that compiling and compiled code start."""

import ctypes
import functools
import itertools
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from support import needs_llvm

import tinygrad_lite as tg
from tinygrad_lite.compiler.codegen import thread_pool

pytestmark = needs_llvm


@pytest.mark.parametrize("failing_attempts", [(), (1,), (1, 2, 3)])
def test_windows_threads_are_joined_and_closed(failing_attempts, monkeypatch):
    """kernel32 is simulated with Python threads, so this runs on every platform."""
    pointer, dword = ctypes.c_void_p, ctypes.c_uint32
    threads, events, attempts = {}, [], itertools.count(1)

    def create_thread(_attributes, _stack_size, start, argument, _flags, _thread_id):
        if (handle := next(attempts)) in failing_attempts:
            return None
        threads[handle] = threading.Thread(target=ctypes.CFUNCTYPE(dword, pointer)(start), args=[argument])
        threads[handle].start()
        return handle

    def wait_for_thread(handle, timeout):
        threads[handle].join()
        events.append(("wait", handle, timeout))
        return 0

    def close_handle(handle):
        events.append(("close", handle))
        return 1

    kernel32 = SimpleNamespace(
        CreateThread=ctypes.CFUNCTYPE(pointer, pointer, ctypes.c_size_t, pointer, pointer, dword, pointer)(
            create_thread
        ),
        WaitForSingleObject=ctypes.CFUNCTYPE(dword, pointer, dword)(wait_for_thread),
        CloseHandle=ctypes.CFUNCTYPE(ctypes.c_int, pointer)(close_handle),
        SwitchToThread=ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0),
    )
    x = np.linspace(0, 1, 1_000_000)
    expected = tg.jit(lambda x: np.sum(np.sin(x)))(x)
    monkeypatch.setattr(thread_pool, "_IS_WINDOWS", True)
    monkeypatch.setattr(thread_pool, "_load_kernel32", lambda: kernel32)
    monkeypatch.setattr(
        thread_pool, "_compile_runtime", functools.cache(thread_pool._compile_runtime.__wrapped__)
    )
    monkeypatch.setattr(thread_pool, "get_thread_count", lambda: 4)

    assert tg.jit(lambda x: np.sum(np.sin(x)))(x) == expected
    handles = [handle for handle in (1, 2, 3) if handle not in failing_attempts]
    assert list(threads) == handles
    assert events == [
        event for handle in handles for event in (("wait", handle, 0xFFFFFFFF), ("close", handle))
    ]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_after_compiling_does_not_warn():
    script = """
import os
import tinygrad_lite as tg

for k in range(40):
    tg.jit(lambda x: x * k)(1.0)
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
"""
    command = [sys.executable, "-W", "always", "-c", script]
    assert subprocess.run(command, capture_output=True, text=True, timeout=100, check=True).stderr == ""
