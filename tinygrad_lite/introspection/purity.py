"""Classify code by origin. Pure code gives equal results for equal arguments; all other code is guarded.

A module's name counts only if its file is where that library is installed: a user's `thread.py` is not
the standard library's. These functions run during a trace, so they do not access the file system.
"""

import os
import sys
from collections.abc import Mapping, Set
from functools import cache, lru_cache
from types import CodeType, ModuleType

import numpy as np

from .references import IMMUTABLE_TYPE_FLAG

type Namespace = Mapping[str, object]

PACKAGE_NAME = __name__.partition(".")[0]
# These subpackages are named by strings because they are in higher layers. A test checks that they exist.
ENGINE_PACKAGES = tuple(
    f"{PACKAGE_NAME}.{name}" for name in ("core", "introspection", "arrays", "transforms", "compiler")
)
EXAMPLES_PACKAGE = f"{PACKAGE_NAME}.examples"  # treated as user code

NUMERIC_LIBRARIES = {"numpy", "scipy", "pandas", "sklearn", "sympy", "mpmath"}
_DEVELOPMENT_TOOLS = {"ipykernel", "IPython", "pytest"}  # pytest rewrites `assert`
_THIRD_PARTY_LIBRARIES = NUMERIC_LIBRARIES | _DEVELOPMENT_TOOLS
_PURE_LIBRARIES = NUMERIC_LIBRARIES | {
    PACKAGE_NAME, "abc", "array", "ast", "bisect", "builtins", "cmath", "codecs", "collections",
    "collections_abc", "contextlib", "contextvars", "copy", "copyreg", "dataclasses", "datetime", "decimal",
    "dis", "enum", "fractions", "functools", "graphlib", "heapq", "inspect", "itertools", "json", "keyword",
    "math", "numbers", "operator", "random", "re", "reprlib", "sre", "statistics", "string", "struct",
    "textwrap", "thread", "types", "typing", "weakref", "weakrefset",
}  # fmt: skip
# Libraries that only write output or import modules.
_IGNORED_LIBRARIES = _DEVELOPMENT_TOOLS | {
    "logging", "warnings", "py_warnings", "importlib", "frozen_importlib", "frozen_importlib_external",
}  # fmt: skip

_CURRENT_TIME_NAMES = {"now", "today", "utcnow"}
_TIMESTAMP_CONSTRUCTORS = {"Timestamp", "Period", "to_datetime", "datetime64"}
# Functions of pure libraries that read external state, and functions of other libraries that read none.
_IMPURE_FUNCTIONS = _CURRENT_TIME_NAMES | {
    "open", "input", "globals", "fromfile", "start_new_thread", "start_joinable_thread", "__subclasses__",
}  # fmt: skip
_PURE_FUNCTIONS = {"sleep", "fspath", "_path_normpath"}

# Windows keeps the standard library's extension modules in DLLs.
_STDLIB_DIRECTORIES = (os.path.dirname(os.__file__) + os.sep, os.path.join(sys.base_exec_prefix, "DLLs", ""))
# This is not a site-packages directory after `pip install --target`.
_NUMPY_PARENT_DIRECTORY = os.path.dirname(np.__path__[0]) + os.sep


def _is_in_site_packages(filename: str) -> bool:
    # `site.getsitepackages()` is not used: on Windows it includes the prefix, which may hold user code.
    return not {"site-packages", "dist-packages"}.isdisjoint(filename.replace("\\", "/").split("/"))


def _is_in_stdlib(filename: str) -> bool:
    is_embedded = filename in ("built-in", "frozen") or filename.startswith("<frozen ")
    return is_embedded or (filename.startswith(_STDLIB_DIRECTORIES) and not _is_in_site_packages(filename))


def _get_filename(namespace: Namespace) -> str:
    return str(getattr(namespace.get("__spec__"), "origin", None) or namespace.get("__file__") or "")


@cache
def _identify_library(module_name: str, filename: str) -> str:
    """Return the library of the module `module_name` that was loaded from `filename`, or ""."""
    if module_name.startswith("namedtuple_") and not filename:  # the generated constructor of a namedtuple
        return "collections"
    top_level_name = module_name.partition(".")[0]
    library = top_level_name.lstrip("_")  # _operator is the C implementation of operator
    if top_level_name == PACKAGE_NAME:
        is_library = not module_name.startswith(EXAMPLES_PACKAGE)
    elif library in _THIRD_PARTY_LIBRARIES:
        is_beside_numpy = filename.startswith(_NUMPY_PARENT_DIRECTORY + top_level_name + os.sep)
        is_library = is_beside_numpy or _is_in_site_packages(filename)
    else:
        is_library = top_level_name in sys.stdlib_module_names and _is_in_stdlib(filename)
    return library if is_library else ""


