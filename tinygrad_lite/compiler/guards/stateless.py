"""Recognise the objects that need no guard, because no state of theirs can affect a numeric result."""

import datetime
import logging
import numbers
import operator
import re
import sys
import threading
import types

import numpy as np

from .guard import Source

_NAMED_TUPLE_FIELD_TYPE = type(vars(Source)["name"])
STATELESS_TYPES: tuple[type, ...] = (
    *(numbers.Number, str, bytes, range, slice, type(...), type(NotImplemented), re.Pattern),
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, np.generic, np.dtype, np.ufunc),
    *(type(np.sum), types.GenericAlias, types.UnionType, types.CodeType, operator.itemgetter),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.ClassMethodDescriptorType, _NAMED_TUPLE_FIELD_TYPE),
    *(type(threading.Lock()), type(threading.RLock()), logging.Logger, sentinel, types.LazyImportType),
)


def is_stateless(instance: object, base: type, library: str) -> bool:
    """Whether `instance` needs no guard. Its class has the built-in `base`, and is defined by `library`."""
    class_name = type(instance).__name__
    is_library_value = issubclass(type(instance), STATELESS_TYPES) and base is not np.void and bool(library)
    is_compiled_function = "cython_function" in class_name or class_name == "fortran"
    is_pandas_index = library == "pandas" and class_name.endswith("Index")
    is_output_stream = instance is sys.stdout or instance is sys.stderr
    return (
        is_library_value or is_compiled_function or is_pandas_index or is_output_stream or library == "typing"
    )
