"""Fail if a notebook's traceback shows colour codes as text."""

import re
import sys

import nbclient
import nbformat

SOURCE_LINE = 'tg.Value("text")'

cell = nbformat.v4.new_code_cell(f"import tinygrad_lite as tg\n{SOURCE_LINE}")
notebook = nbclient.execute(nbformat.v4.new_notebook(cells=[cell]), allow_errors=True)
traceback = "\n".join(notebook.cells[0].outputs[-1].traceback)
# Jupyter renders ANSI escape sequences as colours, and shows everything else.
visible_text = re.sub(r"\x1b\[[\d;]*m", "", traceback)
if SOURCE_LINE not in visible_text or re.search(r"\[[\d;]+m", visible_text):
    sys.exit(f"Expected a traceback without visible colour codes, got:\n{visible_text}")
