"""Colours, markers and axes that all plots share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

# Okabe and Ito's palette, which stays distinct under the common forms of colour blindness.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555")
_MARKERS = "o^vPX*<>ph"
_HIGHLIGHTS = "sDHp"


def colour(index: int) -> str:
    """Give the colour of a series."""
    return _COLOURS[index % len(_COLOURS)]


def marker(index: int) -> str:
    """Give the marker of a class, so that colour is not the only cue."""
    return _MARKERS[index % len(_MARKERS)]


def new_axes(ax: Any, count: int = 1) -> Any:
    """Return `ax`, or `count` axes side by side in a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(1, count, figsize=(5.5 * count, 4.2), layout="constrained")[1]


def highlight(ax: Axes, marked: Mapping[str, int] | None, x: np.ndarray, y: np.ndarray) -> None:
    """Outline the chosen rows: the first with a square, the second with a rhombus."""
    for k, (label, row) in enumerate((marked or {}).items()):
        shape = _HIGHLIGHTS[k % len(_HIGHLIGHTS)]
        ax.plot(x[row], y[row], shape, ms=11, mfc="none", mec="black", mew=1.8, label=label)
