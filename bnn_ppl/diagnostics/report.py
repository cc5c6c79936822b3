"""Measuring a fit for its convergence report."""

from dataclasses import replace
from typing import Any

import numpy as np

from bnn_ppl.diagnostics.initial_sequence import DegenerateChainError
from bnn_ppl.diagnostics.invariants import slowest_probabilities, total_log_likelihood
from bnn_ppl.diagnostics.labelled import as_array
from bnn_ppl.diagnostics.multivariate import covariances, effective_size, scale_reduction
from bnn_ppl.diagnostics.univariate import mixing, standard_error
from bnn_ppl.diagnostics.verdict import ConvergenceReport
from bnn_ppl.models.mlp import MLP, require_mlp, weight_shapes
from bnn_ppl.results.groups import site_values, to_groups
from bnn_ppl.results.metadata import mlp_arguments, stored_mlp
from bnn_ppl.results.weights import read_weights

_FEWEST_DRAWS = 8
_STUCK_SHARE = 0.01
# Past this dimension, a hopeless search for MINSE takes minutes.
_LARGE_DIM = 100
_DRAWS_PER_DIM = 10


def convergence_report(idata: Any, *, model: MLP | None = None, x: Any = None) -> ConvergenceReport:
    """Check whether a fit can be trusted, and say what to do next.

    For an `MLP` the verdict rests on the log-likelihood and the predicted probabilities, which
    its weight symmetries leave unchanged. For other models it rests on the parameters.

    Parameters
    ----------
    idata : ArviZ data
        The output of any sampler.
    model : MLP, optional
        Needed only if `idata` does not describe it: it has a callable activation, or another
        library converted the draws.
    x : array, optional
        The rows whose predictions are checked. The default is the training rows.

    Returns
    -------
    ConvergenceReport
        Print it, or read ``converged``.
    """
    model = stored_mlp(idata) if model is None else require_mlp(model)
    report = decisive_checks(idata, model, x)
    if not report.decisive:
        return report
    draws = parameter_array(idata, model)
    if model is not None:
        report = replace(report, informative={"weights": mixing(draws)})
    return replace(report, **_multivariate(draws))


def decisive_checks(idata: Any, model: MLP | None, x: Any = None) -> ConvergenceReport:
    """Measure only what the verdict depends on."""
    groups = {name: site_values(data) for name, data in to_groups(idata).items()}
    draws = parameter_array(idata, model)
    stats = groups.get("sample_stats", {})
    report = ConvergenceReport(draws.shape[0], draws.shape[1], **sampler_health(stats))
    if draws.shape[1] < _FEWEST_DRAWS:
        return replace(report, _obstacle=("there are too few draws to check", "Sample longer."))
    if not np.isfinite(draws).all():
        remedy = "Check the model and its data for NaN or overflow."
        return replace(report, _obstacle=("the draws hold NaN or infinite values", remedy))

    log_likelihood = _recorded_log_likelihood(groups)
    decisive, prediction_error, obstacle = {}, None, None
    if model is None:
        decisive["parameters"] = mixing(draws)
        if mlp_arguments(idata) is not None:
            remedy = "Its activation is a callable: call convergence_report(idata, model=model)."
            obstacle = ("the predictions could not be checked", remedy)
    else:
        weights = read_weights(model, idata)
        train_x = groups.get("constant_data", {}).get("x")
        train_y = groups.get("observed_data", {}).get("y")
        if x is None and train_x is None:
            raise ValueError("idata does not hold the training rows. Pass rows to check as x=.")
        if log_likelihood is None and train_x is not None and train_y is not None:
            log_likelihood = total_log_likelihood(model, weights, train_x, train_y.ravel())
        probs = slowest_probabilities(model, weights, train_x if x is None else x)
        decisive["predictions"], prediction_error = mixing(probs), standard_error(probs)
    if log_likelihood is not None:
        decisive["log-likelihood"] = mixing(log_likelihood)
    # Symmetry moves change the weights even of a chain that is stuck.
    path = draws if model is None or log_likelihood is None else log_likelihood[..., None]
    moving = (path[:, 1:] != path[:, :-1]).any(axis=-1).mean(axis=1)
    return replace(
        report,
        decisive=decisive,
        prediction_error=prediction_error,
        stuck_chains=tuple(np.flatnonzero(moving < _STUCK_SHARE).tolist()),
        _obstacle=obstacle,
    )


def parameter_array(idata: Any, model: MLP | None) -> np.ndarray:
    """Give an MLP's weights, or every site of another model, as (chain, draw, dim)."""
    names = list(weight_shapes(model)) if model else None
    if model is not None and not set(weight_shapes(model)) <= set(site_values(idata)):
        read_weights(model, idata)  # raises the error that names the difference
    return as_array(idata, var_names=names)


def sampler_health(stats: dict[str, np.ndarray]) -> dict[str, Any]:
    """Read divergences and the ladder's figures from the sample statistics."""
    health: dict[str, Any] = {}
    if "diverging" in stats:
        health["divergences"] = int(stats["diverging"].sum())
    if {"round_trips", "communication_barrier", "ladder"} <= set(stats):
        trips = stats["round_trips"]
        health["round_trips"] = tuple((trips[:, -1] - trips[:, 0]).tolist())
        health["barrier"] = float(stats["communication_barrier"].mean(dtype=float))
        health["num_rungs"] = stats["ladder"].shape[-1]
    return health


def _recorded_log_likelihood(groups: dict[str, dict[str, np.ndarray]]) -> Any:
    if "total_log_likelihood" in groups.get("sample_stats", {}):
        return groups["sample_stats"]["total_log_likelihood"]
    sites = groups.get("log_likelihood", {}).values()
    totals = [site.reshape(*site.shape[:2], -1).sum(axis=-1, dtype=float) for site in sites]
    return sum(totals) if totals else None


def _multivariate(draws: np.ndarray) -> dict[str, Any]:
    chains, size, dim = draws.shape
    found: dict[str, Any] = {}
    try:
        if chains > 1:
            found["psrf_empirical"] = scale_reduction(draws, covariances(draws, "empirical"))
        if dim > _LARGE_DIM and size < _DRAWS_PER_DIM * dim:
            raise DegenerateChainError(f"{size} draws are too few for {dim} dimensions.")
        estimate = covariances(draws)
        found["multi_ess"] = float(effective_size(draws, estimate).mean())
        if chains > 1:
            found["psrf"] = scale_reduction(draws, estimate)
    except (DegenerateChainError, MemoryError) as error:
        found["notes"] = (f"No MINSE, because {str(error).removeprefix('draws: ')}",)
    return found
