"""The op that rounds a float64 to the nearest float32."""

import pickle

import numpy as np
import pytest

from tinygrad_lite.compiler.autodiff.trace import DifferentiableTrace
from tinygrad_lite.compiler.ir.program import Program, round_to_float32
from tinygrad_lite.compiler.ir.structural_ops import BufferInput
from tinygrad_lite.compiler.runtime.executable import Executable

SAMPLES = np.array([0.1, -9999.9, 1e39, -1e39, 1e-40, -1e-50, 2**24 + 1, np.inf, np.nan] * 5)
with np.errstate(over="ignore"):
    EXPECTED = SAMPLES.astype(np.float32).astype(float)


@pytest.mark.filterwarnings("error")
def test_forward_rounds_without_a_warning():
    assert np.array([round_to_float32(x) for x in SAMPLES.tolist()]).tobytes() == EXPECTED.tobytes()


def test_op_pickles_by_name():
    assert pickle.loads(pickle.dumps(round_to_float32)) is round_to_float32


@pytest.mark.parametrize("size", [7, len(SAMPLES)], ids=["scalar code", "vector code"])
def test_compiled_op_rounds_as_numpy_does(size):
    with (trace := DifferentiableTrace()).activate():
        buffer, builder = BufferInput(size), trace.builder
        result = builder.store_elements(size, lambda k: trace.emit(round_to_float32, builder.load(buffer, k)))
    rounded, _ = Executable(Program([buffer], [result, 0.0]))([SAMPLES[:size]], [])
    assert rounded.tobytes() == EXPECTED[:size].tobytes()
