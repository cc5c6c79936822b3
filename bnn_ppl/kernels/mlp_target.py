"""An MLP's target in closed form, which compiles faster than one read site by site."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, random
from numpyro.infer import init_to_sample

from bnn_ppl.kernels.target import Point, Target
from bnn_ppl.models.likelihood import label_distribution
from bnn_ppl.models.mlp import MLP, as_layers, latent_name, prior_scales, read_data, weight_shapes
from bnn_ppl.models.network import forward


def make_target(model: Any, args: Any, kwargs: Mapping[str, Any] | None) -> Target:
    """Bind any model to its arguments."""
    kwargs = kwargs or {}
    labelled = (args[1] if len(args) > 1 else kwargs.get("y")) is not None
    return (MLPTarget if type(model) is MLP and labelled else Target)(model, args, kwargs)


class MLPTarget(Target):
    """The same density as `Target` finds: every unconstrained coordinate is normal a priori."""

    def evaluate(self, position: Array) -> Point:
        """Compute the log prior and log-likelihood at `position`."""
        latents = self.constrain(self.unravel(position))
        weights = {name: latents[name] for name in weight_shapes(self.model)}
        logits = forward(as_layers(weights), self.model.activation, self._rows.columns)
        by_row = label_distribution(logits).log_prob(self._labels)
        # XLA vectorizes a product with the mask, but not a sum.
        mask = jnp.broadcast_to(self._rows.is_real, by_row.shape).astype(by_row.dtype)
        log_likelihood = jnp.dot(by_row, mask, precision="highest")
        constant = float(np.log(self._scales * math.sqrt(2 * math.pi)).sum())
        standard = position * jnp.asarray(1 / self._scales, position.dtype)
        return Point(position, -jnp.sum(standard**2) / 2 - constant, log_likelihood)

    def draw(self, key: Array, init_strategy: Callable = init_to_sample) -> Array:
        """Draw a starting position by one of NumPyro's init strategies."""
        if init_strategy is not init_to_sample:
            return super().draw(key, init_strategy)
        return self.prior_draw(key, random.normal(key, (self.dim,)))

    def prior_draw(self, key: Array, normal: Array) -> Array:
        """Draw from the prior by scaling `normal`."""
        return normal * jnp.asarray(self._scales, normal.dtype)

    def constrain(self, latents: dict[str, Array]) -> dict[str, Array]:
        """Map unconstrained sites to the model's own, and add its deterministic sites."""
        sites = dict(latents)
        if self.model.hierarchical:
            for j in range(1, len(self.model.layers)):
                sites[f"scale{j}"] = jnp.exp(latents[f"scale{j}"])
                for name in (f"W{j}", f"b{j}"):
                    sites[name] = sites[f"scale{j}"] * latents[latent_name(self.model, name)]
        return sites

    def require_proper_prior(self, sampler: str) -> None:
        """Accept the model: its prior is always proper."""

    def _find_shapes(self) -> dict[str, tuple[int, ...]]:
        model = self.model
        self._rows, self._labels = read_data(model, *self._args, **self._kwargs)
        shapes = {latent_name(model, name): shape for name, shape in weight_shapes(model).items()}
        scales = list(prior_scales(model).values())
        if model.hierarchical:
            shapes |= {f"scale{j}": () for j in range(1, len(model.layers))}
            scales += [1.0] * (len(model.layers) - 1)
        self._scales = np.repeat(scales, [math.prod(shape) for shape in shapes.values()])
        return shapes
