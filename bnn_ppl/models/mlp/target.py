"""An MLP's target in closed form, which compiles faster than one read site by site."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpyro.infer import init_to_median, init_to_sample

from bnn_ppl.models.generic.target import Point, Target
from bnn_ppl.models.mlp.fused.gradient import can_fuse, fused_log_likelihood, with_tiles
from bnn_ppl.models.mlp.model import MLP, derived_sites, latent_sites, log_likelihood, read_rows
from bnn_ppl.models.mlp.priors import Prior
from bnn_ppl.models.mlp.rescaling import rescale
from bnn_ppl.models.mlp.rows import count_blocks, pack
from bnn_ppl.models.mlp.symmetry import num_noise, symmetry_move

# NumPyro's init_to_median takes the median of 15 draws, which has about this much of their spread.
_SPREADS = {init_to_sample: 1.0, init_to_median: 0.32}
_PLAUSIBLE = 3.0  # standard deviations of the prior


class MLPTarget(Target):
    """The same density as `Target` finds: every unconstrained coordinate is normal a priori."""

    def __init__(self, model: MLP, args: Any, kwargs: Mapping[str, Any] | None) -> None:
        self._prior, self._latents = Prior(model), latent_sites(model)
        super().__init__(model, args, kwargs)
        self.num_mirror_noise = num_noise(model)
        self.is_smooth = all(isinstance(name, str) for name in model.activation)
        rows = read_rows(model, *self._args, **self._kwargs)
        blocks = 1 if rows.in_blocks else count_blocks(rows.columns.shape[1], sum(model.layers))
        self._rows = pack(rows, blocks) if blocks > 1 else rows
        self._log_likelihood: Callable = log_likelihood
        if can_fuse(model):
            self._rows, self._log_likelihood = with_tiles(self._rows), fused_log_likelihood
        sizes = [site.size for site in self._latents]
        self._locs = np.repeat([site.loc for site in self._latents], sizes)
        self._scales = np.repeat([site.scale for site in self._latents], sizes)

    def evaluate(self, position: Array) -> Point:
        """Compute the log prior and log-likelihood at `position`."""
        sites = self.constrain(self.unravel(position))
        likelihood = self._log_likelihood(self.model, sites, self._rows)
        constant = float(np.log(self._scales * math.sqrt(2 * math.pi)).sum())
        centred = position - jnp.asarray(self._locs, float) if self._locs.any() else position
        standard = centred * jnp.asarray(1 / self._scales, position.dtype)
        return Point(position, -jnp.sum(standard**2) / 2 - constant, likelihood)

    def draw(self, key: Array, init_strategy: Callable = init_to_sample) -> Array:
        """Draw a starting position by one of NumPyro's init strategies."""
        for strategy, spread in _SPREADS.items():
            if init_strategy is strategy:
                return self.prior_draw(key, spread * random.normal(key, (self.dim,)))
        return super().draw(key, init_strategy)

    def prior_draw(self, key: Array, normal: Array) -> Array:
        """Draw from the prior by scaling `normal`."""
        scaled = normal * jnp.asarray(self._scales, normal.dtype)
        return scaled + jnp.asarray(self._locs, float) if self._locs.any() else scaled

    def constrain(self, latents: dict[str, Array]) -> dict[str, Array]:
        """Map unconstrained sites to the model's own, and add its deterministic sites."""
        sites = {site.name: site.constrain(latents[site.name]) for site in self._latents}
        return sites | derived_sites(self.model, sites)

    def unconstrain(self, sites: Mapping[str, Array]) -> Array:
        """Map one draw of the model's own sites to a position."""
        return self.ravel(
            {s.name: jnp.log(sites[s.name]) if s.positive else sites[s.name] for s in self._latents}
        )

    def mirror(self, point: Point, noise: Array) -> Point:
        """Move among the weights that give the same predictions."""
        return self._moved(point, symmetry_move(self.model, noise, self.unravel(point.position)))

    def rescale(self, key: Array, point: Point) -> Point:
        """Move the learned scales, and leave the weights as they are."""
        if not self._prior.scales:
            return point
        return self._moved(point, rescale(self._prior, key, self.unravel(point.position)))

    def pool(self, values: Array) -> Array:
        """Average over hidden units, which trade their roles as a chain moves."""
        parts = self.unravel(values)
        for site in self._prior.raw.values():
            hidden = [k for k, axis in enumerate(site.axes) if axis.startswith("hidden")]
            mean = parts[site.name].mean(hidden, keepdims=True)
            parts[site.name] = jnp.broadcast_to(mean, site.shape)
        return self.ravel(parts)

    def late_coordinates(self) -> np.ndarray:
        """Mark the noise head: started with the rest, it would explain the signal as noise."""
        marks = [np.zeros(site.shape, bool) for site in self._latents]
        for site, mark in zip(self._latents, marks, strict=True):
            if "output" in site.axes:
                mark[self.model.family.num_targets :] = True
        return np.concatenate([mark.ravel() for mark in marks])

    def confine(self, position: Array) -> Array:
        """Clip each coordinate, if there are learned scales: a huge one saturates a whole layer."""
        reach = (_PLAUSIBLE if self._prior.scales else np.inf) * self._scales
        return jnp.clip(position, self._locs - reach, self._locs + reach).astype(position.dtype)

    def require_proper_prior(self, sampler: str) -> None:
        """Accept the model: its prior is always proper."""

    def _moved(self, point: Point, latents: dict[str, Array]) -> Point:
        # The likelihood has not changed, so XLA drops the work of computing it.
        return self.evaluate(self.ravel(latents))._replace(log_likelihood=point.log_likelihood)

    def _find_shapes(self) -> dict[str, tuple[int, ...]]:
        return {site.name: site.shape for site in self._latents}
