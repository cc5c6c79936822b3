"""Putting a column of numbers on the scale that a network's prior expects."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.special import ndtri

FEW_VALUES = 10
_CLIP = 4.0
_MAX_KNOTS = 32


@dataclass
class Scaling:
    """Up to two inputs for a column of numbers, each with a training mean of zero."""

    low: float
    high: float
    centre: float
    scale: float
    # The ends of a plot's axis, or every ordinary value if there are few.
    axis: list[float]
    discrete: bool = False
    # The training mean of the clipped input; None if the column is only standardized.
    clipped_mean: float | None = None
    # A piecewise linear map from values to the normal scores of their ranks.
    knots: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)

    @classmethod
    def fit(cls, values: np.ndarray, counts: np.ndarray) -> Self:
        """Learn from the sorted distinct values and their counts, so row order cannot matter."""
        low, high = float(values[0]), float(values[-1])
        if high - low <= 1e-15 * abs(high):  # equal but for rounding
            return cls(low, low, low, 1.0, [low], discrete=True)
        ordinary = _ordinary(values, counts)
        kept, kept_counts = values[ordinary], counts[ordinary]
        mean, deviation = _moments(values, counts)
        centre, scale = _moments(kept, kept_counts)
        discrete = len(values) <= FEW_VALUES
        axis = kept if discrete else quantile(kept, kept_counts, [0.01, 0.99])
        axis = axis if axis[0] < axis[-1] else kept[[0, -1]]
        z = (values - mean) / deviation
        skewness, kurtosis = (np.average(z * z * power, weights=counts) for power in (z, z * z))
        # A common sentinel leaves the moments looking fine, but opens a gap in the values.
        gap = not discrete and np.diff(values).max() > 0.8 * (high - low)
        if abs(skewness) <= 1 and kurtosis <= 6 and deviation <= 2 * scale and not gap:
            return cls(low, high, mean, deviation, axis.tolist(), discrete)
        clipped_mean = float(np.average(_soft_clip((values - centre) / scale), weights=counts))
        knots, scores = ([], []) if discrete else _normal_scores(values, counts)
        return cls(low, high, centre, scale, axis.tolist(), discrete, clipped_mean, knots, scores)

    def suffixes(self) -> list[str]:
        """Give what each input's name adds to the column's."""
        return [""] * (self.low < self.high) + [" (rank)"] * bool(self.knots)

    def inputs(self, values: np.ndarray) -> list[np.ndarray]:
        """Give the inputs, NaN where the value is."""
        if self.low == self.high:
            return []
        z = (values - self.centre) / self.scale
        if self.clipped_mean is None:
            return [z]
        clipped = _soft_clip(z) - self.clipped_mean
        return [clipped, np.interp(values, self.knots, self.scores)] if self.knots else [clipped]

    def grid(self, num_points: int) -> np.ndarray:
        """Give increasing values that cover the bulk of the training values."""
        if self.discrete and len(self.axis) <= num_points:
            return np.array(self.axis)
        return np.linspace(self.axis[0], self.axis[-1], num_points)


def quantile(values: np.ndarray, counts: np.ndarray, shares: list[float]) -> np.ndarray:
    """Give quantiles that are the same whether a value is repeated or counted."""
    return np.quantile(values, shares, weights=counts, method="inverted_cdf")


def _moments(values: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    size = np.abs(values).max()  # dividing by it keeps the squares from overflowing
    mean = np.average(values / size, weights=counts)
    variance = np.average((values / size - mean) ** 2, weights=counts)
    return float(size * mean), float(size * np.sqrt(variance))


def _ordinary(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mark the values within 15 median absolute deviations: 10 standard ones, if normal."""
    distance = np.abs(values - quantile(values, counts, [0.5]))
    apart = distance > 0  # a column of mostly zeros would otherwise have no spread
    return distance / 15 <= quantile(distance[apart], counts[apart], [0.5])


def _soft_clip(z: np.ndarray) -> np.ndarray:
    """Keep z to about 1% up to 3, and level off at 4."""
    z = np.maximum(np.minimum(z, 1e6), -1e6)
    return z / (1 + np.square(np.square(np.square(z / _CLIP)))) ** 0.125


def _normal_scores(values: np.ndarray, counts: np.ndarray) -> tuple[list[float], list[float]]:
    scores = ndtri(np.clip((np.cumsum(counts) - counts / 2) / counts.sum(), 1e-9, 1 - 1e-9))
    # Ramer-Douglas-Peucker: add the worst fitted point until the line follows the scores. Unlike
    # evenly spaced quantiles, this finds the steps at ties and sentinels.
    chosen = [0, len(values) - 1]
    while True:
        line = np.interp(values, values[chosen], scores[chosen])
        error = np.abs(line - scores)
        if len(chosen) == _MAX_KNOTS or error.max() < 0.02:
            break
        chosen = sorted([*chosen, int(error.argmax())])
    mean, deviation = _moments(line, counts)
    return values[chosen].tolist(), ((scores[chosen] - mean) / deviation).tolist()
