"""An MLP's prior: normal weights, multiplied by any learned scales (the non-centred form)."""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bnn_ppl.models.sites import Site

_RELEVANCE_SPREAD = 1.5


class Scale(NamedTuple):
    """A learned scale, and the weights that it multiplies."""

    site: Site
    multiplies: tuple[str, ...]
    # For a scale with several values: the one that each column of the matrix takes.
    columns: tuple[int, ...] | None = None
    # A single scale on the same weights, which can grow as this one shrinks.
    under: str | None = None

    def factor(self, value: Any, weight: Any) -> Any:
        """Shape the scale's `value`, with any batch shape, to multiply `weight`."""
        if self.columns is not None:
            return value[..., None, np.array(self.columns)]
        return value[(..., *[None] * (weight.ndim - value.ndim))]


def layer_scales(model: Any) -> list[Scale]:
    """Give each layer one scale, for ``hierarchical=True``."""
    scales = []
    for j in range(1, len(model.layers)) if model.hierarchical else ():
        # Under relevance the first matrix has a shared scale of its own.
        names = ("b1",) if j == 1 and model.relevance else (f"W{j}", f"b{j}")
        scales.append(Scale(Site(f"scale{j}", {}, 1.0, positive=True), names))
    return scales


def relevance_scales(model: Any) -> list[Scale]:
    """Give each group of inputs a scale under a shared one (Neal 1996), for ``relevance=``."""
    if not model.relevance:
        return []
    groups = range(model.layers[0]) if model.relevance is True else model.relevance
    columns = tuple(np.unique(groups, return_inverse=True)[1].tolist())
    axes = {"feature" if model.relevance is True else "group": max(columns) + 1}
    shared = Site("input_scale", {}, 1.0, positive=True)
    each = Site("relevance", axes, _RELEVANCE_SPREAD, positive=True)
    return [Scale(shared, ("W1",)), Scale(each, ("W1",), columns, under=shared.name)]


SCALES: tuple[Callable[[Any], list[Scale]], ...] = (layer_scales, relevance_scales)


class Prior:
    """The sites of an MLP's weights and scales, and the weights that they make.

    Attributes
    ----------
    raw : dict
        The latent site behind each weight site, in the paper's order.
    scales : list of Scale
        The learned scales.
    """

    def __init__(self, model: Any) -> None:
        self.scales = [scale for build in SCALES for scale in build(model)]
        hidden = {f"hidden{j}": width for j, width in enumerate(model.layers[1:-1], start=1)}
        widths = {"feature": model.layers[0], **hidden, "output": model.family.num_outputs}
        self.raw: dict[str, Site] = {}
        for j, (inputs, outputs) in enumerate(pairwise(widths.items()), start=1):
            variance = model.prior_variance[j - 1]
            divisor = inputs[1] if model.fan_in else 1
            self._add(f"W{j}", dict([outputs, inputs]), math.sqrt(variance / divisor))
            self._add(f"b{j}", dict([outputs]), math.sqrt(variance))

    def sites(self) -> list[Site]:
        """List the latent sites."""
        return [*self.raw.values(), *(scale.site for scale in self.scales)]

    def scales_of(self, name: str) -> list[Scale]:
        """List the scales that multiply one weight site."""
        return [scale for scale in self.scales if name in scale.multiplies]

    def derived(self, latents: Mapping[str, Any]) -> dict[str, Any]:
        """Compute the weights that a scale multiplies; the others are latent sites themselves."""
        weights: dict[str, Any] = {}
        for name, site in self.raw.items():
            for scale in self.scales_of(name):
                weight = weights.get(name, latents[site.name])
                weights[name] = scale.factor(latents[scale.site.name], weight) * weight
        return weights

    def _add(self, name: str, axes: dict[str, int], scale: float) -> None:
        self.raw[name] = Site(f"{name}_raw" if self.scales_of(name) else name, axes, scale)
