"""Find the statements that only print, log or raise a message, whose operands cannot affect a prediction."""

from collections.abc import Iterator
from dis import Instruction
from functools import lru_cache
from types import CodeType

from ...introspection.bytecode import get_instructions

_LOGGING_METHODS = frozenset({"debug", "info", "warning", "warn", "error", "exception", "critical"})
_FORMATTING_FUNCTIONS = frozenset({"len", "type", "str", "repr", "round", "float", "int", "format"})
_TERMINATOR_PREFIXES = "POP_", "STORE_", "RAISE_", "RETURN_", "JUMP_", "NOT_TAKEN", "RESUME", "NOP", "END_"


@lru_cache(maxsize=256)
def find_diagnostics(code: CodeType) -> tuple[frozenset[int], frozenset[int]]:
    """Return the instruction offsets of the diagnostic statements in `code`, and those of their arguments."""
    statement_offsets: set[int] = set()
    argument_offsets: set[int] = set()
    for statement in _split_statements(code):
        if arguments := _get_message_arguments(statement):
            statement_offsets.update(instruction.offset for instruction in statement)
            argument_offsets.update(instruction.offset for instruction in arguments)
    return frozenset(statement_offsets), frozenset(argument_offsets)


def _split_statements(code: CodeType) -> Iterator[list[Instruction]]:
    """Split `code` into sequences of instructions, of which only the last is a branch or an assignment."""
    statement: list[Instruction] = []
    for instruction in get_instructions(code):
        statement.append(instruction)
        if instruction.opname.startswith(_TERMINATOR_PREFIXES):
            yield statement
            statement = []


def _get_message_arguments(statement: list[Instruction]) -> list[Instruction]:
    """Return the instructions after the callee, or none if `statement` may do more than report a message."""
    if len(statement) < 3 or not statement[-2].opname.startswith("CALL"):
        return []
    callee_index = 0
    while statement[callee_index + 1].opname == "LOAD_ATTR":
        callee_index += 1
    callee = statement[callee_index]
    arguments = statement[callee_index + 1 : -2]
    if statement[-1].opname == "RAISE_VARARGS":
        is_diagnostic = callee.argrepr.removesuffix(" + NULL").endswith(("Error", "Exception"))
    else:
        output_functions = _LOGGING_METHODS if callee_index else {"print"}
        is_diagnostic = statement[-1].opname == "POP_TOP" and str(callee.argval) in output_functions
    call_count = sum(instruction.opname.startswith("CALL") for instruction in arguments)
    formatting_call_count = sum(
        instruction.opname in ("LOAD_GLOBAL", "LOAD_ATTR") and instruction.argval in _FORMATTING_FUNCTIONS
        for instruction in arguments
    )
    return arguments if is_diagnostic and call_count <= formatting_call_count else []
