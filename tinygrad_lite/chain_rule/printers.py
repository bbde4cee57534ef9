"""Print the SymPy expressions of symbolic.py as Unicode text and as LaTeX, in textbook notation.

The names of the `_print_*` and `_as_ordered_terms` methods are fixed by SymPy.
"""

import re
from collections.abc import Mapping

import sympy
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from ..core import ops
from .notation import escape_unprintable, format_latex_numbers, format_operand
from .symbolic import UnevaluatedConstant
from .typesetting import format_latex_name, format_latex_text

_SUPERSCRIPT_TABLE = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_PLACEHOLDER_PATTERN = re.compile(
    r"(?P<opening>\(|, )?«(?P<index>\d+)»(?=(?P<closing>[),])|(?P<exponent>[⁰¹²³⁴⁵⁶⁷⁸⁹^])|)"
)


def print_text(expression: sympy.Expr, substitutions: Mapping[str, str]) -> str:
    """Return `expression` as text. `substitutions` maps names to formatted numbers that replace them."""
    return _FormulaTextPrinter(substitutions).format_expression(expression)


def print_latex(expression: sympy.Expr, substitutions: Mapping[str, str]) -> str:
    """Return `expression` as LaTeX. `substitutions` maps names to formatted numbers that replace them."""
    if substitutions:
        multiplication_symbol = r" \times "
    elif expression.atoms(UnevaluatedConstant):
        multiplication_symbol = r" \cdot "
    else:
        multiplication_symbol = r"\,"
    latex = _FormulaLatexPrinter(substitutions, multiplication_symbol).doprint(expression)
    doubled_parentheses = r"\\left\(\s*\{+\(([^()]*)\)\}+\s*\\right\)"
    return re.sub(doubled_parentheses, r"\\left(\1\\right)", latex)


def _sort_addends(expression: sympy.Expr) -> list[sympy.Expr]:
    """Order a sum with positive addends first, as in out − target, and constants and biases last."""
    addends = expression.as_ordered_terms()
    has_product = any(addend.is_Mul and not addend.args[0].is_Number for addend in addends)

    def get_sort_key(addend: sympy.Expr) -> tuple[bool, bool]:
        is_negative = addend.could_extract_minus_sign()
        magnitude = -addend if is_negative else addend
        return is_negative, (magnitude.is_Symbol and has_product) or isinstance(
            magnitude, UnevaluatedConstant
        )

    return sorted(addends, key=get_sort_key)


class _FormulaTextPrinter(StrPrinter):  # type: ignore[misc]
    """Prints names as placeholders «0», «1», …, so that rewriting the operators cannot alter a name."""

    def __init__(self, substitutions: Mapping[str, str]) -> None:
        super().__init__()
        self._substitutions = substitutions
        self._placeholder_texts: list[str] = []

    def format_expression(self, expression: sympy.Expr) -> str:
        text = self.doprint(expression)
        text = re.sub(r"\*\*(\d+)", lambda match: match[1].translate(_SUPERSCRIPT_TABLE), text)
        for python_syntax, replacement in (
            ("**", "^"),
            ("*(", " × (" if self._substitutions else "("),
            ("*", " × " if self._substitutions else "·"),
            ("-", "−"),
            ("sqrt", "√"),
        ):
            text = text.replace(python_syntax, replacement)
        return _PLACEHOLDER_PATTERN.sub(self._resolve_placeholder, text)

    def _create_placeholder(self, text: str) -> str:
        self._placeholder_texts.append(text)
        return f"«{len(self._placeholder_texts) - 1}»"

    def _resolve_placeholder(self, match: re.Match[str]) -> str:
        """Return the text for the placeholder in `match`, parenthesised as its context requires."""
        opening = match["opening"] or ""
        text = self._placeholder_texts[int(match["index"])]
        if opening and match["closing"] and text.startswith("(") and text in self._substitutions.values():
            text = text[1:-1]  # σ(−1), not σ((−1))
        if match["exponent"] and not text.startswith("(") and re.search(r"\^|\de−?\d", text):
            text = f"({text})"
        return opening + text

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        if isinstance(symbol, UnevaluatedConstant):
            return self._create_placeholder(symbol.name)
        return self._create_placeholder(self._substitutions.get(symbol.name, format_operand(symbol.name)))

    def _print_Abs(self, call: sympy.Function) -> str:
        return f"|{self._print(call.args[0])}|"

    def _print_Function(self, call: sympy.Function) -> str:
        if getattr(call, "op", None) is ops.absolute:
            return self._print_Abs(call)
        name = call.op.symbol if hasattr(call, "op") else call.func.__name__
        return f"{self._create_placeholder(escape_unprintable(name))}({self.stringify(call.args, ', ')})"

    def _as_ordered_terms(self, expression: sympy.Expr, order: str | None = None) -> list[sympy.Expr]:
        return _sort_addends(expression)


class _FormulaLatexPrinter(LatexPrinter):  # type: ignore[misc]
    """Escapes names, and prints an op with its `latex` template if it has one."""

    def __init__(self, substitutions: Mapping[str, str], multiplication_symbol: str) -> None:
        super().__init__({"mul_symbol": multiplication_symbol})
        self._substitutions = substitutions

    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
        if isinstance(symbol, UnevaluatedConstant) or symbol.name in self._substitutions:
            return "{" + format_latex_numbers(self._substitutions.get(symbol.name, symbol.name)) + "}"
        return "{" + format_latex_name(format_operand(symbol.name)) + "}"

    def _print_Function(self, call: sympy.Function, exp: str | None = None) -> str:
        if not hasattr(call, "op"):
            return str(super()._print_Function(call, exp))
        operands = [self._print(operand) for operand in call.args]

        def substitute_operand(match: re.Match[str]) -> str:
            index = int(match[1])
            return f"{{{operands[index]}}}" if index < len(operands) else match[0]

        if call.op.latex:  # str.format would fail on the template's other braces
            latex = re.sub(r"\{(\d)\}", substitute_operand, call.op.latex)
        elif call.op is ops.absolute:
            latex = rf"\left|{operands[0]}\right|"
        else:
            name = format_latex_text(escape_unprintable(call.op.symbol))
            latex = rf"{name}\left({', '.join(operands)}\right)"
        return latex if exp is None else rf"\left({latex}\right)^{{{exp}}}"

    def _as_ordered_terms(self, expression: sympy.Expr, order: str | None = None) -> list[sympy.Expr]:
        return _sort_addends(expression)
