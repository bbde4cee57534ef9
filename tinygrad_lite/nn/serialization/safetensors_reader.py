"""Reads the tensors and the metadata of a safetensors file, including dtypes that NumPy lacks."""

import os
from pathlib import Path

import numpy as np
import numpy.typing as npt

from ...files import PathLike

type TensorDict = dict[str, npt.NDArray[np.generic]]

_NUMPY_DTYPES = {
    "F64": "f8", "F32": "f4", "F16": "f2", "BOOL": "?",
    "I64": "i8", "I32": "i4", "I16": "i2", "I8": "i1",
    "U64": "u8", "U32": "u4", "U16": "u2", "U8": "u1",
}  # fmt: skip


def read_safetensors(path: PathLike) -> tuple[TensorDict, dict[str, str]]:
    """Return the tensors by key and the metadata of the file at `path`."""
    from safetensors import SafetensorError, deserialize, safe_open

    expanded_path = Path(path).expanduser()
    content = expanded_path.read_bytes()
    try:
        with safe_open(expanded_path, framework="numpy") as file:
            metadata = file.metadata() or {}
        raw_tensors = deserialize(content)  # type: ignore[no-untyped-call]
    except SafetensorError as error:
        raise ValueError(f"{os.fspath(path)} is truncated, or not a safetensors file: {error}") from None
    return {key: _decode_tensor(key, **raw_tensor) for key, raw_tensor in raw_tensors}, metadata


def _decode_tensor(key: str, dtype: str, shape: list[int], data: bytes) -> npt.NDArray[np.generic]:
    if dtype == "BF16":  # the upper 16 bits of a float32
        return (np.frombuffer(data, "<u2").astype("<u4") << 16).view("<f4").reshape(shape)
    if dtype not in _NUMPY_DTYPES:
        raise ValueError(f"{key} has the dtype {dtype}, which cannot be read; save it as float32 or float64")
    return np.frombuffer(data, f"<{_NUMPY_DTYPES[dtype]}").reshape(shape)
