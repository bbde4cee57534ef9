"""The rules for calls on references. `AnalysisBase` documents the public methods."""

import copy
import dataclasses
import importlib
import operator
import os
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import Placeholder, partial
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import FunctionType, MethodType

from ...introspection.bytecode import get_instructions, get_operand_names, get_parameter_names
from ...introspection.references import list_references
from ..members import ModuleBase, list_members
from .accesses import LOCAL_CONTAINER, UNKNOWN, Keywords, Reference, References, merge_references
from .base import AnalysisBase
from .classification import (
    get_builtin_attribute_names,
    is_list_of_dicts,
    is_model_dict,
    is_pure_library_callable,
    is_wrapper,
)
from .interpreter import FrameInterpreter, Variables
from .tables import is_tracked_table, read_row_count

type CallKey = tuple[object, ...]  # the id of a function, and its arguments


class CallRules(AnalysisBase):
    """A user function is interpreted. The arguments of a library's function escape."""

    def __init__(self, model: object) -> None:
        super().__init__(model)
        self._call_results: dict[CallKey, References | None] = {}  # None while the call is being interpreted
        self._recursive_calls: set[CallKey] = set()
        self._called_modules: set[Reference] = set()

    def analyse_call(
        self, callees: References, positional: list[References], keywords: Keywords
    ) -> References:
        return merge_references([self._dispatch_call(callee, positional, keywords) for callee in callees])

    def analyse_mapping_call(self, callees: References, mappings: References) -> References:
        for callee in callees:
            if not isinstance(callee.target, FunctionType) or not _ignores_extra_keywords(callee.target):
                self.mark_escaped(mappings)
                continue
            for name in get_parameter_names(callee.target.__code__)[:-1]:
                self.mark_escaped(self.read_item(mappings, (Reference(name, "literal"),)))
        self.mark_escaped(callees)
        return UNKNOWN

    def analyse_module_call(self, module: Reference) -> None:
        if module in self._called_modules:
            return
        self._called_modules.add(module)
        module_class: type = type(module.target)
        for name in get_builtin_attribute_names(module_class):
            if name not in vars(module.target) or name in module.target._UNSAVED_ATTRIBUTES:
                continue
            members = self.read_record_attribute(module, name)
            if type(members[0].target) is list:
                members = self.read_elements(members)
            for member in members:
                if isinstance(member.target, ModuleBase):
                    self.analyse_module_call(member)
                else:
                    self.mark_escaped((member,))
        for name in ("__call__", "forward"):
            self.mark_escaped(self.analyse_call(self.read_attribute((module,), name), [], {}))

    def _dispatch_call(
        self, callee: Reference, positional: list[References], keywords: Keywords
    ) -> References:
        """Analyse a call by the rule for the type of `callee`."""
        if isinstance(callee.target, MethodType):
            receiver = self.follow_edge(callee, "of", callee.target.__self__, f"{callee.name}.of")
            callee = replace(callee, target=callee.target.__func__, receiver=receiver)
        target = callee.target
        arguments = positional if callee.receiver is None else [(callee.receiver,), *positional]
        is_user_function = isinstance(target, FunctionType) and self.is_user_code(target)
        if is_wrapper(target) and (not is_user_function or target.__code__.co_flags & CO_VARARGS):
            if is_user_function:  # a decorator that forwards *args
                self.mark_escaped(self._interpret_function(callee, [], {}))
            return self._dispatch_call(replace(callee, target=target.__wrapped__), positional, keywords)
        if is_user_function:
            return self._interpret_function(callee, arguments, keywords)
        if isinstance(target, partial):
            return self._analyse_partial_call(callee, positional, keywords)
        if isinstance(target, ModuleBase):
            self.analyse_module_call(callee)
            method_name = "__call__" if self.is_user_code(type(target).__call__) else "forward"
            return self.analyse_call(self.read_attribute((callee,), method_name), positional, keywords)
        if self.is_record(target):
            if not isinstance(target, type):
                return self.analyse_call(self.read_attribute((callee,), "__call__"), positional, keywords)
            self.analyse_call(self.read_attribute((callee,), "__init__"), [], {})
        elif arguments and (result := self._analyse_accessor_call(target, arguments)) is not None:
            self.mark_escaped(*keywords.values())
            return result
        return self._analyse_library_call(callee, positional, keywords)

    def _analyse_partial_call(
        self, callee: Reference, positional: list[References], keywords: Keywords
    ) -> References:
        members: Keywords = {}
        for name, member in list_members(callee.target, follow_functions=False) or ():
            members[str(name)] = (self.follow_edge(callee, name, member, f"{callee.name}.{name}"),)
        functions = members.pop("func")
        [argument_tuple] = members.pop("args")
        bound_arguments: list[References] = [(argument,) for argument in self.read_members(argument_tuple)]
        arguments = bound_arguments + positional
        if any(argument is Placeholder for argument in argument_tuple.target):
            self.mark_escaped(*arguments)
            arguments = []
        return self.analyse_call(functions, arguments, members | keywords)

    def _analyse_accessor_call(self, function: object, arguments: list[References]) -> References | None:
        """Return the result of a library `function` that only accesses its first argument, or else None."""
        subjects = arguments[0]
        second_argument = merge_references(arguments[1:2])
        defaults = arguments[2:]
        if function is getattr or function is hasattr:
            return merge_references([self.read_computed_attribute(subjects, second_argument), *defaults])
        if function is dict.get:
            return merge_references([self.read_item(subjects, second_argument or UNKNOWN), *defaults])
        if function is len and all(is_tracked_table(table) and table.view is None for table in subjects):
            return merge_references(read_row_count(self, table) for table in subjects)
        is_copy = function is dict or function is copy.copy or function is copy.deepcopy
        if is_copy and all(map(is_model_dict, subjects)):
            return subjects + LOCAL_CONTAINER
        if function is zip or function is enumerate:
            return self._analyse_zip_call(arguments, is_enumerate=function is enumerate)
        if function is os.getenv:
            return self.read_item((Reference(os.environ, "external", "environ"),), subjects) + second_argument
        if function is vars:
            return tuple(replace(subject, is_namespace=subject.origin != "unknown") for subject in subjects)
        if function is type:
            return self.read_attribute(subjects, "__class__")
        if function is isinstance:
            return UNKNOWN
        if function is importlib.import_module and all(str(name.target) in sys.modules for name in subjects):
            return tuple(Reference(sys.modules[name.target], "external", name.target) for name in subjects)
        self._record_reflective_reads(function, arguments)
        return None

    def _analyse_zip_call(self, arguments: list[References], is_enumerate: bool) -> References | None:
        """Return the result of `zip` or `enumerate` if it iterates over a list of dicts, or else None."""
        iterables = merge_references(arguments)
        if not any(map(is_list_of_dicts, iterables)) or any(
            iterable.origin == "zip" for iterable in iterables
        ):
            return None
        if is_enumerate:
            self.mark_escaped(*arguments[1:])
            return self.intern_tuple((UNKNOWN, arguments[0]), "zip")
        return self.intern_tuple(tuple(arguments), "zip")

    def _record_reflective_reads(self, function: object, arguments: list[References]) -> None:
        """Record the attributes that `function` reads by name, if it is from `operator` or `dataclasses`."""
        if function is operator.attrgetter or function is operator.methodcaller:
            self._read_dotted_names(argument.target for argument in merge_references(arguments))
        elif isinstance(function, (operator.attrgetter, operator.methodcaller)):
            self._read_dotted_names(function.__reduce__()[1])
        elif (
            function is dataclasses.asdict
            or function is dataclasses.astuple
            or function is dataclasses.replace
        ):
            for instance in arguments[0]:
                for name in getattr(instance.target, "__dataclass_fields__", ()):
                    self.mark_escaped(self.read_attribute((instance,), name))

    def _read_dotted_names(self, dotted_names: Iterable[object]) -> None:
        """Record that a library reads each component of `dotted_names` from an object that escapes to it."""
        for attribute_name in ".".join(name for name in dotted_names if isinstance(name, str)).split("."):
            self.read_attribute(UNKNOWN, attribute_name)

    def _analyse_library_call(
        self, callee: Reference, positional: list[References], keywords: Keywords
    ) -> References:
        receiver = callee.receiver
        self.mark_escaped(*positional, *keywords.values())
        self.accesses.is_pure &= "out" not in keywords
        if receiver is not None or isinstance(callee.target, FunctionType):
            self.accesses.is_pure &= is_pure_library_callable(callee.target)
        else:
            self.mark_escaped((callee,))
        if receiver is not None and isinstance(receiver.target, ModuleBase):
            self.analyse_module_call(receiver)
        elif receiver is not None:
            self.mark_escaped((receiver,))
        return UNKNOWN

    def _interpret_function(
        self, callee: Reference, positional: list[References], keywords: Keywords
    ) -> References:
        """Interpret the user function `callee`, once for each distinct set of arguments."""
        call_key = id(callee.target), tuple(positional), tuple(keywords.items())
        if call_key in self._call_results:
            if (result := self._call_results[call_key]) is not None:
                return result
            self._recursive_calls.add(call_key)
            self.accesses.is_pure = False  # it may not terminate
            return UNKNOWN
        self._call_results[call_key] = None
        self.accesses.user_functions.setdefault(id(callee.target), callee)
        variables = self._bind_variables(callee, positional, keywords)
        result = FrameInterpreter(self, callee, callee.target.__code__, variables).interpret_code()
        self._call_results[call_key] = result
        if call_key in self._recursive_calls:
            self.mark_escaped(result)
        return result

    def _bind_variables(
        self, callee: Reference, positional: list[References], keywords: Keywords
    ) -> Variables:
        """Return the parameters and closure variables of `callee` on entry. Variadic arguments escape."""
        function = callee.target
        code = function.__code__
        parameter_names = get_parameter_names(code)
        arguments = dict(zip(parameter_names[: code.co_argcount], positional))
        arguments |= {name: value for name, value in keywords.items() if name in parameter_names}
        self.mark_escaped(*positional[code.co_argcount :])
        self.mark_escaped(*(value for name, value in keywords.items() if name not in parameter_names))

        variables: Variables = defaultdict(dict)
        variables.update({name: dict.fromkeys(arguments.get(name, UNKNOWN)) for name in parameter_names})
        owner = Reference(function, "external")
        for name, value in list_references(function):  # its defaults and closure variables
            if name not in arguments:
                reference = self.follow_edge(owner, name, value, f"{callee.name}.{name}")
                variables[str(name)][reference] = None
        return variables


def _ignores_extra_keywords(function: FunctionType) -> bool:
    """Whether `function` has a `**kwargs` parameter that it never uses."""
    code = function.__code__
    if not code.co_flags & CO_VARKEYWORDS:
        return False
    kwargs_name = get_parameter_names(code)[-1]
    return not any(
        instruction.argval == "locals" or kwargs_name in get_operand_names(instruction)
        for instruction in get_instructions(code)
    )
