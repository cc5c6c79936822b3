"""`Network`: an MLP's layers, sites and forward pass, and which shortcuts hold for them."""

import math
from dataclasses import fields
from functools import cached_property, reduce
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bnn_ppl.data.batch import Array, Batch
from bnn_ppl.data.checks import check_codes
from bnn_ppl.models.families.base import Column
from bnn_ppl.models.families.sites import Site, Sites
from bnn_ppl.models.mlp.layers import Activation, activate, affine
from bnn_ppl.models.mlp.priors import Prior, Scale, relevance_scales, shared_scale
from bnn_ppl.models.mlp.ramps import Ramps
from bnn_ppl.models.mlp.rows import weighted_sum

if TYPE_CHECKING:
    from bnn_ppl.models.mlp.model import MLP

# The log of a typical spread between levels, on the scale of a standardized target or a logit.
_LEVEL_SPREAD = -1.0


class Layer(NamedTuple):
    """The sites of one layer, which computes ``activation(weight @ h + bias)``."""

    weight: Site
    bias: Site
    activation: Activation | None  # None for the last


class Network:
    """What an `MLP`'s arguments mean.

    A subclass changes `weight_sites`, `scales` or `outputs`. It then takes the general path: no
    gradient from C, no symmetry moves, and no program that was compiled for another model.

    Attributes
    ----------
    layers : list of Layer
        In order, from the inputs.
    ramps : Ramps
        What the first layer takes besides the inputs.
    tables : list of Site
        For each column of integer codes, its levels' effects on the first outputs.
    prior : Prior
        The latent sites behind all weights.
    """

    def __init__(self, model: "MLP") -> None:
        self.model, self.family = model, model.family
        hidden = {f"hidden{j}": width for j, width in enumerate(model.layers[1:-1], start=1)}
        self.ramps = Ramps.between(model.knots)
        first = {"basis" if model.knots else "feature": model.layers[0] + len(self.ramps.source)}
        axes = {**first, **hidden, "output": self.family.num_outputs}
        self.layers = []
        settings = zip(
            pairwise(axes.items()), model.prior_variance, [*model.activation, None], strict=True
        )
        for j, ((inputs, outputs), variance, activation) in enumerate(settings, start=1):
            divisor = model.layers[j - 1] if model.fan_in else 1
            weight = Site(f"W{j}", dict([outputs, inputs]), math.sqrt(variance / divisor))
            bias = Site(f"b{j}", dict([outputs]), math.sqrt(variance))
            self.layers.append(Layer(weight, bias, activation))
        shifted = int((~self.late_outputs()).sum())
        self.tables = [
            Site(f"effects{k}", {f"level{k}": count, "effect": shifted}, 1.0)
            for k, count in enumerate(model.levels, start=1)
        ]
        self.prior = Prior(self.weight_sites(), self.scales())

    def weight_sites(self) -> list[Site]:
        """List the weights, with the prior that they have before any scale multiplies them."""
        return [*(site for layer in self.layers for site in layer[:2]), *self.tables]

    def scales(self) -> list[Scale]:
        """List the learned scales."""
        scales, relevance = [], self.model.relevance
        for j, (weight, bias, _) in enumerate(self.layers * self.model.hierarchical, start=1):
            # Under relevance the first matrix has a shared scale of its own.
            names = [bias.name] if j == 1 and relevance else [weight.name, bias.name]
            scales.append(shared_scale(f"scale{j}", *names))
        if relevance and self.model.knots:  # a group's ramps can fade out without it
            groups = np.arange(self.model.layers[0]) if relevance is True else relevance
            codes = np.unique(groups, return_inverse=True)[1]
            relevance = tuple(np.r_[codes, codes[self.ramps.source] + len(codes)])
        scales += relevance_scales(relevance, self.layers[0].weight) if relevance else []
        tables = enumerate(self.tables, start=1)
        return scales + [
            shared_scale(f"level_scale{k}", t.name, loc=_LEVEL_SPREAD) for k, t in tables
        ]

    def outputs(self, sites: Sites, rows: Batch) -> Array:
        """Run the network, for outputs shaped (outputs, rows)."""
        h = self.ramps_to_add(rows).appended_to(jnp.asarray(rows.numbers))
        for weight, bias, activation in self.layers:
            h = activate(activation, affine(sites[weight.name], sites[bias.name], h))
        return self.with_effects(h, sites, rows)

    def ramps_to_add(self, rows: Batch) -> Ramps:
        """Give the ramps, or none if the rows' inputs end with them already."""
        return Ramps.between(()) if rows.numbers.shape[-2] > self.model.layers[0] else self.ramps

    def with_effects(self, h: Array, sites: Sites, rows: Batch) -> Array:
        """Add the effects of the rows' levels to what the last layer gave."""
        if not self.tables:
            return h
        effects = self.level_effects(sites, rows.extras["codes"]).T
        return h + jnp.pad(effects, ((0, len(h) - len(effects)), (0, 0)))

    def level_effects(self, sites: Sites, codes: Array) -> Array:
        """Add up the effects that `codes`, shaped (..., columns), look up."""
        tables = (jnp.asarray(sites[table.name]) for table in self.tables)
        return reduce(jnp.add, (table[codes[..., k]] for k, table in enumerate(tables)))

    @property
    def is_stock(self) -> bool:
        """Whether it computes just what `layers` and `tables` say, as the shortcuts assume."""
        return type(self) is Network

    @cached_property
    def key(self) -> str | None:
        """Equal for networks that are sure to compute the same; None if any code is the user's."""
        return self.key_without_knots and f"{self.key_without_knots} {self.model.knots}"

    @cached_property
    def key_without_knots(self) -> str | None:
        """The `key` for rows that hold their ramps. Other tables of the same shape share it."""
        is_named = all(isinstance(name, str) for name in self.model.activation)
        is_known = self.is_stock and is_named and self.family.is_ours
        settings = {field.name: getattr(self.model, field.name) for field in fields(self.model)}
        settings["knots"] = [len(own) for own in self.model.knots]
        return f"{type(self.model).__qualname__} {settings} {self.family!r}" if is_known else None

    @property
    def num_dense(self) -> int:
        """The number of weights that every row passes through."""
        return sum(layer.weight.size + layer.bias.size for layer in self.layers)

    @property
    def columns(self) -> list[Column]:
        """What it and its family read from a `Batch`'s extras."""
        levels = self.model.levels
        codes = Column("codes", lambda values, rows: check_codes(values, rows, levels))
        return [codes] * bool(levels) + self.family.columns

    @property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each weight site, in the paper's order."""
        return {name: site.shape for name, site in self.prior.raw.items()}

    @property
    def predicts_from(self) -> dict[str, tuple[int, ...]]:
        """The shape of each site that a prediction needs."""
        return self.weight_shapes | {site.name: site.shape for site in self.family.sites()}

    def late_outputs(self) -> np.ndarray:
        """Mark the outputs of the family's late heads."""
        return np.repeat([head.is_late for head in self.family.heads], self.family.num_targets)

    def latent_sites(self) -> list[Site]:
        """List the latent sites: the weights, their scales, and then the family's own."""
        return [*self.prior.sites(), *self.family.sites()]

    def derived(self, latents: Sites) -> Sites:
        """Compute the deterministic sites from the latent ones."""
        return self.prior.derived(latents) | self.family.derived(latents)

    def distribution(self, sites: Sites, rows: Batch) -> dist.Distribution:
        """Give the targets' distribution, in which a row's several targets are one observation."""
        return self.given(self.outputs(sites, rows), sites, rows)

    def given(self, outputs: Array, sites: Sites, rows: Batch) -> dist.Distribution:
        """Give `distribution` for outputs that are known already."""
        count = self.family.num_targets
        heads = {
            head.name: outputs[k] if count == 1 else outputs[k * count : (k + 1) * count].T
            for k, head in enumerate(self.family.heads)
        }
        return self.family.distribution(heads, sites, rows).to_event(len(self.family.target_axes))

    def log_densities(self, sites: Sites, rows: Batch) -> Array:
        """Give each row's log density."""
        return self.distribution(sites, rows).log_prob(rows.target)

    def log_likelihood(self, sites: Sites, rows: Batch) -> Array:
        """Sum the rows' weighted log densities."""
        return weighted_sum(self.log_densities, {k: sites[k] for k in self.predicts_from}, rows)
