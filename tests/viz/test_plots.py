"""The Matplotlib plots draw the expected data."""

import numpy as np
from matplotlib.figure import Figure
from support import FIGURES, assert_close

import tinygrad_lite as tg
from tinygrad_lite import nn
from tinygrad_lite.examples import chain


def test_plots_draw_expected_data_on_supplied_axes():
    figure = Figure()
    loss_axes, boundary_axes, gradient_axes = figure.subplots(3)
    X, y = np.array([[-1, 0], [1, 0], [-2, 1], [2, -1]]), [0, 1, 0, 1]
    model = nn.LogisticRegression(2, seed=0)
    history = nn.fit(model, X, y)
    assert history.plot(ax=loss_axes) is figure
    assert loss_axes.lines[0].get_ydata().tolist() == history.loss
    tg.plot_decision_boundary(model, X, y, ax=boundary_axes)
    assert boundary_axes.images[0].get_array()[75, [0, -1]].tolist() == [0, 1]
    tg.plot_gradient_sizes(chain.first_pass(), ax=gradient_axes)
    assert_close(gradient_axes.lines[0].get_ydata(), np.abs(FIGURES["ye_chain"]["dC_db"]))
