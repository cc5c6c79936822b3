"""Pieces of log densities that keep their digits in float32.

The textbook densities subtract terms of size y log y, which leaves no digits for large counts or
small noise. The saddle-point form (Loader 2000) is made of these terms, which stay small.
"""

import math

import jax.numpy as jnp
from jax.scipy.special import gammaln

from bnn_ppl.data.batch import Array

# Past this logarithm float32 overflows, and the gradient with it.
_LARGEST_LOG = 40.0
# From here on, three terms of Stirling's series are exact in float64.
_STIRLING_FROM = 50.0


def safe_exp(values: Array) -> Array:
    """Exponentiate, without reaching 0 or infinity."""
    return jnp.exp(jnp.clip(values, -_LARGEST_LOG, _LARGEST_LOG))


def deviance(count: Array, mean: Array) -> Array:
    """Compute ``count * log(count / mean) + mean - count`` without cancellation."""
    log_ratio = jnp.log(mean / count)
    return count * (jnp.expm1(log_ratio) - log_ratio)


def stirling_error(n: Array) -> Array:
    """Compute what Stirling's formula for ``log(n!)`` leaves out."""
    small = jnp.minimum(n, _STIRLING_FROM)
    direct = gammaln(small + 1) - (small + 0.5) * jnp.log(small) + small - math.log(2 * math.pi) / 2
    return jnp.where(n < _STIRLING_FROM, direct, _series(jnp.maximum(n, _STIRLING_FROM)))


def quick_stirling_error(n: Array) -> Array:
    """Compute `stirling_error` to 3e-7 with logarithms alone, which is several times as quick."""
    # The series is good enough from 3 on, and n! = (n + 3)! / ((n + 1) (n + 2) (n + 3)).
    step = 3 / n
    shift = (n + 0.5) * jnp.log1p(step) - 3 - jnp.log1p(-(3 * n + 7) / (n + 3) / (n + 3))
    return _series(n + 3) + shift


def _series(n: Array) -> Array:
    inverse = 1 / n
    return inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
