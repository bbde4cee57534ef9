"""Bundle the site's Python into archives.

Modules that the page imports are stored as bytecode, because compilation dominates their import time.
"""

import json
import marshal
import sys
from collections.abc import Iterable
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from .examples import build_examples
from .handlers import handle_request


def bundle_site(packages_path: str, site_path: str) -> None:
    """Archive the packages under `packages_path` into `site_path`, and precompute the first response."""
    packages_directory = Path(packages_path)
    vendor_directory = Path(site_path, "vendor")
    examples = build_examples()
    _run_all_actions(examples)
    module_paths = [str(getattr(module, "__file__", "")) for module in list(sys.modules.values())]
    imported_files = {path.removeprefix(f"{packages_path}/").rpartition(".zip/")[2] for path in module_paths}
    file_names = _select_files(packages_directory, imported_files)
    # NumPy is archived separately, because its extension modules must be unpacked before they are imported.
    for archive_name, is_numpy in (("numpy.zip", True), ("packages.zip", False)):
        member_names = [name for name in file_names if name.startswith("numpy") == is_numpy]
        members = [(name, (packages_directory / name).read_bytes()) for name in member_names]
        _write_archive(vendor_directory / archive_name, members, imported_files)
    stdlib_path = vendor_directory / "python_stdlib.zip"
    with ZipFile(stdlib_path) as stdlib_archive:
        members = [(name, stdlib_archive.read(name)) for name in stdlib_archive.namelist()]
    _write_archive(stdlib_path, members, imported_files)
    response = handle_request({"action": "show", "fields": examples[0]})
    Path(site_path, "initial.json").write_text(json.dumps({"examples": examples, "response": response}))


def _run_all_actions(examples: list[dict[str, str]]) -> None:
    """Send each type of request, so that `sys.modules` holds every module that the page imports."""
    for fields in examples:
        for extra_fields in ({"tab": "check", "a.E_total": "9", "a.E": "9"}, {"view": "layers"}):
            for action in ("show", "mark", "train"):
                handle_request({"action": action, "fields": fields | extra_fields, "step_count": 1})
    for file_type in ("picture", "exercise", "code"):
        handle_request({"action": "download", "fields": examples[0], "file_type": file_type})


def _select_files(packages_directory: Path, imported_files: set[str]) -> list[str]:
    """Return the modules to ship, relative to `packages_directory`.

    They include the siblings of `imported_files`, because an unusual formula may import those too.
    """
    imported_directories = {Path(name).parent for name in imported_files}
    module_paths = sorted(
        path.relative_to(packages_directory)
        for path in packages_directory.rglob("*")
        if path.suffix in (".py", ".so")
    )
    return [
        path.as_posix()
        for path in module_paths
        if path.parent in imported_directories or path.parts[0] == "tinygrad_lite"
    ]


def _write_archive(path: Path, members: Iterable[tuple[str, bytes]], imported_files: set[str]) -> None:
    """Write the (name, content) pairs `members` to `path`, compiling those in `imported_files`."""
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=9) as archive:
        for name, content in members:
            if name in imported_files and name.endswith(".py"):
                optimization_level = 2 if name.startswith("sympy/") else 0
                code = compile(content, name, "exec", dont_inherit=True, optimize=optimization_level)
                archive.writestr(f"{name}c", MAGIC_NUMBER + bytes(12) + marshal.dumps(code))
            else:
                archive.writestr(name, content)
