"""Plots of parameter draws. Parameters count from 1, in the paper's order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from bnn_ppl.data.spacing import evenly_spaced
from bnn_ppl.diagnostics.labelled import as_array
from bnn_ppl.models.dispatch import weight_sites
from bnn_ppl.plots.style import colour, legend, literal, new_axes
from bnn_ppl.results.groups import is_arviz, site_values, to_groups
from bnn_ppl.runtime.checks import number_between, whole_number


def trace(
    draws: Any,
    parameter: int | str,
    *,
    index: int | Sequence[int] | None = None,
    chains: Sequence[int] | None = None,
    burn_in: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot one parameter against the draw, with the end of burn-in marked.

    Parameters
    ----------
    draws : ArviZ data, dict or array shaped (chain, draw, dim)
        Warm-up is shown if it was kept by ``sample(..., save_warmup=True)``.
    parameter : int or str
        Which one, counting from 1, or the name of a site.
    index : int or sequence of int, optional
        Which value of a named site, as an index into its array. The default is the first.
    chains : sequence of int, optional
        The chains to show. The default is all.
    burn_in : int, optional
        Where to put the mark. The default is the length of the kept warm-up.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = bnn.plots.trace(idata, "b1")
    """
    values, name = _series(draws, "posterior", parameter, index)
    if is_arviz(draws) and "warmup_posterior" in to_groups(draws):
        warmup = _series(draws, "warmup_posterior", parameter, index)[0]
        values = np.concatenate([warmup, values], axis=1)
        burn_in = warmup.shape[1] if burn_in is None else burn_in
    shown = range(len(values)) if chains is None else chains
    if not set(shown) <= set(range(len(values))):
        raise ValueError(f"chains must be among 0..{len(values) - 1}, got {list(shown)}.")
    ax = new_axes(ax)
    for k, chain in enumerate(shown):
        ax.plot(values[chain], color=colour(k), lw=0.5, alpha=0.85, label=f"chain {chain}")
    if burn_in:
        ax.axvline(burn_in, color="black", linestyle=":", label="end of burn-in")
    ax.set(xlabel="draw", ylabel=name)
    ax.margins(x=0.01, y=0.2)
    for line in ax.legend(loc="upper right", ncols=3, fontsize="small").get_lines():
        line.set_linewidth(1.5)
    return ax


def parallel_coordinates(draws: Any, *, num_lines: int = 100, ax: Axes | None = None) -> Axes:
    """Draw one line through the parameters of each draw, which shows weight symmetries.

    Parameters
    ----------
    draws : ArviZ data, dict or array
        Posterior draws or the members of an ensemble.
    num_lines : int
        The most draws to show, evenly spaced.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = bnn.plots.parallel_coordinates(model.flatten(idata.posterior))
    """
    theta = np.concatenate(_flat(draws))
    count = whole_number("num_lines", num_lines)
    index = np.arange(1, theta.shape[1] + 1)
    ax = new_axes(ax)
    lines = theta[evenly_spaced(len(theta), count)]
    ax.plot(index, lines.T, color=colour(0), lw=0.7, alpha=0.35)
    if len(index) <= 15:
        ax.set_xticks(index, [_symbol(k) for k in index])
    ax.set(xlabel="parameter", ylabel="value")
    return ax


def histograms(
    draws: Mapping[str, Any],
    parameter: int,
    *,
    prior_variance: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Overlay the histograms of one parameter from several results.

    Parameters
    ----------
    draws : dict
        Results by legend label: ArviZ data, dicts of draws or arrays.
    parameter : int
        Which one, counting from 1.
    prior_variance : float, optional
        Add the density of a zero-mean normal prior.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> ax = bnn.plots.histograms({"tempering": idata}, 1)
    """
    samples = {name: _coordinate(_flat(d), parameter).ravel() for name, d in draws.items()}
    edges = np.histogram_bin_edges(np.concatenate(list(samples.values())), bins=70)
    ax = new_axes(ax)
    artists = []
    for k, (name, values) in enumerate(samples.items()):
        style: dict[str, Any] = {
            "color": colour(k),
            "alpha": 0.6,
            "label": literal(name, math=True),
        }
        artists.append(ax.hist(values, edges.tolist(), density=True, **style)[2][0])
    if prior_variance is not None:
        scale = number_between("prior_variance", prior_variance) ** 0.5
        artists += ax.plot(edges, stats.norm.pdf(edges, scale=scale), color="black", label="prior")
    ax.set(xlabel=_symbol(parameter), ylabel="density")
    legend(ax, artists)
    return ax


def _flat(draws: Any, group: str = "posterior") -> np.ndarray:
    """Read any form of draws as (chain, draw, dim); an MLP's are its weights alone."""
    if is_arviz(draws) or isinstance(draws, Mapping):
        sites = site_values(draws, group)
        if weights := weight_sites(sites):
            lead = (None,) * (3 - sites[weights[1]].ndim)
            sites = {name: sites[name][lead] for name in weights}
        return as_array(sites)
    array = as_array(draws)
    return array if array.ndim == 3 else array[None]


def _series(draws: Any, group: str, parameter: int | str, index: Any) -> tuple[np.ndarray, str]:
    """Give one parameter's values, shaped (chain, draw), and its label."""
    if not isinstance(parameter, str):
        return _coordinate(_flat(draws, group), parameter), _symbol(parameter)
    sites = site_values(draws, group)
    names = {name.replace("/", "."): name for name in sites} | {name: name for name in sites}
    if parameter not in names:
        raise ValueError(f"parameter must be a number or one of {list(sites)}; got {parameter!r}.")
    values = sites[names[parameter]]
    shape = values.shape[2:]
    place = [0] * len(shape) if index is None else np.ravel(index).tolist()
    if len(place) != len(shape) or not all(-n <= k < n for k, n in zip(place, shape, strict=True)):
        raise ValueError(
            f"index must pick one value of {parameter!r}, shaped {shape}; got {index}."
        )
    return values[(..., *place)], literal(f"{parameter}{place or ''}")


def _coordinate(theta: np.ndarray, parameter: int) -> np.ndarray:
    if whole_number("parameter", parameter) > theta.shape[-1]:
        raise ValueError(f"parameter must be among 1..{theta.shape[-1]}, got {parameter}.")
    return theta[..., parameter - 1]


def _symbol(parameter: Any) -> str:
    return rf"$\theta_{{{parameter}}}$"
