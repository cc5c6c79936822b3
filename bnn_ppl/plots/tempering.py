"""Plots of a tempered run's ladder."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bnn_ppl.plots.style import colour, new_axes
from bnn_ppl.results.groups import site_values
from bnn_ppl.sampling.ladder_run import with_ladder


def ladder(idata: Any, *, ax: Axes | None = None) -> Axes:
    """Plot each chain's inverse temperatures, on a scale that is logarithmic away from 0.

    Parameters
    ----------
    idata : ArviZ data
        A run of `ParallelTempering` or `PowerPosterior`. For an `MLP` that `SequentialHMC`
        sampled, tempering is run now, as in `log_evidence`.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = bnn.plots.ladder(idata)
    """
    powers = _statistic(with_ladder(idata), "ladder")[1][:, -1]
    ax = _by_chain(ax, powers)
    lowest = np.floor(np.log10(powers[powers > 0].min()))
    ax.set_yscale("symlog", linthresh=10**lowest)
    ax.set_yticks([0, *10.0 ** np.arange(lowest, 1)])
    ax.set(xlabel="rung", ylabel="inverse temperature", ylim=(0, 1.5))
    return ax


def swap_rates(idata: Any, *, ax: Axes | None = None) -> Axes:
    """Plot each chain's swap acceptance along the ladder. A tuned ladder's is level.

    Parameters
    ----------
    idata, ax
        As for `ladder`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = bnn.plots.swap_rates(idata)
    """
    name, rates = _statistic(with_ladder(idata), "pair_swap_prob", "rung_swap_prob")
    ax = _by_chain(ax, rates.mean(axis=1))
    label = "lower rung of the pair" if name == "pair_swap_prob" else "proposing rung"
    ax.set(xlabel=label, ylabel="swap acceptance rate", ylim=(0, 1.02))
    return ax


def _statistic(idata: Any, *names: str) -> tuple[str, np.ndarray]:
    stats = site_values(idata, "sample_stats")
    for name in names:
        if name in stats:
            return name, stats[name]
    raise ValueError("idata has no ladder. Pass a run of ParallelTempering or PowerPosterior.")


def _by_chain(ax: Axes | None, values: np.ndarray) -> Axes:
    ax = new_axes(ax)
    for chain, row in enumerate(values):
        ax.plot(row, "o-", color=colour(chain), ms=4, label=f"chain {chain}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(fontsize="small")
    return ax
