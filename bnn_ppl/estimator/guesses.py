"""Cheap predictions of each training row, by models that have not seen it."""

import warnings

import numpy as np
from scipy import optimize, special, stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neural_network import MLPRegressor

from bnn_ppl.data.batch import Batch
from bnn_ppl.models.families.scale import TargetScale

# Below this share of the target's spread, a forest's errors would hide the shape of the noise.
_LITTLE_NOISE = 0.6


def held_out_features(rows: Batch, is_linear: bool) -> tuple[np.ndarray, float]:
    """Give six standardized predictions, shaped (6, rows), and the size of their errors.

    They are on several scales, so that a linear model of them can approximate any link. If the
    network `is_linear` in its inputs, so are they.
    """
    exposure, x = rows.extras.get("exposure", 1.0), _with_level_means(rows)
    y = rows.target / exposure
    scale = TargetScale.fit(y, rows.weight)
    plain, bent = (_ridge(x, values) for values in (y, scale.encode(y)))
    features = [plain, bent, *[np.zeros(len(y))] * 4]
    if not is_linear:
        bent = _stacked(x, scale.encode(y), bent).clip(scale.low, scale.high)
        scores = special.ndtri((stats.rankdata([bent, plain], axis=1) - 0.5) / len(y))
        features = [plain, bent, scale.decode(bent), *scores, scores[0] ** 2]
    errors = rows.target - np.array([plain, scale.decode(bent)]) * exposure
    noise = np.sqrt(np.average(errors**2, axis=1, weights=rows.weight).min())
    centred = features - np.mean(features, axis=1, keepdims=True)
    return centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-300), float(noise)


def _with_level_means(rows: Batch) -> np.ndarray:
    """Add to the inputs the shrunk mean target of the other rows of each row's level."""
    y = (rows.target - rows.target.mean()) / (rows.target.std() or 1.0)
    columns = rows.extras.get("codes", np.empty((len(y), 0), int)).T
    means = [(np.bincount(codes, y)[codes] - y) / np.bincount(codes)[codes] for codes in columns]
    return np.column_stack([rows.x, *means]).astype(float)


def _ridge(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # With a scorer, the stored results are the leave-one-out predictions.
    ridge = RidgeCV(np.logspace(-3, 4, 8), scoring="neg_mean_squared_error", store_cv_results=True)
    centre = y.mean()
    found = ridge.fit(x, y - centre).cv_results_
    return centre + found[:, np.searchsorted(ridge.alphas, ridge.alpha_)]


def _stacked(x: np.ndarray, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """Blend predictions of a standardized `y`: linear ones, a forest's, and maybe a network's."""
    forest = ExtraTreesRegressor(
        40, max_features=0.5, min_samples_leaf=3, bootstrap=True, oob_score=True, random_state=0
    )
    with warnings.catch_warnings(action="ignore"):  # these need not converge
        guesses = [linear, forest.fit(x, y).oob_prediction_]
        if min(np.std(y - guess) for guess in guesses) < _LITTLE_NOISE:
            network = MLPRegressor(
                hidden_layer_sizes=24,
                activation="tanh",
                solver="lbfgs",
                alpha=0.03,
                max_iter=150,
                random_state=0,
            )
            guesses.append(
                cross_val_predict(network, x, y, cv=KFold(4, shuffle=True, random_state=0))
            )
    return optimize.nnls(np.transpose(guesses), y)[0] @ guesses
