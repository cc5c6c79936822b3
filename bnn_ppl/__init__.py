"""Bayesian neural networks by MCMC, on NumPyro and ArviZ."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bnn_ppl import datasets
from bnn_ppl._version import __version__
from bnn_ppl.diagnostics.labelled import min_ess, minse, multi_ess, multi_rhat
from bnn_ppl.diagnostics.misfit import MisfitWarning
from bnn_ppl.diagnostics.report import convergence_report
from bnn_ppl.diagnostics.verdict import ConvergenceWarning
from bnn_ppl.ensemble import sgd_ensemble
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

if TYPE_CHECKING:
    from bnn_ppl import plots
    from bnn_ppl.estimator import BNNClassifier, BNNRegressor, BNNSurvival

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


def __getattr__(name: str) -> Any:
    # These load matplotlib and scikit-learn, so they wait until they are asked for.
    if name == "plots":
        return import_module("bnn_ppl.plots")
    if name in ("BNNClassifier", "BNNRegressor", "BNNSurvival"):
        return getattr(import_module("bnn_ppl.estimator"), name)
    raise AttributeError(f"module 'bnn_ppl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
