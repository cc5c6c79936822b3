"""Pieces of log densities that keep their digits in float32.

The textbook densities subtract terms of size y log y, which leaves no digits for large counts or
small noise. The saddle-point form (Loader 2000) is made of these terms, which stay small.
"""

import jax.numpy as jnp

from bnn_ppl.data.batch import Array

# Past this logarithm float32 overflows, and the gradient with it.
_LARGEST_LOG = 40.0


def safe_exp(values: Array) -> Array:
    """Exponentiate, without reaching 0 or infinity."""
    return jnp.exp(jnp.clip(values, -_LARGEST_LOG, _LARGEST_LOG))


def deviance(count: Array, mean: Array) -> Array:
    """Compute ``count * log(count / mean) + mean - count`` without cancellation."""
    log_ratio = jnp.log(mean / count)
    return count * (jnp.expm1(log_ratio) - log_ratio)


def stirling_error(n: Array) -> Array:
    """Compute what Stirling's formula for ``log(n!)`` leaves out, to within 3e-7.

    Logarithms alone are several times as quick as ``gammaln``, to compile and to run.
    """
    # The series is good enough from 3 on, and n! = (n + 3)! / ((n + 1) (n + 2) (n + 3)).
    inverse = 1 / (n + 3)
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    return series + (n + 0.5) * jnp.log1p(3 / n) - 3 - jnp.log1p(-(3 * n + 7) * inverse * inverse)
