"""A failed trace undoes the traced function's changes, and none made by another thread."""

import collections
import random
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from support import needs_llvm

import tinygrad_lite as tg

pytestmark = needs_llvm


def fail_trace_during_write(function, write_state):
    """Trace `function`, run `write_state` in another thread during the trace, and then fail the trace."""
    has_read, has_written = threading.Lock(), threading.Lock()
    has_read.acquire()
    has_written.acquire()

    def run_writer():
        has_read.acquire(timeout=30)
        write_state()
        has_written.release()

    def traced_function(x):
        function(x)
        has_read.release()
        has_written.acquire(timeout=30)
        return x if x > 0 else -x

    thread = threading.Thread(target=run_writer)
    thread.start()
    with pytest.raises(tg.TraceError, match="`if`"):
        tg.jit(traced_function)(1.0)
    thread.join()


def test_concurrent_appends_are_kept():
    samples, expected_samples = [0], [0]
    is_done = threading.Event()

    def append_samples():
        while not is_done.wait(0.0005):
            expected_samples.append(len(expected_samples))
            samples.append(expected_samples[-1])

    def scale_input(x):
        time.sleep(0.01)
        return x * len(samples)

    thread = threading.Thread(target=append_samples)
    thread.start()
    try:
        for _ in range(5):
            with suppress(tg.TraceError):
                tg.jit(scale_input)(1.0)
    finally:
        is_done.set()
        thread.join()
    assert samples == expected_samples


class SlottedCounter:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0


@pytest.mark.parametrize(
    ("initial_state", "read_expression", "write_statement"),
    [
        ([], "len(state)", "state.append(1)"),
        ([0], "state[0]", "alias = state; alias[0] = 1"),
        (collections.deque(), "len(state)", "state.appendleft(1)"),
        (set(), "len(state)", "state.add(1)"),
        ({}, "len(state)", "state['key'] = 1"),
        (collections.UserDict(), "len(state)", "state['key'] = 1"),
        (np.zeros(1), "state[0]", "alias = state; alias += 1"),
        (pd.Series([0.0]), "state.sum()", "state.iloc[0] = 1"),
        (types.SimpleNamespace(count=0), "state.count", "state.count += 1"),
        (types.SimpleNamespace(), "getattr(state, 'count', 0)", "setattr(state, 'count', 1)"),
        (type("Config", (), {"count": 0}), "state.count", "state.count = 1"),
        (SlottedCounter(), "state.count", "state.count = 1"),
        (0, "state", "global state; state = 1"),
    ],
)
def test_change_by_another_thread_is_kept(initial_state, read_expression, write_statement):
    namespace = {"state": initial_state}
    exec(
        f"def read_state(x):\n result = [0]\n result[0] = {read_expression}\n return result[0]\n"
        f"def write_state(): {write_statement}",
        namespace,
    )
    fail_trace_during_write(namespace["read_state"], namespace["write_state"])
    assert namespace["read_state"](None) == 1


def test_generator_is_not_rewound_past_another_threads_draw():
    generator, reference_generator = random.Random(0), random.Random(0)
    draws = []
    fail_trace_during_write(lambda x: generator, lambda: draws.append(generator.random()))
    assert [*draws, generator.random()] == [reference_generator.random(), reference_generator.random()]


def test_changes_by_the_trace_are_undone_while_another_thread_writes():
    samples, log, table = [], [], {}
    stats = types.SimpleNamespace(call_count=0)
    generator = np.random.default_rng(0)
    global_states = random.getstate(), repr(np.random.get_state())

    def function(x):
        log.append(len(samples))
        table["last"] = generator.random() + random.random() + np.random.rand()
        stats.call_count += 1

    fail_trace_during_write(function, lambda: samples.append(1))
    assert (samples, log, table, stats.call_count) == ([1], [], {}, 0)
    assert generator.random() == np.random.default_rng(0).random()
    assert (random.getstate(), repr(np.random.get_state())) == global_states


def test_tracers_are_removed_from_containers_that_both_threads_write():
    log, table = [0.0], {"last": 0.0}

    def function(x):
        log[0] = table["last"] = table["new"] = x
        log.append(("traced", x))
        log.append(x * np.ones(40))

    def write_state():
        log.append("other")
        table["other"] = 1

    fail_trace_during_write(function, write_state)
    assert (log, table) == ([0.0, "other"], {"last": 0.0, "other": 1})


def test_change_by_a_thread_without_user_code_is_kept():
    samples, log, settings = [], [], {}
    has_read, has_written = threading.Lock(), threading.Lock()
    has_read.acquire()
    has_written.acquire()

    def function(x):
        log.append(len(samples) + len(settings))
        has_read.release()
        has_written.acquire(timeout=30)
        return float(x)

    with ThreadPoolExecutor(1) as pool, pytest.raises(tg.TraceError):
        pool.submit(has_read.acquire, timeout=30)
        pool.submit(samples.append, 1)
        pool.submit(collections.ChainMap(settings).__setitem__, "key", 1)
        pool.submit(has_written.release)
        tg.jit(function)(1.0)
    assert (samples, log, settings) == ([1], [], {"key": 1})


def test_idle_library_thread_does_not_prevent_rollback():
    counts, is_done = [0], threading.Event()

    def function(x):
        alias = counts
        alias[0] += 1
        return x

    thread = threading.Thread(target=is_done.wait)
    thread.start()
    while sys._current_frames()[thread.ident].f_code is not threading.Condition.wait.__code__:
        time.sleep(0.001)
    try:
        with pytest.raises(tg.TraceError, match="this changes `counts`"):
            tg.jit(function)(1.0)
    finally:
        is_done.set()
        thread.join()
    assert counts == [0]