def get_namespace_library(namespace: Namespace) -> str:
    """Return the standard or listed library whose module has the globals `namespace`, or "" for any other."""
    return _identify_library(str(namespace.get("__name__")), _get_filename(namespace))


def get_module_library(module_name: str | None) -> str:
    """Return the standard or listed library of the imported module `module_name`, or "" for any other."""
    top_level_module = sys.modules.get(str(module_name).partition(".")[0])
    return _identify_library(str(module_name), _get_filename(getattr(top_level_module, "__dict__", {})))


@lru_cache(maxsize=1024)
def get_class_library(cls: type) -> str:
    """Return the standard or listed library that defines `cls`, or "" for any other class.

    `cls.__module__` is not sufficient: `types.new_class` sets it to "types".
    """
    library = get_module_library(cls.__module__)
    if cls.__flags__ & IMMUTABLE_TYPE_FLAG or library == PACKAGE_NAME:
        return library
    definition: object = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        definition = getattr(definition, "__dict__", {}).get(name)
    return library if definition is cls else ""


def is_pure_library(library: str) -> bool:
    return library in _PURE_LIBRARIES


def is_pure_module(module_name: str | None) -> bool:
    return get_module_library(module_name) in _PURE_LIBRARIES


def is_pure_namespace(namespace: Namespace) -> bool:
    """Whether the module with the globals `namespace` needs no guards."""
    library = get_namespace_library(namespace)
    return library in _PURE_LIBRARIES or (library in _IGNORED_LIBRARIES and not _is_file_reader(namespace))


def is_pure_builtin(module_name: str | None, function_name: str) -> bool:
    """Whether the C function `function_name` of the module `module_name` reads no external state."""
    if function_name in _IMPURE_FUNCTIONS:
        return False
    return is_pure_module(module_name) or module_name == "sys" or function_name in _PURE_FUNCTIONS


def may_read_library_clock(attribute_names: Set[str]) -> bool:
    """Whether code with `attribute_names` may get the time from pandas or NumPy, which causes no event."""
    return bool(attribute_names & _TIMESTAMP_CONSTRUCTORS and attribute_names & _CURRENT_TIME_NAMES)


def _is_file_reader(namespace: Namespace) -> bool:
    return str(namespace.get("__name__")).startswith("importlib.resources")


def is_ignored_code(namespace: Namespace, code: CodeType) -> bool:
    """Whether `code`, with the globals `namespace`, and all that it calls cannot affect a numeric result."""
    library = get_namespace_library(namespace)
    if library == "threading":
        return code.co_qualname.startswith("Event.")
    # A nested function may be a decorator's wrapper, which returns the result of user code.
    is_wrapper = "<locals>" in code.co_qualname and "importlib" not in library
    return library in _IGNORED_LIBRARIES and not is_wrapper and not _is_file_reader(namespace)


@cache
def is_engine_module(module_name: str | None) -> bool:
    """Whether `module_name` is in one of ENGINE_PACKAGES, whose code is neither monitored nor guarded."""
    return str(module_name).startswith(ENGINE_PACKAGES)


def is_installed_code(code: CodeType) -> bool:
    """Whether `code` is from the standard library or site-packages, or was generated by `dataclasses`."""
    is_generated = code.co_qualname.startswith("__create_fn__")
    return is_generated or _is_in_stdlib(code.co_filename) or _is_in_site_packages(code.co_filename)


def is_installed_module(module_name: str) -> bool:
    """Whether the imported module `module_name` is from the standard library or site-packages."""
    module = sys.modules.get(module_name)
    filename = _get_filename(vars(module)) if isinstance(module, ModuleType) else ""
    return _is_in_stdlib(filename) or _is_in_site_packages(filename)


def is_user_module(module_name: str | None) -> bool:
    """Whether `module_name` is outside this package, the standard library and NUMERIC_LIBRARIES."""
    library = get_module_library(module_name)
    return not library or library in _DEVELOPMENT_TOOLS
