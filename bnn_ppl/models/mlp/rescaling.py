"""Exact moves of the learned scales that leave the weights, and so the likelihood, as they are.

A sampler moves the scales with the raw weights held, which is slow where the data pin the weights
down. These moves hold the weights instead. Alternating the two is interweaving (Yu and Meng 2011).
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, random

from bnn_ppl.models.mlp.priors import Prior, Scale

# Overrelaxation (Adler 1981): landing on the far side of the mode suppresses a random walk.
_OVERRELAXATION = -0.8
_NEWTON_STEPS = 3


def rescale(
    prior: Prior,
    scales: list[Scale],
    key: Array,
    latents: dict[str, Array],
    is_forced: Array | bool = False,
) -> dict[str, Array]:
    """Update `scales` in turn. `latents` are unconstrained, so they hold logarithms of scales."""
    latents = dict(latents)
    stops = np.cumsum([scale.site.size for scale in scales])
    noise = jnp.split(random.normal(key, (3, stops[-1])), stops[:-1], axis=1)
    sites = {scale.site.name: scale.site for scale in scales}
    for scale, numbers in zip(scales, noise, strict=True):
        site, (normal, accept, trade) = scale.site, numbers.reshape(3, *scale.site.shape)
        count, squares = _sufficient_statistics(prior, scale, latents)
        offset = latents[site.name] - site.loc
        shift = _shift(offset, site.scale, count, squares, normal, accept, is_forced)
        latents[site.name] += shift
        for name in (prior.raw[weight].name for weight in scale.multiplies):
            latents[name] *= scale.factor(jnp.exp(-shift), latents[name])
        if scale.under is not None:
            # Gibbs update along the line on which the product of the two scales is constant.
            shared = sites[scale.under]
            precision = site.size / site.scale**2 + 1 / shared.scale**2
            pull = (latents[site.name] - site.loc).sum() / site.scale**2
            pull -= (latents[shared.name] - shared.loc) / shared.scale**2
            shift = pull / precision + trade.ravel()[0] / math.sqrt(precision)
            latents[shared.name] += shift
            latents[site.name] -= shift
    return latents


def _sufficient_statistics(
    prior: Prior, scale: Scale, latents: dict[str, Array]
) -> tuple[Array, Array]:
    """Count the raw weights under each value of a scale, and sum their standardized squares."""
    count = squares = jnp.zeros(scale.site.shape)
    for site in (prior.raw[weight] for weight in scale.multiplies):
        values = (latents[site.name] / site.scale) ** 2
        if scale.columns is None:
            count, squares = count + site.size, squares + values.sum()
        else:
            count += len(values) * np.bincount(scale.columns)
            squares = squares.at[np.array(scale.columns)].add(values.sum(0))
    return count, squares


def _shift(
    offset: Array,
    spread: float,
    count: Array,
    squares: Array,
    normal: Array,
    accept: Array,
    is_forced: Array | bool,
) -> Array:
    """Move a log scale by Metropolis-Hastings, proposing from its Laplace approximation."""

    def log_density(d: Array) -> Array:
        return -(((offset + d) / spread) ** 2) / 2 - count * d - squares * jnp.exp(-2 * d) / 2

    # Newton's method starts from a point that depends on the weights alone, as exactness needs.
    mode = jnp.log(squares / count) / 2
    for _ in range(_NEWTON_STEPS):
        moved = squares * jnp.exp(-2 * mode)
        precision = 2 * moved + 1 / spread**2
        mode += (moved - count - (offset + mode) / spread**2) / precision
    jitter = math.sqrt(1 - _OVERRELAXATION**2) * normal / jnp.sqrt(precision)
    shift = mode - _OVERRELAXATION * mode + jitter
    log_ratio = log_density(shift) - log_density(jnp.zeros_like(shift))
    log_ratio += precision * ((shift - mode) ** 2 - mode**2) / 2
    uniform = (1 + jax.lax.erf(accept / math.sqrt(2))) / 2
    exact = jnp.where(jnp.log(uniform) < log_ratio, shift, 0.0)
    return jnp.where(is_forced, mode + normal / jnp.sqrt(precision), exact)
