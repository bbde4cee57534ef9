"""The generated transcendental functions at their corner cases, against the C library."""

import math

import numpy as np
import pytest
from support import assert_close, needs_llvm

import tinygrad_lite as tg
from tinygrad_lite.compiler.codegen import vector_math
from tinygrad_lite.compiler.passes.lowered_ir import VECTOR_MATH_OPS

pytestmark = [needs_llvm, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

VALUE_RANGES = {
    "exp": (0, math.inf),
    "log": (-math.inf, math.inf),
    "log1p": (-math.inf, math.inf),
    "tanh": (-1, 1),
    "sigmoid": (0, 1),
    "sin": (-1, 1),
    "cos": (-1, 1),
    "erfc": (0, 2),
}
MAGNITUDES = [
    *[0, 5e-324, 1e-310, 2.0**-1022, 1e-160, 1e-20, 1e-9, 2.0**-18, 1 - 2.0**-53, 1, 1 + 2.0**-52],
    *[math.pi / 4, math.pi / 2, math.pi, 6, 19, 20, 27, 27.3, 36, 37.1, 38, 50],
    *[709.5, 709.782712893384, 709.7827128933841, 745.13, 745.14, 1e6, 1e22, 1.7e308, math.inf, math.nan],
]
CORNER_CASES = np.array([*MAGNITUDES, *np.negative(MAGNITUDES)])


@pytest.mark.parametrize("name", VALUE_RANGES)
def test_corner_cases_keep_their_sign_range_and_exact_values(name, lanes):
    function, (min_value, max_value) = getattr(tg, name), VALUE_RANGES[name]
    expected = np.array([function(x) for x in CORNER_CASES.tolist()])
    is_not_nan = ~np.isnan(expected)
    is_exact = np.isin(expected, [0, 0.5, 1, -1, 2])
    array_results = tg.jit(lambda x: function(x))(CORNER_CASES)
    loop_results = tg.jit(lambda xs: tg.scan(lambda _, x: (None, function(x)), None, xs)[1])(CORNER_CASES)
    for actual in (array_results, loop_results, tg.jit(function).map(CORNER_CASES)):
        assert_close(actual, expected, rel=1e-12, absolute=1e-323)
        assert np.array_equal(actual[is_exact], expected[is_exact])
        assert np.array_equal(actual == 0, expected == 0)
        assert np.array_equal(np.signbit(actual[is_not_nan]), np.signbit(expected[is_not_nan]))
        assert not np.any((actual < min_value) | (actual > max_value))


def test_every_vector_math_op_has_an_emitter_and_corner_cases():
    assert vector_math.EMITTERS.keys() == VECTOR_MATH_OPS
    assert VALUE_RANGES.keys() == {op.name for op in VECTOR_MATH_OPS}
