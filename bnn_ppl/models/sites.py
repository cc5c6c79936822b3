"""One description of a latent site, which serves both the NumPyro model and the fast path."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist


class Site(NamedTuple):
    """A latent site with a normal prior, or a log-normal one if it is `positive`."""

    name: str
    axes: dict[str, int]  # the name and length of each
    scale: float
    loc: float = 0.0
    positive: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one draw."""
        return tuple(self.axes.values())

    @property
    def size(self) -> int:
        """The number of values in one draw."""
        return math.prod(self.shape)

    def distribution(self) -> dist.Distribution:
        """Give the prior as NumPyro's distribution."""
        kind = dist.LogNormal if self.positive else dist.Normal
        return kind(self.loc, self.scale, validate_args=False).expand(self.shape).to_event()

    def constrain(self, value: Any) -> Any:
        """Map a value on the real line to the site's support."""
        return jnp.exp(value) if self.positive else value

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw from the prior with NumPy, which needs no compilation."""
        generate = rng.lognormal if self.positive else rng.normal
        return generate(self.loc, self.scale, (count, *self.shape))
