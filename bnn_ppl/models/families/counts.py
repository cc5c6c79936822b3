"""Likelihoods for counts. The network's output is the logarithm of the mean."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from bnn_ppl.models.families.base import Family
from bnn_ppl.models.sites import Site

# Past this logarithm float32 overflows, and the gradient with it.
_LARGEST_LOG = 40.0
# From here on, three terms of Stirling's series are exact in float64.
_STIRLING_FROM = 50.0


class Poisson(Family):
    """Poisson counts."""

    has_spread = False

    def check(self, y: Any, rows: int) -> Any:
        """Return the targets as an array, or name the first row that is not a count."""
        counts = super().check(y, rows)
        if isinstance(counts, np.ndarray) and (broken := (counts < 0) | (counts % 1 != 0)).any():
            place = tuple(np.argwhere(broken)[0])
            raise ValueError(
                f"y has {counts[place]:g} at row {place[0]}, and counts must be whole numbers from "
                "0, not negative or fractional. Correct that row, or use likelihood='normal'."
            )
        return counts

    def distribution(self, outputs: Array, latents: dict[str, Array]) -> dist.Distribution:
        """Give the targets' distribution, by row, for outputs shaped (outputs, rows)."""
        return self.joined(_Poisson(self._exp(outputs), validate_args=False))

    def _exp(self, outputs: Array) -> Array:
        return jnp.exp(jnp.clip(self.by_row(outputs), -_LARGEST_LOG, _LARGEST_LOG))


class NegativeBinomial(Poisson):
    """Counts with variance ``mean + mean ** 2 / concentration``."""

    has_spread = True

    def sites(self) -> list[Site]:
        """List the family's own latent sites."""
        return [Site("concentration", self.target_axes, scale=1.5, loc=1.5, positive=True)]

    def distribution(self, outputs: Array, latents: dict[str, Array]) -> dist.Distribution:
        """Give the targets' distribution, by row, for outputs shaped (outputs, rows)."""
        mean, concentration = self._exp(outputs[: self.num_targets]), latents["concentration"][None]
        if self.heteroscedastic:
            concentration = concentration / self._exp(outputs[self.num_targets :])
        return self.joined(_NegativeBinomial(mean, concentration, validate_args=False))


# The textbook densities subtract terms of size y log y, which leaves float32 no digits for large
# counts. These use the saddle-point form (Loader 2000), whose terms stay small.
class _Poisson(dist.Poisson):
    def log_prob(self, value: Any) -> Array:
        rate, y = jnp.broadcast_arrays(self.rate, jnp.asarray(value, float))
        some = jnp.maximum(y, 1.0)
        positive = -_deviance(some, rate) - _stirling_error(some) - jnp.log(2 * math.pi * some) / 2
        return _within_support(jnp.where(y > 0, positive, -rate), y)


class _NegativeBinomial(dist.NegativeBinomial2):
    def log_prob(self, value: Any) -> Array:
        k, rate, y = dist.util.promote_shapes(
            self.concentration, self.rate, jnp.asarray(value, float)
        )
        some = jnp.maximum(y, 1.0)
        total = some + k
        positive = (
            _stirling_error(total)
            - _stirling_error(k)
            - _stirling_error(some)
            - _deviance(some, total / (1 + rate))
            - _deviance(k, total * (rate / (1 + rate)))
            + jnp.log(k / (2 * math.pi * total * some)) / 2
        )
        return _within_support(jnp.where(y > 0, positive, -k * jnp.log1p(1 / rate)), y)


def _deviance(count: Array, mean: Array) -> Array:
    """Compute ``count * log(count / mean) + mean - count`` without cancellation."""
    log_ratio = jnp.log(mean / count)
    return count * (jnp.expm1(log_ratio) - log_ratio)


def _stirling_error(n: Array) -> Array:
    """Compute what Stirling's formula for ``log(n!)`` leaves out."""
    small, inverse = jnp.minimum(n, _STIRLING_FROM), 1 / jnp.maximum(n, _STIRLING_FROM)
    direct = gammaln(small + 1) - (small + 0.5) * jnp.log(small) + small - math.log(2 * math.pi) / 2
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    return jnp.where(n < _STIRLING_FROM, direct, series)


def _within_support(log_prob: Array, y: Array) -> Array:
    return log_prob + jnp.where((y >= 0) & (y == jnp.round(y)), 0.0, -jnp.inf)
