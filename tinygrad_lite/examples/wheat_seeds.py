"""A 7-5-3 network on the Wheat Seeds data, with 5-fold cross-validation. Give it your copy's path.

The set-up is that of Jason Brownlee's "How to Code a Neural Network with Backpropagation" (2019).
The data is Charytanowicz, Niewczas, Kulczycki, Kowalski and Lukasik's (2010), under CC BY 4.0.
"""

import csv
import math
import random
import sys
from pathlib import Path

import numpy as np
import numpy.typing as npt

import tinygrad_lite as tg
from tinygrad_lite import Value, nn

type Features = npt.NDArray[np.float64]
type Labels = npt.NDArray[np.int64]

LEARNING_RATE = 0.3
WRT = "w1"
OUTPUT_INDEX_BY_CLASS = {1: 1, 2: 0, 3: 2}  # the order in his published run
DOWNLOAD_HINT = "download seeds_dataset.txt from https://doi.org/10.24432/C5H30K, and give its path"


def read_rows(path: str | Path | None) -> list[list[float]]:
    """Parse 7 measurements and a class from each line of `path`, skipping headers and empty lines."""
    if path is None or not Path(path).expanduser().is_file():
        problem = f"{path} is not a file" if path else "this example needs data"
        raise FileNotFoundError(f"{problem}: {DOWNLOAD_HINT}")
    try:
        lines = Path(path).expanduser().read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    rows: list[list[float]] = []
    for line_number, line in enumerate(lines, 1):
        row = [_parse_number(cell) for cell in _split_line(line)]
        is_header = not rows and sum(map(math.isfinite, row)) < 4
        if is_header or not any(map(str.isalnum, line)):
            continue
        if len(row) != 8 or not all(map(math.isfinite, row)) or row[7] not in OUTPUT_INDEX_BY_CLASS:
            raise ValueError(
                f"{path}, line {line_number}: expected 7 numbers and a class of 1, 2 or 3, got {line!r:.90}"
            )
        rows.append(row)
    if len(rows) < 5:
        raise ValueError(
            f"{path} has {len(rows)} row(s) of 8 numbers, and 5 folds need at least 5; {DOWNLOAD_HINT}"
        )
    return rows


def _split_line(line: str) -> list[str]:
    """Split `line` at the delimiter that gives 8 cells. Repeated delimiters, as in UCI's file, count once."""
    candidates = []
    for delimiter in ";\t|, ":
        cells = next(csv.reader([line[:1000]], delimiter=delimiter, skipinitialspace=True), [])
        candidates.append([cell.strip() for cell in cells if cell.strip()])
    return next((cells for cells in candidates if len(cells) == 8), max(candidates, key=len))


def _parse_number(cell: str) -> float:
    """Return NaN if `cell` is not a number. No measurement reaches 1,000, so a comma is a decimal point."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def load_dataset(path: str | Path | None) -> tuple[Features, Labels]:
    """Return the features in the file at `path`, min-max scaled, and the output index of each row's class."""
    table = np.array(read_rows(path))
    X = table[:, :7]
    column_ranges = np.ptp(X, axis=0)
    output_indices = [OUTPUT_INDEX_BY_CLASS[int(label)] for label in table[:, 7]]
    return (X - X.min(axis=0)) / np.where(column_ranges > 0, column_ranges, 1), np.array(output_indices)


def build_network(generator: random.Random) -> nn.MLP:
    model = nn.MLP(7, [5, 3], "sigmoid", "sigmoid", seed=0)
    for parameter in model.parameters():
        parameter.data = generator.random()
    return model


def cross_validate(X: Features, y: Labels, epochs: int = 500, compiled: bool | None = None) -> list[float]:
    """Return each fold's accuracy in per cent. Seed 1 reproduces Brownlee's folds and initial weights."""
    generator = random.Random(1)
    unassigned_rows = list(range(len(X)))
    folds = [
        [unassigned_rows.pop(generator.randrange(len(unassigned_rows))) for _ in range(len(X) // 5)]
        for _ in range(5)
    ]
    accuracies = []
    for test_fold in folds:
        training_rows = [row for fold in folds if fold is not test_fold for row in fold]
        model = build_network(generator)
        nn.fit(
            model,
            X[training_rows],
            np.eye(3)[y[training_rows]],
            loss=nn.half_squared_error,
            optimizer=nn.SGD(model.parameters(), lr=LEARNING_RATE),
            epochs=epochs,
            batch_size=1,
            shuffle=False,
            compiled=compiled,
        )
        predictions = model.predict(X[test_fold]).argmax(axis=1)
        accuracies.append(100 * float(np.mean(predictions == y[test_fold])))
    return accuracies


def first_pass(path: str | Path | None = None) -> Value:
    X, y = load_dataset(path)
    return nn.half_squared_error(build_network(random.Random(1))(X[0]), np.eye(3)[y[0]])


def main(path: str | Path | None = None) -> None:
    X, y = load_dataset(path)
    print(f"For the first of {len(X)} rows:\n{tg.explain(first_pass(path), WRT)}")
    accuracies = cross_validate(X, y)
    print(f"\nAccuracy per fold: {', '.join(f'{accuracy:.2f}' for accuracy in accuracies)}")
    print(f"Mean: {np.mean(accuracies):.2f} %")


if __name__ == "__main__":
    main(*sys.argv[1:])
