"""What to do about each failed check, in the arguments of the function that the user called."""

import math

_MAX_SWAP_REJECTION = 0.7

# The wording for `sample`, and then for those callers that need another.
_ADVICE: dict[str, dict[str, str]] = {
    "longer": {
        "sample": "Sample longer: raise num_samples, or max_samples if it was left out.",
        "mcmc": "Sample longer: raise num_samples.",
    },
    "more chains": {
        "sample": "The chains stay apart, so add chains rather than length: raise num_chains, or "
        "pass until='stable'.",
        "estimator": "The chains stay apart, so add chains rather than length: raise num_chains.",
        "mcmc": "The chains stay apart, so add chains rather than length: raise num_chains.",
    },
    "drift": {"sample": "The chains have not arrived yet: raise num_warmup."},
    "time": {"sample": "Raise max_seconds."},
    "one chain": {"sample": "Sample again with num_chains=4."},
    "stuck": {
        "sample": "Use a smaller step, or let a longer warm-up tune it: raise num_warmup.",
        "estimator": "Let a longer warm-up tune the step: raise num_warmup.",
    },
    "modes": {
        "sample": "The chains may be in different modes: use ParallelTempering(model).",
        "estimator": "The chains may be in different modes: use sampler='tempering'.",
    },
    "missed": {
        "sample": "Standardize the inputs. If they are, use ParallelTempering(model) with more "
        "rungs, or a prior that covers that region better.",
        "estimator": "Use sampler='tempering' with a larger num_warmup.",
    },
    "signal": {
        "sample": "Use SequentialHMC on an MLP with relevance=True, pass until='stable', and leave "
        "num_chains and num_samples out, so that chains can start on the signal. If that was so, "
        "raise num_warmup, or give the pattern an input of its own.",
        "estimator": "Leave until, num_chains, num_samples and relevance at their defaults, so "
        "that chains can start on the signal. If they were, raise max_seconds and num_warmup, or "
        "give the pattern a column of its own.",
    },
    "divergences": {
        "sample": "Raise the kernel's target_accept_prob, or lower its step.",
        "estimator": "Raise num_warmup, or use sampler='auto'.",
    },
    "inexact": {
        "sample": "Use SequentialHMC(model), which is exact and far slower on many rows.",
        "estimator": "Use sampler='sequential_hmc', which is exact and far slower on many rows.",
    },
    "pooled": {"sample": "Fit with pool=False, or use one of the members."},
    "column": {"sample": "Standardize that column, and correct, clip or rank its outliers."},
    "gradient": {
        "sample": "The model's gradient is NaN in places: look for sqrt, log or a power in the "
        "unused branch of jnp.where.",
        "estimator": "The activation's gradient is NaN in places: use a named activation.",
    },
    "not finite": {"sample": "Check the model and its data for NaN or overflow."},
    "no model": {"sample": "Pass the model: convergence_report(idata, model=model)."},
}


def advice(cause: str, caller: str) -> str:
    """Give the next step for a cause."""
    return _ADVICE[cause].get(caller, _ADVICE[cause]["sample"])


def rung_advice(barrier: float | None, num_rungs: int | None, caller: str) -> str | None:
    """Say so if the ladder has too few rungs for its communication barrier."""
    if barrier is None or num_rungs is None or barrier <= _MAX_SWAP_REJECTION * (num_rungs - 1):
        return None
    remedy = f"Use ParallelTempering(model, num_rungs={math.ceil(3 * barrier) + 2}) or more."
    return (
        f"The ladder has too few rungs: {barrier / (num_rungs - 1):.0%} of swaps are rejected. "
        + ("Use sampler='auto'." if caller == "estimator" else remedy)
    )
