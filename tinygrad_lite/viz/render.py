"""Render DOT source to an image. Assign to `renderer` to use another Graphviz, such as a browser's."""

import importlib.util
import shutil
import subprocess
import threading
from collections.abc import Callable

lazy import pygraphviz

lazy from .fonts import configure_bundled_fontconfig

_graphviz_lock = threading.Lock()  # Graphviz keeps global state


def render_with_graphviz(source: str, file_format: str, dpi: int) -> bytes:
    """Render the DOT `source` with pygraphviz if it is installed, otherwise with the `dot` executable.

    It needs no timeout: every view is bounded in size, and the large ones are already laid out.
    """
    if importlib.util.find_spec("pygraphviz") is not None:
        with _graphviz_lock:
            configure_bundled_fontconfig()
            graph = pygraphviz.AGraph(string=source)
            return bytes(graph.draw(format=file_format, prog="dot", args=f"-Gdpi={dpi}"))
    if (dot_path := shutil.which("dot")) is None:
        raise RuntimeError("drawing needs Graphviz: run `pip install pygraphviz`, or put `dot` on the PATH")
    command = [dot_path, f"-T{file_format}", f"-Gdpi={dpi}"]
    process = subprocess.run(command, input=source.encode(), capture_output=True, check=False)
    if process.returncode:
        stderr = process.stderr.decode(errors="replace")[-500:]
        raise RuntimeError(f"Graphviz's dot exited with status {process.returncode}: {stderr}")
    return process.stdout


# Called with the DOT source, a file format such as "svg", and the resolution in dots per inch.
renderer: Callable[[str, str, int], bytes] = render_with_graphviz
