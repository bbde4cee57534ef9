"""List the references that an object holds, which are the edges of the object graph.

This module only reads objects. The compiler's guard builder and `nn`'s model traversal each decide which of
the edges to follow.
"""

import gc
from array import array
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache, partial
from operator import itemgetter
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
)
from typing import Any, NamedTuple

import numpy as np

# Each pair is an index, a mapping key or an attribute name, and the object that is stored under it.
type ReferencePairs = Iterable[tuple[Hashable, object]]
# The arguments are the `instance` and `base` of `list_references`.
type ReferenceLister = Callable[[Any, Any], ReferencePairs]

ABSENT = sentinel("ABSENT")  # the value of a missing attribute or key, or of an empty slot or cell
IMMUTABLE_TYPE_FLAG = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which classes written in C have


class Slot(NamedTuple):
    """An attribute that is stored outside the instance dict."""

    name: str
    defining_class: type
    descriptor: MemberDescriptorType


@lru_cache(maxsize=1024)
def get_builtin_base(cls: type) -> type:
    """Return the nearest base of `cls` that is not written in Python, which determines its memory layout."""
    if issubclass(cls, tuple):  # also a struct sequence, such as sys.float_info
        return tuple
    return next(
        base
        for base in cls.__mro__
        if base.__flags__ & IMMUTABLE_TYPE_FLAG or isinstance(vars(base).get("__new__"), BuiltinMethodType)
    )


@lru_cache(maxsize=1024)
def get_slots(cls: type) -> tuple[Slot, ...]:
    """Return the slots of `cls` and of its bases, in method resolution order."""
    return tuple(
        Slot(name, base, attribute)
        for base in cls.__mro__
        for name, attribute in vars(base).items()
        if type(attribute) is MemberDescriptorType
    )


def read_slot(descriptor: MemberDescriptorType, instance: object) -> object:
    """Return the value of the slot `descriptor` in `instance`, or ABSENT."""
    try:
        return descriptor.__get__(instance)
    except AttributeError:
        return ABSENT


def get_instance_attributes(instance: object) -> dict[str, object]:
    """Return a new dict of the attributes in the instance dict and the slots of `instance`."""
    attributes = dict(getattr(instance, "__dict__", {}))
    instance_class: type = type(instance)
    for slot in get_slots(instance_class):
        if not slot.name.startswith("__") and hasattr(instance, slot.name):
            attributes.setdefault(slot.name, getattr(instance, slot.name))
    return attributes


def get_closure_cells(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or ()))


def read_cell(cell: CellType) -> object:
    """Return the contents of `cell`, or ABSENT if its variable is unassigned."""
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def get_closure_values(function: FunctionType) -> dict[str, object]:
    """Return the assigned closure variables of `function`, by name."""
    cells = get_closure_cells(function)
    return {name: value for name, cell in cells.items() if (value := read_cell(cell)) is not ABSENT}


def get_positional_defaults(function: FunctionType) -> dict[str, object]:
    """Return the defaults of the positional parameters of `function`, by name, last parameter first."""
    code = function.__code__
    return dict(zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ())))


def get_proxied_mapping(proxy: Mapping[Hashable, object]) -> object:
    """Return the mapping behind the MappingProxyType `proxy`, which only the garbage collector exposes."""
    [mapping] = gc.get_referents(proxy)
    return mapping


def _list_elements(collection: Iterable[object], base: type[Iterable[object]] | None) -> ReferencePairs:
    return enumerate(base.__iter__(collection) if base else collection)


def _list_items(
    mapping: Mapping[Hashable, object], base: type[Mapping[Hashable, object]] | None
) -> ReferencePairs:
    return base.items(mapping) if base else mapping.items()


def _list_array_objects(array_like: object, _: type | None) -> ReferencePairs:
    elements = np.asarray(array_like)
    return enumerate(elements.flat) if elements.dtype == object else ()


def _list_function_variables(function: FunctionType, _: type | None) -> ReferencePairs:
    keyword_defaults = function.__kwdefaults__ or {}
    return (get_positional_defaults(function) | keyword_defaults | get_closure_values(function)).items()


def _list_bases_and_metaclass(cls: type, _: type | None) -> ReferencePairs:
    return [*enumerate(cls.__bases__), ("__class__", type(cls))]


def _make_attribute_lister(*names: str) -> ReferenceLister:
    return lambda instance, _: [(name, getattr(instance, name)) for name in names]


_COLLECTION_TYPES = list, tuple, deque, set, frozenset, array, bytearray
_DICT_TYPES = dict, OrderedDict, defaultdict, frozendict
_LISTERS: dict[type, ReferenceLister] = {
    **dict.fromkeys(_COLLECTION_TYPES, _list_elements),
    **dict.fromkeys(_DICT_TYPES, _list_items),
    **dict.fromkeys([np.ndarray, np.void], _list_array_objects),
    **dict.fromkeys([BuiltinMethodType, MethodWrapperType], _make_attribute_lister("__self__")),
    **dict.fromkeys([staticmethod, classmethod], _make_attribute_lister("__func__")),
    MappingProxyType: lambda proxy, _: [("mapping", get_proxied_mapping(proxy))],
    MethodType: _make_attribute_lister("__func__", "__self__"),
    property: _make_attribute_lister("fget", "fset"),
    partial: _make_attribute_lister("func", "args", "keywords"),
    FunctionType: _list_function_variables,
    type: _list_bases_and_metaclass,
}


@lru_cache(maxsize=1024)
def _find_lister(cls: type) -> ReferenceLister:
    return next((_LISTERS[base] for base in cls.__mro__ if base in _LISTERS), _make_attribute_lister())


def list_references(instance: object, base: type | None = None) -> ReferencePairs:
    """Return the references that the built-in type of `instance` stores, such as the elements of a list.

    With `base`, a built-in base of `instance`, that class's methods are used, so no override in a subclass
    runs. The instance dict and the slots are not included: see `get_instance_attributes`.
    """
    cls = base or instance.__class__
    return (_LISTERS.get(cls) or _find_lister(cls))(instance, base)


def list_referents(instance: object, base: Any) -> list[object]:
    """Return the objects in `list_references(instance, base)`, preceded by the keys if `base` is a dict."""
    # Each loop runs in C, so another thread cannot resize a container during it.
    if base in _COLLECTION_TYPES:  # a fast path that creates no indices
        return list(base.__iter__(instance))
    keys = list(map(itemgetter(0), list_references(instance, base))) if base in _DICT_TYPES else []
    return keys + list(map(itemgetter(1), list_references(instance, base)))
