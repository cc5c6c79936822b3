"""The multivariate diagnostics, for arrays, NumPyro's samples and ArviZ data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from bnn_ppl.diagnostics.multivariate import covariances, effective_size, scale_reduction
from bnn_ppl.models.dispatch import weight_sites
from bnn_ppl.results.groups import is_arviz, site_values
from bnn_ppl.runtime.checks import number_between, one_of, whole_number

VarNames = str | Sequence[str] | None


def minse(
    draws: Any, adjust: bool = False, *, group: str = "posterior", var_names: VarNames = None
) -> np.ndarray:
    """Estimate the Monte Carlo covariance by the multivariate initial sequence (Dai and Jones).

    Parameters
    ----------
    draws : array, dict or ArviZ data
        An array shaped (draw, dim) or (chain, draw, dim), the dict from
        ``mcmc.get_samples(group_by_chain=True)``, or ArviZ data from any library. Sites are
        flattened row by row and joined: an MLP's in the paper's order, others as they come.
    adjust : bool
        Keep only the positive eigenvalues of each term after the first positive definite sum.
    group : str
        The group to read from ArviZ data.
    var_names : str or sequence of str, optional
        The sites to use, in this order. The default is all.

    Returns
    -------
    ndarray
        Shaped (dim, dim) for a (draw, dim) array, otherwise (chain, dim, dim).

    Examples
    --------
    >>> covariances = bnn.minse(idata)
    """
    array = as_array(draws, group, var_names)
    matrices = covariances(_with_chains(array), adjust=adjust).matrices
    return matrices[0] if array.ndim == 2 else matrices


def multi_ess(draws: Any, *, group: str = "posterior", var_names: VarNames = None) -> Any:
    """Estimate each chain's multivariate effective sample size (Vats, Flegal and Jones).

    Parameters
    ----------
    draws, group, var_names
        As for `minse`.

    Returns
    -------
    ndarray or float
        One value per chain; a float for a (draw, dim) array.

    Examples
    --------
    >>> sizes = bnn.multi_ess(idata)
    """
    array = as_array(draws, group, var_names)
    chains = _with_chains(array)
    sizes = effective_size(chains, covariances(chains))
    return sizes[0] if array.ndim == 2 else sizes


def multi_rhat(
    draws: Any, covariance: str = "minse", *, group: str = "posterior", var_names: VarNames = None
) -> float:
    """Compute the multivariate potential scale reduction factor (PSRF).

    Parameters
    ----------
    draws, group, var_names
        As for `minse`, with at least two chains.
    covariance : {"minse", "empirical"}
        The within-chain covariance. "minse" is the paper's: it grows with autocorrelation, and
        so flatters slow chains. "empirical" is Brooks and Gelman's original.

    Returns
    -------
    float

    Examples
    --------
    >>> bool(bnn.multi_rhat(idata) < 1.1)
    True
    """
    one_of("covariance", covariance, ("minse", "empirical"))
    chains = _with_chains(as_array(draws, group, var_names))
    if len(chains) < 2:
        raise ValueError(
            "draws holds one chain, and the PSRF compares at least two chains. Sample with "
            "num_chains=4, and pass an array shaped (chain, draw, dim)."
        )
    return scale_reduction(chains, covariances(chains, covariance))


def min_ess(dim: int, alpha: float = 0.05, eps: float = 0.05) -> int:
    """Give the multivariate ESS needed for a chosen precision (Vats, Flegal and Jones).

    Parameters
    ----------
    dim : int
        The number of parameters.
    alpha : float
        One minus the level of the confidence region for their mean.
    eps : float
        The size of that region, relative to the spread of the posterior.

    Returns
    -------
    int

    Examples
    --------
    >>> bool(bnn.min_ess(21) > 8000)
    True
    """
    dim = whole_number("dim", dim)
    quantile = special.chdtri(dim, number_between("alpha", alpha, 0, 1))
    log_volume = 2 / dim * (math.log(2 / dim) - math.lgamma(dim / 2)) + math.log(math.pi)
    return round(math.exp(log_volume) * quantile / number_between("eps", eps) ** 2)


def as_array(draws: Any, group: str = "posterior", var_names: VarNames = None) -> np.ndarray:
    """Read any accepted form of draws as (draw, dim) or (chain, draw, dim)."""
    if is_arviz(draws) or isinstance(draws, Mapping):
        return _join(site_values(draws, group), var_names)
    if var_names is not None:
        raise ValueError("var_names selects sites, but draws is an array. Index it instead.")
    if {"chain", "draw"} <= set(getattr(draws, "dims", ())):
        return _join({"draws": draws.transpose("chain", "draw", ...).values}, None)
    array = np.asarray(draws)
    if array.ndim not in (2, 3) or array.dtype.kind not in "biuf" or array.size == 0:
        raise ValueError(
            f"draws must be numbers shaped (draw, dim) or (chain, draw, dim), got {array.dtype} "
            f"shaped {array.shape}. For one coordinate pass draws[..., None]."
        )
    return array


def _join(sites: dict[str, np.ndarray], var_names: VarNames) -> np.ndarray:
    names = [var_names] if isinstance(var_names, str) else var_names
    names = _default_order(sites) if names is None else list(names)
    if not names or not set(names) <= set(sites):
        raise ValueError(f"var_names must be among the draws' sites {list(sites)}; got {names}.")
    leading = {sites[name].shape[:2] for name in names}
    if len(leading) > 1 or len(shape := leading.pop()) < 2 or 0 in shape:
        raise ValueError(
            "draws: every site must start with the same (chain, draw) axes, but the shapes are "
            f"{ {name: sites[name].shape for name in names} }. "
            "Use mcmc.get_samples(group_by_chain=True)."
        )
    return np.concatenate([sites[name].reshape(*shape, -1) for name in names], axis=-1)


def _default_order(sites: Mapping[str, Any]) -> list[str]:
    # JAX sorts dicts by key, which is not the paper's order.
    weights = weight_sites(sites)
    return weights if set(weights) == set(sites) else list(sites)


def _with_chains(array: np.ndarray) -> np.ndarray:
    return array[None] if array.ndim == 2 else array
