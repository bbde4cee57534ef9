"""Parse a matrix that was pasted from a spreadsheet, from code or from LaTeX, and assign it to cells."""

import re

from tinygrad_lite.cli.formula_parser import parse_number

from .errors import FieldError, attribute_errors_to
from .exercise import Cell, Exercise

MAX_PASTE_LENGTH = 30_000  # characters


def paste_table(exercise: Exercise, field: str, text: str) -> dict[str, str]:
    """Return the new text of each field that the matrix in `text` covers, with `field` at its top left."""
    with attribute_errors_to(field):
        matrix = _split_matrix(text)
        for row in matrix:
            for entry in row:
                parse_number("each pasted cell", entry.strip())
    for table in exercise.tables:
        for row_index, cells in enumerate(table.rows):
            row_fields = [cell.field for cell in cells]
            if field not in row_fields:
                continue
            if len(table.rows) == 1 and all(len(row) == 1 for row in matrix):
                matrix = [[row[0] for row in matrix]]  # a column vector fills a table of one row
            column_index = row_fields.index(field)
            return _assign_cells(field, [row[column_index:] for row in table.rows[row_index:]], matrix)
    raise FieldError(field, "this field takes no table")


def _split_matrix(text: str) -> list[list[str]]:
    """Split `text` into rows of entries. Raise ValueError if its commas are ambiguous."""
    if len(text) > MAX_PASTE_LENGTH:
        raise ValueError("that is too much to paste")
    if "\t" in text:
        return [line.split("\t") for line in text.splitlines() if line.strip()]
    is_code = "[" in text and "]" in text
    if is_code:  # drop an enclosing call such as np.array(…) or tensor(…)
        text = re.sub(r"\]\s*,?\s*\[|;", "\n", text[text.index("[") : text.rindex("]")]).strip("[] ")
    text = re.sub(r"\\(?:begin|end)\{\w+\}", "", text).replace("\\\\", "\n").replace("&", ";")  # LaTeX
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if ";" in text:
        return [line.split(";") for line in lines]
    has_spaces = any(len(line.split()) > 1 for line in lines)
    is_comma_separated = (is_code and not has_spaces) or re.search(r"\.|,\s|,[-−]|,\d+,", " ".join(lines))
    if is_comma_separated:
        return [re.split(r"\s*,\s*|\s+", line) for line in lines]
    if "," in text and not has_spaces:
        raise ValueError("those commas could be decimal marks or part the cells; use tabs or spaces")
    return [line.split() for line in lines]


def _assign_cells(field: str, target_rows: list[list[Cell]], matrix: list[list[str]]) -> dict[str, str]:
    """Map the fields of `target_rows` to the entries of `matrix`. Errors are reported at `field`."""
    if len(set(map(len, matrix))) != 1:
        raise FieldError(field, "the pasted rows must all have one length")
    if len(matrix) > len(target_rows) or len(matrix[0]) > len(target_rows[0]):
        pasted_shape = f"{len(matrix)} × {len(matrix[0])}"
        target_shape = f"{len(target_rows)} × {len(target_rows[0])}"
        raise FieldError(field, f"{pasted_shape} cells were pasted, and from here there are {target_shape}")
    return {
        cell.field: entry.strip()
        for cells, entries in zip(target_rows, matrix)
        for cell, entry in zip(cells, entries)
    }
