"""The rules for a DataFrame in the analysis, of which only the selected columns are read."""

from dataclasses import replace

from ..plain_data import is_table
from .accesses import UNKNOWN, Reference, References
from .base import AnalysisBase


def is_tracked_table(reference: Reference) -> bool:
    """Whether `reference` is to a DataFrame in the model, in which a label names one row or column."""
    table = reference.target
    return (
        reference.origin == "model"
        and is_table(table)
        and table.ndim == 2
        and table.index.nlevels == table.columns.nlevels == 1
    )


def read_row_count(analysis: AnalysisBase, table: Reference) -> References:
    """Record that the index of `table` is read, and none of its columns."""
    analysis.accesses.record_read(table.target)
    return UNKNOWN


def read_table_attribute(analysis: AnalysisBase, table: Reference, name: str) -> References | None:
    """Analyse `table.name`, or return None if that may read every column."""
    if table.view not in (None, "rows"):
        return None
    if name in ("loc", "at"):
        return (replace(table, view="loc"),)
    if name == "iloc":
        return (replace(table, view="iloc"),)
    if name == "shape" and table.view is None:
        return (replace(table, view="shape"),)
    return read_row_count(analysis, table) if name == "index" and table.view is None else None


def read_table_item(analysis: AnalysisBase, table: Reference, key: Reference) -> References:
    """Analyse `table[key]`. Unless the selected columns can be determined, `table` escapes."""
    label = key.target
    selected_rows = (replace(table, view="rows"),)
    has_column_key = key.origin == "literal" and isinstance(label, tuple)
    if table.view == "shape":
        if key.origin == "literal" and label == 0:
            return read_row_count(analysis, table)
    elif table.view in ("loc", "iloc") and not has_column_key:
        return selected_rows
    elif table.view == "loc" and len(label) == 2 and _try_read_columns(analysis, table, label[1]):
        return UNKNOWN
    elif table.view in (None, "rows"):
        if table.view is None and key.origin != "model" and type(label) is str and label not in table.target:
            analysis.accesses.record_read(table.target, label)  # as in `"a" in table`
            return UNKNOWN
        # A label that the model holds may change, but a list of them is a fixed choice of features.
        if (key.origin != "model" or isinstance(label, list)) and _try_read_columns(analysis, table, label):
            return UNKNOWN
        if key.origin == "unknown" or isinstance(label, slice):  # an unknown key may be a mask
            return selected_rows
    analysis.mark_escaped((table,))
    return UNKNOWN


def _try_read_columns(analysis: AnalysisBase, table: Reference, labels: object) -> bool:
    """Return whether `labels` are certain to be columns of `table`, and if so record their read."""
    frame = table.target
    column_names = list(labels) if isinstance(labels, (list, tuple)) else [labels]
    if not all(type(name) in (str, int) and name in frame for name in column_names):
        return False
    if table.view is not None and any(name in frame.index for name in column_names):
        return False  # an unknown key may have selected a column, of which this is a row
    analysis.accesses.record_read(frame, *column_names)
    return True
