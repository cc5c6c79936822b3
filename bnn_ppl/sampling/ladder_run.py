"""The evidence and the ladder of a fit, from a tempered run of its own if it was not tempered."""

import math
import warnings
from collections.abc import Callable
from typing import Any

from bnn_ppl.diagnostics.evidence import Evidence, stepping_stones
from bnn_ppl.diagnostics.report import judge
from bnn_ppl.diagnostics.verdict import ConvergenceWarning
from bnn_ppl.kernels.base import Pace
from bnn_ppl.kernels.hmc import SequentialHMC
from bnn_ppl.kernels.tempering import ParallelTempering
from bnn_ppl.models.dispatch import model_spec
from bnn_ppl.models.generic.problem import Problem
from bnn_ppl.results.metadata import read_metadata, stored_model, stored_problem
from bnn_ppl.results.specs import describe
from bnn_ppl.runtime.compile import Recent
from bnn_ppl.sampling.plan import make_plan
from bnn_ppl.sampling.run import Run, run_chains

_USUAL_RUNGS, _MOST_RUNGS = 16, 64
_LENGTHS: dict[str, Any] = {"num_warmup": 300, "max_samples": 1000}

_runs = Recent(1)


def log_evidence(idata: Any, *, model: Callable | None = None) -> Evidence:
    """Estimate the log evidence by stepping stones (Xie et al. 2011).

    Parameters
    ----------
    idata : ArviZ data
        A run of `ParallelTempering`, or of `PowerPosterior` on the likelihood path from 0. For an
        `MLP` that `SequentialHMC` sampled, tempering is run now, with a warning that says so.
    model : MLP, optional
        Needed for that only if the activation is a callable.

    Returns
    -------
    Evidence
        With ``estimate`` and ``standard_error``. The error allows for autocorrelation and for
        disagreement between chains, but not for a mode that no chain has found.

    Warns
    -----
    ConvergenceWarning
        If the tempered run has not converged.

    Examples
    --------
    >>> estimate, standard_error = bnn.log_evidence(idata)
    """
    tempered = with_ladder(idata, model)
    evidence, report = stepping_stones(tempered), judge(tempered)
    if problems := [
        problem for problem in report.problems if "could not be checked" not in problem
    ]:
        warnings.warn(
            f"The evidence may be far off, because its run has not converged: "
            f"{'; '.join(problems)}. {report.next_step}",
            ConvergenceWarning,
            stacklevel=2,
        )
    return evidence


def with_ladder(idata: Any, model: Callable | None = None) -> Any:
    """Give `idata` itself, unless it is a default fit that was too large to be tempered."""
    metadata = read_metadata(idata)
    if metadata.get("kernel", {}).get("name") != SequentialHMC.__name__:
        return idata
    problem = stored_problem(idata, model or stored_model(idata))
    if problem is None:
        return idata
    warnings.warn(
        "idata has no ladder, because SequentialHMC sampled it. This uses a separate run of "
        "ParallelTempering on its model and data, which can take minutes.",
        stacklevel=3,
    )
    seed = metadata.get("seed", 0)
    if not problem.is_declared:
        return _temper(problem, seed)
    key = str(describe([model_spec(problem.model), problem.data(), seed]))
    known = _runs.get(key)
    return _runs.put(key, _temper(problem, seed)) if known is None else known


def _temper(problem: Problem, seed: int) -> Any:
    def run(num_rungs: int, **lengths: Any) -> Any:
        plan = make_plan(Pace(), seed=seed, progress_bar="auto", **lengths)
        kernel = ParallelTempering(problem.model, num_rungs=num_rungs)
        return run_chains([Run(kernel, problem, plan)], wants_verdict=True)[0]

    # A short trial measures the barrier, which sets the number of rungs.
    barrier = run(_USUAL_RUNGS, num_warmup=100, num_samples=20, num_chains=2).report.barrier
    # Near a rejection rate of 1 the measured barrier understates the true one: undo that.
    pairs = _USUAL_RUNGS - 1
    wanted = math.ceil(-1.3 * pairs * math.log(max(1 - barrier / pairs, 0.01)))
    return run(min(max(wanted, _USUAL_RUNGS), _MOST_RUNGS), **_LENGTHS).idata
