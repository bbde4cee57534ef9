"""Scan bytecode for the names that a code object reads and writes."""

import dis
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType
from typing import Any

_MAX_NAME_STRING_LENGTH = 100  # a string constant of this length or more is assumed to hold no attribute name


@dataclass
class ReferencedNames:
    """The names that one code object may look up, and the constructs in it that affect tracing."""

    global_names: set[str] = field(default_factory=set)
    attribute_names: set[str] = field(default_factory=set)
    imports: set[tuple[str, int]] = field(default_factory=set)  # (module name, level of a relative import)
    module_keys: set[str | None] = field(default_factory=set)  # "a" in `sys.modules["a"]`; None is `__name__`
    line_numbers: dict[str, int] = field(default_factory=dict)  # of each name's first store, or else load
    computes_module_keys: bool = False  # whether it uses `.modules` other than with one of `module_keys`
    computes_names: bool = False  # whether it may read attributes that `attribute_names` lacks
    catches_errors: bool = False
    compares_identity: bool = False  # other than with a constant such as None
    matches_classes: bool = False  # whether it has a class pattern in a `match` statement


@dataclass
class WrittenNames:
    """The names that occur in the assignment targets of one code object."""

    assigned_names: set[str] = field(default_factory=set)  # a non-local `a` in `a = 1`; `b` in `a.b = 1`
    mutated_names: set[str] = field(default_factory=set)  # `a` and `b` in `a.b[0] = 1`, and in `a.b += 1`
    owner_names: set[str] = field(default_factory=set)  # `a` in `a.b = 1`


@lru_cache(maxsize=256)
def get_instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(dis.get_instructions(code))


@lru_cache(maxsize=256)
def get_instructions_recursively(code: CodeType) -> tuple[dis.Instruction, ...]:
    """Return the instructions of `code`, followed by those of the code objects nested in it.

    Versions of Python differ in whether a comprehension is a separate code object.
    """
    instructions = get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            instructions += get_instructions_recursively(constant)
    return instructions


@lru_cache(maxsize=256)
def get_handler_depths(code: CodeType) -> dict[int, int]:
    """Return the depth of the stack on entry to each exception handler in `code`, by the handler's offset."""
    bytecode: Any = dis.Bytecode(code)  # the type stubs lack `exception_entries`
    return {entry.target: entry.depth + entry.lasti + 1 for entry in bytecode.exception_entries}


def _get_unprefixed_instructions(code: CodeType) -> list[dis.Instruction]:
    """Return the instructions of `code` without their EXTENDED_ARG prefixes."""
    return [instruction for instruction in get_instructions(code) if instruction.opname != "EXTENDED_ARG"]


def get_operand_names(instruction: dis.Instruction) -> list[str]:
    """Return the strings in the operand of `instruction`. A superinstruction has two variable names."""
    operands = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
    return [operand for operand in operands if isinstance(operand, str)]


def get_parameter_names(code: CodeType) -> tuple[str, ...]:
    """Return the positional and keyword-only parameters of `code`, and then its `*args` and `**kwargs`."""
    variadic_count = bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + variadic_count]


@lru_cache(maxsize=256)
def find_operands(code: CodeType, *opnames: str) -> tuple[str, ...]:
    """Return the operand of each instruction with one of `opnames`, in `code` or the code nested in it."""
    instructions = get_instructions_recursively(code)
    return tuple(instruction.argval for instruction in instructions if instruction.opname in opnames)


def find_loaded_attributes(code: CodeType) -> tuple[str, ...]:
    """Return the names of the attributes and methods that `code`, or the code nested in it, loads."""
    return find_operands(code, "LOAD_ATTR")


