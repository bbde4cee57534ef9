"""Regenerate every picture in docs/pictures, and the notebooks' outputs. It needs Chromium on the PATH."""

import base64
import contextlib
import io
import re
from pathlib import Path

import nbclient
import nbformat
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_digits, make_moons

import tinygrad_lite as tg
from benchmarks.playground import build_site, launch_chromium, serve_directory, wait_until_idle
from tinygrad_lite import nn
from tinygrad_lite.examples import mazur

DOCS_DIRECTORY = Path(__file__).resolve().parent
PICTURES_DIRECTORY = DOCS_DIRECTORY / "pictures"
BASE64_PNG_PATTERN = re.compile(r"iVBORw0KGgo[\w+/]+=*")


def draw_views():
    error = mazur.first_pass()
    for view, wrt in (("graph", "w5"), ("path", "w1"), ("neurons", None)):
        tg.draw(error, wrt, view).save(PICTURES_DIRECTORY / f"{view}.png")
    model = nn.MLP(64, [32, 10], "relu", "softmax", seed=0)
    X, y = load_digits(return_X_y=True)
    batch_loss = tg.mean([nn.cross_entropy(model(x / 16), digit) for x, digit in zip(X[:100], y)]).named("E")
    (PICTURES_DIRECTORY / "batch.png").write_bytes(
        tg.draw(batch_loss, model.layers[0], "layers").render("png")
    )


def run_gallery_examples():
    for name in ("gallery.md", "arrays.md"):
        page = (DOCS_DIRECTORY / name).read_text("utf-8")
        with contextlib.chdir(PICTURES_DIRECTORY), contextlib.redirect_stdout(io.StringIO()):
            exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})


def screenshot_playground():
    with (
        build_site() as site_directory,
        serve_directory(site_directory) as base_url,
        launch_chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(base_url)
        wait_until_idle(page)
        page.screenshot(path=PICTURES_DIRECTORY / "playground.png")


def screenshot_explorer():
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1100, "height": 720})
        page.set_content(tg.explore(mazur.first_pass()).html)
        for _ in range(20):
            page.keyboard.press("ArrowRight")
        page.screenshot(path=PICTURES_DIRECTORY / "explorer.png")


def draw_plots():
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    loss_axes, boundary_axes, gradient_axes = figure.subplots(1, 3)
    model = nn.MLP(2, [16, 2], seed=0)
    X, y = make_moons(200, noise=0.12, random_state=0)
    nn.fit(model, X, y, seed=0).plot(loss_axes)
    tg.plot_decision_boundary(model, X, y, boundary_axes)
    for activation in ("sigmoid", "relu"):
        deep_model = nn.MLP(8, [8] * 11 + [1], activation, seed=1)
        tg.plot_gradient_sizes(nn.mse(deep_model(np.ones(8)), 1), ax=gradient_axes, label=activation)
    figure.savefig(PICTURES_DIRECTORY / "plots.png", dpi=90)


def quantize_png(match):
    """Reduce the base64 PNG in the regex `match` to 128 colours."""
    buffer = io.BytesIO()
    image = Image.open(io.BytesIO(base64.b64decode(match[0]))).convert("RGB")
    image.quantize(128, Image.Quantize.FASTOCTREE).save(buffer, "png", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def execute_notebook(path):
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, record_timing=False)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        # Only progress bars print carriage returns.
        cell.outputs = [output for output in cell.outputs if "\r" not in output.get("text", "")]
        for data in (output.get("data", {}) for output in cell.outputs):
            if data.get("text/html", "").startswith("<img"):
                del data["text/html"]  # redundant: every viewer renders the image/png entry
    path.write_text(BASE64_PNG_PATTERN.sub(quantize_png, nbformat.writes(notebook)) + "\n", encoding="utf-8")


def execute_notebooks():
    for path in sorted((DOCS_DIRECTORY.parent / "notebooks").glob("*.ipynb")):
        execute_notebook(path)


if __name__ == "__main__":
    PICTURES_DIRECTORY.mkdir(exist_ok=True)
    for regenerate in (
        draw_views,
        run_gallery_examples,
        screenshot_explorer,
        screenshot_playground,
        draw_plots,
        execute_notebooks,
    ):
        regenerate()
