"""Plots of how well predictions match the labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bnn_ppl.data.checks import check_labels
from bnn_ppl.plots.bands import coverage
from bnn_ppl.plots.style import BELOW, colour, highlight, legend, literal, new_axes
from bnn_ppl.runtime.checks import whole_number


def accuracy_boxplot(accuracies: Mapping[str, Any], *, ax: Axes | None = None) -> Axes:
    """Summarize the accuracies of several chains, one box per sampler or baseline.

    Parameters
    ----------
    accuracies : dict
        Accuracies in percent, by label.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = bnn.plots.accuracy_boxplot({"chains": [91, 94, 95], "prior": [30, 35, 41]})
    """
    ax = new_axes(ax)
    median = {"color": colour(5), "linewidth": 2}
    names = [literal(name, math=True) for name in accuracies]
    ax.boxplot(list(accuracies.values()), tick_labels=names, medianprops=median)
    ax.set(xlabel="source of the draws", ylabel="accuracy (%)")
    return ax


def true_class_probabilities(
    probs: Any,
    y: Any,
    *,
    class_names: Sequence[Any] | None = None,
    marked: Mapping[str, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Show each row's probability of its true class, ordered within classes, right or wrong.

    Parameters
    ----------
    probs : array shaped (rows, classes)
        Predicted probabilities.
    y : array
        True labels: 0..K-1, or values from `class_names`.
    class_names : sequence, optional
        The classes of the columns of `probs`, such as an estimator's ``classes_``.
    marked : dict, optional
        Rows to outline, by legend label.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> probs = bnn.predict_proba(model, idata, data.x_test)
    >>> ax = bnn.plots.true_class_probabilities(probs, data.y_test)
    """
    probs, labels = _checked(probs, y, class_names)
    truth = probs[np.arange(len(labels)), labels]
    place = np.argsort(np.lexsort((truth, labels)))
    right = _predicted(probs) == labels
    ax = new_axes(ax)
    for rows, name, shade in ((right, "right", colour(4)), (~right, "wrong", colour(5))):
        ax.vlines(place[rows], 0, truth[rows], color=shade, lw=1)
        ax.plot(
            place[rows], truth[rows], "o" if name == "right" else "X", color=shade, ms=4, label=name
        )
    outlines = highlight(ax, marked, place, truth)
    present, counts = np.unique(labels, return_counts=True)
    for boundary in counts.cumsum()[:-1]:
        ax.axvline(boundary - 0.5, color="black", lw=0.8)
    names = [literal(k if class_names is None else class_names[k]) for k in present]
    ax.set_xticks(counts.cumsum() - (counts + 1) / 2, names)
    ax.set(xlabel="rows, ordered within their true class", ylabel="probability of the true class")
    ax.set_ylim(0, 1.05)
    legend(ax, outlines, **BELOW | {"ncols": 4})
    return ax


def reliability(
    probs: Any,
    y: Any,
    *,
    class_names: Sequence[Any] | None = None,
    num_bins: int = 10,
    x: Any = None,
    posterior: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Compare predicted probabilities with observed frequencies, over all rows and classes.

    A binary problem uses the second class alone. Bars are Wilson intervals of one standard error.

    For a real target or a count, call it as ``reliability(regressor, y, x=x)``, or with a model
    and its `posterior`. It then shows the coverage of central intervals. Those of a count cover
    more than their mass, because they end on whole numbers.

    Parameters
    ----------
    probs, y, class_names
        As for `true_class_probabilities`.
    num_bins : int
        Bins of equal width; empty ones are left out.
    x : array or data frame, optional
        The rows, if `probs` is a regressor or a model.
    posterior : ArviZ data or dict, optional
        That model's draws.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = bnn.plots.reliability(regressor, y, x=x)
    """
    if callable(probs) or hasattr(probs, "predict_quantiles"):
        if x is None:
            raise TypeError("x is missing. Call reliability(regressor, y, x=x).")
        return coverage(probs, posterior, x, y, ax)
    probs, labels = _checked(probs, y, class_names)
    columns = np.arange(int(probs.shape[1] == 2), probs.shape[1])
    stated, happened = probs[:, columns].ravel(), (labels[:, None] == columns).ravel()
    bins = np.minimum(stated * whole_number("num_bins", num_bins), num_bins - 1).astype(int)
    _, bins, n = np.unique(bins, return_inverse=True, return_counts=True)
    mean, frequency = np.bincount(bins, stated) / n, np.bincount(bins, happened) / n
    centre = (n * frequency + 0.5) / (n + 1)
    half = np.sqrt(n * frequency * (1 - frequency) + 0.25) / (n + 1)
    ax = new_axes(ax)
    ax.plot([0, 1], [0, 1], color="black", linestyle=":", label="calibrated")
    ax.vlines(mean, centre - half, centre + half, color=colour(0))
    ax.plot(mean, frequency, "o-", color=colour(0), label="observed")
    ax.set(xlabel="predicted probability", ylabel="observed frequency")
    ax.legend(loc="upper left", fontsize="small")
    return ax


def _checked(probs: Any, y: Any, class_names: Any) -> tuple[np.ndarray, np.ndarray]:
    probs = np.asarray(probs, float)
    if probs.ndim != 2 or not np.allclose(probs.sum(axis=1), 1, atol=1e-3):
        raise ValueError(
            f"probs must be shaped (rows, classes), with rows that sum to 1; got shape "
            f"{probs.shape}. Pass what predict_proba returned."
        )
    if class_names is not None:
        codes = {name: k for k, name in enumerate(class_names)}
        if set(np.ravel(y)) <= set(codes):
            y = [codes[label] for label in np.ravel(y)]
    elif np.asarray(y).dtype.kind in "OUS":
        raise ValueError("y holds names. Pass the order of the columns of probs as class_names.")
    return probs, check_labels(y, *probs.shape)


def _predicted(probs: np.ndarray) -> np.ndarray:
    return probs[:, 1] >= 0.5 if probs.shape[1] == 2 else probs.argmax(axis=1)
