"""Bayesian neural networks by MCMC, on NumPyro and ArviZ."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from bnn_ppl._version import __version__

if TYPE_CHECKING:
    from bnn_ppl import datasets, plots
    from bnn_ppl.diagnostics.labelled import min_ess, minse, multi_ess, multi_rhat
    from bnn_ppl.diagnostics.misfit import MisfitWarning
    from bnn_ppl.diagnostics.report import convergence_report
    from bnn_ppl.diagnostics.verdict import ConvergenceWarning
    from bnn_ppl.ensemble import sgd_ensemble
    from bnn_ppl.estimator import BNNClassifier, BNNRegressor, BNNSurvival
    from bnn_ppl.files.storage import load, save
    from bnn_ppl.kernels.hmc import SequentialHMC
    from bnn_ppl.kernels.metropolis import RandomWalkMetropolis
    from bnn_ppl.kernels.power_posterior import PowerPosterior
    from bnn_ppl.kernels.sghmc import SGHMC
    from bnn_ppl.kernels.tempering import ParallelTempering
    from bnn_ppl.models.mlp.model import MLP
    from bnn_ppl.prediction.predict import (
        log_predictive_density,
        predict,
        predict_proba,
        predictive_uncertainty,
    )
    from bnn_ppl.prediction.simulation import sample_predictive
    from bnn_ppl.results.groups import get_samples
    from bnn_ppl.results.metadata import get_model
    from bnn_ppl.results.weights import canonicalize
    from bnn_ppl.sampling.from_mcmc import to_arviz
    from bnn_ppl.sampling.ladder_run import log_evidence
    from bnn_ppl.sampling.sample import sample

__all__ = [
    "MLP",
    "SGHMC",
    "BNNClassifier",
    "BNNRegressor",
    "BNNSurvival",
    "ConvergenceWarning",
    "MisfitWarning",
    "ParallelTempering",
    "PowerPosterior",
    "RandomWalkMetropolis",
    "SequentialHMC",
    "__version__",
    "canonicalize",
    "convergence_report",
    "datasets",
    "get_model",
    "get_samples",
    "load",
    "log_evidence",
    "log_predictive_density",
    "min_ess",
    "minse",
    "multi_ess",
    "multi_rhat",
    "plots",
    "predict",
    "predict_proba",
    "predictive_uncertainty",
    "sample",
    "sample_predictive",
    "save",
    "sgd_ensemble",
    "to_arviz",
]


# Each module loads when one of its names is first used, since its dependencies take seconds.
_HOMES = {
    "diagnostics.labelled": "min_ess minse multi_ess multi_rhat",
    "diagnostics.misfit": "MisfitWarning",
    "diagnostics.report": "convergence_report",
    "diagnostics.verdict": "ConvergenceWarning",
    "ensemble": "sgd_ensemble",
    "estimator": "BNNClassifier BNNRegressor BNNSurvival",
    "files.storage": "load save",
    "kernels.hmc": "SequentialHMC",
    "kernels.metropolis": "RandomWalkMetropolis",
    "kernels.power_posterior": "PowerPosterior",
    "kernels.sghmc": "SGHMC",
    "kernels.tempering": "ParallelTempering",
    "models.mlp.model": "MLP",
    "prediction.predict": "log_predictive_density predict predict_proba predictive_uncertainty",
    "prediction.simulation": "sample_predictive",
    "results.groups": "get_samples",
    "results.metadata": "get_model",
    "results.weights": "canonicalize",
    "sampling.from_mcmc": "to_arviz",
    "sampling.ladder_run": "log_evidence",
    "sampling.sample": "sample",
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return globals().setdefault(name, getattr(import_module(f"bnn_ppl.{module}"), name))
    if name.isidentifier() and not name.startswith("_") and find_spec(f"bnn_ppl.{name}"):
        return import_module(f"bnn_ppl.{name}")
    raise AttributeError(f"module 'bnn_ppl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
