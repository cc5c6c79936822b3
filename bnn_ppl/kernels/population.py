"""Populations of tempered chains: trees of arrays with one member per rung, coldest last."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bnn_ppl.kernels.base import output_fields
from bnn_ppl.models.generic.target import Point, Target

RUNG_DIMS = {"ladder": ["rung"], "rung_accept_prob": ["rung"], "rung_log_likelihood": ["rung"]}


def each_member(function: Callable, *trees: Any) -> Any:
    """Apply `function` to every member."""
    # On a CPU the rows already fill the SIMD lanes, and one member at a time stays in cache.
    if jax.default_backend() == "cpu":
        return lax.map(lambda member: function(*member), trees)
    return jax.vmap(function)(*trees)


def replicate(tree: Any, size: int) -> Any:
    """Give every member a copy of `tree`."""
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (size, *jnp.shape(leaf))), tree)


def members(tree: Any, index: Any) -> Any:
    """Select or reorder members."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def population_fields(target: Target, points: Point, accept_prob: Array) -> dict[str, Any]:
    """Give the state's view of a population: the cold member is the draw."""
    return output_fields(target, members(points, -1)) | {
        "points": points,
        "accept_prob": accept_prob[-1],
        "rung_accept_prob": accept_prob,
        "rung_log_likelihood": points.log_likelihood,
    }
