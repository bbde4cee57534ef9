"""An abstract interpreter of bytecode. A variable holds every reference that is assigned to it anywhere.

An instruction without a rule lets its operands escape, so an unfamiliar one only loses precision.
"""

import dis
import re
from collections import defaultdict
from types import CodeType
from typing import NamedTuple

from ...introspection.bytecode import (
    get_handler_depths,
    get_instructions,
    get_operand_names,
    get_parameter_names,
)
from .accesses import LOCAL_CONTAINER, UNKNOWN, Edge, Reference, References, merge_references
from .base import AnalysisBase
from .classification import is_model_dict
from .diagnostics import find_diagnostics

type Variables = defaultdict[str, dict[Reference, None]]  # an ordered set of references for each name

_EXIT_OPNAMES = {"RETURN_VALUE", "RAISE_VARARGS", "RERAISE"}
_JUMP_OPNAMES = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
# These change the depth of the stack, and read none of its operands.
_NON_READING_OPNAMES = _JUMP_OPNAMES | {
    "NOP", "RESUME", "NOT_TAKEN", "EXTENDED_ARG", "MAKE_CELL", "COPY_FREE_VARS", "DELETE_FAST", "POP_TOP",
    "END_FOR", "POP_ITER", "GET_ITER", "PUSH_NULL", "POP_EXCEPT", "LOAD_FAST_AND_CLEAR", "POP_JUMP_IF_NONE",
    "POP_JUMP_IF_NOT_NONE", "POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE",
}  # fmt: skip
_VARIABLE_LOAD_PREFIXES = "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL"
_INSERTION_OPNAMES = {"LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "MAP_ADD"}


class _FrameState(NamedTuple):
    """The abstract state before one instruction."""

    stack: tuple[References, ...]
    overwritten_edges: frozenset[Edge]  # the attributes that every path to the instruction has assigned

    def join_state(self, other: _FrameState) -> _FrameState:
        stack = tuple(map(merge_references, zip(self.stack, other.stack)))
        return _FrameState(stack, self.overwritten_edges & other.overwritten_edges)


class FrameInterpreter:
    """Interprets `code`, which is that of `function` or is nested in it, with the initial `variables`."""

    def __init__(
        self, analysis: AnalysisBase, function: Reference, code: CodeType, variables: Variables
    ) -> None:
        self._analysis = analysis
        self._function = function
        self._variables = variables
        self._instructions = get_instructions(code)
        self._handler_depths = get_handler_depths(code)
        self._indices_by_offset = {
            instruction.offset: index for index, instruction in enumerate(self._instructions)
        }
        _, self._message_offsets = find_diagnostics(code)
        self._stack: list[References] = []
        self._overwritten_edges: frozenset[Edge] = frozenset()
        self._return_values: References = ()

    def interpret_code(self) -> References:
        """Interpret the code until no variable gains a reference, and return the possible results."""
        previous_count = -1
        while (reference_count := sum(map(len, self._variables.values()))) != previous_count:
            previous_count = reference_count
            self._visit_all_paths()
        return self._return_values

    def _visit_all_paths(self) -> None:
        """Propagate states from the entry and from each exception handler, until they reach a fixed point."""
        states = {0: _FrameState((), frozenset())}
        for offset, depth in self._handler_depths.items():
            states[self._indices_by_offset[offset]] = _FrameState(((),) * depth, frozenset())
        pending_indices = set(states)
        while pending_indices:
            index = min(pending_indices)
            pending_indices.remove(index)
            self._stack = list(states[index].stack)
            self._overwritten_edges = states[index].overwritten_edges
            self._execute_instruction(index)
            for successor in self._find_successors(index):
                state = _FrameState(tuple(self._stack), self._overwritten_edges)
                if successor in states:
                    state = states[successor].join_state(state)
                if states.get(successor) != state:
                    states[successor] = state
                    pending_indices.add(successor)

    def _find_successors(self, index: int) -> list[int]:
        """Return the indices of the instructions that can run after the one at `index`."""
        instruction = self._instructions[index]
        successors = [] if instruction.opname in _EXIT_OPNAMES | _JUMP_OPNAMES else [index + 1]
        if instruction.jump_target is not None:
            target_index = self._indices_by_offset[instruction.jump_target]
            successors.append(target_index)
            header_opnames = [header.opname for header in self._instructions[target_index : target_index + 2]]
            if instruction.opname == "JUMP_BACKWARD" and "FOR_ITER" not in header_opnames:
                self._analysis.accesses.is_pure = False  # a `while` loop may not terminate
        return successors

    def _pop_operands(self, count: int) -> list[References]:
        """Pop `count` operands, and return them in the order in which they were pushed."""
        return [self._stack.pop() if self._stack else () for _ in range(count)][::-1]

    def _execute_instruction(self, index: int) -> None:
        """Apply the instruction at `index` to the abstract stack."""
        analysis, stack = self._analysis, self._stack
        instruction = self._instructions[index]
        opname, argument = instruction.opname, instruction.argval
        oparg = instruction.arg or 0
        stack_effect = dis.stack_effect(instruction.opcode, instruction.arg)
        final_depth = len(stack) + stack_effect
        match opname:
            case _ if opname in _NON_READING_OPNAMES:
                del stack[final_depth:]
            case _ if instruction.offset in self._message_offsets and opname.startswith(
                _VARIABLE_LOAD_PREFIXES
            ):
                stack += [UNKNOWN] * stack_effect
            case _ if "_FAST" in opname or opname in ("LOAD_DEREF", "STORE_DEREF"):
                self._access_variables(instruction)
            case "LOAD_CONST" if isinstance(argument, CodeType):
                if argument.co_name == "<genexpr>":  # it is interpreted when it is called with its iterable
                    stack.append((Reference(argument, "literal"),))
                else:
                    self._interpret_nested_code(argument, UNKNOWN)
                    stack.append(UNKNOWN)
            case "MAKE_FUNCTION" | "SET_FUNCTION_ATTRIBUTE" if _is_code(stack[-1]):
                stack.append(self._pop_operands(1 - stack_effect)[-1])
            case "LOAD_CONST" | "LOAD_SMALL_INT" | "LOAD_COMMON_CONSTANT":
                stack.append((Reference(argument, "literal"),))
            case "LOAD_GLOBAL":
                stack.append(analysis.read_global(self._function, argument))
            case "STORE_GLOBAL":
                analysis.mark_escaped(stack.pop())
                analysis.accesses.record_write(self._function.target.__globals__, argument)
            case "IMPORT_NAME":
                level, from_list = self._pop_operands(2)
                stack.append(analysis.import_module(self._function, argument, level, from_list))
            case "IMPORT_FROM":
                stack.append(analysis.read_attribute(stack[-1], argument))
            case "LOAD_ATTR":
                owners = stack.pop()
                is_overwritten = (
                    len(owners) == 1 and (id(owners[0].target), argument) in self._overwritten_edges
                )
                stack.append(UNKNOWN if is_overwritten else analysis.read_attribute(owners, argument))
            case "LOAD_SUPER_ATTR":
                _, classes, instances = self._pop_operands(3)
                stack.append(analysis.read_super_attribute(classes, instances, argument))
            case "STORE_ATTR":
                values, owners = self._pop_operands(2)
                analysis.write_attribute(owners, argument, values)
                if len(owners) == 1 and owners[0].origin != "unknown":
                    self._overwritten_edges |= {(id(owners[0].target), argument)}
            case "BINARY_OP":
                stack.append(self._apply_binary_operator(instruction.argrepr, *self._pop_operands(2)))
            case "CONTAINS_OP":
                keys, containers = self._pop_operands(2)
                analysis.read_item(containers, keys)
                stack.append(UNKNOWN)
            case "STORE_SUBSCR" | "STORE_SLICE" | "DELETE_SUBSCR":
                operands = self._pop_operands(-stack_effect)
                containers = operands.pop(0 if opname == "DELETE_SUBSCR" else 1)
                analysis.mark_escaped(*operands)
                analysis.write_item(containers, UNKNOWN if opname == "STORE_SLICE" else operands[-1])
            case "MATCH_CLASS":
                self._match_class_pattern(positional_count=oparg)
            case "FOR_ITER":  # the iterable is below its index
                stack.append(analysis.read_elements(stack[-2]))
            case "CALL" | "CALL_KW":
                keyword_names = stack.pop()[0].target if opname == "CALL_KW" else ()
                self._execute_call(oparg, keyword_names)
            case "CALL_FUNCTION_EX" if any(map(is_model_dict, stack[-1])):
                callees, receiver, positional, mappings = self._pop_operands(4)
                analysis.mark_escaped(receiver, positional)
                stack.append(analysis.analyse_mapping_call(callees, mappings))
            case "UNPACK_SEQUENCE":
                stack += reversed(analysis.unpack_sequence(stack.pop(), oparg))
            case "DICT_UPDATE" | "DICT_MERGE":
                source = stack.pop()
                stack[-oparg] = self._merge_dicts(stack[-oparg], source)
            case "BUILD_LIST" | "BUILD_TUPLE" if self._is_subscript_key(index):
                operands = self._pop_operands(oparg)
                analysis.mark_escaped(*operands)
                stack.append(analysis.intern_tuple(tuple(map(_get_constant_labels, operands)), "literal"))
            case "LIST_EXTEND" if self._is_subscript_key(index) and self._is_constant_list(index):
                stack.append(self._pop_operands(2)[1])
            case "RETURN_VALUE":
                self._return_values = merge_references([self._return_values, stack.pop()])
            case "COPY":
                stack.append(stack[-oparg])
            case "SWAP":
                stack[-1], stack[-oparg] = stack[-oparg], stack[-1]
            case "TO_BOOL" | "IS_OP":
                analysis.analyse_truth_test(*self._pop_operands(1 - stack_effect))
                stack.append(UNKNOWN)
            case "BUILD_STRING":
                stack.append(analysis.intern_pattern("".join(map(_build_regex, self._pop_operands(oparg)))))
            case "BUILD_TUPLE" if getattr(self._instructions[index + 1].argval, "co_freevars", ()):
                self._pop_operands(oparg)  # the cells of a closure
                stack.append(UNKNOWN)
            case _ if opname.startswith("BUILD_"):
                analysis.mark_escaped(*self._pop_operands(1 - stack_effect))
                stack.append(LOCAL_CONTAINER)
            case _ if opname in _INSERTION_OPNAMES:
                analysis.mark_escaped(*self._pop_operands(-stack_effect))
            case _:
                analysis.accesses.is_pure &= opname not in ("DELETE_ATTR", "DELETE_GLOBAL")
                analysis.mark_escaped(*self._pop_operands(max(1, 1 - stack_effect)))
                stack += [UNKNOWN] * (final_depth - len(stack))
        stack += [()] * (final_depth - len(stack))  # a NULL, or an iterator's index

    def _apply_binary_operator(self, symbol: str, left: References, right: References) -> References:
        """Analyse `left symbol right`. The `symbol` of subscription is "[]"."""
        if symbol == "[]":
            return self._analysis.read_item(left, right)
        if symbol == "|" and any(map(is_model_dict, left + right)):
            return self._merge_dicts(left, right)
        if symbol.endswith("="):
            self._analysis.analyse_augmented_assignment(left, right)
            return UNKNOWN
        self._analysis.mark_escaped(left, right)
        if symbol == "+" and (_is_string(left) or _is_string(right)):
            return self._analysis.intern_pattern(_build_regex(left) + _build_regex(right))
        return UNKNOWN

    def _match_class_pattern(self, positional_count: int) -> None:
        """Read the attributes that a class pattern with `positional_count` positional subpatterns binds."""
        subjects, classes, keyword_names = self._pop_operands(3)
        positional_names = [
            name for cls in classes for name in getattr(cls.target, "__match_args__", ())[:positional_count]
        ]
        for name in (*positional_names, *keyword_names[0].target):
            self._analysis.mark_escaped(self._analysis.read_attribute(subjects, name))
        self._analysis.mark_escaped(subjects)
        self._stack.append(UNKNOWN)

    def _merge_dicts(self, *operands: References) -> References:
        """Return a new dict, whose items may be those of any of the model's dicts in `operands`."""
        sources = merge_references(operands)
        self._analysis.mark_escaped(tuple(source for source in sources if not is_model_dict(source)))
        return (*filter(is_model_dict, sources), *LOCAL_CONTAINER)

    def _is_subscript_key(self, index: int) -> bool:
        """Whether instruction `index` builds the key in `table[["a", "b"]]` or `table.loc[row, ["a"]]`."""
        consumer = self._instructions[index + 1]
        if consumer.opname == "BUILD_TUPLE" and consumer.arg == 2:
            consumer = self._instructions[index + 2]
        return consumer.opname == "BINARY_OP" and consumer.argrepr == "[]"

    def _is_constant_list(self, index: int) -> bool:
        """Whether instruction `index` extends an empty list by a tuple, as for three or more constants."""
        list_creation, tuple_load = self._instructions[index - 2 : index]
        return (list_creation.opname, list_creation.arg, tuple_load.opname) == ("BUILD_LIST", 0, "LOAD_CONST")

    def _access_variables(self, instruction: dis.Instruction) -> None:
        """Load or store each variable of `instruction`. One such as STORE_FAST_LOAD_FAST has two."""
        for action, name in zip(re.findall("LOAD|STORE", instruction.opname), get_operand_names(instruction)):
            if action == "LOAD":
                self._stack.append(tuple(self._variables[name]))
                continue
            self._variables[name].update(dict.fromkeys(self._stack.pop()))
            function = self._function.target
            if instruction.opname == "STORE_DEREF" and name in function.__code__.co_freevars:
                self._analysis.accesses.record_write(function, name)

    def _execute_call(self, argument_count: int, keyword_names: tuple[str, ...]) -> None:
        """Analyse a call with `argument_count` arguments, of which the last have `keyword_names`."""
        callees, receiver, *arguments = self._pop_operands(argument_count + 2)
        if _is_code(callees):
            self._interpret_nested_code(callees[0].target, receiver)
            self._stack.append(UNKNOWN)
            return
        positional_count = argument_count - len(keyword_names)
        positional = ([receiver] if receiver else []) + arguments[:positional_count]
        keywords = dict(zip(keyword_names, arguments[positional_count:]))
        self._stack.append(self._analysis.analyse_call(callees, positional, keywords))

    def _interpret_nested_code(self, code: CodeType, argument: References) -> None:
        """Interpret `code` with `argument` for every parameter. Its closure variables are shared."""
        variables: Variables = defaultdict(dict, {name: self._variables[name] for name in code.co_freevars})
        variables.update({name: dict.fromkeys(argument) for name in get_parameter_names(code)})
        interpreter = FrameInterpreter(self._analysis, self._function, code, variables)
        self._analysis.mark_escaped(interpreter.interpret_code())


def _get_constant_labels(operand: References) -> object:
    """Return the label or labels that `operand` always holds, or else `...`."""
    if len(operand) != 1:
        return ...
    target = operand[0].target
    if isinstance(target, (list, tuple)) and all(type(label) in (str, int) for label in target):
        return tuple(target)
    return target if type(target) in (str, int) and operand[0].origin != "model" else ...


def _is_code(operand: References) -> bool:
    return len(operand) == 1 and isinstance(operand[0].target, CodeType)


def _is_string(operand: References) -> bool:
    return len(operand) == 1 and isinstance(operand[0].target, (str, re.Pattern))


def _build_regex(operand: References) -> str:
    """Return a regular expression that matches every string to which `operand` may be formatted."""
    if len(operand) == 1 and operand[0].origin == "pattern":
        return str(operand[0].target.pattern)
    if len(operand) == 1 and operand[0].origin == "literal":
        return re.escape(str(operand[0].target))
    return ".*"
