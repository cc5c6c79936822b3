"""Likelihoods for real targets."""

import math
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from numpyro.distributions.constraints import positive

from bnn_ppl.data.batch import Array, Batch
from bnn_ppl.models.families.base import Family, Heads
from bnn_ppl.models.families.sites import Site, Sites

# A noise head cannot go below this share of sigma, or it would collapse onto single rows.
NOISE_FLOOR = 0.05
# Past this output an odd row's spread would overflow, and its gradient be NaN.
_WIDEST = 15.0


class Normal(Family):
    """Normal noise, with a learned ``sigma`` for each target. Subclass it for another `noise`."""

    wants_standardized = True

    def sites(self) -> list[Site]:
        """List the family's own latent sites."""
        return [Site("sigma", self.target_axes, scale=1.5, loc=-1.0, support=positive)]

    def distribution(self, heads: Heads, latents: Sites, rows: Batch) -> dist.Distribution:
        """Give the distribution of each target of each row."""
        return self.noise(heads["mean"], latents["sigma"][None] * spread_factor(heads), latents)

    def noise(self, loc: Array, scale: Array, latents: Sites) -> dist.Distribution:
        """Give the distribution with this location and scale."""
        return dist.Normal(loc, scale, validate_args=False)


class StudentT(Normal):
    """Student-t noise. Its learned ``df`` stays above 2, so that the variance exists."""

    resists_outliers = True

    def sites(self) -> list[Site]:
        """List the family's own latent sites."""
        excess = Site("df_above_2", self.target_axes, scale=1.0, loc=2.0, support=positive)
        return [*super().sites(), excess]

    def derived(self, latents: Sites) -> Sites:
        """Compute the degrees of freedom."""
        return {"df": 2 + latents["df_above_2"]}

    def noise(self, loc: Array, scale: Array, latents: Sites) -> dist.Distribution:
        """Give the distribution with this location and scale."""
        return _StudentT(self.derived(latents)["df"][None], loc, scale, validate_args=False)


def spread_factor(heads: Heads) -> Array | float:
    """Give the factor by which a noise head, if there is one, widens each row's distribution."""
    if "spread" not in heads:
        return 1.0
    return NOISE_FLOOR + jnp.exp(jnp.minimum(heads["spread"], _WIDEST))


class _StudentT(dist.StudentT):
    def log_prob(self, value: Any) -> Array:
        df = self.df[:1]  # all rows share it, so the slow gamma functions run once
        constant = gammaln((df + 1) / 2) - gammaln(df / 2) - jnp.log(math.pi * df) / 2
        value, loc, scale, df, constant = dist.util.promote_shapes(
            value, self.loc, self.scale, df, constant
        )
        return (
            constant - jnp.log(scale) - (df + 1) / 2 * jnp.log1p(((value - loc) / scale) ** 2 / df)
        )
