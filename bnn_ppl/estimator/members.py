"""Which fits an estimator makes of a table, and the time that each may take."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bnn_ppl.estimator.defaults import SAMPLERS, is_auto, resumes_older_run
from bnn_ppl.runtime.checks import number_between, one_of

# An argument that differs from these describes one fit, and so rules out a pool.
_UNSET = {
    **dict.fromkeys("hidden_layer_sizes activation relevance num_bins sampler".split(), "auto"),
    **dict.fromkeys("num_warmup num_samples max_samples num_chains".split()),
    **{"prior_variance": 1.0, "fan_in": True, "hierarchical": True, "thinning": 1, "pool": True},
}
# From so many rows, minibatches predict better in the same time: with hidden layers, and without.
_MANY_ROWS, _MANY_FOR_A_LINE = 8000, 200_000
JOINED_ROWS = _MANY_FOR_A_LINE  # from here on, equal rows are not worth looking for
# From so many rows, one wide network makes better use of the time than a pool.
_POOLED_ROWS = 20_000
# Any other takes several times as long a row, and so takes minibatches alone from `_MANY_ROWS`.
_QUICK_LIKELIHOODS = (None, "normal", "student_t")
# With fewer rows for each level, most batches miss a level, and its effect is learned too slowly.
_ROWS_A_LEVEL = 20
# Less time than this would go to compiling the members.
_POOLED_SECONDS = 15.0
_OVERHEAD_SECONDS = 8.0

# Each member's arguments, and its share of the time.
_SMOOTH: dict[str, Any] = {"sampler": "sequential_hmc"}
_STEPPED: dict[str, Any] = {"sampler": "sequential_hmc", "num_bins": 8}
_WIDE: dict[str, Any] = {"sampler": "minibatch"}
# Its scales are fixed and high, so it suits many weak columns, and functions that are not smooth.
_ROUGH = _WIDE | {
    "hidden_layer_sizes": (32, 32),
    "activation": "smelu",
    "hierarchical": False,
    "prior_variance": 6.0,
    "num_bins": 16,
}
_FEW_ROWS_POOL = ((_SMOOTH, 0.42), (_STEPPED, 0.38), (_ROUGH, 0.2))
_MANY_ROWS_POOL = ((_SMOOTH, 0.5), (_WIDE, 0.5))


class Recipe(NamedTuple):
    """One fit to make. `params` are an estimator's, with the sampler and any checkpoint settled."""

    params: dict[str, Any]
    seconds: float  # of sampling on two cores, which sets its budget of gradients
    pool_size: int = 1
    settings: Mapping[str, Any] = {}  # the arguments in which it differs from its pool


def choose_members(
    params: Mapping[str, Any], num_rows: int, num_levels: int = 0, likelihood: str | None = None
) -> list[Recipe]:
    """List the fits that an estimator's parameters ask for, on so many rows and level effects."""
    one_of("sampler", params["sampler"], SAMPLERS)
    one_of("pool", params["pool"], (True, False))
    if params["sampler"] == "minibatch" and params["until"] == "converged":
        raise ValueError(
            "until='converged' cannot be met with sampler='minibatch', which is not exact. Use "
            "until='stable', or sampler='sequential_hmc'."
        )
    allowed = params["max_seconds"]
    allowed = None if allowed is None else number_between("max_seconds", allowed)
    has_rare_levels = num_rows < _ROWS_A_LEVEL * num_levels and num_rows < _MANY_FOR_A_LINE
    most_rows = _POOLED_ROWS if likelihood in _QUICK_LIKELIHOODS else _MANY_ROWS
    if not _may_pool(params) or num_rows >= most_rows or (allowed or np.inf) < _POOLED_SECONDS:
        own = {
            **params,
            "sampler": params["sampler"] if has_rare_levels else _sampler(params, num_rows),
        }
        seconds = _usual_seconds(own["sampler"], num_rows)
        return [Recipe(own, _sampling_seconds(allowed) if allowed else seconds)]
    members: Any = _MANY_ROWS_POOL if num_rows >= _MANY_ROWS else _FEW_ROWS_POOL
    if likelihood not in _QUICK_LIKELIHOODS:  # under a log link, the rough prior overflows
        members = ((_SMOOTH, 0.5), (_STEPPED, 0.5))
    seconds = _sampling_seconds(allowed) if allowed else _pool_seconds(num_rows)
    recipes, shares = [], np.cumsum([share for _, share in members]).tolist()
    for k, (settings, share) in enumerate(members):
        own = {**params, **settings}
        # All members' clocks start together, so each may use what the earlier ones have left.
        own["max_seconds"] = (
            allowed and _OVERHEAD_SECONDS + (allowed - _OVERHEAD_SECONDS) * shares[k]
        )
        if k and params["checkpoint"] is not None:
            own["checkpoint"] = f"{params['checkpoint']}.{k}"
        recipes.append(Recipe(own, seconds * share, len(members), settings))
    return recipes


def is_large(params: Mapping[str, Any], num_rows: int) -> bool:
    """Tell whether "auto" takes minibatches for so many rows."""
    return params["sampler"] == "auto" and _sampler(params, num_rows) == "minibatch"


def _may_pool(params: Mapping[str, Any]) -> bool:
    is_unset = (np.ndim(params[k]) == 0 and params[k] == value for k, value in _UNSET.items())
    return all(is_unset) and params["until"] != "converged" and not resumes_older_run(params)


def _sampler(params: Mapping[str, Any], num_rows: int) -> str:
    """Take minibatches for "auto" where they pay. On fewer rows it stays "auto"."""
    if params["sampler"] != "auto" or params["until"] == "converged" or resumes_older_run(params):
        return params["sampler"]
    sizes = params["hidden_layer_sizes"]
    enough = _MANY_ROWS if is_auto(sizes) or np.size(sizes) else _MANY_FOR_A_LINE
    return "minibatch" if num_rows >= enough else "auto"


def _usual_seconds(sampler: str, num_rows: int) -> float:
    if sampler == "minibatch":
        return float(np.interp(num_rows, [1000, 20_000, 100_000, 1e6], [8, 24, 24, 120]))
    return float(np.clip(38 * num_rows / 5000, 38, 100))


def _pool_seconds(num_rows: int) -> float:
    return float(np.interp(num_rows, [500, 1000, 5000, 10_000], [4, 8, 16, 40]))


def _sampling_seconds(allowed: float) -> float:
    return max(allowed - _OVERHEAD_SECONDS, allowed / 4)
