"""Walk the objects that a model holds, to find its Values, its modules and the path of each."""

from collections.abc import Callable, Hashable, Iterable
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from ..core.value import Value
from ..introspection.bytecode import find_loaded_attributes
from ..introspection.purity import is_pure_module
from .members import Members
from .members import ModuleBase as ModuleBase
from .members import list_members as list_members
from .plain_data import ATOMIC_TYPES, is_plain_data

_VALUE_TYPE_SET = frozenset({Value})


class UntrainableError(TypeError):
    """A model holds a computed Value where it needs a parameter."""


class ModelEntry(NamedTuple):
    """The member `value` of `owner`. `path` holds the keys that lead to it from the model."""

    path: tuple[Any, ...]
    owner: Any
    value: Any

    @property
    def key(self) -> str:
        return ".".join(map(str, self.path))


def is_parameter(value: object) -> bool:
    """Whether `value` is a leaf Value, other than an input or a target that a forward pass created."""
    if not isinstance(value, Value) or value.op is not None:
        return False
    return (role := value.role) is None or role.kind in ("weight", "bias")


def list_entries(
    model: object,
    get_members: Callable[[object, bool], Members | None] = list_members,
    follow_functions: bool = True,
) -> list[ModelEntry]:
    """Return `model` and the objects that `get_members(owner, follow_functions)` reaches, depth first.

    Plain data is one entry, without its elements. A Value, plain data or a callable has an entry for each
    reference to it, and any other object only for the first.
    """
    entries = [ModelEntry((), None, model)]
    visited_ids = {id(model)}

    def visit_members(path: tuple[Hashable, ...], owner: object) -> None:
        for key, member in get_members(owner, follow_functions) or ():
            is_leaf = type(member) is Value or is_plain_data(member)
            if is_leaf or callable(member) or id(member) not in visited_ids:
                entries.append(ModelEntry((*path, key), owner, member))
            if not is_leaf and id(member) not in visited_ids:
                visited_ids.add(id(member))
                visit_members((*path, key), member)

    visit_members((), model)
    return entries


def find_values_and_modules(
    model: object, get_parameters: Callable[[Any], Iterable[Value] | None], follow_functions: bool = False
) -> tuple[dict[Value, None], list[Any]]:
    """Return the Values in `model`, as an ordered set, and its modules, starting with `model` itself.

    If `get_parameters(submodule)` is not None, it replaces the traversal of that submodule.
    """
    values: dict[Value, None] = {}
    modules = [model]
    values_in_sets: list[Value] = []
    visited_ids = {id(model)}

    def visit_members(owner: object) -> None:
        if type(owner) is list and _VALUE_TYPE_SET.issuperset(map(type, owner)):  # fast path for weights
            values.update(dict.fromkeys(owner))
            return
        for _, member in list_members(owner, follow_functions) or ():
            if isinstance(member, Value):
                if isinstance(owner, (set, frozenset)):
                    values_in_sets.append(member)
                else:
                    values.setdefault(member)
            elif type(member) not in ATOMIC_TYPES and id(member) not in visited_ids:
                visited_ids.add(id(member))
                if isinstance(member, ModuleBase):
                    modules.append(member)
                    if (parameters := get_parameters(member)) is not None:
                        values.update(dict.fromkeys(parameters))
                        continue
                visit_members(member)

    visit_members(model)
    if any(value.op is None and value not in values for value in values_in_sets):
        raise TypeError(f"{type(model).__name__} stores a parameter in a set, which has no order; use a list")
    return values, modules


def may_read_gradients(callback: object) -> bool:
    """Whether `callback`, or a user function that it reaches, uses the attribute `grad` or `backward`."""
    worklist = [callback]
    visited_ids: set[int] = set()
    for function in worklist:
        if id(function) in visited_ids or isinstance(function, ModuleBase) or not callable(function):
            continue
        visited_ids.add(id(function))
        if (
            isinstance(function, FunctionType)
            and not is_pure_module(function.__module__)
            and not {"grad", "backward"}.isdisjoint(find_loaded_attributes(function.__code__))
        ):
            return True
        worklist += [member for _, member in list_members(function, follow_functions=True) or ()]
        if isinstance(function, MethodType):
            worklist.append(function.__func__)
    return False
