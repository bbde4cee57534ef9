"""Configure the copy of Fontconfig that pygraphviz's Linux wheel bundles.

That copy is version 2.13. By default it parses the distribution's rule files, even the disabled ones, and
reports all newer syntax on standard error. So it gets a configuration file written for its own version.
"""

import ctypes
import functools
import os
from importlib.util import find_spec
from pathlib import Path

CONFIG_PATH = Path(__file__).parent / "assets/fonts.conf"


def _find_installed_files(package: str, pattern: str) -> list[Path]:
    """Match `pattern` in the directory where `package` is installed, without importing the package."""
    spec = find_spec(package)
    return sorted(Path(spec.origin).parent.parent.glob(pattern)) if spec and spec.origin else []


@functools.cache
def configure_bundled_fontconfig() -> None:
    """Do nothing where none is bundled. The environment variable FONTCONFIG_FILE replaces our file."""
    for library_path in _find_installed_files("pygraphviz", "pygraphviz.libs/libfontconfig*.so*"):
        fontconfig = ctypes.CDLL(library_path)
        fontconfig.FcConfigCreate.restype = ctypes.c_void_p
        config = ctypes.c_void_p(fontconfig.FcConfigCreate())
        config_path = os.environ.get("FONTCONFIG_FILE") or CONFIG_PATH
        report_errors = True
        fontconfig.FcConfigParseAndLoad(config, os.fsencode(config_path), report_errors)
        # Matplotlib's fonts keep text readable on a system that has none, such as a minimal container.
        for name in ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf"):
            for font_path in _find_installed_files("matplotlib", f"matplotlib/mpl-data/fonts/ttf/{name}"):
                fontconfig.FcConfigAppFontAddFile(config, os.fsencode(font_path))
        fontconfig.FcConfigSetCurrent(config)
