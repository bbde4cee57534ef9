"""`format_ir`, and the log of why each compilation happened."""

import logging

import numpy as np
import pytest
from support import needs_llvm

import tinygrad_lite as tg
from tinygrad_lite import nn

pytestmark = needs_llvm


def test_format_ir_shows_the_optimised_program():
    text = tg.jit(lambda x, scale: (x * scale) + (x * scale) * 1.0).format_ir(2.0, scale=3.0)
    assert (text.count(" = mul "), text.count(" = add ")) == (1, 1)  # the products are merged


def test_format_ir_shows_loops_without_running_them():
    endless = tg.jit(lambda x: tg.while_loop(lambda state: state > 0, lambda state: tg.exp(-state), x))
    text = endless.format_ir(1.0)
    assert "= Loop<" in text and "    body(" in text and " = exp " in text


def test_format_ir_shows_a_matrix_product_of_captured_weights():
    model = tg.jit(tg.frozen(nn.MLP(16, [16, 2], seed=0)))
    assert "buffer[" in model.format_ir([0.5] * 16)


def test_format_ir_follows_the_strategy_that_a_call_uses():
    function = tg.jit(lambda x: sum(x))
    assert "Reduce" not in function.format_ir(np.ones(40))
    assert function(np.ones(40)) == 40


@pytest.mark.parametrize(
    "function, argument, message",
    [(lambda x: len(f"{x}"), 1.0, "runs eagerly.*as text"), (abs, tg.Value(1.0), "got a Value")],
)
def test_format_ir_explains_a_call_that_has_no_ir(function, argument, message):
    with pytest.raises(TypeError, match=message):
        tg.jit(function).format_ir(argument)


def test_log_gives_the_reason_for_each_compilation(caplog):
    namespace = {"scale": 2.0}
    function = tg.jit(eval("lambda x: sum(x) * scale", namespace))

    def get_reasons(argument):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "tinygrad_lite.compiler"):
            function(argument)
        return [
            message.rpartition("strategy: ")[2]
            for message in caplog.messages
            if message.startswith("compiling")
        ]

    assert get_reasons([1.0]) == ["first call"]
    assert get_reasons([2.0]) == []
    namespace["scale"] = 3.0
    assert get_reasons([2.0]) == ["global `scale` changed"]
    assert get_reasons(np.ones(40)) == [
        "the arguments have a new structure, shape or type",
        "the previous strategy did not apply",
    ]


def test_log_gives_the_reason_for_compiling_a_fit(caplog):
    with caplog.at_level(logging.DEBUG, "tinygrad_lite.compiler"):
        nn.fit(nn.MLP(1, [2, 1]), [0, 1], [0, 1], epochs=1, compiled=True)
    assert caplog.messages == ["compiling MLP with the symbolic strategy: no earlier trace applies"]
