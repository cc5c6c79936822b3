"""The convergence report of any result, from what the result and the caller can supply."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bnn_ppl.data.spacing import evenly_spaced
from bnn_ppl.diagnostics.checks import check_beyond_chains, check_chains, recall, with_obstacle
from bnn_ppl.diagnostics.initial_sequence import DegenerateChainError
from bnn_ppl.diagnostics.labelled import as_array
from bnn_ppl.diagnostics.misfit import ModelCheck, View, check_model
from bnn_ppl.diagnostics.multivariate import covariances, effective_size, scale_reduction
from bnn_ppl.diagnostics.signal import with_stored_shortfall
from bnn_ppl.diagnostics.univariate import mixing
from bnn_ppl.diagnostics.verdict import MAX_RHAT, ConvergenceReport
from bnn_ppl.models.dispatch import make_problem
from bnn_ppl.models.generic.predictor import Predictor
from bnn_ppl.prediction.binding import bind
from bnn_ppl.results.groups import site_values
from bnn_ppl.results.metadata import (
    has_callable_activation,
    parameter_names,
    read_metadata,
    stored_data,
    stored_model,
    stored_problem,
)

# Past this dimension, a hopeless search for MINSE takes minutes.
_LARGE_DIM = 100
_DRAWS_PER_DIM = 10
# Past this one, so do the R-hat of every weight and any covariance matrix.
_MOST_WEIGHTS = 500


def convergence_report(
    idata: Any,
    *,
    model: Callable | None = None,
    x: Any = None,
    site: str | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
) -> ConvergenceReport:
    """Check whether a fit can be trusted, and say what to do next.

    For a model that predicts from rows, the verdict rests on the predictions and the
    log-likelihood, which a network's symmetries leave unchanged. For other models it rests on
    the parameters. The report also says whether the model describes its training data.

    Parameters
    ----------
    idata : ArviZ data
        The output of any sampler.
    model : callable, optional
        Needed if another library converted the draws, or an MLP has a callable activation. Your
        own model is needed only to check other rows, or after you have changed the draws.
    x : array, data frame or dict of arrays, optional
        The rows whose predictions are checked. The default is the training rows.
    site, model_kwargs
        As for `predict_proba`. The default is to check every observed site.

    Returns
    -------
    ConvergenceReport
        Print it, or read ``converged``, ``stable`` and ``misfits``.

    Examples
    --------
    >>> bnn.convergence_report(idata).converged
    True
    """
    report = judge(idata, model, x, site, model_kwargs)
    report = replace(report, model_check=report.model_check or _model_check(idata, model))
    if not report.decisive or report.informative:
        return report
    draws = as_array(idata, var_names=parameter_names(idata, model))
    if "predictions" in report.decisive:
        shown = evenly_spaced(draws.shape[2], _MOST_WEIGHTS)
        weights = mixing(draws[..., shown])
        report = replace(report, informative={"weights": weights})
        if report.converged and (weights.rhat or 1) > MAX_RHAT:
            note = "The weights have not mixed: trust the predictions, and not single weights."
            report = replace(report, notes=(*report.notes, note))
    return _with_multivariate(report, draws)


def judge(
    idata: Any,
    model: Callable | None = None,
    x: Any = None,
    site: str | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
) -> ConvergenceReport:
    """Measure only what the verdict depends on."""
    stored, is_current = recall(idata)
    if stored and is_current and model is None and x is None and site is None:
        return stored
    model = stored_model(idata) if model is None else model
    rows, others, observed = stored_data(idata)
    by_parameters = bool(stored and "parameters" in stored.decisive and x is None)
    if model is None or by_parameters:
        return _without_predictions(idata, stored, is_asked=x is not None or site is not None)
    if x is None and rows is None:
        if stored and is_current:
            return stored
        raise ValueError("idata does not hold the training rows. Pass rows to check as x=.")

    def predictors(rows: Any, sites: Any, kwargs: Any) -> list[Predictor]:
        return [bind(model, idata, rows, name, kwargs)[0] for name in sites or [None]]

    sites = [site] if site else list(observed)
    training = [] if rows is None else predictors(rows, list(observed), others)
    checked = [p for p in training if site in (None, p.site)]
    if x is not None or not checked:
        checked = predictors(rows if x is None else x, sites, others if x is None else model_kwargs)
    report = with_stored_shortfall(check_chains(idata, checked, training), stored)
    if problem := stored_problem(idata, model):
        return check_beyond_chains(report, idata, problem)
    return _with_search(report, stored)


def _model_check(idata: Any, model: Any) -> ModelCheck | None:
    """Recall the check of these very draws, or else make it from the rows in the result."""
    stored, is_current = recall(idata)
    if stored and is_current and stored.model_check:
        return stored.model_check
    model, metadata = stored_model(idata) if model is None else model, read_metadata(idata)
    problem, (x, others, observed) = stored_problem(idata, model), stored_data(idata)
    # A model that transforms its target cannot be given the observed values in its place.
    if model and not problem and x is not None and not metadata.get("targets"):
        with suppress(Exception):  # the model takes its data in some other way
            kwargs = metadata.get("model_kwargs", {}) | others
            (y,) = observed.values()
            problem = make_problem(model, (x, y), kwargs)
    view = View()
    if problem and metadata.get("caller") == "estimator":
        # Only the estimator knows the units, so say that these are the network's.
        width = np.size(problem.observed["y"][0])
        names = [f"the scaled target{f' {k}' * (width > 1)}" for k in range(width)]
        view = View(target_names=names, caller="estimator")
    return check_model(problem, site_values(idata), view) if problem else None


def _without_predictions(
    idata: Any, stored: ConvergenceReport | None, is_asked: bool
) -> ConvergenceReport:
    report = _with_search(check_chains(idata, [], []), stored)
    if is_asked:
        warnings.warn("x and site need model=: idata cannot rebuild its model.", stacklevel=4)
    if is_asked or has_callable_activation(idata):
        return with_obstacle(report, "the predictions could not be checked", "no model")
    if stored and "predictions" in stored.decisive:
        note = "The draws have changed since they were checked. Pass model= to judge predictions."
        return replace(report, notes=(*report.notes, note))
    return report


def _with_search(report: ConvergenceReport, stored: ConvergenceReport | None) -> ConvergenceReport:
    """Keep what the search found at the time of the fit, when the model's data were at hand."""
    return replace(report, missed_mass=stored.missed_mass, hint=stored.hint) if stored else report


def _with_multivariate(report: ConvergenceReport, draws: np.ndarray) -> ConvergenceReport:
    chains, size, dim = draws.shape
    found: dict[str, Any] = {}
    try:
        is_hopeless = dim > _LARGE_DIM and size < _DRAWS_PER_DIM * dim
        if chains > 1 and not (is_hopeless and dim > _MOST_WEIGHTS):
            found["psrf_empirical"] = scale_reduction(draws, covariances(draws, "empirical"))
        if is_hopeless:
            raise DegenerateChainError(f"{size} draws are too few for {dim} dimensions.")
        estimate = covariances(draws)
        found["multi_ess"] = float(effective_size(draws, estimate).mean())
        if chains > 1:
            found["psrf"] = scale_reduction(draws, estimate)
    except (DegenerateChainError, MemoryError) as error:
        found["notes"] = (*report.notes, f"No MINSE, because {str(error).removeprefix('draws: ')}")
    return replace(report, **found)
