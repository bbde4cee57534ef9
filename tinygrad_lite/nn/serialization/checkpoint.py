"""Saves a model, and optionally its optimiser, to a safetensors file, and loads it again.

The tensors are the weights alone, so that PyTorch loads them with `strict=True`. Everything else is JSON in
the file's metadata.
"""

import json
import os
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial

from ...core.fast_paths import get_numbers, set_numbers
from ...core.value import Value
from ...files import PathLike, write_atomically
from ..analysis.accesses import Accesses
from ..optimizers import Optimizer
from ..traversal import ModelEntry, is_parameter, list_entries
from .architecture_signature import ArchitectureSignature, create_mismatch_error
from .data_restoration import restore_data
from .descriptions import describe_externals, describe_object
from .model_state import ModelState, analyse_model, describe_external_objects, get_weight_entries
from .optimizer_state import (
    encode_optimizer,
    find_read_attributes,
    get_data_attributes,
    prepare_optimizer_load,
)
from .probes import check_probes, create_probes
from .safetensors_reader import TensorDict, read_safetensors
from .schema import SavedModel
from .state_dict import Model, ParameterTensors

FORMAT_VERSION = "3"
FORMAT_KEY = "tinygrad_lite_format_version"
MODEL_KEY = "tinygrad_lite_model"
OPTIMIZER_KEY = "tinygrad_lite_optimizer"
MAX_METADATA_BYTES = 90_000_000  # safetensors reads a header of at most 100 MB
_OPTIMIZER_PREFIX = "optimizer."  # of a path in `include`
_MAX_LISTED_PATHS = 20  # in a warning


def save_checkpoint(
    model: Model, path: PathLike, optimizer: Optimizer | None, include: Iterable[str]
) -> None:
    """Implement `Module.save`."""
    from safetensors.numpy import save as serialize_tensors

    is_single_path = isinstance(include, str) or not isinstance(include, Iterable)
    included_paths = [include] if is_single_path else list(include)
    model_paths = [included_path for included_path in included_paths if isinstance(included_path, str)]
    if len(model_paths) < len(included_paths):
        raise TypeError(
            f"expected attribute names for include, such as ['vocabulary'], got {included_paths!r:.50}"
        )
    parameters = model.parameters()
    accesses = analyse_model(model)
    tensors = ParameterTensors(model, _get_saved_entries(model, accesses), parameters)
    metadata = {FORMAT_KEY: FORMAT_VERSION}
    omitted_optimizer_paths = []
    if optimizer is not None:
        names_by_path = {f"{_OPTIMIZER_PREFIX}{name}": name for name in get_data_attributes(optimizer)}
        included_names = {names_by_path[key] for key in model_paths if key in names_by_path}
        saved_names = find_read_attributes(optimizer) | included_names
        metadata[OPTIMIZER_KEY] = json.dumps(
            encode_optimizer(optimizer, tensors.list_parameters(), saved_names)
        )
        omitted_optimizer_paths = [key for key, name in names_by_path.items() if name not in saved_names]
        model_paths = [key for key in model_paths if key not in names_by_path]
    state = ModelState(model, accesses, model_paths)
    saved_model: SavedModel = {
        "structure": state.structure,
        "externals": describe_externals(accesses),
        "objects": state.object_digests,
        "external_objects": describe_external_objects(accesses),
        "probes": create_probes(model, accesses, [tensor.shape for tensor in tensors.by_key.values()]),
        "data": state.data_entries,
    }
    metadata[MODEL_KEY] = json.dumps(saved_model)
    _warn_about_unsaved_attributes(state.unsupported_objects, state.omitted_paths + omitted_optimizer_paths)
    if (metadata_size := len(json.dumps(metadata))) > MAX_METADATA_BYTES:
        raise ValueError(
            f"the metadata needs {metadata_size:,} bytes, and the limit is {MAX_METADATA_BYTES:,}. "
            "Omit the optimiser, or keep large data outside the model"
        )
    write_atomically(path, serialize_tensors(tensors.to_state_dict(), metadata=metadata))


