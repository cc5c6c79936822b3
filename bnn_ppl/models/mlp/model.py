"""The MLP: its arguments, its NumPyro sites and the order of its parameters."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bnn_ppl.data.checks import check_features, check_sample_weight
from bnn_ppl.models.families import FAMILIES, Classes, Family
from bnn_ppl.models.mlp.layers import ACTIVATIONS, Activation, activation_name, forward
from bnn_ppl.models.mlp.priors import Prior
from bnn_ppl.models.mlp.rows import Rows, weighted_sum
from bnn_ppl.models.sites import Site
from bnn_ppl.runtime.checks import fits_in_memory, number_between, one_of, seed_number, whole_number


@dataclass(frozen=True, init=False)
class MLP:
    """A multilayer perceptron, as a NumPyro model ``model(x, y=None, sample_weight=None)``.

    Layer ``j`` computes ``Wj @ h + bj``. The sites are ``W1, b1, W2, ...`` and ``y``. Called
    without `y`, the model also records the class probabilities as the site ``probs``, or for
    other targets their ``mean``.

    Parameters
    ----------
    layers : sequence of int
        Units per layer, inputs first. For classes, one output is Bernoulli and several are
        Categorical. With a `likelihood`, the last entry counts the targets.
    activation : str or callable, or a sequence with one per hidden layer
        "sigmoid", "tanh", "relu", "leaky_relu", "elu", "silu", "smelu", "identity" or an
        elementwise function.
    prior_variance : float, or a sequence with one per weight matrix
        Variance of the zero-mean normal prior on the weights and biases.
    fan_in : bool
        Divide the variance of each layer's weights (not its biases) by its number of inputs.
    hierarchical : bool
        Multiply layer ``j`` by a learned ``scalej ~ LogNormal(0, 1)``. The latent sites are
        then ``scalej``, ``Wj_raw`` and ``bj_raw``, and ``Wj`` and ``bj`` are deterministic.
    likelihood : {"normal", "student_t", "poisson", "negative_binomial"}, optional
        For real targets or counts. Left out, the targets are classes.
    heteroscedastic : bool
        Let the spread depend on the inputs, through one more output for each target.
    relevance : bool, or a sequence with each input's group
        Automatic relevance determination: multiply each input's weights, or each group's, by a
        learned ``relevance``, under a shared ``input_scale``.
    """

    layers: tuple[int, ...]
    activation: tuple[Activation, ...]
    prior_variance: tuple[float, ...]
    fan_in: bool
    hierarchical: bool
    # The defaults also serve a model that was pickled before these existed.
    likelihood: str | None = None
    heteroscedastic: bool = False
    relevance: bool | tuple[Any, ...] = False

    def __init__(
        self,
        layers: Sequence[int],
        activation: Activation | Sequence[Activation] = "sigmoid",
        prior_variance: float | Sequence[float] = 10.0,
        *,
        fan_in: bool = False,
        hierarchical: bool = False,
        likelihood: str | None = None,
        heteroscedastic: bool = False,
        relevance: bool | Sequence[Any] = False,
    ) -> None:
        if np.ndim(layers) != 1 or len(layers) < 2:
            raise ValueError(
                f"layers must list the inputs, any hidden widths and the outputs, "
                f"such as [6, 2, 3]; got {layers!r}."
            )
        widths = tuple(whole_number(f"layers[{j}]", width) for j, width in enumerate(layers))
        activations = _per_layer("activation", activation, len(widths) - 2, "hidden layer")
        for function in activations or np.ravel(np.array(activation, object)):
            if not callable(function):
                one_of("activation", function, ACTIVATIONS)
        variances = _per_layer("prior_variance", prior_variance, len(widths) - 1, "weight matrix")
        one_of("fan_in", fan_in, (False, True))
        one_of("hierarchical", hierarchical, (False, True))
        one_of("heteroscedastic", heteroscedastic, (False, True))
        one_of("likelihood", likelihood, FAMILIES)
        if heteroscedastic and not FAMILIES[likelihood].has_spread:
            others = [name for name, family in FAMILIES.items() if family.has_spread]
            raise ValueError(
                f"heteroscedastic=True needs a spread to vary, and likelihood={likelihood!r} has "
                f"none. Choose among {others}."
            )
        vars(self).update(
            layers=widths,
            activation=tuple(map(activation_name, activations)),
            prior_variance=tuple(number_between("prior_variance", v) for v in variances),
            fan_in=bool(fan_in),
            hierarchical=bool(hierarchical),
            likelihood=likelihood,
            heteroscedastic=bool(heteroscedastic),
            relevance=_input_groups(relevance, widths[0]),
        )

    def __call__(self, x: Any, y: Any = None, sample_weight: Any = None) -> None:
        """Run the model on features shaped (rows, inputs) and, if given, targets and weights."""
        rows = read_rows(self, x, y, sample_weight)
        sites = {s.name: numpyro.sample(s.name, s.distribution()) for s in latent_sites(self)}
        for name, value in derived_sites(self, sites).items():
            sites[name] = numpyro.deterministic(name, value)
        if rows.in_blocks:
            numpyro.factor("y", log_likelihood(self, sites, rows))
            return
        targets = target_distribution(self, sites, rows.columns)
        if rows.targets is None:
            numpyro.deterministic(*self.family.prediction(targets))
        counted, scale = rows.weights, None
        if not jnp.issubdtype(jnp.result_type(rows.weights), jnp.bool_):
            counted = rows.weights > 0
            scale = jnp.where(counted, rows.weights, 1.0)  # NumPyro refuses a scale of 0
        with numpyro.plate("row", rows.columns.shape[1]), _scaled(scale):
            numpyro.sample("y", targets.mask(counted), obs=rows.targets)

    @property
    def family(self) -> Family:
        """The object behind `likelihood`. Its methods are not public."""
        return FAMILIES[self.likelihood](self.layers[-1], self.heteroscedastic)

    @property
    def num_params(self) -> int:
        """The number of weights and biases."""
        return sum(site.size for site in Prior(self).raw.values())

    @property
    def num_classes(self) -> int:
        """The number of classes, which is 2 for a single output."""
        if not isinstance(self.family, Classes):
            raise AttributeError(f"An MLP with likelihood={self.likelihood!r} has no classes.")
        return max(2, self.layers[-1])

    def flatten(self, samples: Mapping[Any, Any]) -> Any:
        """Join the weights in the paper's order: ``W1`` row by row, ``b1``, ``W2``, ...

        Parameters
        ----------
        samples : mapping
            Values by site, with any leading batch shape. ``idata.posterior`` is one, and its axes
            are read by name.

        Returns
        -------
        array
            Shaped ``(*batch, num_params)``.
        """
        weights = select_weights(self, samples)
        batch = weights["b1"].shape[:-1]
        library = jnp if any(isinstance(w, jax.Array) for w in weights.values()) else np
        sizes = [math.prod(shape) for shape in weight_shapes(self).values()]
        parts = [w.reshape(*batch, size) for w, size in zip(weights.values(), sizes, strict=True)]
        return library.concatenate(parts, axis=-1)

    def unflatten(self, theta: Any) -> dict[str, Any]:
        """Split parameter vectors into sites; the inverse of `flatten`.

        Parameters
        ----------
        theta : array
            Shaped ``(*batch, num_params)``.

        Returns
        -------
        dict
            Arrays by site name.
        """
        theta = theta if isinstance(theta, jax.Array) else np.asarray(theta)
        if theta.shape[-1:] != (self.num_params,):
            raise ValueError(
                f"theta has shape {theta.shape}, but its last axis must hold the "
                f"{self.num_params} parameters of MLP({list(self.layers)})."
            )
        weights, start = {}, 0
        for name, shape in weight_shapes(self).items():
            stop = start + math.prod(shape)
            weights[name] = theta[..., start:stop].reshape(*theta.shape[:-1], *shape)
            start = stop
        return weights

    def sample_prior(self, num_samples: int, seed: int = 0) -> dict[str, np.ndarray]:
        """Draw weights from the prior, in the form that the prediction functions take.

        Parameters
        ----------
        num_samples : int
            Number of draws.
        seed : int
            Seed of the random numbers.

        Returns
        -------
        dict
            Arrays by site name, with the draws on the first axis.
        """
        count = whole_number("num_samples", num_samples)
        rng = np.random.default_rng(seed_number(seed))
        what = f"{count:,} prior draws of {self.num_params:,} weights"
        fits_in_memory(what, 12 * count * self.num_params, "Lower num_samples.")
        draws = {site.name: site.draw(rng, count) for site in latent_sites(self)}
        draws |= derived_sites(self, draws)
        return {name: values.astype(jnp.result_type(float)) for name, values in draws.items()}


def require_mlp(model: Any) -> MLP:
    """Refuse anything but an `MLP`."""
    if not isinstance(model, MLP):
        raise TypeError(f"model must be a bnn_ppl.MLP, got {type(model).__name__}.")
    return model


def read_rows(model: MLP, x: Any, y: Any = None, sample_weight: Any = None) -> Rows:
    """Check a model call's arguments, which may be traced or already packed."""
    if isinstance(x, Rows):
        return x
    x = check_features(x, model.layers[0])
    y = None if y is None else model.family.check(y, len(x))
    return Rows(
        x.T, y, True if sample_weight is None else check_sample_weight(sample_weight, len(x))
    )


