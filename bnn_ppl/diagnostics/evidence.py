"""The marginal likelihood, by stepping stones along a tempered run's ladder."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from bnn_ppl.diagnostics.univariate import standard_error
from bnn_ppl.results.groups import site_values, to_groups
from bnn_ppl.results.metadata import read_metadata

_REMEDY = (
    "Sample with ParallelTempering, or with PowerPosterior(..., temper='likelihood') on a "
    "ladder that starts at 0."
)


class Evidence(NamedTuple):
    """An estimate of the log marginal likelihood.

    Attributes
    ----------
    estimate : float
        The natural logarithm of the evidence.
    standard_error : float
        Its Monte Carlo error.
    """

    estimate: float
    standard_error: float


def evidence_ceiling(idata: Any) -> float | None:
    """Give a value that the log evidence of the draws does not pass; None without a ladder."""
    try:
        estimate, error = stepping_stones(idata)
    except ValueError:
        return None
    return estimate + 3 * error


def stepping_stones(idata: Any) -> Evidence:
    """Estimate the log evidence from a run's ladder (Xie et al. 2011)."""
    ladder, log_likelihood = _read_path(idata)
    steps = np.diff(ladder, axis=-1)
    log_weights = steps * np.where(steps > 0, log_likelihood[..., :-1], 0.0)
    log_ratios = logsumexp(log_weights, axis=1, keepdims=True) - np.log(ladder.shape[1])
    if not np.isfinite(log_ratios).all():
        raise ValueError(
            "idata gives no evidence: on some rung no draw has a finite likelihood. Sample "
            "longer, or choose a prior that overlaps the likelihood."
        )
    # Each chain has its own ladder, and so its own estimate.
    by_chain = log_ratios.sum(axis=(1, 2))
    # Delta method: a chain's error is about the mean of this series, even with correlated rungs.
    influence = (np.exp(log_weights - log_ratios) - 1).sum(axis=-1) + by_chain[:, None]
    between = by_chain.std(ddof=1) / np.sqrt(len(by_chain)) if len(by_chain) > 1 else 0.0
    return Evidence(float(by_chain.mean()), float(max(standard_error(influence), between)))


def _read_path(idata: Any) -> tuple[np.ndarray, np.ndarray]:
    stats = site_values(idata, "sample_stats") if "sample_stats" in to_groups(idata) else {}
    kernel = read_metadata(idata).get("kernel")
    if not kernel or not {"ladder", "rung_log_likelihood"} <= set(stats):
        sampler = kernel["name"] if kernel else "a run that bnn_ppl did not convert"
        raise ValueError(f"idata is from {sampler}, with no tempered path to follow. {_REMEDY}")
    if kernel.get("temper") == "posterior":
        raise ValueError(
            f"idata tempers the whole posterior, a path that does not start at the prior. {_REMEDY}"
        )
    ladder = stats["ladder"].astype(float)
    if ladder[..., 0].any():
        raise ValueError(f"idata's ladder starts above 0, so it misses the prior. {_REMEDY}")
    if (ladder != ladder[:, :1]).any() or ladder.shape[1] < 8:
        raise ValueError(
            "idata needs at least 8 draws per chain on a frozen ladder. Pass a longer run, "
            "without its warm-up."
        )
    return ladder, stats["rung_log_likelihood"].astype(float)
