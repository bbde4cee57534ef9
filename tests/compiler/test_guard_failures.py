"""`Guards.describe_failure` names the state that has changed since a trace."""

import types

import pytest

from tinygrad_lite.compiler.guards.builder import GuardBuilder
from tinygrad_lite.compiler.guards.guard import Guards

SOURCE = """
def create_function(offset):
    return lambda x, unit=1.0: gain * config.rate * weights[0] * x * unit + offset

function = create_function(0.0)
"""


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("gain = 3.0", "global `gain` changed"),
        ("config.rate = 3.0", "attribute `rate` changed"),
        ("config.weights = None", "the attribute names of `config` changed"),
        ("weights.append(3.0)", "the contents of `weights` changed"),
        ("function.__closure__[0].cell_contents = 3.0", "closure variable `offset` changed"),
        ("del function.__closure__[0].cell_contents", "closure variable `offset` changed"),
        ("function.__defaults__ = (3.0,)", "the code or defaults of function `<lambda>` changed"),
        ("gain = float('2'); config.unread = 3.0", None),
    ],
)
def test_failure_is_described_by_its_source(statement, expected):
    namespace = {"gain": 2.0, "config": types.SimpleNamespace(rate=2.0), "weights": [2.0]}
    exec(SOURCE, namespace)
    code = namespace["function"].__code__
    builder = GuardBuilder(reject_object=pytest.fail, is_active_tracer=bool, method_owner=None)
    builder.add_root("function", namespace["function"])
    builder.add_executed_code(code)
    builder.add_attribute_names(code.co_names)
    for name in ("gain", "config", "weights"):
        builder.add_global(namespace, name)
    builder.finalize_guards()
    guards = Guards(builder.guards)
    assert guards.describe_failure() is None
    exec(statement, namespace)
    assert (guards.describe_failure(), guards.check_all()) == (expected, expected is None)