def latent_sites(model: MLP) -> list[Site]:
    """List the latent sites: the weights, their scales, and then the likelihood's own."""
    return [*Prior(model).sites(), *model.family.sites()]


def derived_sites(model: MLP, latents: dict[str, Any]) -> dict[str, Any]:
    """Compute the deterministic sites from the latent ones."""
    return Prior(model).derived(latents) | model.family.derived(latents)


def weight_shapes(model: MLP) -> dict[str, tuple[int, ...]]:
    """List the weight sites and their shapes, in the paper's order."""
    return {name: site.shape for name, site in Prior(model).raw.items()}


def target_distribution(model: MLP, sites: dict[str, Any], columns: Any) -> dist.Distribution:
    """Give the targets' distribution for features shaped (inputs, rows)."""
    layers = [(sites[f"W{j}"], sites[f"b{j}"]) for j in range(1, len(model.layers))]
    outputs = forward(layers, model.activation, jnp.asarray(columns))
    return model.family.distribution(outputs, sites)


def log_densities(model: MLP, sites: dict[str, Any], rows: Rows) -> jax.Array:
    """Give each row's log density."""
    return target_distribution(model, sites, rows.columns).log_prob(rows.targets)


def log_likelihood(model: MLP, sites: dict[str, Any], rows: Rows) -> jax.Array:
    """Sum the rows' weighted log densities."""
    needed = [*weight_shapes(model), *(site.name for site in model.family.sites())]
    return weighted_sum(partial(log_densities, model), {name: sites[name] for name in needed}, rows)


