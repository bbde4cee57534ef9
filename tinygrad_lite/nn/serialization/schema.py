"""The JSON that a file of format version 3 stores about a model. The keys are part of the format."""

from typing import Any, NotRequired, TypedDict


class EncodedContent(TypedDict, total=False):
    """The saved part of an attribute. It has one of `value`, `elements`, `columns` and `items`."""

    value: object  # the whole attribute, from `encode_data`
    elements: list[EncodedContent]  # of a list, each saved in part
    columns: object  # the selected columns of a DataFrame, from `encode_data`
    items: list[tuple[object, EncodedContent]]  # the selected items of a mapping, by encoded key
    absent: list[object]  # keys or columns that the forward pass looks up, and that the saved model lacked


class DataEntry(EncodedContent):
    """An attribute that `load` restores."""

    path: list[str]
    key: object  # the last element of the path, encoded, because it need not be a string
    optional: bool  # whether it is in a container that a forward pass created, which a new model may lack


class SavedModel(TypedDict):
    structure: dict[str, str]  # descriptions of classes, functions and settings, by attribute path
    externals: dict[str, str]  # descriptions of globals, closure variables and class attributes
    objects: NotRequired[dict[str, str]]  # digests of the read objects that cannot be stored, by path
    external_objects: NotRequired[dict[str, str]]  # likewise, for those outside the model
    probes: dict[str, Any]  # defined by `probes.create_probes`
    data: list[DataEntry]
