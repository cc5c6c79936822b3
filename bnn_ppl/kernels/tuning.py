"""Warm-up adaptation of a move's step and shape, over rounds that double in length."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.infer.hmc_util import welford_covariance

from bnn_ppl.kernels.moves import choose

_SHORTEST_ROUND = 8
# The rounds leave this part of warm-up for the step alone to settle on the final shape.
_LAST_STRETCH = 8
# In more dimensions a full covariance costs more per step than most models do.
_LARGEST_DENSE = 200
_LEAST_GRADIENT = 1e-2


class Tuning(NamedTuple):
    """The scale of a move, ``exp(log_step) * shape``, and this round's moments."""

    log_step: Array
    shape: Array  # standard deviations, or a covariance factor
    moments: Any

    def scaled(self, normal: Array) -> Array:
        """Turn standard normal numbers into a jump."""
        direction = self.shape @ normal if self.shape.ndim == 2 else self.shape * normal
        return jnp.exp(self.log_step) * direction


def start_tuning(shape: Array, step: float = 1.0) -> Tuning:
    """Begin from a given scale."""
    fresh, _, _ = welford_covariance(diagonal=shape.ndim == 1)
    return Tuning(jnp.log(jnp.asarray(step, float)), shape, fresh(len(shape)))


def start_walk(dim: int, dense: bool = True) -> Tuning:
    """Begin the adaptation of a random walk."""
    shape = jnp.eye(dim) if dense and dim <= _LARGEST_DENSE else jnp.ones(dim)
    return start_tuning(shape, step=dim**-0.5)


def walk_acceptance(dim: int) -> float:
    """Give the best acceptance rate of a random walk: 0.44 on a line, 0.234 in the limit."""
    return 0.234 + 0.206 / dim


def ends_round(iteration: Array, num_warmup: Array) -> Array:
    """Tell whether a warm-up round ends with this iteration."""
    ends = (num_warmup - num_warmup // _LAST_STRETCH) >> jnp.arange(31)
    return jnp.any((ends == iteration + 1) & (ends >= _SHORTEST_ROUND))


def observe(tuning: Tuning, position: Array, excess_acceptance: Array) -> Tuning:
    """Add a draw to the round, and take a Robbins-Monro step toward the wanted acceptance."""
    _, update, _ = welford_covariance(diagonal=tuning.shape.ndim == 1)
    moments = update(position, tuning.moments)
    gain = 2.0 * (moments[2] + 1.0) ** -0.7
    return Tuning(tuning.log_step + gain * excess_acceptance, tuning.shape, moments)


def close_round(tuning: Tuning) -> Tuning:
    """Take the shape from the round's draws, and keep the overall size of the move."""
    _, squares, count = tuning.moments
    dense = tuning.shape.ndim == 2
    # Few draws say little: shrink toward the current jump, which also rules out a zero.
    jump = jnp.exp(tuning.log_step) * tuning.shape
    weight = len(jump) if dense else 5
    spread = (squares + weight * (jump @ jump.T if dense else jump**2)) / (count + weight)
    shape = jnp.linalg.cholesky(spread) if dense else jnp.sqrt(spread)
    log_step = jnp.mean(jnp.log(jnp.diag(jump) / jnp.diag(shape) if dense else jump / shape))
    log_step, shape = choose(
        jnp.isfinite(log_step), (log_step, shape), (tuning.log_step, tuning.shape)
    )
    return Tuning(log_step, shape, start_tuning(shape).moments)


def blend_gradients(tuning: Tuning, squared_gradients: Array) -> Tuning:
    """Move a diagonal shape halfway to the one that the gradients suggest, at the same size.

    The spread of the draws spans all modes; the gradients tell how narrow each one is.
    """
    log_factor = -jnp.log(squared_gradients * tuning.shape**2 + _LEAST_GRADIENT) / 4
    log_factor = jnp.nan_to_num(log_factor - log_factor.mean(), posinf=0.0, neginf=0.0)
    return tuning._replace(shape=tuning.shape * jnp.exp(log_factor))


def adapt_walk(
    tuning: Tuning, position: Array, accept_prob: Array, iteration: Array, num_warmup: Array
) -> Tuning:
    """Adapt a random walk during warm-up, and leave it alone afterwards."""

    def adapt(old: Tuning) -> Tuning:
        new = observe(old, position, accept_prob - walk_acceptance(len(position)))
        return lax.cond(ends_round(iteration, num_warmup), close_round, lambda same: same, new)

    return lax.cond(iteration < num_warmup, adapt, lambda same: same, tuning)


def check_scale(proposal_scale: Any) -> np.ndarray | None:
    """Check a fixed proposal scale, as far as is possible without the model's dimension."""
    if proposal_scale is None:
        return None
    forms = (
        "Give a positive standard deviation (one, or one per coordinate), a square covariance "
        "factor of full rank, or None to adapt in warm-up."
    )
    try:
        scale = np.array(proposal_scale, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"proposal_scale is not numeric: {proposal_scale!r}. {forms}") from None
    if scale.ndim > 2 or (scale.ndim == 2 and scale.shape[0] != scale.shape[1]):
        raise ValueError(f"proposal_scale has shape {scale.shape}. {forms}")
    if not np.isfinite(scale).all():
        raise ValueError(f"proposal_scale is NaN or infinite. {forms}")
    if scale.ndim < 2 and (scale <= 0).any():
        raise ValueError(f"proposal_scale is zero or negative. {forms}")
    if scale.ndim == 2 and np.linalg.matrix_rank(scale) < len(scale):
        raise ValueError(f"proposal_scale is a singular matrix. {forms}")
    return scale


def fixed_jumps(scale: np.ndarray, normal: Array) -> Array:
    """Scale standard normal numbers, whose last axis runs over the coordinates."""
    dim = normal.shape[-1]
    if scale.ndim and len(scale) != dim:
        raise ValueError(
            f"proposal_scale has shape {scale.shape}, but the model has {dim} unconstrained "
            f"coordinates. Give a scalar, {dim} standard deviations or a {dim} x {dim} factor."
        )
    factor = jnp.asarray(scale, normal.dtype)
    return normal @ factor.T if scale.ndim == 2 else normal * jnp.broadcast_to(factor, normal.shape)
