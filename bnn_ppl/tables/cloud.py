"""The shape of the encoded training rows, small enough to save: covariance and cluster centres."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

# These bound the saved size: the inputs used, and the numbers in the axes and in the centres.
_MAX_INPUTS, _AXES_SIZE, _CENTRES_SIZE = 200, 5000, 2500
_MIN_CLUSTER = 5  # rows, so that no saved centre reveals a training row


@dataclass
class Cloud:
    """Probabilistic PCA and k-means of the inputs, which have a training mean of zero."""

    used: list[int]
    groups: list[int]
    axes: list[list[float]]
    variances: list[float]  # along each axis, and then in every other direction
    centres: list[list[float]]

    @classmethod
    def fit(cls, inputs: np.ndarray, counts: np.ndarray, groups: list[int]) -> Self:
        """Summarize distinct rows; `groups` is the column behind each input."""
        used = np.sort(np.argsort(-(counts @ inputs**2), kind="stable")[:_MAX_INPUTS])
        inputs, size = inputs[:, used], len(used)
        variances, axes = np.linalg.eigh((inputs.T * counts) @ inputs / counts.sum())
        # With few rows the axes would span them, and say little about new ones.
        rank = min(size, _AXES_SIZE // size, len(inputs) // 2)
        rest = variances[: size - rank].mean() if rank < size else 1.0
        ridge = 0.003 + 0.1 * size / counts.sum()
        variances = np.append(variances[::-1][:rank], rest) + ridge
        centres = np.zeros((1, size))
        if (clusters := min(32, _CENTRES_SIZE // size, len(inputs) // 15)) > 1:
            kmeans = KMeans(clusters, max_iter=15, random_state=0).fit(inputs, sample_weight=counts)
            sizes = np.bincount(kmeans.labels_, minlength=clusters)
            centres = kmeans.cluster_centers_[sizes >= _MIN_CLUSTER]
        return cls(
            used.tolist(),
            [groups[k] for k in used],
            axes.T[::-1][:rank].round(4).tolist(),
            variances.round(5).tolist(),
            centres.round(3).tolist(),
        )

    def distances(self, inputs: np.ndarray) -> np.ndarray:
        """Give each row's distances on a log scale, shaped (rows, distances).

        They are the Mahalanobis distance, the distance to the nearest centre, which sees gaps and
        curves, and for each column the distance from what the other columns predict for it.
        """
        inputs = np.clip(inputs[:, self.used], -1e9, 1e9)
        whitening, residuals, membership = self._matrices
        squares = [
            np.square(inputs @ whitening).sum(axis=1),
            cdist(inputs, self.centres, "sqeuclidean").min(axis=1),
            np.square(inputs @ residuals) @ membership,
        ]
        return np.log(np.column_stack(squares) + 0.1)

    @cached_property
    def _matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        size, groups = len(self.used), np.array(self.groups)
        axes, weights = np.reshape(self.axes, (-1, size)), np.array(self.variances) ** -0.5
        whitening = weights[-1] * np.eye(size) + (axes.T * (weights[:-1] - weights[-1])) @ axes
        precision = whitening @ whitening
        # Given the rest, a block b of a Gaussian has the residual P_bb^-1 (P x)_b, with
        # covariance P_bb^-1. The Cholesky factor standardizes it.
        blocks = np.linalg.cholesky(precision * (groups[:, None] == groups))
        membership = (groups[:, None] == np.unique(groups)).astype(float)
        return whitening, np.linalg.solve(blocks, precision).T, membership
