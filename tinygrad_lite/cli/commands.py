"""The `tinygrad-lite` command: its argument parser, and a function for each subcommand."""

import argparse
import codecs
import inspect
import io
import itertools
import os
import re
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from .. import __version__, check, draw, examples, explain, explore
from ..chain_rule.contraction import ContractedGraph
from ..chain_rule.equations import build_value_line
from ..core.value import Value
from ..files import get_file_format
from ..viz.draw import VIEWS
from .formula_parser import Formula, parse_number

_ASCII_REPLACEMENTS = dict(
    zip(
        "∂×·−→…✓✗σδΣ√∞½",
        ["d", "x", "*", "-", "->", "...", "ok", "WRONG", "sigmoid", "delta", "sum", "sqrt", "inf", "1/2"],
    )
)


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def _build_parser() -> argparse.ArgumentParser:
    parser = _ArgumentParser(
        prog="tinygrad-lite",
        description="Backpropagation, term by term. With no command, it runs Mazur's 2-2-2 network.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command")

    explain_parser = commands.add_parser("explain", help="explain and draw a typed formula")
    explain_parser.add_argument(
        "formula", help='such as "tanh(w*x + b)", or steps: "net = w*x + b; out = sigmoid(net)"'
    )
    explain_parser.add_argument("pairs", nargs="*", metavar="name=value", help="the variables")
    explain_parser.add_argument("--expand", action="store_true", help="list every factor, not three terms")
    explain_parser.add_argument(
        "--table", action="store_true", help="add the whole backward pass, a line per value"
    )

    example = commands.add_parser("example", help="run, explain and draw a textbook network, or list them")
    example.add_argument("name", nargs="?")
    example.add_argument("pairs", nargs="*", metavar="file", help="the data, for an example that needs some")

    for command in (explain_parser, example):
        command.add_argument("--wrt", help="the value to differentiate by")
        command.add_argument(
            "-o", "--output", help="the picture: .svg, .png, .pdf or .dot, or .html for the explorer"
        )
        command.add_argument("--view", choices=VIEWS, default="auto")
        command.add_argument("--digits", type=int, default=4, help="significant digits")

    check_parser = commands.add_parser(
        "check", help="mark a hand calculation; the exit status is 1 if it is wrong"
    )
    check_parser.add_argument("formula", metavar="example-or-formula")
    check_parser.add_argument(
        "pairs", nargs="*", metavar="key=answer", help='variables, and answers such as "dE/dw5=0.082"'
    )
    check_parser.add_argument("--rate", "--learning-rate", "--lr", help='the learning rate, for "new w5"')
    check_parser.add_argument(
        "--weights", action="extend", nargs="+", help="the values that an update moves, such as w,b"
    )
    check_parser.add_argument(
        "--digits", type=int, help="the significant digits that the working was kept to"
    )
    check_parser.add_argument("--rtol", help="accept answers within this share of the true number")
    return parser


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    if not argv or argv[0] in ("-o", "--output", "--wrt", "--view", "--digits"):
        argv = ["example", "mazur", *argv]
    # A formula may start with a minus, and name=value pairs may follow an option.
    argv = [
        "−" + argument[1:] if re.match(r"-(?!-|h$|o$|o[^\s*^+()]*\.[a-z]+$)", argument) else argument
        for argument in argv
    ]
    arguments, unparsed = _build_parser().parse_known_args(argv)
    if unknown_options := [
        argument for argument in unparsed if argument.startswith("-") or not arguments.command
    ]:
        raise ValueError(f"there is no option {unknown_options[0]} (see tinygrad-lite --help)")
    arguments.pairs += unparsed
    return arguments


def _parse_assignments(argv: list[str]) -> dict[str, str]:
    """Parse name=value assignments, including those that the shell has split at spaces."""
    pairs: dict[str, str] = {}
    pending = ""
    for argument in [*argv, ""]:
        key, equals, value = (part.strip() for part in pending.rpartition("="))
        if "=" in key:
            raise ValueError(f"{key.partition('=')[0].strip()} is given no value")
        if key and equals and value:
            if key in pairs:
                raise ValueError(f"{key} is given a value twice")
            pairs[key], pending = value.rstrip(",;"), ""
        pending = f"{pending} {argument}".strip()
    if pending:
        raise ValueError(f"expected name=value, got {pending!r:.60}")
    return pairs


