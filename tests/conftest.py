import dataclasses
import inspect
import logging
import os
import shutil
import signal

import pytest
from hypothesis import settings

from tinygrad_lite.compiler.codegen.llvm import is_available
from tinygrad_lite.compiler.ir import rewrite
from tinygrad_lite.compiler.ir.verifier import verify_program
from tinygrad_lite.compiler.log import EAGER_FALLBACK_MESSAGE, logger

os.environ.setdefault("MPLBACKEND", "agg")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=300)
settings.load_profile("seeded")

rewrite.pass_listeners.append(verify_program)

# A shell starts its background jobs with Ctrl-C ignored, and some tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def eager_fallbacks(request):
    """The calls that `jit` ran eagerly. Any fails a test that does not request this fixture by name.

    Eager code gives the right answer too, so without this check a broken compiler would pass.
    """
    messages = []
    handler = logging.Handler()
    handler.addFilter(lambda record: record.msg == EAGER_FALLBACK_MESSAGE)
    handler.emit = lambda record: messages.append(record.getMessage())
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    yield messages
    logger.removeHandler(handler)
    if is_available() and "eager_fallbacks" not in inspect.signature(request.function).parameters:
        assert not messages, "unexpected fallback to eager code"


@pytest.fixture
def in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(params=[8, 4, 2])
def lanes(request, monkeypatch):
    """LLVM splits or pads vectors of any width, so every processor's layout can be tried on this one."""
    from tinygrad_lite.compiler.codegen import llvm
    from tinygrad_lite.compiler.runtime import cache, executable

    host = dataclasses.replace(
        llvm.get_processor(), lane_count=request.param, register_count=32 if request.param == 8 else 16
    )
    monkeypatch.setattr(executable, "get_processor", lambda: host)
    monkeypatch.setattr(cache, "compiled_programs", {})
    return request.param


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    with playwright.sync_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield driver.chromium.launch(executable_path=program, args=quiet)
