"""The checks that `playground/build` makes before it downloads anything."""

import os
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the mock `node` is a shell script")


@pytest.mark.parametrize(
    ("node_version", "expected"),
    [
        (None, "node must be on the PATH"),
        ("v9.11.2", "Node 26 or newer is required, found 9.11.2"),
        ("v25.9.0", "Node 26 or newer is required, found 25.9.0"),
        ("v26.0.0", "npm must be on the PATH"),
    ],
)
def test_error_names_missing_or_outdated_tool(node_version, expected, tmp_path):
    if node_version:
        (tmp_path / "node").write_text(f"#!/bin/sh\necho {node_version}\n")
        (tmp_path / "node").chmod(0o755)
    process = subprocess.run(
        [sys.executable, ROOT / "playground/build", tmp_path / "site"],
        env=os.environ | {"PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (1, f"playground/build: {expected}\n")
    assert not (tmp_path / "site").exists()
