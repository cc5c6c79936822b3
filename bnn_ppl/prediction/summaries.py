"""Summaries of the predictive distribution, for a predictor and its draws."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import entr, logsumexp

from bnn_ppl.models.generic.outcomes import log_density, moments, probabilities
from bnn_ppl.models.generic.predictor import Draws, Predictor
from bnn_ppl.prediction.mixtures import quantiles


def mean_probabilities(predictor: Predictor, draws: Draws) -> np.ndarray:
    """Average the class probabilities over the draws."""
    blocks = predictor.blocks(probabilities, draws)
    means = np.concatenate([block.mean(axis=0, dtype=float) for block in blocks])
    return means / means.sum(axis=-1, keepdims=True)


def point_prediction(predictor: Predictor, draws: Draws) -> np.ndarray:
    """Give the most probable class, or else the predictive mean."""
    if predictor.outcome.num_classes is None:
        blocks = predictor.blocks(moments, draws)
        means = np.concatenate([mean.mean(axis=0, dtype=float) for mean, _ in blocks])
        if np.isinf(means).any():
            raise ValueError(
                f"The predictive mean is infinite at row {np.argwhere(np.isinf(means))[0, 0]} of "
                "x: the likelihood's tails are too heavy. Use predictive_uncertainty's interval."
            )
        return means
    probs = mean_probabilities(predictor, draws)
    return (
        (probs[..., 1] >= 0.5).astype(int) if predictor.outcome.is_bernoulli else probs.argmax(-1)
    )


def mean_log_density(predictor: Predictor, draws: Draws, y: Any) -> np.ndarray:
    """Give each row's log of the mean density of `y` over the draws."""
    blocks = predictor.blocks(log_density, draws, y=predictor.observed_value(y, draws))
    return np.concatenate([logsumexp(b.astype(float), axis=0) - np.log(len(b)) for b in blocks])


def class_uncertainty(predictor: Predictor, draws: Draws, tail: float) -> dict[str, np.ndarray]:
    """Give the probabilities with their intervals, and the parts of the entropy."""
    mean, lower, upper, aleatoric = _joined(
        (
            block.mean(axis=0, dtype=float),
            *np.quantile(block, [tail, 1 - tail], axis=0),
            entr(block).mean(axis=0, dtype=float).sum(axis=-1),
        )
        for block in predictor.blocks(probabilities, draws)
    )
    mean /= mean.sum(axis=-1, keepdims=True)
    entropy = entr(mean).sum(axis=-1)
    aleatoric = np.minimum(aleatoric, entropy)  # holds exactly, but for rounding
    by_class = {"probability": mean, "lower": lower, "upper": upper}
    return by_class | {"entropy": entropy, "aleatoric": aleatoric, "epistemic": entropy - aleatoric}


def target_uncertainty(predictor: Predictor, draws: Draws, tail: float) -> dict[str, np.ndarray]:
    """Give the intervals of a new observation and of the mean, and the parts of the variance."""
    interval = quantiles(predictor, draws, [tail, 1 - tail])
    spread = moment_summary(predictor.blocks(moments, draws), tail)
    return {"mean": spread["mean"], "lower": interval[..., 0], "upper": interval[..., 1]} | spread


def moment_summary(blocks: Iterable[Any], tail: float) -> dict[str, np.ndarray]:
    """Summarize each draw's mean and variance, by the law of total variance."""
    mean, lower, upper, aleatoric, epistemic = _joined(
        (
            means.mean(axis=0, dtype=float),
            *np.quantile(means, [tail, 1 - tail], axis=0),
            variances.mean(axis=0, dtype=float),
            means.var(axis=0, dtype=float),
        )
        for means, variances in blocks
    )
    parts = {"variance": aleatoric + epistemic, "aleatoric": aleatoric, "epistemic": epistemic}
    return {"mean": mean, "mean_lower": lower, "mean_upper": upper} | parts


def labelled(summary: dict[str, np.ndarray], prob: float, index: Any, classes: Any = None) -> Any:
    """Name the axes of a summary: the rows, any targets, and any classes."""
    import xarray as xr

    shape = summary["aleatoric"].shape
    targets = ["target"] if len(shape) == 2 else [f"target{k}" for k in range(1, len(shape))]
    dims = ("row", *targets, "class")
    coords = {"row": np.arange(shape[0]) if index is None else index}
    return xr.Dataset(
        {name: (dims[: values.ndim], values) for name, values in summary.items()},
        coords=coords | ({} if classes is None else {"class": classes}),
        attrs={"prob": prob},
    )


def _joined(parts: Iterable[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    return [np.concatenate(blocks) for blocks in zip(*parts, strict=True)]
