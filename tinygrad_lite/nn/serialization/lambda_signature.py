"""Summarise a lambda by its operators, attributes and constants.

Saved models hold these signatures, so the tokens that a function yields must never change.
"""

import re
from collections.abc import Iterator
from itertools import product
from numbers import Number
from types import FunctionType

from ...introspection.bytecode import find_loaded_attributes, get_instructions_recursively

_CONSTANT_OPNAMES = "LOAD_CONST", "LOAD_SMALL_INT"
_NONCOMMUTATIVE_OPERATORS = "-", "/", "**"
# The `omitted_before` that reproduces the signatures that each version of Python stored.
_OMITTED_BEFORE_BY_VERSION = {
    "3.11": ("CALL_KW",),
    "3.12": ("CALL_KW", "RETURN_VALUE"),
    "3.13": ("RETURN_VALUE",),
    "later": (),
}


def compute_signature(
    function: FunctionType, includes_common_constants: bool = True, omitted_before: tuple[str, ...] = ()
) -> list[str]:
    """Return the operators, attributes and constants of `function`, as sorted tokens.

    Format version 2 stored these. Under Python 3.15 it omitted the common constants, such as -1. Under
    older versions it omitted each constant that precedes an instruction named in `omitted_before`.
    """
    tokens = set(find_loaded_attributes(function.__code__))
    instructions = get_instructions_recursively(function.__code__)
    constant_opnames: tuple[str, ...] = _CONSTANT_OPNAMES
    if includes_common_constants:
        constant_opnames += ("LOAD_COMMON_CONSTANT",)
    successors = [*instructions[2:], instructions[0]]
    for predecessor, instruction, successor in zip(instructions, instructions[1:], successors):
        if instruction.opname in constant_opnames:
            if successor.opname not in omitted_before:
                tokens.update(_format_constant(instruction.argval))
        elif instruction.opname == "UNARY_NEGATIVE":
            tokens.add("-")
        elif instruction.opname == "BINARY_OP" and (symbol := instruction.argrepr) != "[]":
            # The right operand distinguishes x - 1 from 1 - x.
            includes_operand = symbol in _NONCOMMUTATIVE_OPERATORS and predecessor.opname in constant_opnames
            tokens.add(f"x{symbol}{predecessor.argval}" if includes_operand else symbol)
    return sorted(tokens)


def matches_saved_signature(function: FunctionType, saved_signature: str) -> bool:
    """Whether some version of Python from 3.11 on could have stored `saved_signature` for `function`."""
    instructions = get_instructions_recursively(function.__code__)
    # Versions lay out branches differently, which changes the instruction before an operator.
    has_branch = any(instruction.opname.startswith("POP_JUMP") for instruction in instructions)

    def normalize_signature(signature: str) -> set[str]:
        if has_branch:
            signature = re.sub(r"(?<!\S)x(-|/|\*\*)\S*", r"\1", signature)
        return set(signature.split())

    option_pairs = product((True, False), _OMITTED_BEFORE_BY_VERSION.values())
    candidates = [" ".join(compute_signature(function, *options)) for options in option_pairs]
    return normalize_signature(saved_signature) in map(normalize_signature, candidates)


def _format_constant(constant: object) -> Iterator[str]:
    """Yield a token for each string and number in `constant`."""
    if isinstance(constant, slice):
        constant = constant.start, constant.stop, constant.step
    if isinstance(constant, tuple):
        for element in constant:
            yield from _format_constant(element)
    elif isinstance(constant, (str, Number)) and not isinstance(constant, bool):
        yield str(constant)
