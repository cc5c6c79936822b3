"""The likelihood for shares."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.constraints import positive

from bnn_ppl.data.batch import Array, Batch
from bnn_ppl.models.families.base import Family, Heads
from bnn_ppl.models.families.real import spread_factor
from bnn_ppl.models.families.scale import TargetScale
from bnn_ppl.models.families.sites import Site, Sites
from bnn_ppl.models.families.special import deviance, stirling_error

# Past this logit a share rounds to 0 or 1 in float32.
_LARGEST_LOGIT = 15.0


class Beta(Family):
    """Shares with the mean ``sigmoid(output)``, and the precision ``variation ** -2``."""

    expects = "shares must lie between 0 and 1 (for an estimator, or 100), and at neither end"
    instead = "inflated_beta"
    inside = 0.5

    def sites(self) -> list[Site]:
        """List the family's own latent sites."""
        return [Site("variation", self.target_axes, scale=1.0, loc=-1.2, support=positive)]

    def distribution(self, heads: Heads, latents: Sites, rows: Batch) -> dist.Distribution:
        """Give the distribution of each target of each row."""
        precision = (latents["variation"][None] * spread_factor(heads)) ** -2
        logit = jnp.clip(heads["mean"], -_LARGEST_LOGIT, _LARGEST_LOGIT)
        shapes = (precision * jax.nn.sigmoid(side * logit) for side in (1, -1))
        return _Beta(*shapes, validate_args=False)

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        """Mark the targets that are not strictly between 0 and 1."""
        return (y <= 0) | (y >= 1)

    def fit_scale(self, rows: Batch, may_bend: bool) -> TargetScale:
        """Take the targets as shares or, if most are above 1, as percentages."""
        is_above = np.average(rows.target > 1, weights=rows.weight * (rows.target != 0) + 1e-9)
        return TargetScale.linear(0.0, 100.0 if is_above > 0.5 else 1.0)


class _Beta(dist.Beta):
    def log_prob(self, value: Any) -> Array:
        a, b, y = dist.util.promote_shapes(self.concentration1, self.concentration0, value)
        total, is_inside = a + b, (y > 0) & (y < 1)
        y = jnp.where(is_inside, y, 0.5)
        errors = stirling_error(total) - stirling_error(a) - stirling_error(b)
        constant = errors + jnp.log(a * (b / total) / (2 * math.pi)) / 2 - jnp.log(y * (1 - y))
        log_prob = constant - deviance(a, total * y) - deviance(b, total * (1 - y))
        return jnp.where(is_inside, log_prob, -jnp.inf)
