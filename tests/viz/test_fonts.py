"""Fontconfig is configured once per process, so each case draws in a subprocess."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tinygrad_lite.viz.fonts import CONFIG_PATH

pygraphviz = pytest.importorskip("pygraphviz")
pytestmark = pytest.mark.skipif(
    not any(Path(pygraphviz.__file__).parent.parent.glob("pygraphviz.libs/libfontconfig*.so*")),
    reason="needs the Linux wheel of pygraphviz",
)

SCRIPT = """
import sys, tinygrad_lite as tg
figure = tg.draw((tg.Value(2.0, "w") * 3).named("E"), "w")
figure.render("svg"), figure.render("png")
sys.stdout.buffer.write(figure.render("pdf"))
"""
UNKNOWN_SYNTAX = "<fontconfig><newer-element/></fontconfig>"


def draw_in_subprocess(**environment):
    """Return the names of the fonts embedded in the PDF, and standard error."""
    inherited_environment = {
        name: value for name, value in os.environ.items() if not name.startswith("FONTCONFIG")
    }
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        env=inherited_environment | environment,
        capture_output=True,
        check=True,
    )
    return set(re.findall(rb"/BaseFont /\w+\+([\w-]+)", process.stdout)), process.stderr.decode()


@pytest.mark.parametrize("system_config", [None, UNKNOWN_SYNTAX], ids=["default", "newer"])
def test_the_system_configuration_causes_no_warning(system_config, tmp_path):
    if system_config:
        (tmp_path / "fonts.conf").write_text(system_config)
    font_names, stderr = draw_in_subprocess(FONTCONFIG_PATH=str(tmp_path))
    assert font_names and stderr == ""


def test_a_system_without_fonts_gets_dejavu(tmp_path):
    (tmp_path / "fonts.conf").write_text(re.sub(r"<(dir|include)\b.*", "", CONFIG_PATH.read_text()))
    font_names, stderr = draw_in_subprocess(FONTCONFIG_FILE=str(tmp_path / "fonts.conf"))
    assert (font_names, stderr) == ({b"DejaVuSans", b"DejaVuSans-Bold"}, "")


def test_an_error_in_the_users_configuration_is_reported(tmp_path):
    (tmp_path / "fontconfig").mkdir()
    (tmp_path / "fontconfig/fonts.conf").write_text(UNKNOWN_SYNTAX)
    assert 'unknown element "newer-element"' in draw_in_subprocess(XDG_CONFIG_HOME=str(tmp_path))[1]


def test_a_missing_fontconfig_file_is_reported(tmp_path):
    assert "missing.conf" in draw_in_subprocess(FONTCONFIG_FILE=str(tmp_path / "missing.conf"))[1]