@lru_cache(maxsize=4096)
def find_referenced_names(code: CodeType) -> ReferencedNames:
    """Scan `code`, without the code nested in it. The result is cached, and must not be modified."""
    names = ReferencedNames(attribute_names={code.co_name, *code.co_names})
    store_line_numbers: dict[str, int] = {}
    instructions = _get_unprefixed_instructions(code)
    for index, instruction in enumerate(instructions):
        opname, operand = instruction.opname, instruction.argval
        if opname == "IMPORT_NAME":
            names.imports.add((operand, instructions[index - 2].argval))
        elif opname.endswith(("_GLOBAL", "_NAME", "_GLOBALS")):
            names.global_names.add(operand)
        elif opname == "LOAD_CONST" and isinstance(operand, str):
            _add_names_in_string(names, operand)
        elif opname == "MATCH_CLASS":
            names.matches_classes = names.computes_names = True
        elif opname == "PUSH_EXC_INFO":
            names.catches_errors = True
        elif opname == "IS_OP":
            names.compares_identity |= not instructions[index - 1].opname.endswith(("_CONST", "_CONSTANT"))
        elif opname.endswith(("_ATTR", "IMPORT_FROM")) and operand == "modules":
            _add_module_lookup(names, instructions[index + 1 : index + 4])
        names.computes_names |= operand == "__dict__"
        line_numbers = store_line_numbers if opname.startswith("STORE") else names.line_numbers
        line_number = (instruction.positions and instruction.positions.lineno) or code.co_firstlineno
        for name in get_operand_names(instruction):
            line_numbers.setdefault(name, line_number)
    names.line_numbers |= store_line_numbers
    names.compares_identity |= "id" in names.global_names or bool({"is_", "is_not"} & names.attribute_names)
    return names


def _add_names_in_string(names: ReferencedNames, text: str) -> None:
    """Add to `names` those that a library may look up when it is passed the string constant `text`."""
    if len(text) < _MAX_NAME_STRING_LENGTH:
        identifiers = re.findall(r"\w+", text)  # for attrgetter or str.format
        names.attribute_names.update(identifiers)
        names.computes_module_keys |= "modules" in identifiers
    names.global_names.update(re.findall(r"@(\w+)", text))  # for pandas' query and eval


def _add_module_lookup(names: ReferencedNames, following: Sequence[dis.Instruction]) -> None:
    """Add to `names` one use of `.modules`, given the three instructions `following` it."""
    match [(instruction.opname, instruction.argval, instruction.argrepr) for instruction in following]:
        case [key_load, ("BINARY_OP", _, "[]"), *_] | [("LOAD_ATTR", "get", _), key_load, ("CALL", 1, _)]:
            opname, key, _ = key_load
            if opname == "LOAD_CONST" and isinstance(key, str):
                names.module_keys.add(key)
                return
            if (opname, key) == ("LOAD_GLOBAL", "__name__"):
                names.module_keys.add(None)
                return
    names.computes_module_keys = True


@lru_cache(maxsize=4096)
def find_boolean_identity_tests(code: CodeType) -> set[str | None]:
    """Return the local variable that each `is True` or `is False` in `code` tests, or None for an expression.

    Tests of globals and attributes are omitted, because those hold settings.
    """
    instructions = _get_unprefixed_instructions(code)
    tested_names: set[str | None] = set()
    for left, right, comparison in zip(instructions, instructions[1:], instructions[2:]):
        if comparison.opname != "IS_OP":
            continue
        if right.argval in ("True_", "False_"):
            tested_names.add(None)
        elif type(right.argval) is bool and not left.opname.startswith(("LOAD_ATTR", "LOAD_GLOBAL")):
            is_local = left.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
            tested_names.add(get_operand_names(left)[-1] if is_local else None)
    return tested_names


@lru_cache(maxsize=4096)
def find_written_names(code: CodeType) -> WrittenNames:
    """Scan the assignments and deletions in `code`. The result is cached, and must not be modified."""
    names = WrittenNames()
    loads_by_position: dict[tuple[int | None, int | None], set[str]] = {}
    for instruction in get_instructions(code):
        action, _, operand_type = instruction.opname.partition("_")
        # In the source, `a`, `a.b`, `a.b[i]` and `a.b[i] += c` all start at the same position.
        positions = instruction.positions or dis.Positions()
        loaded_names = loads_by_position.setdefault((positions.lineno, positions.col_offset), set())
        is_store = action in ("STORE", "DELETE")
        is_in_place_operator = instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("=")
        if action == "LOAD" and operand_type != "CONST":
            loaded_names.update(get_operand_names(instruction))
        elif is_store and operand_type in ("GLOBAL", "DEREF", "ATTR"):
            names.assigned_names.add(instruction.argval)
            names.owner_names |= loaded_names
        elif (is_store and operand_type in ("SUBSCR", "SLICE")) or is_in_place_operator:
            names.mutated_names |= loaded_names
    return names
