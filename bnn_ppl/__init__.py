"""Bayesian neural network classifiers by MCMC, on NumPyro and ArviZ."""

from bnn_ppl import datasets
from bnn_ppl._version import __version__
from bnn_ppl.diagnostics.evidence import log_evidence
from bnn_ppl.diagnostics.labelled import min_ess, minse, multi_ess, multi_rhat
from bnn_ppl.diagnostics.report import convergence_report
from bnn_ppl.diagnostics.verdict import ConvergenceWarning
from bnn_ppl.kernels.metropolis import RandomWalkMetropolis
from bnn_ppl.kernels.power_posterior import PowerPosterior
from bnn_ppl.kernels.tempering import ParallelTempering
from bnn_ppl.models.mlp import MLP
from bnn_ppl.prediction import predict, predict_proba, predictive_uncertainty
from bnn_ppl.results.convert import to_arviz
from bnn_ppl.results.weights import canonicalize
from bnn_ppl.sampling.sample import sample
