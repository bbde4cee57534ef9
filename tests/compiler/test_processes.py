"""Compilation during Ctrl-C and fork, and the lifetime of machine code."""

import gc
import os
import subprocess
import sys

import pytest
from support import needs_llvm

import tinygrad_lite as tg

pytestmark = needs_llvm


def run_in_subprocess(script):
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True, timeout=100)


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
def test_ctrl_c_at_any_line_inside_llvmlite_only_raises_keyboard_interrupt():
    run_in_subprocess("""
import signal, sys, threading, time
import tinygrad_lite as tg

def send_interrupt(frame, event, _):
    global line_count
    if "llvmlite" not in frame.f_code.co_filename:
        return None
    line_count += 1
    if line_count == interrupt_line:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.002)
    return send_interrupt

tg.jit(tg.sin)(1.0)
interrupt_count = 0
for interrupt_line in range(1, 900, 7):
    line_count = 0
    sys.settrace(send_interrupt), threading.settrace(send_interrupt)
    try:
        tg.jit(lambda x: x * interrupt_line)(1.0)
    except KeyboardInterrupt:
        interrupt_count += 1
    sys.settrace(None), threading.settrace(None)
    assert tg.jit(lambda x: x + interrupt_line)(1.0) == 1 + interrupt_line
assert interrupt_count > 50
""")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_a_thread_compiles_can_compile():
    run_in_subprocess("""
import gc, itertools, os, signal, threading, time
import tinygrad_lite as tg

def compile_until_stopped():
    for k in itertools.takewhile(lambda _: not should_stop, itertools.count()):
        tg.jit(tg.grad(lambda x: sum(tg.sin(x * (n + k)) for n in range(100))))(1.0)

should_stop = False
tg.jit(tg.sin)(1.0)
threading.Thread(target=compile_until_stopped).start()
exit_statuses = []
for k in range(12):
    time.sleep(0.003 * k)
    if (child_pid := os.fork()) == 0:
        signal.alarm(5)
        os._exit(tg.jit(lambda x: 3 * x)(2.0) != 6 or not gc.isenabled())
    exit_statuses.append(os.waitpid(child_pid, 0)[1])
should_stop = True
assert not any(exit_statuses)
""")


def test_machine_code_is_freed_after_its_function_is_collected():
    from llvmlite.binding import ExecutionEngine

    def count_engines_after_compiling(function_count):
        for k in range(function_count):
            tg.jit(lambda x, k=k: x + k)(1.0)
            gc.collect()
        return sum(type(instance) is ExecutionEngine for instance in gc.get_objects())

    assert count_engines_after_compiling(10) == count_engines_after_compiling(14)
