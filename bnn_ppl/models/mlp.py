"""The MLP classifier: its sites, its prior and the order of its parameters."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bnn_ppl._checks import number_between, one_of, seed_number, whole_number
from bnn_ppl.models.inputs import PackedRows, check_features, check_labels
from bnn_ppl.models.likelihood import class_probabilities, label_distribution
from bnn_ppl.models.network import ACTIVATIONS, Activation, activation_name, forward


@dataclass(frozen=True, init=False)
class MLP:
    """A multilayer perceptron classifier, as a NumPyro model ``model(x, y=None)``.

    Layer ``j`` computes ``Wj @ h + bj``. The sites are ``W1, b1, W2, ...`` and ``y``. Called
    without labels, the model also records the class probabilities as the site ``probs``.

    Parameters
    ----------
    layers : sequence of int
        Units per layer, inputs first. One output is Bernoulli, several are Categorical.
    activation : str or callable, or a sequence with one per hidden layer
        "sigmoid", "tanh", "relu", "leaky_relu", "elu", "identity" or an elementwise function.
    prior_variance : float, or a sequence with one per weight matrix
        Variance of the zero-mean normal prior on the weights and biases.
    fan_in : bool
        Divide the variance of each layer's weights (not its biases) by its number of inputs.
    hierarchical : bool
        Multiply layer ``j`` by a learned ``scalej ~ LogNormal(0, 1)``. The latent sites are
        then ``scalej``, ``Wj_raw`` and ``bj_raw``, and ``Wj`` and ``bj`` are deterministic.
    """

    layers: tuple[int, ...]
    activation: tuple[Activation, ...]
    prior_variance: tuple[float, ...]
    fan_in: bool
    hierarchical: bool

    def __init__(
        self,
        layers: Sequence[int],
        activation: Activation | Sequence[Activation] = "sigmoid",
        prior_variance: float | Sequence[float] = 10.0,
        *,
        fan_in: bool = False,
        hierarchical: bool = False,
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
        vars(self).update(
            layers=widths,
            activation=tuple(map(activation_name, activations)),
            prior_variance=tuple(number_between("prior_variance", v) for v in variances),
            fan_in=bool(fan_in),
            hierarchical=bool(hierarchical),
        )

    def __call__(self, x: Any, y: Any = None) -> None:
        """Run the model on features shaped (rows, inputs) and, if given, labels 0..K-1."""
        (columns, is_real), y = read_data(self, x, y)
        logits = forward(as_layers(_draw_weights(self)), self.activation, columns)
        if y is None:
            numpyro.deterministic("probs", class_probabilities(logits))
        with numpyro.plate("row", columns.shape[1]):
            numpyro.sample("y", label_distribution(logits).mask(is_real), obs=y)

    @property
    def num_params(self) -> int:
        """The number of weights and biases."""
        return sum(math.prod(shape) for shape in weight_shapes(self).values())

    @property
    def num_classes(self) -> int:
        """The number of classes, which is 2 for a single output."""
        return max(2, self.layers[-1])

    def flatten(self, samples: Mapping[Any, Any]) -> Any:
        """Join the weights in the paper's order: ``W1`` row by row, ``b1``, ``W2``, ...

        Parameters
        ----------
        samples : mapping
            Values by site, with any leading batch shape. ``idata.posterior`` is one.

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
        theta = _array(theta)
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
        count, rng = (
            whole_number("num_samples", num_samples),
            np.random.default_rng(seed_number(seed)),
        )
        scales, draws = prior_scales(self), {}
        for name, shape in weight_shapes(self).items():
            draws[latent_name(self, name)] = rng.normal(0.0, scales[name], (count, *shape))
        for j in range(1, len(self.layers)) if self.hierarchical else ():
            draws[f"scale{j}"] = scale = rng.lognormal(0.0, 1.0, count)
            draws[f"W{j}"] = scale[:, None, None] * draws[f"W{j}_raw"]
            draws[f"b{j}"] = scale[:, None] * draws[f"b{j}_raw"]
        return {name: values.astype(jnp.result_type(float)) for name, values in draws.items()}


def require_mlp(model: Any) -> MLP:
    """Refuse anything but an `MLP`."""
    if not isinstance(model, MLP):
        raise TypeError(f"model must be a bnn_ppl.MLP, got {type(model).__name__}.")
    return model


def check_data(model: MLP, x: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Check the features and labels that `model` is to be fitted to."""
    if y is None:
        raise ValueError(
            "y is missing. Pass the labels after x; for prior draws use model.sample_prior."
        )
    features = check_features(x, model.layers[0])
    return features, check_labels(y, len(features), model.num_classes)


def read_data(model: MLP, x: Any, y: Any = None) -> tuple[PackedRows, Any]:
    """Check a model call's arguments, which may be traced or already packed."""
    if isinstance(x, PackedRows):
        return x, y
    x = check_features(x, model.layers[0])
    y = None if y is None else check_labels(y, len(x), model.num_classes)
    return PackedRows(jnp.asarray(x.T), True), y


def weight_shapes(model: MLP) -> dict[str, tuple[int, ...]]:
    """List the weight sites and their shapes, in the paper's order."""
    shapes: dict[str, tuple[int, ...]] = {}
    for j, (inputs, outputs) in enumerate(pairwise(model.layers), start=1):
        shapes |= {f"W{j}": (outputs, inputs), f"b{j}": (outputs,)}
    return shapes


def prior_scales(model: MLP) -> dict[str, float]:
    """Give each weight site's prior standard deviation, before any learned scale."""
    scales: dict[str, float] = {}
    for j, variance in enumerate(model.prior_variance, start=1):
        divisor = model.layers[j - 1] if model.fan_in else 1
        scales |= {f"W{j}": math.sqrt(variance / divisor), f"b{j}": math.sqrt(variance)}
    return scales


def latent_name(model: MLP, site: str) -> str:
    """Name the latent site behind a weight site."""
    return f"{site}_raw" if model.hierarchical else site


def as_layers(weights: Mapping[str, Any]) -> list[tuple[Any, Any]]:
    """Pair each weight matrix with its bias."""
    return [(weights[f"W{j}"], weights[f"b{j}"]) for j in range(1, len(weights) // 2 + 1)]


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


def _draw_weights(model: MLP) -> dict[str, Any]:
    scales, weights = prior_scales(model), {}
    for name, shape in weight_shapes(model).items():
        prior = dist.Normal(0.0, scales[name], validate_args=False).expand(shape).to_event()
        weights[name] = numpyro.sample(latent_name(model, name), prior)
    if model.hierarchical:
        for j in range(1, len(model.layers)):
            scale = numpyro.sample(f"scale{j}", dist.LogNormal(0.0, 1.0, validate_args=False))
            for name in (f"W{j}", f"b{j}"):
                weights[name] = numpyro.deterministic(name, scale * weights[name])
    return weights


def _per_layer(name: str, value: Any, count: int, layer: str) -> tuple[Any, ...]:
    if np.ndim(value) == 0:
        return (value,) * count
    if len(value) != count:
        raise ValueError(
            f"{name} has {len(value)} entries. Give one value, or one per {layer} ({count})."
        )
    return tuple(value)


def _array(values: Any) -> Any:
    return values if isinstance(values, jax.Array) else np.asarray(values)
