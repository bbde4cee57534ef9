"""`purity` names subpackages by strings, which renaming a subpackage must not invalidate."""

import importlib.util

import pytest

from tinygrad_lite.introspection.purity import ENGINE_PACKAGES, EXAMPLES_PACKAGE


@pytest.mark.parametrize("package_name", [*ENGINE_PACKAGES, EXAMPLES_PACKAGE])
def test_named_subpackage_exists(package_name):
    assert importlib.util.find_spec(package_name).origin is not None