def in_axis_order(data: Any) -> Any:
    """Put the draws of a labelled dataset or array first, and a network's axes in their order."""
    # A transposed square matrix would pass every check of shape.
    hidden = [dim for dim in data.dims if re.fullmatch(r"hidden\d+", str(dim))]
    hidden.sort(key=lambda dim: -int(dim.removeprefix("hidden")))
    is_network = "W1" in getattr(data, "data_vars", ["W1"])
    last = ["output", *hidden, "feature"] if is_network else []
    return data.transpose("chain", "draw", "sample", ..., *last, missing_dims="ignore")


def select_weights(model: MLP, samples: Mapping[Any, Any]) -> dict[str, Any]:
    """Pick the weight sites out of `samples`, and refuse draws of another architecture."""
    shapes = weight_shapes(model)
    remedy = f"Pass the model that produced the draws, not MLP({list(model.layers)})."
    found = {name for name in samples if re.fullmatch(r"[Wb]\d+", str(name))}
    if found != set(shapes):
        raise ValueError(
            f"The draws are from another architecture: they hold the weight sites "
            f"{sorted(found)}, and the model has {sorted(shapes)}. {remedy}"
        )
    weights = {name: _array(samples[name]) for name in shapes}
    batch = weights["b1"].shape[:-1]
    for name, shape in shapes.items():
        if weights[name].shape != (*batch, *shape):
            raise ValueError(
                f"The draws are from another architecture: {name} has shape "
                f"{weights[name].shape}, and the model needs {(*batch, *shape)}. {remedy}"
            )
    return weights


def _scaled(scale: Any) -> Any:
    return nullcontext() if scale is None else numpyro.handlers.scale(scale=scale)


def _input_groups(relevance: Any, inputs: int) -> bool | tuple[Any, ...]:
    if relevance is None or isinstance(relevance, bool | np.bool_):
        return bool(relevance)
    groups = np.asarray(relevance)
    groups = np.array(groups.tolist()) if groups.dtype == object else groups
    if groups.shape != (inputs,) or groups.dtype.kind not in "iuU":
        raise ValueError(
            f"relevance must be True, False, or a whole number or a name for the group of each of "
            f"the {inputs} inputs, such as [0, 1, 1]; got {relevance!r}."
        )
    return tuple(groups.tolist())


def _per_layer(name: str, value: Any, count: int, layer: str) -> tuple[Any, ...]:
    if np.ndim(value) == 0:
        return (value,) * count
    if len(value) != count:
        raise ValueError(
            f"{name} has {len(value)} entries. Give one value, or one per {layer} ({count})."
        )
    return tuple(value)


def _array(values: Any) -> Any:
    if hasattr(values, "dims"):
        values = in_axis_order(values)
    return values if isinstance(values, jax.Array) else np.asarray(values)
