"""Decide which of an object's references are part of a model, and under which keys.

`introspection.references` lists the references. Saved models hold the keys, so those must never change.
"""

import argparse
import array
import dataclasses
import queue
from collections import ChainMap, UserDict, UserList, UserString, deque
from collections.abc import Iterable, Mapping, MappingView, Sequence, Set
from functools import lru_cache, partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..core.value import Value
from ..introspection import references
from ..introspection.bytecode import find_loaded_attributes, find_operands
from ..introspection.purity import get_module_library, is_installed_module, is_pure_module
from ..transforms.derivatives import Transform
from .plain_data import is_plain_data, is_table

type Members = Iterable[tuple[Any, Any]]  # (key, member) pairs

_BUILTIN_CONTAINERS = list, tuple, deque, set, frozenset, dict
_FLAT_SEQUENCES = array.array, UserString, str, bytes, bytearray, memoryview, range


class ModuleBase:
    """The base class of Module, by which the traversal recognises a module without importing that class."""

    # The attributes that `load` compares, and those that it ignores. It restores any other plain data that
    # `forward` reads.
    _COMPARED_ATTRIBUTES: tuple[str, ...] = ()
    _UNSAVED_ATTRIBUTES: tuple[str, ...] = ()

    def _get_tensor_attributes(self) -> Mapping[str, object]:
        """Return the attributes under the names that PyTorch's `state_dict` would give them."""
        return vars(self)


def list_members(owner: object, follow_functions: bool) -> Members | None:
    """Return the members of `owner`, or None if it is opaque.

    With `follow_functions`, these include the variables of a user's function and the methods that an
    object's forward pass uses.
    """
    basic_members = list_basic_members(owner, follow_functions)
    if type(owner) in _BUILTIN_CONTAINERS:
        return basic_members
    if isinstance(owner, (*_BUILTIN_CONTAINERS, frozendict)):  # a subclass may have attributes too
        return [*references.list_references(owner), *(_list_object_members(owner, follow_functions) or ())]
    if isinstance(owner, (argparse.Namespace, queue.Queue)):
        return basic_members or _get_attributes(owner).items()
    if isinstance(owner, (Mapping, Sequence, Set, MappingView)) and not isinstance(owner, _FLAT_SEQUENCES):
        return _list_collection_members(owner, basic_members)
    return basic_members


def list_basic_members(owner: object, follow_functions: bool) -> Members | None:
    """Return the subset of `list_members` from which files of format versions 1 and 2 were written."""
    if isinstance(owner, _BUILTIN_CONTAINERS):
        return references.list_references(owner)
    if isinstance(owner, np.ndarray) or is_table(owner):
        return references.list_references(owner, np.ndarray)
    if isinstance(owner, partial):
        arguments = dict(references.list_references(owner))
        del arguments["keywords"]  # each keyword argument is a member of its own
        arguments.update(owner.keywords.items())
        return arguments.items()
    if isinstance(owner, MethodType):
        return [("of", owner.__self__)]
    if isinstance(owner, Transform):
        return [("of", owner.__wrapped__)]
    if isinstance(owner, FunctionType):
        is_followed = follow_functions and not is_pure_module(owner.__module__)
        return _get_function_variables(owner).items() if is_followed else ()
    return _list_object_members(owner, follow_functions)


def _list_object_members(instance: object, follow_functions: bool) -> Members | None:
    instance_class: type = type(instance)
    if not _is_traversable_class(instance_class):
        return None
    methods = _find_forward_methods(instance_class) if follow_functions else {}
    return (_get_attributes(instance) | methods).items()


def _list_collection_members(collection: Any, basic_members: Members | None) -> Members:
    """Return the attributes that store the items of `collection` if it has any, and otherwise its items.

    Iterating a custom collection may compute or load its items.
    """
    if type(collection) is ChainMap:  # `.parents` can read the shadowed items
        return [*collection.items(), ("maps", collection.maps)]
    attributes = list(basic_members or _get_attributes(collection).items())
    if type(collection) in (UserDict, UserList, WeakValueDictionary):
        attributes = []
    has_data_attributes = not all(isinstance(value, FunctionType) for _, value in attributes)
    if has_data_attributes or isinstance(collection, ModuleBase):
        return attributes
    items = collection.items() if isinstance(collection, Mapping) else enumerate(collection)
    return [*items, *attributes]


@lru_cache(maxsize=256)
def _is_traversable_class(cls: type) -> bool:
    """Whether the attributes of an instance of `cls` may be part of a model, as a fitted scaler's are."""
    module_name = cls.__module__
    if issubclass(cls, (ModuleBase, SimpleNamespace)) or get_module_library(module_name) in (
        "sklearn",
        "scipy",
    ):
        return True
    is_user_class = not is_pure_module(module_name) and not is_installed_module(module_name)
    is_optimizer = hasattr(cls, "step") and hasattr(cls, "zero_grad")
    return (is_user_class or dataclasses.is_dataclass(cls)) and not issubclass(cls, type) and not is_optimizer


@lru_cache(maxsize=256)
def _get_user_classes(cls: type) -> list[type]:
    """Return the classes in the method resolution order of `cls` that no pure library defines."""
    return [base for base in cls.__mro__ if not is_pure_module(base.__module__)]


def _get_attributes(instance: object) -> dict[str, object]:
    """Return the attributes of `instance`, and then the class attributes that may hold parameters."""
    attributes = references.get_instance_attributes(instance)
    instance_class: type = type(instance)
    for user_class in _get_user_classes(instance_class):
        for name, value in vars(user_class).items():
            may_hold_parameters = isinstance(value, (Value, ModuleBase, list, tuple, dict, np.ndarray))
            if may_hold_parameters and not name.startswith("__") and not is_plain_data(value):
                attributes.setdefault(name, value)
    if isinstance(instance, ModuleBase):
        for name in (*instance._UNSAVED_ATTRIBUTES, "_precomputed_values"):
            attributes.pop(name, None)
    return attributes


@lru_cache(maxsize=256)
def _find_forward_methods(cls: type) -> dict[str, FunctionType]:
    """Return the user's methods that `forward` or `__call__` of `cls` uses, directly or not.

    Each key ends in "()", so it cannot collide with the name of an attribute.
    """
    class_attributes = {
        name: value for base in reversed(_get_user_classes(cls)) for name, value in vars(base).items()
    }
    methods: dict[str, FunctionType] = {}
    pending_names = ["forward", "__call__"]
    for name in pending_names:
        if isinstance(method := class_attributes.get(name), FunctionType) and f"{name}()" not in methods:
            methods[f"{name}()"] = method
            pending_names += find_loaded_attributes(method.__code__)
    return methods


def _get_function_variables(function: FunctionType) -> dict[str, object]:
    """Return the globals, closure variables and positional defaults that `function` reads.

    Python modules and classes are omitted, and so is a variable that it assigns, such as a counter.
    """
    code, namespace = function.__code__, function.__globals__
    variables = {name: namespace[name] for name in find_operands(code, "LOAD_GLOBAL") if name in namespace}
    variables |= references.get_closure_values(function) | references.get_positional_defaults(function)
    assigned_names = find_operands(code, "STORE_GLOBAL", "STORE_DEREF")
    return {
        name: value
        for name, value in variables.items()
        if not isinstance(value, (ModuleType, type)) and name not in assigned_names
    }
