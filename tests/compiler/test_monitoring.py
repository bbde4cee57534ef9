"""Tracing coexists with debuggers, profilers, coverage tools and traces in other threads."""

import cProfile
import io
import pdb
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from support import needs_llvm

import tinygrad_lite as tg

pytestmark = needs_llvm
EVENTS = sys.monitoring.events


@contextmanager
def install_tool(event, callback):
    tool_id = next(tool_id for tool_id in range(6) if sys.monitoring.get_tool(tool_id) is None)
    sys.monitoring.use_tool_id(tool_id, "test")
    sys.monitoring.register_callback(tool_id, event, callback)
    sys.monitoring.set_events(tool_id, event)
    try:
        yield
    finally:
        sys.monitoring.free_tool_id(tool_id)


def trigger_event():
    pass


def run_in_hook(set_hook, action):
    def on_event(frame, event, argument):
        if event == "call":
            action()

    set_hook(on_event)
    try:
        trigger_event()
        assert on_event in (sys.gettrace(), sys.getprofile())
    finally:
        set_hook(None)


def run_in_monitoring_callback(action):
    started_functions = []

    def on_start(code, offset):
        started_functions.append(code.co_name)
        if code is trigger_event.__code__:
            action()

    with install_tool(EVENTS.PY_START, on_start):
        trigger_event()
        trigger_event()
    assert started_functions.count("trigger_event") == 2 and "scale_input" not in started_functions


def run_at_pdb_prompt(backend, action):
    output = io.StringIO()
    commands = io.StringIO("action()\ncontinue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=output, nosigint=True, readrc=False, backend=backend)
    debugger.set_trace()
    assert output.getvalue().count("(Pdb)") == 2 and "***" not in output.getvalue()


CALLBACK_RUNNERS = {
    "settrace": lambda action: run_in_hook(sys.settrace, action),
    "setprofile": lambda action: run_in_hook(sys.setprofile, action),
    "monitoring": run_in_monitoring_callback,
    "pdb-settrace": lambda action: run_at_pdb_prompt("settrace", action),
    "pdb-monitoring": lambda action: run_at_pdb_prompt("monitoring", action),
}


@pytest.mark.parametrize("runner_name", CALLBACK_RUNNERS)
def test_function_compiled_inside_a_callback_is_guarded(runner_name):
    namespace, results = {"gain": 2.0}, []
    exec("def scale_input(x): return gain * x", namespace)
    compiled = tg.jit(namespace["scale_input"])
    CALLBACK_RUNNERS[runner_name](lambda: results.append(compiled(1.0)))
    namespace["gain"] = 5.0
    assert (results[0], compiled(1.0)) == (2, 5)


@pytest.mark.parametrize("runner_name", CALLBACK_RUNNERS)
def test_clock_is_rejected_inside_a_callback(runner_name):
    errors = []

    def compile_function():
        with pytest.raises(tg.TraceError, match="`time`") as error:
            tg.jit(lambda x: x * (time.time() > 0))(1.0)
        errors.append(error)

    CALLBACK_RUNNERS[runner_name](compile_function)
    assert errors


def test_profiler_and_coverage_tool_see_the_traced_function():
    config, covered_code = types.SimpleNamespace(gain=2.0), set()

    def scale_input(x):
        return config.gain * x

    def on_line(code, line):
        covered_code.add(code)
        return sys.monitoring.DISABLE

    compiled = tg.jit(tg.grad(scale_input))
    with cProfile.Profile() as profile, install_tool(EVENTS.LINE, on_line):
        assert compiled(1.0) == 2
    config.gain = 5.0
    assert compiled(1.0) == 5
    assert scale_input.__code__ in covered_code
    assert any(entry.code is scale_input.__code__ for entry in profile.getstats())


def test_events_are_disabled_after_a_failed_trace():
    with pytest.raises(tg.TraceError):
        tg.jit(lambda x: x * time.time())(1.0)
    [tool_id] = [tool_id for tool_id in range(6) if sys.monitoring.get_tool(tool_id) == "tinygrad_lite"]
    assert sys.monitoring.get_events(tool_id) == EVENTS.NO_EVENTS


def test_trace_stays_monitored_after_an_overlapping_trace_ends():
    lock, namespace = threading.Lock(), {"gain": 2.0}
    read_gain = eval("lambda: gain", namespace)

    def scale_input(x):
        with lock:
            return x * read_gain()

    compiled = tg.jit(scale_input)
    with ThreadPoolExecutor(1) as pool:
        with lock:
            future = pool.submit(compiled, 1.0)
            while not future.done() and all(
                frame.f_code is not scale_input.__code__ for frame in sys._current_frames().values()
            ):
                time.sleep(0.001)
            assert tg.jit(lambda x: x + 1)(1.0) == 2
            assert time.time() > 0  # the other thread's trace does not reject this call
        assert future.result() == 2
    namespace["gain"] = 5.0
    assert compiled(1.0) == 5
