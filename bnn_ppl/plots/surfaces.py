"""Plots over the plane of two features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from bnn_ppl.plots.style import BELOW, colour, highlight, legend, literal, marker, new_axes
from bnn_ppl.prediction.predict import predict_proba, predictive_uncertainty
from bnn_ppl.runtime.checks import whole_number

Limits = tuple[tuple[float, float], tuple[float, float]]


def points(
    x: Any,
    y: Any,
    *,
    feature_names: Sequence[str] = ("$x_1$", "$x_2$"),
    marked: Mapping[str, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Scatter rows by two features, with a colour and a marker for each label.

    Parameters
    ----------
    x : array shaped (rows, 2)
        The features.
    y : array
        Labels of any type; they go into the legend.
    feature_names : pair of str
        The labels of the axes, which may hold ``$...$`` math.
    marked : dict, optional
        Rows to outline, by legend label.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = bnn.plots.points(data.x_train[:, :2], data.y_train)
    """
    x, y = np.asarray(x, float), np.ravel(y)
    if x.shape != (len(y), 2):
        raise ValueError(f"x has shape {x.shape}. Pass two columns for y's {len(y)} rows.")
    ax = new_axes(ax)
    legend(ax, _scatter(ax, x, y, np.unique(y)) + highlight(ax, marked, *x.T), **BELOW)
    ax.set(xlabel=literal(feature_names[0], math=True), ylabel=literal(feature_names[1], math=True))
    return ax


def heatmap(
    model: Any,
    posterior: Any = None,
    *,
    limits: Limits = ((-0.5, 1.5), (-0.5, 1.5)),
    resolution: int = 22,
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Colour a grid by the probability of class 1 at the centre of each cell.

    Parameters
    ----------
    model : MLP or callable
        A network with two inputs; or, with no `posterior`, a function from rows to probabilities.
    posterior : ArviZ data or dict, optional
        The network's draws.
    limits : pair of (low, high)
        The range of each feature. The default is the paper's, for noisy XOR.
    resolution : int
        Cells along each side.
    colorbar : bool
        Add the scale.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> flat = bnn.MLP([2, 2, 1])
    >>> ax = bnn.plots.heatmap(flat, flat.sample_prior(10))
    """
    grid = _grid(limits, resolution)
    probs = np.asarray(model(grid) if posterior is None else predict_proba(model, posterior, grid))
    if probs.shape[:1] != (len(grid),):
        raise ValueError("posterior is missing. Pass the model's draws, or a function of rows.")
    cells = (probs[:, 1] if probs.ndim == 2 else probs).astype(float).reshape(resolution, -1)
    ax = new_axes(ax)
    image = _show(ax, cells, limits, cmap="RdBu_r", vmin=0, vmax=1)
    if colorbar:
        ax.figure.colorbar(image, ax=ax, label="probability of class 1")
    ax.set(xlabel="$x_1$", ylabel="$x_2$")
    ax.locator_params(nbins=4)
    return ax


def decision_surface(
    model: Any,
    posterior: Any = None,
    *,
    x: Any,
    y: Any = None,
    features: Sequence[Any] = (0, 1),
    resolution: int = 60,
    axes: Sequence[Axes] | None = None,
) -> Sequence[Axes]:
    """Show the predicted class, paler where it is less probable, beside the epistemic uncertainty.

    Parameters
    ----------
    model : MLP or BNNClassifier
        A network, or a fitted estimator.
    posterior : ArviZ data or dict, optional
        The network's draws; an estimator has its own.
    x : array or data frame
        Rows that set the range. Features not shown are held at their median or commonest value.
    y : array, optional
        Labels, to draw the rows as well.
    features : pair of int or str
        The two numeric columns to vary, by position or by name.
    resolution : int
        Cells along each side.
    axes : pair of Axes, optional
        Where to draw.

    Returns
    -------
    pair of Axes

    Examples
    --------
    >>> axes = bnn.plots.decision_surface(model, idata, x=data.x_train, y=data.y_train)
    """
    import pandas as pd

    table = pd.DataFrame(x if hasattr(x, "columns") else np.asarray(x)).infer_objects()
    numeric = list(table.select_dtypes("number"))
    by_position = dict(enumerate(table.columns))
    names: list[Any] = [
        name if name in table.columns else by_position.get(name) for name in features
    ]
    if len(names) != 2 or len(set(names) & set(numeric)) != 2:
        raise ValueError(f"features must be two of the numeric columns {numeric}, got {features}.")
    plane = table[names].to_numpy(float)
    low, high = plane.min(axis=0), plane.max(axis=0)
    first, second = zip(low - 0.15 * (high - low), high + 0.15 * (high - low), strict=True)
    grid = _grid((first, second), resolution)
    typical = {k: v.median() if k in numeric else v.mode()[0] for k, v in table.items()}
    rows = pd.DataFrame(typical | dict(zip(names, grid.T, strict=True)))
    rows = rows if hasattr(x, "columns") else rows.to_numpy()
    if hasattr(model, "predictive_uncertainty"):
        result = model.predictive_uncertainty(rows)
    else:
        result = predictive_uncertainty(model, posterior, rows)
    probs, classes = result["probability"].values, result["class"].values
    sureness = (probs.max(axis=1, keepdims=True) * len(classes) - 1) / (len(classes) - 1)
    palette = np.array([to_rgb(colour(k)) for k in range(len(classes))])
    shades = 1 - 0.6 * sureness.clip(0, 1) * (1 - palette[probs.argmax(axis=1)])
    left, right = panels = new_axes(axes, 2)
    _show(left, shades.reshape(resolution, -1, 3), (first, second))
    spread = result["epistemic"].values.reshape(resolution, -1)
    image = _show(right, spread, (first, second), cmap="cividis", vmin=0)
    right.figure.colorbar(image, ax=right, label="mutual information (nats)")
    if y is not None:
        legend(left, _scatter(left, plane, np.ravel(y), classes))
        right.plot(*plane.T, ".", color="white", ms=2)
    shown = {k: literal(k) if hasattr(x, "columns") else f"$x_{{{k + 1}}}$" for k in typical}
    held = [
        f"{shown[k]} = {v:.3g}" if k in numeric else f"{shown[k]} = {literal(v)}"
        for k, v in typical.items()
        if k not in names
    ]
    # Rows from outside the slice look misclassified unless the title says that it is one.
    where = ", ".join(held) if len(held) <= 2 else f"typical values of {len(held)} other features"
    for ax, title in zip(panels, ("predicted class", "epistemic uncertainty"), strict=True):
        ax.set(xlabel=shown[names[0]], ylabel=shown[names[1]])
        ax.set_title(f"{title}\nat {where}" if held else title)
    return panels


def _grid(limits: Limits, resolution: int) -> np.ndarray:
    centres = (np.arange(whole_number("resolution", resolution)) + 0.5) / resolution
    mesh = np.meshgrid(*(low + (high - low) * centres for low, high in limits))
    return np.stack(mesh, axis=-1).reshape(-1, 2)


def _show(ax: Axes, cells: np.ndarray, limits: Limits, **style: Any) -> Any:
    return ax.imshow(cells, origin="lower", extent=(*limits[0], *limits[1]), aspect="auto", **style)


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray, classes: np.ndarray) -> list[Artist]:
    series: list[Artist] = []
    for k, name in enumerate(classes):
        style: dict[str, Any] = {"color": colour(k), "ms": 5, "mec": "white", "mew": 0.4}
        series += ax.plot(*x[y == name].T, marker(k), label=literal(name), **style)
    return series
