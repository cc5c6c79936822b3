"""The posterior predictive distribution, through ``numpyro.infer.Predictive`` in batches."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from numpyro.infer import Predictive
from scipy.special import entr

from bnn_ppl._checks import number_between
from bnn_ppl._runtime import MODEL_LOCK
from bnn_ppl.models.inputs import check_features
from bnn_ppl.models.mlp import MLP
from bnn_ppl.results.weights import read_weights

_BLOCK_VALUES = 2**23
# Batches come in a few fixed sizes, so that new data seldom means a new compilation.
_ROW_BATCHES = (16, 128, 512)
_DRAW_BATCHES = (32, 512)


def predict_proba(model: MLP, posterior: Any, x: Any) -> np.ndarray:
    """Average the class probabilities over the draws.

    Parameters
    ----------
    model : MLP
        The model that was fitted.
    posterior : ArviZ data or dict
        Draws of the weights: from `sample`, ``mcmc.get_samples()``, `sgd_ensemble` or
        ``model.sample_prior``.
    x : array
        Features shaped (rows, inputs), scaled as the training rows were.

    Returns
    -------
    ndarray
        Shaped (rows, classes), with two columns for a binary model.
    """
    blocks = probability_blocks(model, read_weights(model, posterior), x)
    means = np.concatenate([block.mean(axis=0, dtype=float) for block in blocks])
    return means / means.sum(axis=1, keepdims=True)


def predict(model: MLP, posterior: Any, x: Any) -> np.ndarray:
    """Predict labels: class 1 from 0.5 upward for one output, otherwise the most probable.

    Parameters
    ----------
    model, posterior, x
        As for `predict_proba`.

    Returns
    -------
    ndarray
        Labels 0..K-1, one per row.
    """
    probs = predict_proba(model, posterior, x)
    return (probs[:, 1] >= 0.5).astype(int) if model.layers[-1] == 1 else probs.argmax(axis=1)


def predictive_uncertainty(
    model: MLP, posterior: Any, x: Any, *, prob: float = 0.9, class_names: Any = None
) -> Any:
    """Describe how sure each prediction is, and why.

    Parameters
    ----------
    model, posterior, x
        As for `predict_proba`.
    prob : float
        The mass of the equal-tailed credible intervals.
    class_names : sequence, optional
        Labels for the ``class`` dimension, which otherwise counts from 0.

    Returns
    -------
    xarray.Dataset
        By row and class: ``probability`` and its interval, ``lower`` and ``upper``. By row, in
        nats: ``entropy``, which is the sum of ``aleatoric`` (the mean entropy of the draws) and
        ``epistemic`` (the mutual information of the label and the weights).
    """
    import xarray as xr

    tail = (1 - number_between("prob", prob, 0, 1)) / 2
    weights = read_weights(model, posterior)
    classes = np.arange(model.num_classes) if class_names is None else np.asarray(class_names)
    if classes.shape != (model.num_classes,):
        raise ValueError(
            f"class_names has shape {classes.shape}. Give {model.num_classes} names, one per class."
        )
    parts = [
        (
            block.mean(axis=0, dtype=float),
            *np.quantile(block, [tail, 1 - tail], axis=0),
            entr(block).mean(axis=0, dtype=float).sum(axis=1),
        )
        for block in probability_blocks(model, weights, x)
    ]
    mean, lower, upper, aleatoric = map(np.concatenate, zip(*parts, strict=True))
    mean /= mean.sum(axis=1, keepdims=True)
    entropy = entr(mean).sum(axis=1)
    aleatoric = np.minimum(aleatoric, entropy)  # holds exactly, but for rounding
    by_class = {"probability": mean, "lower": lower, "upper": upper}
    by_row = {"entropy": entropy, "aleatoric": aleatoric, "epistemic": entropy - aleatoric}
    return xr.Dataset(
        {name: (("row", "class"), values) for name, values in by_class.items()}
        | {name: (("row",), values) for name, values in by_row.items()},
        coords={"row": np.arange(len(mean)), "class": classes},
        attrs={"prob": prob},
    )


def probability_blocks(model: MLP, weights: dict[str, np.ndarray], x: Any) -> Iterator[np.ndarray]:
    """Yield every draw's probabilities, shaped (draws, rows, classes), a few rows at a time."""
    x = check_features(x, model.layers[0])
    theta = model.flatten(weights).reshape(-1, model.num_params).astype(x.dtype, copy=False)
    room = _BLOCK_VALUES // (len(theta) * model.num_classes)
    num_rows = _batch_size(_ROW_BATCHES, min(room, 4 * len(x)))
    num_draws = _batch_size(_DRAW_BATCHES, 4 * len(theta))
    # The prior has no say in a prediction, and a hierarchical one would ask for its own sites.
    network = MLP(model.layers, model.activation)
    for first_row in range(0, len(x), num_rows):
        rows = x[first_row : first_row + num_rows]
        padded_rows = _padded(rows, num_rows)
        block = np.empty((len(theta), len(rows), model.num_classes), x.dtype)
        for first in range(0, len(theta), num_draws):
            draws = theta[first : first + num_draws]
            with MODEL_LOCK:
                probs = _probabilities(network, _padded(draws, num_draws), padded_rows)
            block[first : first + num_draws] = np.asarray(probs)[: len(draws), : len(rows)]
        if np.isnan(block.sum()):
            row = first_row + np.flatnonzero(np.isnan(block).any(axis=(0, 2)))[0]
            raise ValueError(
                f"The network's output for row {row} of x is NaN: its features overflow, or the "
                "activation is undefined there. Scale x as the training rows were scaled."
            )
        yield block


@jax.jit(static_argnums=0)
def _probabilities(model: MLP, theta: jax.Array, x: jax.Array) -> jax.Array:
    parallel = jax.default_backend() != "cpu"
    predictive = Predictive(
        model, model.unflatten(theta), return_sites=["probs"], parallel=parallel
    )
    return predictive(jax.random.key(0), x)["probs"]


def _batch_size(sizes: tuple[int, ...], at_most: int) -> int:
    return max([sizes[0], *(size for size in sizes if size <= at_most)])


def _padded(values: np.ndarray, length: int) -> np.ndarray:
    return values if len(values) == length else np.resize(values, (length, values.shape[1]))
