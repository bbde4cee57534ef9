"""Classify objects for the analysis: which code is interpreted, and which library code is pure."""

import sys
from functools import lru_cache
from numbers import Number
from types import FunctionType, ModuleType

import numpy as np

from ...core.value import Value
from ...introspection.bytecode import get_instructions
from ...introspection.purity import PACKAGE_NAME, get_module_library, is_installed_module, is_pure_module
from ..members import ModuleBase, list_members
from ..plain_data import is_table
from .accesses import Reference

# The methods that write to a container without reading it, and all those that mutate their receiver.
WRITE_ONLY_METHODS = frozenset({"append", "appendleft", "extend", "add", "insert", "update", "clear", "fill"})
MUTATING_METHODS = WRITE_ONLY_METHODS | {
    "pop", "popleft", "popitem", "remove", "discard", "setdefault", "sort", "reverse", "rotate", "put",
    "move_to_end", "fit", "partial_fit", "fit_transform", "backward", "zero_grad", "train", "eval",
}  # fmt: skip
_PURE_LIBRARIES = frozenset({
    PACKAGE_NAME, "builtins", "math", "cmath", "operator", "functools", "itertools", "statistics",
    "collections", "dataclasses", "copy", "bisect", "numpy", "scipy", "pandas", "sklearn",
})  # fmt: skip
_IMPURE_NAMES = frozenset({
    "print", "open", "input", "next", "id", "hash", "setattr", "delattr", "exec", "eval", "globals",
    "breakpoint", "save", "savez", "savetxt", "load", "loadtxt", "read_csv", "to_csv", "tofile", "copyto",
    "now", "today", "rvs", "sample", "random",
})  # fmt: skip


def get_module_name(target: object) -> str:
    """Return the name of the Python module that defines `target` or its class."""
    if isinstance(target, ModuleType):
        return target.__name__
    return str(getattr(target, "__module__", None) or type(target).__module__)


def should_interpret_module(name: str, model_packages: set[str]) -> bool:
    """Whether the Python module `name` is the user's. Installed `model_packages` count as the user's."""
    if is_pure_module(name) or (name in sys.stdlib_module_names and is_installed_module(name)):
        return False
    return name.partition(".")[0] in model_packages or not is_installed_module(name)


def is_pure_library_callable(target: object) -> bool:
    """Whether the library function `target` is assumed to be deterministic and free of side effects."""
    module_name = get_module_name(target)
    receiver_module_name = get_module_name(type(getattr(target, "__self__", None)))
    return (
        get_module_library(module_name) in _PURE_LIBRARIES
        and "random" not in module_name + receiver_module_name
        and is_pure_method_name(getattr(target, "__name__", ""))
    )


def is_pure_method_name(name: str) -> bool:
    return name not in _IMPURE_NAMES and (name == "add" or name not in MUTATING_METHODS)  # np.add is pure


@lru_cache(maxsize=256)
def get_builtin_attribute_names(module_class: type) -> list[str]:
    """Return the attributes that this package's classes assign on an instance of `module_class`."""
    names = [
        instruction.argval
        for base in module_class.__mro__
        if issubclass(base, ModuleBase) and is_pure_module(base.__module__)
        for method in vars(base).values()
        if isinstance(method, FunctionType)
        for instruction in get_instructions(method.__code__)
        if instruction.opname == "STORE_ATTR"
    ]
    return list(dict.fromkeys([*names, "_columns", "_target_columns"]))


def is_numeric(target: object) -> bool:
    """Whether `target` is a number, a numeric array, a Value or a module, or a container of those."""
    if isinstance(target, (list, tuple, dict)):
        return all(is_numeric(member) for _, member in list_members(target, follow_functions=False) or ())
    if isinstance(target, np.ndarray) or is_table(target):
        return np.asarray(target).dtype.kind in "biuf"
    return isinstance(target, (Number, Value, ModuleBase))


def is_model_dict(reference: Reference) -> bool:
    return reference.origin == "model" and type(reference.target) is dict


def is_list_of_dicts(reference: Reference) -> bool:
    """Whether `reference` is to a list in the model whose dicts are tracked key by key."""
    elements = reference.target
    return reference.origin == "model" and type(elements) is list and set(map(type, elements)) == {dict}


def is_wrapper(target: object) -> bool:
    """Whether `target` decorates a function, as the results of `lru_cache` and `tg.jit` do."""
    return callable(target) and "__wrapped__" in getattr(target, "__dict__", ())
