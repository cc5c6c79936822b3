"""Converting a run that NumPyro's own ``MCMC`` made."""

import warnings
from typing import Any

import jax
import numpy as np
from numpyro.infer import MCMC

from bnn_ppl.diagnostics.checks import check_fit, remember
from bnn_ppl.models.dispatch import make_problem
from bnn_ppl.results.convert import build
from bnn_ppl.results.specs import kernel_model


def to_arviz(mcmc: MCMC, *, log_likelihood: bool = False) -> Any:
    """Convert a NumPyro run to the same ArviZ data that `sample` returns.

    Parameters
    ----------
    mcmc : numpyro.infer.MCMC
        A finished run of any kernel. Its extra fields become the sample statistics.
    log_likelihood : bool
        Add the pointwise log-likelihood, which ``az.loo`` needs: draws x observations values.

    Returns
    -------
    InferenceData or DataTree
        Whichever the installed ArviZ uses.

    Examples
    --------
    >>> import jax, numpyro
    >>> mcmc = numpyro.infer.MCMC(bnn.RandomWalkMetropolis(model), num_warmup=9, num_samples=9)
    >>> mcmc.run(jax.random.key(0), data.x_train, data.y_train)
    >>> converted = bnn.to_arviz(mcmc)
    """
    if not isinstance(mcmc, MCMC):
        raise TypeError(f"mcmc must be a numpyro.infer.MCMC, got {type(mcmc).__name__}.")
    if mcmc.last_state is None:
        raise ValueError("mcmc has no draws. Call mcmc.run(rng_key, ...) first.")
    kernel = mcmc.sampler
    fields = mcmc.get_extra_fields(group_by_chain=True)
    fields[kernel.sample_field] = mcmc.get_samples(group_by_chain=True)
    fields = jax.tree.map(np.asarray, jax.block_until_ready(fields))
    _require_sampling(mcmc, fields[kernel.sample_field])
    names = ("num_warmup", "num_samples", "num_chains", "thinning")
    settings = {name: int(getattr(mcmc, name)) for name in names} | {"caller": "mcmc"}
    # NumPyro has no public way to ask a run for its data.
    problem = make_problem(kernel_model(kernel), mcmc._args, mcmc._kwargs)
    idata = build(problem, kernel, settings, fields, with_log_likelihood=log_likelihood)
    return idata if problem.can_be_rebuilt else remember(idata, check_fit(idata, problem))


def _require_sampling(mcmc: MCMC, draws: Any) -> None:
    """Refuse the arrays that ``mcmc.warmup()`` leaves, which it has allocated but not filled."""
    state = mcmc.last_state
    counts = [part.i for part in (state, *state) if hasattr(part, "i")]
    if counts and np.max(counts[0]) > mcmc.num_warmup:
        return
    if all((values == values[:, :1]).all() for values in jax.tree.leaves(draws)):
        if counts or mcmc.post_warmup_state is state:
            raise ValueError("mcmc has only warmed up, and has no draws. Call mcmc.run first.")
    elif counts:
        warnings.warn("mcmc has only warmed up: these are the draws of its warm-up.", stacklevel=3)
