"""Plots of what an estimator's predictions depend on."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from bnn_ppl.plots.style import colour, legend, literal, new_axes
from bnn_ppl.runtime.checks import whole_number


def relevance(estimator: Any, *, top: int = 15, ax: Axes | None = None) -> Axes:
    """Show the columns' effects on predictions, with their intervals.

    Parameters
    ----------
    estimator : BNNClassifier, BNNRegressor or data frame
        A fitted estimator, or what its ``feature_relevance`` returned.
    top : int
        The most columns to show.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = bnn.plots.relevance(regressor)
    """
    table = estimator if hasattr(estimator, "iloc") else estimator.feature_relevance()
    table = table.iloc[: whole_number("top", top)].iloc[::-1]
    ax, places = new_axes(ax), np.arange(len(table))
    ax.hlines(places, table["lower"], table["upper"], color=colour(0), lw=2)
    ax.plot(table["mean"].to_numpy(), places, "o", color=colour(0))
    ax.set_yticks(places, [literal(name) for name in table.index])
    ax.set(xlabel="effect on the prediction", ylabel="column")
    ax.set_xlim(left=0)
    return ax


def effect(estimator: Any, X: Any = None, column: Any = None, *, ax: Axes | None = None) -> Axes:
    """Show how the mean prediction depends on one column, with credible bands.

    Parameters
    ----------
    estimator : BNNClassifier, BNNRegressor or data frame
        A fitted estimator, or what its ``effect`` returned.
    X, column
        For an estimator, as for its ``effect``.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = bnn.plots.effect(regressor, x, "sex")
    """
    if not hasattr(estimator, "iloc") and column is None:
        raise TypeError("column is missing. Call plots.effect(estimator, X, column).")
    table = estimator if hasattr(estimator, "iloc") else estimator.effect(X, column)
    kind = next((name for name in ("class", "target") if name in table), None)
    curves = list(table.groupby(kind, sort=False)) if kind else [(None, table)]
    ax, lines = new_axes(ax), []
    for k, (label, curve) in enumerate(curves):
        values, (mean, lower, upper) = curve.index, curve[["mean", "lower", "upper"]].to_numpy().T
        style: dict[str, Any] = {"color": colour(k), "label": literal(label)}
        if values.dtype.kind in "iufmM":
            places = (values.total_seconds() if values.dtype.kind == "m" else values).to_numpy()
            ax.fill_between(places, lower, upper, color=colour(k), alpha=0.25, lw=0)
            lines += ax.plot(places, mean, **style)
        else:
            places = np.arange(len(values)) + 0.12 * (k - (len(curves) - 1) / 2)
            ax.vlines(places, lower, upper, color=colour(k), lw=2)
            lines += ax.plot(places, mean, "o", **style)
            slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if len(values) > 5 else {}
            slant |= {"rotation": 90, "ha": "center", "size": "small"} if len(values) > 15 else {}
            ax.set_xticks(range(len(values)), [literal(value) for value in values], **slant)
            ax.set_xlim(-0.5, len(values) - 0.5)
    shown = "mean prediction" if kind != "class" else "mean probability"
    if len(curves) > 1:
        legend(ax, lines)
    elif kind == "class":
        shown += f" of {literal(curves[0][0])}"
    unit = " (seconds)" if table.index.dtype.kind == "m" else ""
    note = f" ({table.attrs['note']})" if table.attrs.get("note") else ""
    if table.index.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    ax.set(xlabel=literal(table.index.name) + unit + note, ylabel=shown)
    return ax
