"""Matches the columns of a DataFrame by name to those that a model was fitted on. Rows keep their order."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, TypeGuard

type ColumnNames = list[Hashable] | None


def _has_labels(data: object) -> bool:
    """Return whether `data` is a pandas object or a named tuple."""
    return hasattr(data, "iloc") or hasattr(data, "_fields")


def _is_labeled_row_list(data: object) -> TypeGuard[Sequence[object]]:
    return (type(data) is list or type(data) is tuple) and len(data) > 0 and _has_labels(data[0])


def get_column_names(data: object) -> ColumnNames:
    """Return the column names of `data`, or None for an array or a DataFrame with default columns."""
    if _is_labeled_row_list(data):
        return get_column_names(data[0])
    if not hasattr(data, "columns"):
        return None
    names = list(data.columns)
    return None if names == list(range(len(names))) else names


def get_feature_names(data: Any) -> ColumnNames:
    """Like `get_column_names`, but `data` may also be one row: a Series or a named tuple."""
    if _is_labeled_row_list(data):
        return get_feature_names(data[0])
    if isinstance(data, tuple):
        return list(getattr(data, "_fields", ())) or None
    if hasattr(data, "iloc") and data.ndim == 1:
        return list(data.index)
    return get_column_names(data)


def reorder_columns(data: Any, fitted_names: ColumnNames, argument_name: str) -> Any:
    """Select the columns `fitted_names` from `data`, in that order. Unlabelled data is returned unchanged.

    `data` is a DataFrame, a labelled row, or a list of either. Errors refer to it as `argument_name`.
    """
    if _is_labeled_row_list(data):
        if fitted_names is None:
            return data
        return [reorder_columns(row, fitted_names, argument_name) for row in data]
    is_labeled_row = (
        _has_labels(data)
        and not hasattr(data, "columns")
        and fitted_names is not None
        and fitted_names[0] in (get_feature_names(data) or ())
    )
    names = get_feature_names(data) if is_labeled_row else get_column_names(data)
    if names is None or names == fitted_names:
        return data
    if fitted_names is None:  # default column labels are positions, which a selection may have permuted
        positions = list(range(len(names)))
        return data[positions] if set(names) == set(positions) else data
    name_counts = Counter(names)
    for name in fitted_names:
        if name_counts[name] != 1:
            raise ValueError(
                f"the model was fitted on the columns {fitted_names!r:.200}, and {argument_name} has "
                f"{name!r} {name_counts[name]} times. To match by position, pass np.asarray({argument_name})"
            )
    if isinstance(data, tuple):
        return [getattr(data, str(name)) for name in fitted_names]
    return data.loc[fitted_names] if is_labeled_row else data[fitted_names]
