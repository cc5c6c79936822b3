"""Piecewise-linear bases on the inputs (Gorishniy et al. 2022), for steps and thresholds."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from bnn_ppl.data.batch import Array

Knots = tuple[tuple[float, ...], ...]


class Ramps(NamedTuple):
    """Further inputs, each ``clip(slope * x + shift, low, high)`` of the input `source`."""

    source: np.ndarray
    slope: np.ndarray
    shift: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def between(cls, knots: Knots) -> Self:
        """Make one ramp from each knot to the next.

        If the knots are quantiles, each has a mean of about 0. Normal weights on an input's ramps
        then make a Brownian motion in its rank, whose variance is that of one weight.
        """
        table = []
        for source, own in enumerate(knots):
            for k in range(count := len(own) - 1):
                height = math.sqrt(6 / count)
                low, slope = height * ((k + 0.5) / count - 1), height / (own[k + 1] - own[k])
                table.append((source, slope, low - slope * own[k], low, low + height))
        sources, *numbers = np.reshape(table, (-1, 5)).T
        return cls(sources.astype(np.int32), *numbers)

    def appended_to(self, inputs: Array) -> Array:
        """Give `inputs`, shaped (inputs, rows), with the ramps below them."""
        if not len(self.source):
            return inputs
        xp: Any = np if isinstance(inputs, np.ndarray) else jnp
        slope, shift, low, high = (xp.asarray(v[:, None], inputs.dtype) for v in self[1:])
        return xp.vstack([inputs, xp.clip(slope * inputs[self.source] + shift, low, high)])


def check_knots(knots: Sequence[Sequence[Any]], inputs: int) -> Knots:
    """Give knots as plain numbers; nothing if no input has any."""
    remedy = f"Give each of the {inputs} inputs two or more increasing knots, or none: []."
    if not np.iterable(knots) or (len(knots) and len(knots) != inputs):
        raise ValueError(f"knots does not have one entry for each input. {remedy}")
    checked = tuple(tuple(np.ravel(own).astype(float).tolist()) for own in knots)
    for k, own in enumerate(checked):
        if len(own) == 1 or not (np.isfinite(own).all() and (np.diff(own) > 0).all()):
            raise ValueError(f"knots[{k}] is {list(own)}. {remedy}")
    return checked if any(checked) else ()
