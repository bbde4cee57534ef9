"""Parse a typed formula into a graph of Values. No part of it is ever executed as code."""

import inspect
import math
import re
from collections.abc import Callable, Mapping

from ..core import functions, ops
from ..core.functions import Scalar
from ..core.value import Value

MAX_FORMULA_LENGTH, MAX_NESTING_DEPTH = 100_000, 100
_ASCII_SPELLINGS = str.maketrans(
    dict.fromkeys("−–—‐", "-")
    | dict.fromkeys("×·⋅∗", "*")
    | dict.fromkeys("÷∕", "/")
    | {"\n": ";"}
    | {"½": "(1/2)", "⅓": "(1/3)", "⅔": "(2/3)", "¼": "(1/4)", "¾": "(3/4)"}
)
_SUPERSCRIPT_TO_ASCII = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SUPERSCRIPT = re.compile("⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_NAME = re.compile(r"[^\W\d]\w*")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|{_NAME.pattern}|\*\*|\S")
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_BINARY_OPERATORS = {
    "+": (1, ops.add),
    "-": (1, ops.sub),
    "*": (2, ops.mul),
    "/": (2, ops.div),
    "^": (4, ops.power),
    "**": (4, ops.power),
}
_CONSTANTS = {"pi": math.pi, "π": math.pi, "e": math.e}
_PUBLIC_OPS = [op for op in ops.TABLE.values() if op.summary]
_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    op.name: getattr(functions, op.name, op) for op in _PUBLIC_OPS
}
_FUNCTIONS["abs"] = abs
_FUNCTION_ALIASES = {alias: op.name for op in _PUBLIC_OPS for alias in (*op.aliases, op.numpy) if alias}