def _write_picture(output: Value, wrt: str | None, stem: str, arguments: argparse.Namespace) -> None:
    path = arguments.output
    if path is not None and Path(path).suffix.lower() == ".html":
        print(f"\nExplorer: {explore(output, digits=arguments.digits).save(path)}")
        return
    figure = draw(output, wrt, arguments.view, digits=arguments.digits)
    if path is None:  # a name that the user did not choose must not replace a file of theirs
        names = itertools.chain([f"{stem}.svg"], (f"{stem}-{number}.svg" for number in itertools.count(2)))
        path = next(
            candidate
            for candidate in map(Path, names)
            if not candidate.exists()
            or (candidate.is_file() and candidate.read_bytes() == figure.render("svg"))
        )
    print(f"\nPicture: {figure.save(path)}")


def _run_explain(arguments: argparse.Namespace) -> None:
    variable_values = {
        name: parse_number(name, text) for name, text in _parse_assignments(arguments.pairs).items()
    }
    output = Formula(arguments.formula).evaluate(variable_values)
    graph = ContractedGraph(output)
    names = (
        [arguments.wrt]
        if arguments.wrt
        else [name for name in variable_values if name in graph.nodes_by_name]
    )
    if not names:
        raise ValueError("the formula has no variable to differentiate by")
    derivations = [explain(output, name, expand=arguments.expand, digits=arguments.digits) for name in names]
    steps = [node for node in graph.named_nodes if node.op is not None]
    print("Forward pass" + " (the last 50 steps)" * (len(steps) > 50))
    for node in steps[-50:]:
        print(" ", build_value_line(graph, node, arguments.digits).text)
    if arguments.table:
        print(f"\nBackward pass\n{explain(output, digits=arguments.digits)}")
    for derivation in derivations:
        print(f"\n{derivation}")
    _write_picture(output, names[0] if len(names) == 1 else None, "formula", arguments)


def _run_example(arguments: argparse.Namespace) -> None:
    if arguments.name is None:
        for name in examples.EXAMPLE_NAMES:
            print(f"{name:16}{(examples.load_example(name).__doc__ or '').splitlines()[0]}")
        return
    example = examples.load_example(arguments.name)
    if len(arguments.pairs) > len(inspect.signature(example.main).parameters):
        raise ValueError(f"the example {arguments.name} has no use for {arguments.pairs[-1]!r}")
    output, wrt = example.first_pass(*arguments.pairs), arguments.wrt or example.WRT
    derivation = explain(output, wrt, digits=arguments.digits)
    example.main(*arguments.pairs)
    if arguments.wrt or arguments.digits != 4:
        print(f"\n{derivation}")
    _write_picture(output, wrt, arguments.name, arguments)


def _run_check(arguments: argparse.Namespace) -> bool:
    weight_names = list(itertools.takewhile(lambda argument: "=" not in argument, arguments.weights or ()))
    answers = _parse_assignments(
        arguments.pairs + (arguments.weights or [])[len(weight_names) :]
    )  # answers may follow the names
    learning_rate = None if arguments.rate is None else parse_number("the rate", arguments.rate)
    weights = None
    is_identifier = arguments.formula.isidentifier() and arguments.formula not in answers
    if is_identifier or arguments.formula.replace("-", "_") in examples.EXAMPLE_NAMES:
        example = examples.load_example(arguments.formula)
        output, weights = example.first_pass(), getattr(example, "TRAINED_WEIGHTS", None)
        learning_rate = getattr(example, "LEARNING_RATE", None) if learning_rate is None else learning_rate
    else:
        formula = Formula(arguments.formula)
        output = formula.evaluate(
            {name: parse_number(name, answers.pop(name)) for name in formula.variables if name in answers}
        )
    if not answers:
        raise ValueError('there is nothing to check; give answers such as "dE/dw=0.082"')
    if weight_names:
        weights = re.findall(r"(?:[^,;\s\[]|\[[^\]]*\])+", " ".join(weight_names))
    rtol = None if arguments.rtol is None else parse_number("rtol", arguments.rtol)
    report = check(output, answers, learning_rate, weights=weights, digits=arguments.digits, rtol=rtol)
    print(report)
    return report.ok


def _replace_unencodable(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    normalized = unicodedata.normalize("NFKC", character)
    normalized = "^" * ("SUPERSCRIPT" in unicodedata.name(character, "")) + normalized
    return _ASCII_REPLACEMENTS.get(character) or normalized.encode(
        "ascii", "backslashreplace"
    ).decode(), error.start + 1


def main(argv: Sequence[str] | None = None) -> int:
    codecs.register_error("spell_in_ascii", _replace_unencodable)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="spell_in_ascii")
    try:
        arguments = _parse_arguments(sys.argv[1:] if argv is None else argv)
        if getattr(arguments, "output", None) is not None:
            get_file_format(arguments.output, ("svg", "png", "pdf", "dot", "html"))
        if arguments.command == "check":
            return 0 if _run_check(arguments) else 1
        (_run_explain if arguments.command == "explain" else _run_example)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError, RuntimeError) as error:
        print(f"tinygrad-lite: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
