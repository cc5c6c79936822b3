"""Simulated observations, as the groups that ArviZ's predictive checks read."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bnn_ppl.data.frames import row_index
from bnn_ppl.models.generic.outcomes import simulate
from bnn_ppl.models.generic.predictor import Draws, Predictor
from bnn_ppl.prediction.binding import bind
from bnn_ppl.results.convert import dataset
from bnn_ppl.results.groups import from_groups, get_group, to_groups
from bnn_ppl.results.metadata import stored_data
from bnn_ppl.runtime.checks import fits_in_memory, seed_number, whole_number

_LEADING = ("chain", "draw")


def sample_predictive(
    model: Callable,
    idata: Any,
    x: Any = None,
    *,
    num_prior_samples: int = 500,
    seed: int = 0,
    model_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Add the groups ``prior``, ``prior_predictive`` and ``posterior_predictive`` to a result.

    Parameters
    ----------
    model : callable
        The model that was fitted, called as ``model(x, y=None)``.
    idata : ArviZ data
        Its result, which is not changed.
    x : array, data frame or dict of arrays, optional
        New rows, whose simulations are added as the group ``predictions``. If `idata` does not
        hold the training rows, as when your own model took a data frame, pass those here.
    num_prior_samples : int
        Draws from the prior.
    seed : int
        The same seed gives the same simulations.
    model_kwargs : dict, optional
        As for `predict_proba`, for `x`.

    Returns
    -------
    InferenceData or DataTree
        With one simulated observation for each draw and row.

    Examples
    --------
    >>> simulated = bnn.sample_predictive(model, idata)
    """
    count, seed = whole_number("num_prior_samples", num_prior_samples), seed_number(seed)
    groups, posterior = to_groups(idata), get_group(idata, "posterior")
    observed = get_group(idata, "observed_data")
    training, others, _ = stored_data(idata)
    if training is None:
        if x is None:
            raise ValueError("idata does not hold the training rows. Pass them as x=.")
        training, others, x = x, others | dict(model_kwargs or {}), None
    chains, size = posterior.sizes["chain"], posterior.sizes["draw"]
    fits_in_memory(
        f"Simulating {chains * size:,} draws of the observations",
        8 * (chains * size + count) * sum(values.size for values in observed.values()),
        "Thin the result first, with idata.sel(draw=slice(None, None, 10)).",
    )
    dims = {name: list(values.dims) for name, values in observed.items()}
    dims |= {k: [d for d in v.dims if d not in _LEADING] for k, v in posterior.items()}
    coords = {**posterior.coords, **observed.coords}
    coords = {name: values.values for name, values in coords.items() if values.ndim == 1}

    prior: Draws = {}
    before, after, new = {}, {}, {}
    for k, site in enumerate(observed):
        predictor, draws = bind(model, idata, training, site, others)
        if predictor.num_rows != len(observed[site]):
            raise ValueError(
                f"x has {predictor.num_rows} rows, and the fit had {len(observed[site])}. idata "
                "does not hold the training rows, so pass those."
            )
        prior = prior or predictor.draw_prior(count, seed)
        before[site] = _simulated(predictor, predictor.read(prior), 1, (seed, 3 * k))
        after[site] = _simulated(predictor, draws, chains, (seed, 3 * k + 1))
        if x is not None:
            predictor, draws = bind(model, idata, x, site, model_kwargs)
            new[site] = _simulated(predictor, draws, chains, (seed, 3 * k + 2))
    prior = {name: prior[name][None] for name in posterior if name in prior}
    labels = {name: values for name, values in coords.items() if name not in _LEADING}
    groups["prior"] = dataset(prior, dims, labels, _LEADING)
    groups["prior_predictive"] = dataset(before, dims, labels, _LEADING)
    groups["posterior_predictive"] = dataset(after, dims, coords, _LEADING)
    if new:
        own = {name: ["new_row", *dims[name][1:]] for name in new}
        coords |= {} if (index := row_index(x)) is None else {"new_row": index}
        groups["predictions"] = dataset(new, own, coords, _LEADING)
    return from_groups(groups, idata.attrs)


def _simulated(predictor: Predictor, draws: Draws, chains: int, seed: tuple[int, int]) -> Any:
    own_seed = int(np.random.default_rng(seed).integers(2**32))
    values = np.concatenate(list(predictor.blocks(simulate, draws, seed=own_seed)), axis=1)
    return values.reshape(chains, -1, *values.shape[1:])
