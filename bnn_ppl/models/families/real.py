"""Likelihoods for real targets."""

import math
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from bnn_ppl.models.families.base import Family
from bnn_ppl.models.sites import Site

# A noise head cannot go below this share of sigma, or it would collapse onto single rows.
NOISE_FLOOR = 0.05


class Normal(Family):
    """Normal noise, with a learned ``sigma`` for each target."""

    wants_standardized = True

    def sites(self) -> list[Site]:
        """List the family's own latent sites."""
        return [Site("sigma", self.target_axes, scale=1.5, loc=-1.0, positive=True)]

    def distribution(self, outputs: Array, latents: dict[str, Array]) -> dist.Distribution:
        """Give the targets' distribution, by row, for outputs shaped (outputs, rows)."""
        return self.joined(dist.Normal(*self._loc_and_scale(outputs, latents), validate_args=False))

    def _loc_and_scale(self, outputs: Array, latents: dict[str, Array]) -> tuple[Array, Array]:
        scale = latents["sigma"][None]
        if self.heteroscedastic:
            scale = scale * (NOISE_FLOOR + jnp.exp(self.by_row(outputs[self.num_targets :])))
        return self.by_row(outputs[: self.num_targets]), scale


class StudentT(Normal):
    """Student-t noise. Its learned ``df`` stays above 2, so that the variance exists."""

    def sites(self) -> list[Site]:
        """List the family's own latent sites."""
        excess = Site("df_above_2", self.target_axes, scale=1.0, loc=2.0, positive=True)
        return [*super().sites(), excess]

    def derived(self, latents: dict[str, Array]) -> dict[str, Array]:
        """Compute the degrees of freedom."""
        return {"df": 2 + latents["df_above_2"]}

    def distribution(self, outputs: Array, latents: dict[str, Array]) -> dist.Distribution:
        """Give the targets' distribution, by row, for outputs shaped (outputs, rows)."""
        df, (loc, scale) = self.derived(latents)["df"][None], self._loc_and_scale(outputs, latents)
        return self.joined(_StudentT(df, loc, scale, validate_args=False))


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