def _get_saved_entries(model: object, accesses: Accesses) -> list[ModelEntry]:
    """Return the weight entries of `model`, except those that only an uncalled function refers to."""
    attribute_ids = {id(entry.value) for entry in list_entries(model, follow_functions=False)}
    return [
        entry
        for entry in get_weight_entries(model, accesses)
        if id(entry.value) in attribute_ids or id(entry.value) in accesses.fully_read_objects
    ]


def _warn_about_unsaved_attributes(unsupported_objects: list[str], omitted_paths: list[str]) -> None:
    if unsupported_objects:
        warnings.warn(
            f"the file will not hold {', '.join(unsupported_objects)}. If predictions depend on it, keep its "
            "numbers in a NumPy array",
            stacklevel=4,
        )
    if omitted_paths:
        listed_paths = ", ".join(omitted_paths[:_MAX_LISTED_PATHS])
        if len(omitted_paths) > _MAX_LISTED_PATHS:
            listed_paths += f" and {len(omitted_paths) - _MAX_LISTED_PATHS} more"
        warnings.warn(
            f"the file will not hold {listed_paths}, which the forward pass does not read. "
            f"To save an attribute, name it: save(path, include=[{omitted_paths[0]!r}])",
            stacklevel=4,
        )


def load_checkpoint(model: Model, path: PathLike, optimizer: Optimizer | None) -> None:
    """Implement `Module.load`. A file without a format version, such as PyTorch's, is read as weights only.

    Some checks need the loaded model, so every assignment is rolled back if a later step fails.
    """
    weights, metadata = read_safetensors(path)
    version = metadata.get(FORMAT_KEY, "1")
    if version not in ("1", "2", FORMAT_VERSION):
        raise ValueError(
            f"{os.fspath(path)} has format version {version}, and this release reads up to "
            f"version {FORMAT_VERSION}: upgrade tinygrad_lite"
        )
    if optimizer is not None and OPTIMIZER_KEY not in metadata:
        raise ValueError(f"{os.fspath(path)} holds no optimiser; it is saved by save(path, optimizer)")
    deferred_assignments: list[Callable[[], None]] = []
    skipped_parameters: set[Value] = set()
    with ExitStack() as rollback:
        for name in ("_columns", "_target_columns"):  # they describe the weights that are being replaced
            if name in vars(model):
                rollback.callback(vars(model).__setitem__, name, vars(model).pop(name))
        try:
            if version == FORMAT_VERSION:
                loaded_parameters = _load_model(model, weights, json.loads(metadata[MODEL_KEY]), rollback)
            else:
                loaded_parameters, deferred_assignments = _prepare_legacy_load(model, weights, metadata)
                skipped_parameters = _find_attribute_parameters(model) - set(loaded_parameters)
            if optimizer is not None:
                deferred_assignments += prepare_optimizer_load(
                    optimizer, loaded_parameters, json.loads(metadata[OPTIMIZER_KEY]), skipped_parameters
                )
        except (KeyError, json.JSONDecodeError) as error:
            raise ValueError(f"{os.fspath(path)} has damaged metadata: {error!r}") from None
        for apply_assignment in deferred_assignments:
            apply_assignment()
        rollback.pop_all()


def _load_model(model: Model, weights: TensorDict, saved: SavedModel, rollback: ExitStack) -> list[Value]:
    """Load `weights` and `saved` of format version 3, and return the parameters that were assigned."""
    restore_data(model, saved["data"], rollback)
    accesses = analyse_model(model)
    state = ModelState(model, accesses)
    _check_structure(saved["structure"], state.structure)
    _check_object_digests(saved, state, accesses)
    _check_externals(model, accesses, saved["externals"])
    tensors = ParameterTensors.create_for_loading(model, _get_saved_entries(model, accesses))
    assignments = tensors.match_state_dict(weights, require_all_keys=True)
    parameters = list(assignments)
    rollback.callback(set_numbers, parameters, get_numbers(parameters))
    set_numbers(parameters, assignments.values())
    check_probes(model, accesses, saved["probes"])
    return tensors.list_parameters()


