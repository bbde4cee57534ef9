"""File output: atomic writes, and the file format that a path's extension selects."""

import contextlib
import errno
import os
import shutil
from collections.abc import Collection
from pathlib import Path

type PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, content: bytes) -> Path:
    """Write `content` to a temporary file, rename that to `path`, and return the absolute path.

    After a failure or an interrupt, an existing file at `path` is intact.
    """
    target_path = Path(path).expanduser().resolve()
    temporary_path = target_path.parent / f".{os.urandom(8).hex()}.tmp"
    try:
        # A rename would replace even a read-only file or a device.
        is_writable_file = target_path.is_file() and os.access(target_path, os.W_OK)
        if target_path.exists() and not target_path.is_dir() and not is_writable_file:
            raise PermissionError(errno.EACCES, "Not a writable regular file")
        with open(temporary_path, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target_path.is_file():
            shutil.copymode(target_path, temporary_path)
        os.replace(temporary_path, target_path)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary_path.unlink()
    return target_path


def get_file_format(path: PathLike, formats: Collection[str]) -> str:
    """Return the lowercase extension of `path`, or raise ValueError if it is not in `formats`."""
    extension = Path(path).suffix.lower().removeprefix(".")
    if extension not in formats:
        expected = ", ".join(f".{name}" for name in formats)
        raise ValueError(f"expected a file name that ends in {expected}, got {os.fspath(path)!r}")
    return extension
