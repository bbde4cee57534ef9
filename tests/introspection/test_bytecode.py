"""The bytecode scan distinguishes constant keys of `sys.modules` from all other uses of it."""

import pytest

from tinygrad_lite.introspection.bytecode import find_referenced_names


@pytest.mark.parametrize(
    "statement",
    [
        "sys.modules[key]",
        "sys.modules['a' if key else 'b']",
        "sys.modules['a' + key]",
        "sys.modules.get(key)",
        "sys.modules.values()",
        "modules = sys.modules",
        "getattr(sys, 'modules')['a']",
        "from sys import modules",
    ],
)
def test_other_use_of_sys_modules_counts_as_a_computed_key(statement):
    namespace = {}
    exec(f"def function(key): {statement}", namespace)
    names = find_referenced_names(namespace["function"].__code__)
    assert names.computes_module_keys and not names.module_keys
