"""Ladders of inverse temperatures, from hot to the posterior at 1."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

MOST_RUNGS = 2000

_FIRST_GUESS = 1e-3
# Keeps the cumulative rejection strictly increasing, so that no two rungs coincide.
_LEAST_REJECTION = 0.01


def check_ladder(temperatures: Any, temper: str) -> np.ndarray:
    """Check a ladder that the user chose."""
    form = "Give at least two powers in ascending order, ending at 1, such as [0.1, 0.4, 1.0]."
    try:
        ladder = np.array(temperatures, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"temperatures is not numeric: {temperatures!r}. {form}") from None
    if ladder.ndim != 1 or len(ladder) < 2:
        raise ValueError(f"temperatures has shape {ladder.shape}. {form}")
    if len(ladder) > MOST_RUNGS:
        raise ValueError(
            f"temperatures has {len(ladder):,} rungs, and the limit is {MOST_RUNGS:,}. Use fewer."
        )
    if not ((ladder >= 0) & (ladder <= 1)).all():
        raise ValueError(f"temperatures has values outside [0, 1]: {ladder.tolist()}. {form}")
    if ladder[-1] != 1 or (np.diff(ladder) < 0).any():
        raise ValueError(f"temperatures does not ascend to 1: {ladder.tolist()}. {form}")
    if temper == "posterior" and ladder[0] == 0:
        raise ValueError(
            "temperatures starts at 0, where posterior ** 0 is improper. Start above 0, or "
            "pass temper='likelihood'."
        )
    return ladder


def first_ladder(num_rungs: int) -> Array:
    """Start with the prior and a geometric sequence."""
    return jnp.asarray([0.0, *np.geomspace(1.0, _FIRST_GUESS, num_rungs - 1)[::-1]], float)


def equalize(rejections: Array) -> Array:
    """Find the fractional rungs that would share the swap rejections equally."""
    barrier = jnp.pad(jnp.cumsum(jnp.maximum(rejections, _LEAST_REJECTION)), (1, 0))
    wanted = jnp.linspace(0.0, barrier[-1], len(barrier))
    return jnp.clip((wanted[:, None] - barrier[None, :-1]) / jnp.diff(barrier)[None], 0, 1).sum(1)


def interpolate(values: Array, rungs: Array) -> Array:
    """Read values, stored one per rung on the first axis, at fractional rungs."""
    weights = jnp.maximum(1 - jnp.abs(rungs[:, None] - jnp.arange(len(values))[None]), 0.0)
    return jnp.tensordot(weights, values, axes=1, precision="highest")


def respace(ladder: Array, rungs: Array) -> Array:
    """Move the ladder to fractional rungs: geometrically, but linearly near the prior."""
    offset = ladder[1] / 4
    moved = offset * jnp.expm1(interpolate(jnp.log1p(ladder / offset), rungs))
    return moved.at[0].set(0.0).at[-1].set(1.0)
