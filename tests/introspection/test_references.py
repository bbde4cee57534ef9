"""`list_references` returns what each built-in type stores."""

import collections
import functools
import types

import numpy as np
import pytest

from tinygrad_lite.introspection.references import get_instance_attributes, list_references, list_referents

TARGET = object()


def create_closure(captured):
    return lambda x, positional=1, *, keyword=2: captured


@pytest.mark.parametrize(
    ("instance", "expected"),
    [
        ([TARGET], {0: TARGET}),
        (collections.deque([TARGET]), {0: TARGET}),
        (frozenset([TARGET]), {0: TARGET}),
        (collections.Counter(key=TARGET), {"key": TARGET}),
        (frozendict(key=TARGET), {"key": TARGET}),
        (types.MappingProxyType({"key": TARGET}), {"mapping": {"key": TARGET}}),
        (np.array([[None, TARGET]]), {0: None, 1: TARGET}),
        (np.zeros(2), {}),
        (functools.partial(max, TARGET, key=id), {"func": max, "args": (TARGET,), "keywords": {"key": id}}),
        (types.MethodType(id, TARGET), {"__func__": id, "__self__": TARGET}),
        (property(id), {"fget": id, "fset": None}),
        (create_closure(TARGET), {"positional": 1, "keyword": 2, "captured": TARGET}),
        (bool, {0: int, "__class__": type}),
        (TARGET, {}),
    ],
)
def test_references_of_builtin_types(instance, expected):
    assert dict(list_references(instance)) == expected


def test_builtin_base_bypasses_overrides():
    class OverridingDict(dict):
        def items(self):
            return [("override", None)]

    mapping = OverridingDict(key=TARGET)
    assert list(list_references(mapping)) == [("override", None)]
    assert list_referents(mapping, dict) == ["key", TARGET]


def test_instance_attributes_include_assigned_slots():
    class Record:
        __slots__ = ("__dict__", "assigned_slot", "empty_slot")

    record = Record()
    record.assigned_slot = 1
    record.dict_attribute = 2
    assert get_instance_attributes(record) == {"assigned_slot": 1, "dict_attribute": 2}
