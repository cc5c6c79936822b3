"""How long to sample when the user does not say."""

import math
from typing import Any

from bnn_ppl.diagnostics.report import parameter_array
from bnn_ppl.diagnostics.univariate import mixing
from bnn_ppl.diagnostics.verdict import MAX_PREDICTION_ERROR, MAX_RHAT, MIN_ESS, ConvergenceReport
from bnn_ppl.models.mlp import MLP

FIRST_STAGE = 1000

# Stopping at the first pass would favour lucky estimates, and leave no room for unseen rows.
_RHAT_GOAL = 1 + (MAX_RHAT - 1) * 0.6
_ESS_GOAL = 2 * MIN_ESS
_ERROR_GOAL = MAX_PREDICTION_ERROR * 0.45
_GROWTH = (1.2, 2.0)


def growth(report: ConvergenceReport, idata: Any, mirrored: MLP | None) -> float:
    """Estimate by what factor to lengthen the run; 1 means stop.

    `mirrored` is the model if the kernel moves over its symmetries, so that its weights mix too.
    """
    if report.num_chains < 2:
        return 1.0
    needs = [((report.prediction_error or 0.0) / _ERROR_GOAL) ** 2]
    for rhat, ess in report.decisive.values():
        needs += [((rhat or 1.0) - 1) / (_RHAT_GOAL - 1), _ESS_GOAL / (ess or math.inf)]
    if not report.converged:
        needs.append(_GROWTH[0])
    if max(needs) <= 1 and mirrored is not None:
        needs.append(((mixing(parameter_array(idata, mirrored)).rhat or 1) - 1) / (_RHAT_GOAL - 1))
    return 1.0 if max(needs) <= 1 else min(max(*needs, _GROWTH[0]), _GROWTH[1])