def _check_structure(expected: dict[str, str], actual: dict[str, str]) -> None:
    for key in expected | actual:
        _check_description(key or "the model", expected.get(key, "absent"), actual.get(key, "absent"))


def _check_object_digests(saved: SavedModel, state: ModelState, accesses: Accesses) -> None:
    """Compare the objects that `saved` has only digests of with those in `state` and `accesses`."""
    for key, expected in saved.get("objects", {}).items():
        # An attribute that the forward pass assigns may be a cache that is still empty here.
        if key in state.object_digests or key not in state.assigned_paths:
            _check_description(key, expected, state.object_digests.get(key, "absent or of another type"))
    externals = describe_externals(accesses) | state.object_digests | describe_external_objects(accesses)
    for name, expected in saved.get("external_objects", {}).items():
        if name in externals:  # as in `_check_externals`
            _check_description(name, expected, externals[name])


def _check_externals(model: object, accesses: Accesses, saved_externals: dict[str, str]) -> None:
    """Compare `saved_externals` with the globals, closure variables and class attributes of `model`."""
    externals = describe_externals(accesses)
    # An instance attribute here may shadow a class attribute that the saved model read.
    for entry in list_entries(model, follow_functions=False):
        if entry.key in saved_externals and (description := describe_object(entry.value, hide_text=True)):
            externals.setdefault(entry.key, description)
    for name, expected in saved_externals.items():
        if name in externals:  # a method may be refactored to read other variables, and stay equivalent
            _check_description(name, expected, externals[name])


def _check_description(name: str, expected: str, actual: str) -> None:
    if expected != actual:
        raise create_mismatch_error(f"{name} is {expected} in the file, and {actual} here")


def _find_attribute_parameters(model: object) -> set[Value]:
    """Return the parameters in the attributes of `model`, without those that its functions refer to."""
    return {entry.value for entry in list_entries(model, follow_functions=False) if is_parameter(entry.value)}


def _prepare_legacy_load(
    model: Model, weights: TensorDict, metadata: dict[str, str]
) -> tuple[list[Value], list[Callable[[], None]]]:
    """Validate a file of format version 1 or 2, or of weights only.

    Returns the parameters that the file contains, and the assignments that load it.
    """
    is_version_2 = MODEL_KEY in metadata
    data_assignments: list[Callable[[], None]] = []
    if is_version_2:
        signature = ArchitectureSignature(model)
        data_assignments = signature.prepare_restore(json.loads(metadata[MODEL_KEY]))
        tensors = ParameterTensors.create_for_loading(model, signature.entries)
        _drop_undiscovered_tensors(tensors, model, signature.entries, weights)
    else:
        tensors = ParameterTensors.create_for_loading(model, get_weight_entries(model, analyse_model(model)))
    assignments = tensors.match_state_dict(weights, require_all_keys=is_version_2)
    assign_weights = partial(set_numbers, list(assignments), assignments.values())
    return tensors.list_parameters(), [assign_weights, *data_assignments]


def _drop_undiscovered_tensors(
    tensors: ParameterTensors, model: object, legacy_entries: list[ModelEntry], weights: TensorDict
) -> None:
    """Remove from `tensors`, with a warning, the parameters that format version 2 did not save in `weights`.

    Its traversal, `legacy_entries`, skipped some containers, unless an overridden `parameters` covered them.
    """
    legacy_parameters = {entry.value for entry in legacy_entries if is_parameter(entry.value)}
    undiscovered_parameters = _find_attribute_parameters(model) - legacy_parameters
    dropped_keys = [
        key
        for key in tensors.extra_keys
        if key not in weights and tensors.by_key[key].item() in undiscovered_parameters
    ]
    if dropped_keys:
        dropped_parameters = {tensors.by_key.pop(key).item() for key in dropped_keys}
        paths = [
            entry.key
            for entry in list_entries(model)
            if is_parameter(entry.value) and entry.value in dropped_parameters
        ]
        warnings.warn(f"the file has no numbers for {paths}, which keep their values", stacklevel=5)