class Formula:
    """Steps such as "net = w*x + b; out = sigmoid(net)". The last is the output."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_FORMULA_LENGTH:
            raise ValueError(
                f"a formula may have {MAX_FORMULA_LENGTH:,} characters, and this has {len(text):,}"
            )
        text = _SUPERSCRIPT.sub(
            lambda match: f"^({match[0].translate(_SUPERSCRIPT_TO_ASCII)})", text.translate(_ASCII_SPELLINGS)
        )
        text = re.sub(r"(\w)\s*\([\w\s,]*\)\s*=", r"\1 =", text)  # f(x, y) = …
        self.steps: list[tuple[str, list[str]]] = []
        for tokens in filter(None, map(_TOKEN.findall, text.split(";"))):
            is_named = tokens[1:2] == ["="] and _NAME.fullmatch(tokens[0])
            self.steps.append((tokens[0], tokens[2:]) if is_named else ("", tokens))
        if not self.steps:
            raise ValueError("the formula is empty")
        if not all(name for name, _ in self.steps[:-1]):
            raise ValueError('every step but the last needs a name, as in "net = w*x + b; sigmoid(net)"')

    @property
    def variables(self) -> list[str]:
        """The names that the formula uses and that are neither steps nor functions."""
        steps = {name for name, _ in self.steps}
        names = [
            token
            for _, tokens in self.steps
            for token, next_token in zip(tokens, [*tokens[1:], ""])
            if _NAME.fullmatch(token) and next_token not in _CLOSING_BRACKETS
        ]
        return [name for name in dict.fromkeys(names) if name not in steps]

    def evaluate(self, variable_values: Mapping[str, float]) -> Value:
        """Build the graph at `variable_values`, and return its output. Each step is labelled."""
        environment: dict[str, Scalar] = {
            name: Value(number, name) for name, number in variable_values.items()
        }
        for name, tokens in self.steps:
            if name in environment:
                raise ValueError(f"{name} is given a value twice")
            if undefined_steps := [
                step_name
                for step_name, _ in self.steps
                if step_name in tokens and step_name not in {*environment, *_CONSTANTS, *_FUNCTIONS}
            ]:
                raise ValueError(f"{undefined_steps[0]} is used before the step that defines it")
            parser = _ExpressionParser(tokens, environment)
            result = parser.parse_enclosed()
            if not isinstance(result, Value):
                result = Value(result)
            elif result.label:  # a step that only copies a named value needs a node of its own
                result = +result
            if len(self.steps) == 1 and name:  # otherwise a single step would contract to a single term
                _label_subexpressions(parser.subexpressions[:-1], {name, *environment})
            environment[name] = output = result.named(name)
        if unused_variables := [name for name in variable_values if name not in self.variables]:
            raise ValueError(f"{unused_variables[0]} is given a value, but the formula has no such variable")
        return output


def _label_subexpressions(subexpressions: list[Value], used_names: set[str]) -> None:
    names = (
        name
        for number in range(1, len(subexpressions) + len(used_names) + 1)
        if (name := f"v{number}") not in used_names
    )
    for subexpression, name in zip(subexpressions, names):
        subexpression.label = name


def parse_number(name: str, text: str) -> float:
    """Parse the value of `name`: a number with a decimal point or comma, or arithmetic such as pi/4."""
    if re.fullmatch(r"\W?[1-9][0-9]{0,2},[0-9]{3}", text):
        raise ValueError(
            f"{name}={text} is ambiguous; write {text.replace(',', '.')} or {text.replace(',', '')}"
        )
    try:
        return Formula(re.sub(r"^(\W?[0-9]+),([0-9]+)$", r"\1.\2", text)).evaluate({}).data
    except ValueError:
        raise ValueError(f"expected a number for {name}, got {text!r:.40}") from None


class _ExpressionParser:
    """A precedence-climbing parser of one step's `tokens`, which evaluates them in `environment`."""

    def __init__(self, tokens: list[str], environment: Mapping[str, Scalar]) -> None:
        self.tokens, self.environment = ["", *tokens[::-1]], environment
        self.previous_token, self.depth = "", 0
        self.subexpressions: list[Value] = []

    def consume_token(self) -> str:
        token = self.tokens[-1] and self.tokens.pop()
        self.previous_token = token or self.previous_token
        return token

    def apply_function(self, function: Callable[..., Scalar], *operands: Scalar) -> Scalar:
        result = function(*operands)
        self.subexpressions += [result] if isinstance(result, Value) else []
        return result

    def parse_enclosed(self, closing_bracket: str = "") -> Scalar:
        result = self.parse_expression(1)
        self.expect_closing_bracket(closing_bracket)
        return result

    def expect_closing_bracket(self, closing_bracket: str) -> None:
        previous_token, token = self.previous_token, self.consume_token()
        if token == closing_bracket:
            return
        if not token:
            raise ValueError(f"a closing {closing_bracket} is missing after {previous_token!r:.30}")
        if token in _CLOSING_BRACKETS or _NAME.fullmatch(token) or _NUMBER.fullmatch(token):
            if previous_token.lower() in _FUNCTIONS:
                raise ValueError(f"{previous_token} needs brackets, as in {previous_token}(x)")
            raise ValueError(
                f"an operator is missing between {previous_token!r:.30} and {token!r:.30}; "
                "to multiply, write *"
            )
        hint = "; write decimals with a point" if token == "," else ""
        raise ValueError(f"unexpected {token!r} after {previous_token!r:.30}{hint}")

    def parse_expression(self, min_precedence: int) -> Scalar:
        self.depth += 1
        if self.depth > MAX_NESTING_DEPTH:
            raise ValueError(f"the formula is nested more than {MAX_NESTING_DEPTH} deep")
        result = self.parse_operand()
        while (
            self.tokens[-1] in _BINARY_OPERATORS and _BINARY_OPERATORS[self.tokens[-1]][0] >= min_precedence
        ):
            precedence, op = _BINARY_OPERATORS[self.consume_token()]
            result = self.apply_function(
                op, result, self.parse_expression(precedence + (op is not ops.power))
            )
        self.depth -= 1
        return result

    def parse_operand(self) -> Scalar:
        previous_token, token = self.previous_token, self.consume_token()
        if token in ("-", "+", "√"):  # -x^2 is -(x^2)
            operand = self.parse_expression(3)
            return (
                operand
                if token == "+"
                else self.apply_function(ops.neg if token == "-" else ops.sqrt, operand)
            )
        if token in _CLOSING_BRACKETS:
            return self.parse_enclosed(_CLOSING_BRACKETS[token])
        if token == "|":
            return self.apply_function(abs, self.parse_enclosed("|"))
        if _NUMBER.fullmatch(token):
            return float(token)
        if not _NAME.fullmatch(token):
            position = f"after {previous_token!r:.30}" if previous_token else "at the start"
            raise ValueError(
                f"expected a number or a name {position}, got {repr(token) if token else 'nothing'}"
            )
        if token in self.environment:
            return self.environment[token]
        name = _FUNCTION_ALIASES.get(token.lower(), token.lower())
        if self.tokens[-1] in _CLOSING_BRACKETS and token not in _CONSTANTS:
            return self.parse_call(token, name)
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        if name in _FUNCTIONS:
            raise ValueError(f"{token} needs brackets, as in {token}(x)")
        raise ValueError(f"{token:.30} has no value; give one after the formula, as in {token:.30}=0.5")

    def parse_call(self, token: str, name: str) -> Scalar:
        if name not in _FUNCTIONS:
            raise ValueError(f"there is no function {token!r:.30}; there are {', '.join(_FUNCTIONS)}")
        closing_bracket, arguments = _CLOSING_BRACKETS[self.consume_token()], [self.parse_expression(1)]
        while self.tokens[-1] == ",":
            self.consume_token()
            arguments.append(self.parse_expression(1))
        self.expect_closing_bracket(closing_bracket)
        function = _FUNCTIONS[name]
        parameters = inspect.signature(function).parameters.values()
        argument_counts = range(
            sum(parameter.default is parameter.empty for parameter in parameters), len(parameters) + 1
        )
        if len(arguments) not in argument_counts:
            raise ValueError(
                f"{token} takes {' or '.join(map(str, argument_counts))} argument(s), got {len(arguments)}"
            )
        return self.apply_function(function, *arguments)
