"""Quantiles of the predictive distribution, which is a mixture with one component per draw."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import stats
from scipy.optimize import elementwise

from bnn_ppl.models.generic.outcomes import law_arguments, simulate
from bnn_ppl.models.generic.predictor import Draws, Predictor
from bnn_ppl.prediction.student import student_cdf

_SCOUTS = 16
_SIMULATED = 8000
_TOLERANCE = 1e-5


def quantiles(predictor: Predictor, draws: Draws, levels: Sequence[float]) -> np.ndarray:
    """Give the quantiles of a new observation, shaped (rows, ..., levels)."""
    return np.concatenate(list(_by_block(predictor, draws, levels)))


def _by_block(predictor: Predictor, draws: Draws, levels: Sequence[float]) -> Iterator[np.ndarray]:
    if predictor.outcome.law is None:
        count = len(next(iter(draws.values())))
        repeated = {k: np.repeat(v, max(1, _SIMULATED // count), axis=0) for k, v in draws.items()}
        for block in predictor.blocks(simulate, repeated):
            values = np.quantile(block.astype(float), levels, axis=0, method="inverted_cdf")
            yield np.moveaxis(values.reshape(len(levels), -1, *predictor.outcome.shape), 0, -1)
        return
    law = getattr(stats, predictor.outcome.law)
    for block in predictor.blocks(law_arguments, draws):
        arguments = [values.reshape(len(values), -1).astype(float) for values in block]
        if law is stats.nbinom:
            arguments[1] /= 1 + arguments[1]  # in float32, a probability near 1 has no digits left
        found = [_solve(law, arguments, level) for level in levels]
        yield np.stack(found, axis=-1).reshape(*block[0].shape[1:], len(levels))


def _solve(law: Any, arguments: list[np.ndarray], level: float) -> np.ndarray:
    """Find where the mean of the components' distribution functions reaches `level`."""
    cdf = student_cdf if law is stats.t else law.cdf

    def excess(point: np.ndarray, index: np.ndarray) -> np.ndarray:
        return cdf(point, *(values[:, index] for values in arguments)).mean(axis=0) - level

    # A few components' own quantiles nearly always enclose the mixture's.
    stride = max(1, len(arguments[0]) // _SCOUTS)
    scouts = law.ppf(level, *(values[::stride] for values in arguments))
    low, high, index = scouts.min(axis=0), scouts.max(axis=0), np.arange(scouts.shape[1])
    is_count = isinstance(law, stats.rv_discrete)
    margin = 1.0 if is_count else 1e-6 * (np.abs(low) + np.abs(high)) + 1e-30
    found = elementwise.bracket_root(excess, low - margin, high + margin, args=(index,))
    low, high = found.bracket
    if not is_count:
        tolerances = {"fatol": _TOLERANCE * min(level, 1 - level)}
        return elementwise.find_root(excess, (low, high), args=(index,), tolerances=tolerances).x
    low, high = np.floor(low) - 1, np.floor(high)
    while (open_ := np.flatnonzero(high - low > np.maximum(1, np.spacing(high)))).size:
        middle = np.floor((low[open_] + high[open_]) / 2)
        is_enough = excess(middle, open_) >= 0
        high[open_[is_enough]], low[open_[~is_enough]] = middle[is_enough], middle[~is_enough]
    return high
