import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import bnn_ppl as bnn
from bnn_ppl import plots
from bnn_ppl.plots.style import literal


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    assert not axes.has_data() or (axes.get_xlabel() and axes.get_ylabel())


def test_trace_joins_warmup_and_marks_its_end(walked, ax):
    assert plots.trace(walked, 8, chains=[2], ax=ax) is ax
    line, mark = ax.lines
    np.testing.assert_array_equal(line.get_ydata()[100:], walked.posterior["W2"][2, :, 0, 1])
    assert mark.get_xdata()[0] == 100
    with pytest.raises(ValueError, match=r"parameter must be among 1\.\.9"):
        plots.trace(walked, 10)


def test_parallel_coordinates_take_an_ensembles_shape(xor_model, ax):
    theta = np.arange(27.0).reshape(3, 9)
    plots.parallel_coordinates(xor_model.unflatten(theta), ax=ax)
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], theta)


def test_histograms_are_densities(walked, ax):
    plots.histograms({"MH": walked}, 3, prior_variance=10, ax=ax)
    assert sum(bar.get_width() * bar.get_height() for bar in ax.patches) == pytest.approx(1, 1e-4)
    x, density = ax.lines[0].get_data()
    np.testing.assert_allclose(density, np.exp(-(x**2) / 20) / np.sqrt(20 * np.pi), rtol=1e-5)


def test_heatmap_has_the_first_feature_across(ax):
    cells = plots.heatmap(lambda x: x[:, 0] > 0.5, ax=ax).images[0].get_array()
    np.testing.assert_array_equal(cells, np.tile(np.arange(22) >= 11, (22, 1)))


def test_true_class_probabilities_are_ordered_and_split(ax):
    probs = [[0.2, 0.8], [0.9, 0.1], [0.6, 0.4], [0.7, 0.3]]
    plots.true_class_probabilities(probs, list("babb"), class_names="ab", ax=ax)
    right, wrong = (line.get_xydata().tolist() for line in ax.lines[:2])
    assert right == [[3, 0.8], [0, 0.9]] and wrong == [[2, 0.4], [1, 0.3]]


def test_reliability_counts_frequencies(ax):
    p = np.repeat([0.25, 0.95], 4)
    plots.reliability(np.column_stack([1 - p, p]), [0, 0, 0, 1, 1, 1, 0, 0], ax=ax)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0.25, 0.25], [0.95, 0.5]])


def test_decision_surface_is_least_sure_on_the_boundary(xor):
    model = bnn.MLP([2, 1])
    draws = model.unflatten(np.array([[40.0, 0, -16], [40.0, 0, -24]]))  # x1 = 0.4 or 0.6
    axes = Figure().subplots(1, 2)
    assert plots.decision_surface(model, draws, x=xor.x_test, y=xor.y_test, axes=axes) is axes
    information = axes[1].images[0].get_array()
    assert abs(information.argmax(axis=1) - 29.5).max() < 2


def test_ladder_plots(walked):
    kernel = bnn.PowerPosterior(bnn.MLP([1, 1]), [0.1, 0.4, 1.0], 1.0)
    idata = bnn.sample(kernel, [[1.0]], [1], num_samples=50, progress_bar=False)
    left, right = Figure().subplots(1, 2)
    np.testing.assert_allclose(plots.ladder(idata, ax=left).lines[0].get_ydata(), [0.1, 0.4, 1])
    rates = idata.sample_stats["rung_swap_prob"].mean("draw")[3]
    np.testing.assert_allclose(plots.swap_rates(idata, ax=right).lines[3].get_ydata(), rates, 1e-5)
    with pytest.raises(ValueError, match="no ladder"):
        plots.ladder(walked)


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_names_are_shown_as_they_are():
    figure = Figure()
    scatter, bars, boxes, *surface = figure.subplots(1, 5)
    names, shown = ["$5-$10", "$50_$100", "_other"], [r"\$5-\$10", r"\$50_\$100", "_other"]
    plots.points(
        np.eye(3, 2), names, feature_names=(names[1], "$x_2$"), marked={"_a": 0}, ax=scatter
    )
    plots.true_class_probabilities(np.eye(3), names, class_names=names, marked={"_$_$": 0}, ax=bars)
    plots.accuracy_boxplot(dict.fromkeys(names, (1, 2)), ax=boxes)
    model, x = bnn.MLP([3, 1]), pd.DataFrame(np.eye(3), columns=["$_$", "$a$", "$^$"])
    plots.decision_surface(model, model.unflatten(np.ones((2, 4))), x=x, resolution=2, axes=surface)
    figure.draw_without_rendering()
    assert texts(scatter.get_legend().texts) == [*shown, "_a"]
    assert (scatter.get_xlabel(), scatter.get_ylabel()) == (shown[1], "$x_2$")
    assert texts(bars.get_xticklabels()) == texts(boxes.get_xticklabels()) == shown
    assert texts(bars.get_legend().texts) == ["right", "wrong", r"_\$_\$"]
    assert surface[0].get_ylabel() == r"\$a\$"


@pytest.mark.parametrize("text", [r"$\theta_1$ (mm)", "$a$\nand $b$", r"cost in \$"])
def test_deliberate_math_is_kept(text):
    assert literal(text, math=True) == text
