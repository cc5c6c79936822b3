"""The front door: check the arguments, run the chains, return ArviZ data."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro.infer.mcmc import MCMCKernel
from tqdm.auto import tqdm

from bnn_ppl._checks import one_of, seed_number, whole_number
from bnn_ppl._runtime import num_cores
from bnn_ppl._version import __version__
from bnn_ppl.diagnostics.report import decisive_checks, sampler_health
from bnn_ppl.diagnostics.verdict import ConvergenceReport, ConvergenceWarning, rung_advice
from bnn_ppl.kernels.tempering import ParallelTempering
from bnn_ppl.models.mlp import MLP
from bnn_ppl.results.convert import Labels, build
from bnn_ppl.results.groups import site_values, to_groups
from bnn_ppl.results.metadata import describe, describe_model, kernel_model
from bnn_ppl.sampling.checkpoint import Checkpoint
from bnn_ppl.sampling.job import Job, Schedule, make_job
from bnn_ppl.sampling.runner import Runner, plan_groups
from bnn_ppl.sampling.stopping import FIRST_STAGE, growth

# A segment is what Ctrl-C waits for and what a kill loses. Remote ones also pay for transport.
_LOCAL_SECONDS = 0.15
_REMOTE_SECONDS = 2.0
_MOST_ITERATIONS = 2**31 - 1


def sample(
    model_or_kernel: Any,
    *model_args: Any,
    num_warmup: int = 500,
    num_samples: int | None = None,
    num_chains: int = 4,
    thinning: int = 1,
    seed: int = 0,
    progress_bar: bool = True,
    max_samples: int = 16_000,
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
        Any kernel, ours or NumPyro's. A bare model gets `ParallelTempering`.
    *model_args
        The model's arguments; for an `MLP`, the features and the labels.
    num_warmup : int
        Iterations per chain for adaptation and burn-in.
    num_samples : int, optional
        Iterations per chain after warm-up, before thinning. If left out, sampling goes on until
        `convergence_report` passes with a margin, or until `max_samples`.
    num_chains : int
        Independent chains.
    thinning : int
        Keep every so many iterations.
    seed : int
        The same seed gives the same draws.
    progress_bar : bool
        Show progress on standard error.
    max_samples : int
        The budget of iterations per chain when `num_samples` is left out.
    model_kwargs : dict, optional
        The model's keyword arguments.
    init_params : dict, optional
        Unconstrained starting values by site, chains first if there are several.
    extra_fields : sequence of str
        More fields of the kernel's state to record, as in ``MCMC.run``.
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
        If the sampler or the length was left to the default and the fit has not converged, or
        if a tempering ladder has too few rungs.
    """
    is_default = not isinstance(model_or_kernel, MCMCKernel)
    if is_default and (isinstance(model_or_kernel, type) or not callable(model_or_kernel)):
        raise TypeError(
            "model_or_kernel must be a NumPyro model or an MCMCKernel instance, such as "
            f"MLP([2, 2, 1]) or NUTS(model); got {model_or_kernel!r}."
        )
    kernel = ParallelTempering(model_or_kernel) if is_default else model_or_kernel
    num_chains, thinning = (
        whole_number("num_chains", num_chains),
        whole_number("thinning", thinning),
    )
    open_ended = num_samples is None
    name, asked = ("max_samples", max_samples) if open_ended else ("num_samples", num_samples)
    budget = whole_number(name, asked)
    if budget < thinning:
        raise ValueError(
            f"thinning={thinning} keeps no draw, because {name}={budget} counts iterations before "
            f"thinning. Raise {name} or lower thinning."
        )
    if open_ended:
        budget -= budget % thinning
    num_warmup = whole_number("num_warmup", num_warmup, minimum=0)
    if num_warmup + budget > _MOST_ITERATIONS:
        raise ValueError(
            f"num_warmup and num_samples add up to more than {_MOST_ITERATIONS:,} iterations, "
            "which a chain cannot count. Run more chains instead."
        )
    schedule = Schedule(num_warmup, budget % thinning, thinning, bool(save_warmup))
    one_of("chain_method", chain_method, (None, "parallel", "vectorized"))
    _check_executor(executor)
    labels = Labels(kernel_model(kernel), model_args, model_kwargs or {})
    if log_likelihood:
        labels.require_room_for_log_likelihood(num_chains * (budget // thinning))
    fields = (extra_fields,) if isinstance(extra_fields, str) else tuple(extra_fields)
    starts = _per_chain(init_params, num_chains)
    job = make_job(kernel, labels, schedule, seed_number(seed), starts, fields)
    groups = plan_groups(num_chains, chain_method, kernel.is_ensemble_kernel)
    runner = Runner(job, groups, num_warmup + budget, local=executor is None)
    settings = {"num_warmup": num_warmup, "num_chains": num_chains, "thinning": thinning}
    settings["seed"] = job.seed

    def result(length: int, final: bool = False) -> Any:
        first = schedule.warmup_draws
        draws = runner.fields(first, first + length // thinning)
        warmup = runner.fields(0, first) if final and first else None
        described = settings | {"num_samples": length}
        return build(labels, job.kernel, described, draws, warmup, final and log_likelihood)

    mlp = labels.model if type(labels.model) is MLP else None
    mirrored = mlp if getattr(kernel, "_symmetry_moves", False) else None
    length = min(FIRST_STAGE * thinning, budget) if open_ended else budget
    report = None
    with ExitStack() as stack:
        log = None
        if checkpoint is not None:
            run = settings | {
                "num_samples": None if open_ended else budget,
                "max_samples": budget if open_ended else None,
                "chains per group": len(groups[0].chains),
            }
            log = stack.enter_context(closing(_open_checkpoint(checkpoint, job, labels, run)))
            for segment in log.replay():
                runner.store(segment)
        pool = executor or ThreadPoolExecutor(max(num_cores(), jax.local_device_count()))
        if executor is None:
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        seconds = _LOCAL_SECONDS if executor is None else _REMOTE_SECONDS
        bar = tqdm(desc="sample", initial=runner.iterations_done, disable=not progress_bar)
        stack.enter_context(bar)
        while True:
            bar.total = (num_warmup + length) * num_chains
            runner.run_to(num_warmup + length, pool, seconds, bar, log)
            if not (open_ended or is_default):
                break
            so_far = result(length)
            report = decisive_checks(so_far, mlp)
            if length == budget or (factor := growth(report, so_far, mirrored)) == 1:
                break
            length = min(math.ceil(length * factor / thinning) * thinning, budget)
    idata = result(length, final=True)
    _warn(report, site_values(to_groups(idata).get("sample_stats", {})))
    return idata


def _check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, got {type(executor).__name__}. "
            "For a Dask client pass client.get_executor()."
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise ValueError(
            "executor forks its workers, and a fork hangs once JAX has started. Create it with "
            "mp_context=multiprocessing.get_context('spawn')."
        )


def _per_chain(init_params: Any, num_chains: int) -> Any:
    def lead(values: Any) -> np.ndarray:
        array = np.asarray(values)[None] if num_chains == 1 else np.asarray(values)
        if array.shape[:1] != (num_chains,):
            raise ValueError(
                f"init_params has a value shaped {array.shape}. With num_chains={num_chains}, "
                f"each needs a first axis of {num_chains}."
            )
        return array

    return jax.tree.map(lead, init_params, is_leaf=lambda value: isinstance(value, list))


def _open_checkpoint(path: Any, job: Job, labels: Labels, settings: dict[str, Any]) -> Checkpoint:
    data = {f"argument {k + 1}": value for k, value in enumerate(labels.args)} | labels.kwargs
    run = settings | {
        "model": describe_model(labels.model),
        "model code": job.model_digest,
        "data": describe(labels.constant | labels.observed if type(labels.model) is MLP else data),
        "kernel": describe(job.kernel),
        "init_params": describe(job.init_params),
        "extra_fields": job.extra_fields,
        "save_warmup": job.schedule.save_warmup,
        "float64": job.x64,
    }
    versions = {"bnn_ppl": __version__, "jax": jax.__version__, "numpyro": numpyro.__version__}
    return Checkpoint(path, run, versions)


def _warn(report: ConvergenceReport | None, stats: dict[str, Any]) -> None:
    health = sampler_health(stats)
    few_rungs = rung_advice(health.get("barrier"), health.get("num_rungs"))
    if message := (report and report.warning) or few_rungs:
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
