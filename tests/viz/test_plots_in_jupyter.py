"""In a Jupyter kernel, each plot is displayed once and responds to pyplot calls."""

import pytest

SETUP_SOURCE = """
import matplotlib.pyplot as plt, tinygrad_lite as tg
from tinygrad_lite import nn
X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
model = nn.MLP(2, [3, 1], seed=0)
history = nn.fit(model, X, y, epochs=3)
"""
EXPECTED_IMAGE_COUNTS = {
    "history.plot()": 1,
    "history.plot();": 1,
    "history.plot()\nprint('done')": 1,
    "history.plot()\nplt.show()": 1,
    "history.plot()\ntg.plot_decision_boundary(model, X, y)": 2,
    "_, ax = plt.subplots()\nhistory.plot(ax=ax)": 1,
    "_, axes = plt.subplots(2)\nhistory.plot(axes[0])\ntg.plot_gradient_sizes(model(X[1]), ax=axes[1])": 1,
    "figure = history.plot()\nplt.title('Loss')\nassert figure.axes[0].get_title() == 'Loss'": 1,
    "figure": 1,
    "import pickle\nassert pickle.loads(pickle.dumps(history.plot())).axes\nplt.close('all')": 0,
    "nn.fit(model, X, y, epochs=3, progress=True);": 0,
}


def test_each_plot_is_displayed_once(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.v4.new_notebook(
        cells=list(map(nbformat.v4.new_code_cell, [SETUP_SOURCE, *EXPECTED_IMAGE_COUNTS]))
    )
    cells = nbclient.execute(notebook, cwd=tmp_path).cells[1:]
    image_counts = {
        cell.source: sum("image/png" in output.get("data", {}) for output in cell.outputs) for cell in cells
    }
    assert image_counts == EXPECTED_IMAGE_COUNTS
    assert {output.get("name") for output in cells[-1].outputs} == {"stdout"}
