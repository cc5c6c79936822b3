"""An MLP's log-likelihood and predictions by draw: what its symmetries leave unchanged."""

import math
from typing import Any

import numpy as np

from bnn_ppl.models.inputs import check_features
from bnn_ppl.models.mlp import MLP
from bnn_ppl.prediction import probability_blocks

_MOST_ROWS = 512
_SCREENED_DRAWS = 4000
_WORST = 6
_BATCHES = 8
_TINY = 1e-30


def slowest_probabilities(model: MLP, weights: dict[str, np.ndarray], x: Any) -> np.ndarray:
    """Pick the predicted probabilities that mix worst, shaped (chain, draw, quantity).

    Ranking every row's draws would take longer than sampling them. Batch means of thinned draws
    are cheap, and find both the largest errors and, on the log scale, the slowest mixing.
    """
    x = check_features(x, model.layers[0])
    x = x[np.linspace(0, len(x) - 1, min(len(x), _MOST_ROWS)).round().astype(int)]
    chains, draws = weights["b1"].shape[:2]
    stride = math.ceil(draws / max(_SCREENED_DRAWS // chains, 100))
    thinned = {name: values[:, ::stride] for name, values in weights.items()}
    scores = []
    for block in probability_blocks(model, thinned, x):
        probs = block.reshape(chains, -1, block[0].size)
        logs = np.log(probs + _TINY)
        # Near 1 a probability has only rounding error left; the other classes speak for it.
        slowness = _batch_variance(logs) / (logs.var(axis=(0, 1)) + 1e-8)
        scores.append([_batch_variance(probs), slowness])
    worst = np.unique(np.argsort(np.concatenate(scores, axis=1), axis=1)[:, -_WORST:])
    rows, classes = np.divmod(worst, model.num_classes)
    probs = np.concatenate(list(probability_blocks(model, weights, x[rows])), axis=1)
    return probs[:, np.arange(len(rows)), classes].reshape(chains, draws, -1)


def total_log_likelihood(
    model: MLP, weights: dict[str, np.ndarray], x: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Compute the log-likelihood of each draw, for samplers that do not record it."""
    total, start = np.zeros(weights["b1"].shape[:2]), 0
    for block in probability_blocks(model, weights, x):
        rows = np.arange(block.shape[1])
        chosen = block[:, rows, y[start + rows].astype(int)]
        total += np.log(chosen + _TINY).sum(axis=1, dtype=float).reshape(total.shape)
        start += len(rows)
    return total


def _batch_variance(values: np.ndarray) -> np.ndarray:
    batches = np.array_split(values, min(_BATCHES, values.shape[1]), axis=1)
    return np.concatenate([batch.mean(axis=1) for batch in batches]).var(axis=0, dtype=float)
