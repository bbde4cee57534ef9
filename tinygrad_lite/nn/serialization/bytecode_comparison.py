"""Compares code by its normalised bytecode, for a forward pass that cannot be run on synthetic inputs."""

import dis
import hashlib
import re
from collections.abc import Iterator
from itertools import zip_longest
from types import CodeType

from ..analysis.accesses import Accesses
from ..analysis.diagnostics import find_diagnostics
from .architecture_signature import create_mismatch_error

# These depend on the layout of the source, or on whether a name was bound by an import.
_IGNORED_OPNAMES = frozenset({"NOP", "RESUME", "NOT_TAKEN", "EXTENDED_ARG", "PUSH_NULL"})
_CONSTANT_OPNAMES = "LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"


def list_operations(accesses: Accesses) -> list[tuple[str, list[str]]]:
    """Return the name and the operations of each user-defined function in `accesses`."""
    code_objects = dict.fromkeys(function.target.__code__ for function in accesses.user_functions.values())
    return [(code.co_name, list(_describe_code(code))) for code in code_objects]


def _describe_code(code: CodeType) -> Iterator[str]:
    """Yield the operations of `code`, independent of local names, docstrings and diagnostic messages."""
    diagnostic_offsets, _ = find_diagnostics(code)
    variable_names = list(code.co_varnames[: code.co_argcount])
    for instruction in dis.get_instructions(code):
        opname, argument = instruction.opname, instruction.argval
        if opname in _IGNORED_OPNAMES or instruction.offset in diagnostic_offsets:
            continue
        if isinstance(argument, CodeType):
            yield from _describe_code(argument)
        elif opname in _CONSTANT_OPNAMES:
            yield _describe_constant(argument)
        elif "_FAST" in opname or "_DEREF" in opname:
            names = argument if isinstance(argument, tuple) else (argument,)
            for action, name in zip(re.findall("LOAD|STORE", opname), names):
                if name not in variable_names:
                    variable_names.append(name)
                yield f"{action.lower()} variable {variable_names.index(name)}"
        elif instruction.opcode in dis.hasname:
            yield str(argument)
        elif opname in ("BINARY_OP", "COMPARE_OP", "IS_OP", "CONTAINS_OP"):
            yield instruction.argrepr
        else:
            yield opname


def _describe_constant(constant: object) -> str:
    """Return the repr of `constant`, with a digest in place of each string, which may be a secret."""
    if isinstance(constant, (tuple, frozenset)):
        elements = list(map(_describe_constant, constant))
        return f"({', '.join(elements if isinstance(constant, tuple) else sorted(elements))})"
    if isinstance(constant, (str, bytes)):
        return f"text with the digest {hashlib.sha256(ascii(constant).encode()).hexdigest()[:12]}"
    return repr(constant)


def check_operations(accesses: Accesses, saved: list[tuple[str, list[str]]]) -> None:
    """Raise ValueError at the first operation that differs from `saved`."""
    function_pairs = zip_longest(saved, list_operations(accesses), fillvalue=("", list[str]()))
    for (saved_name, saved_operations), (name, operations) in function_pairs:
        for expected, actual in zip_longest(saved_operations, operations, fillvalue="no operation"):
            if expected != actual:
                raise create_mismatch_error(
                    f"the code of {name or saved_name} has `{expected}` in the file, and `{actual}` here"
                )


def get_numeric_constants(accesses: Accesses) -> list[float]:
    """Return the numeric literals of the functions in `accesses`, which may be thresholds on the input."""
    constants = (
        instruction.argval
        for function in accesses.user_functions.values()
        for instruction in dis.get_instructions(function.target)
        if instruction.opname in _CONSTANT_OPNAMES and type(instruction.argval) in (int, float)
    )
    return list(dict.fromkeys(constants))
