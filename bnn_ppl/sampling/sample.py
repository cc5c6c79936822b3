"""The front door: check the arguments, run the chains, return ArviZ data."""

import os
import time
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from numpyro.infer.mcmc import MCMCKernel

from bnn_ppl.diagnostics.checks import remember
from bnn_ppl.diagnostics.misfit import check_model, warn_of_misfits
from bnn_ppl.kernels.base import Pace
from bnn_ppl.models.dispatch import make_problem
from bnn_ppl.results.groups import site_values
from bnn_ppl.results.specs import kernel_model
from bnn_ppl.runtime.tracing import refuse_fork
from bnn_ppl.sampling.choice import default_kernel
from bnn_ppl.sampling.plan import make_plan
from bnn_ppl.sampling.run import Fit, Run, run_chains


def sample(
    model_or_kernel: Any,
    *model_args: Any,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    num_chains: int | None = None,
    thinning: int = 1,
    seed: int = 0,
    progress_bar: bool = True,
    max_samples: int | None = None,
    until: str = "converged",
    max_seconds: float | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
    init_params: Any = None,
    extra_fields: Sequence[str] = (),
    save_warmup: bool = False,
    log_likelihood: bool = False,
    chain_method: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
) -> Any:
    """Sample a posterior on all cores, and return ArviZ data.

    Parameters
    ----------
    model_or_kernel : callable or MCMCKernel
        Any kernel, ours or NumPyro's. A bare model gets `ParallelTempering`, but an `MLP` with
        over 200 weights, or over 500,000 rows x weights, gets `SequentialHMC`.
    *model_args
        The model's arguments; for an `MLP`, the features and the labels.
    num_warmup : int, optional
        Iterations per chain for tuning and burn-in: 500; 150 for `SequentialHMC`, 60 for `SGHMC`.
    num_samples : int, optional
        Iterations per chain after warm-up, before thinning. If left out, sampling goes on until
        `convergence_report` passes with a margin, or until `max_samples`.
    num_chains : int, optional
        Independent chains. If left out there are 4, and ``until="stable"`` may add more.
    thinning : int
        Keep every so many iterations.
    seed : int
        The same seed gives the same draws, unless `max_seconds` ends the run.
    progress_bar : bool
        Show progress on standard error.
    max_samples : int, optional
        The budget of iterations per chain when `num_samples` is left out: 16,000; 4,000 for
        `SequentialHMC`, 500 for `SGHMC`. Chains that are added share that of the first four.
    until : {"converged", "stable"}
        The verdict at which to stop when `num_samples` is left out. `SGHMC` can only be "stable".
    max_seconds : float, optional
        Stop after about this long, with the draws so far. Compilation cannot be cut short.
    model_kwargs : dict, optional
        The model's keyword arguments.
    init_params : dict, optional
        Unconstrained starting values by site, chains first if there are several.
    extra_fields : sequence of str
        More fields of the kernel's state to record, as in ``MCMC.run``. ``"~z.name"`` leaves a
        site out of the draws.
    save_warmup : bool
        Keep the warm-up, as the groups ``warmup_posterior`` and ``warmup_sample_stats``.
    log_likelihood : bool
        Add the pointwise log-likelihood, which ``az.loo`` needs: draws x observations values.
    chain_method : {"parallel", "vectorized"}, optional
        Run each chain alone, or each device's chains as one batch. The default is "parallel"
        on a CPU and "vectorized" on an accelerator.
    checkpoint : path, optional
        A file that records the run as it goes. Repeating the call continues from it.
    executor : concurrent.futures.Executor, optional
        Run the chains on these workers, such as Dask's ``client.get_executor()``.

    Returns
    -------
    InferenceData or DataTree
        Whichever the installed ArviZ uses.

    Warns
    -----
    ConvergenceWarning
        If the sampler or the length was left to the default, or time ran out, and the verdict
        that `until` names was not reached; or if a tempering ladder has too few rungs.
    MisfitWarning
        If a verdict was made, and the model does not describe its training data.

    Notes
    -----
    An exception after sampling has begun, Ctrl-C included, carries the draws so far as its
    ``draws`` attribute: arrays by site, shaped (chain, draw, ...).

    Examples
    --------
    >>> more = bnn.sample(model, data.x_train, data.y_train, num_samples=1000, seed=1)
    """
    began = time.monotonic()
    refuse_fork()
    is_bare = not isinstance(model_or_kernel, MCMCKernel)
    if is_bare and (isinstance(model_or_kernel, type) or not callable(model_or_kernel)):
        raise TypeError(
            "model_or_kernel must be a NumPyro model or an MCMCKernel instance, such as "
            f"MLP([2, 2, 1]) or NUTS(model); got {model_or_kernel!r}."
        )
    model = model_or_kernel if is_bare else kernel_model(model_or_kernel)
    problem = make_problem(model, model_args, model_kwargs or {})
    kernel = default_kernel(problem, checkpoint) if is_bare else model_or_kernel
    plan = make_plan(
        getattr(kernel, "pace", Pace()),
        num_warmup=num_warmup,
        num_samples=num_samples,
        num_chains=num_chains,
        thinning=thinning,
        seed=seed,
        progress_bar=bool(progress_bar),
        max_samples=max_samples,
        until=until,
        max_seconds=max_seconds,
        init_params=init_params,
        extra_fields=extra_fields,
        save_warmup=save_warmup,
        log_likelihood=log_likelihood,
        chain_method=chain_method,
        checkpoint=checkpoint,
        executor=executor,
        began=began,
    )
    for message, _ in problem.saturations():
        warnings.warn(f"{message}. Standardize it.", stacklevel=2)
    fit = _with_model_check(*run_chains([Run(kernel, problem, plan)], wants_verdict=is_bare))
    fit.warn()
    warn_of_misfits(fit.report)
    return fit.idata


def _with_model_check(fit: Fit) -> Fit:
    """Add the model check to a fit that has a report."""
    check = fit.report and check_model(fit.problem, site_values(fit.idata))
    if not (fit.report and check):
        return fit
    report = replace(fit.report, model_check=check)
    return fit._replace(idata=remember(fit.idata, report), report=report)
