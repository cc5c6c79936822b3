"""`BNNRegressor`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from bnn_ppl import tables
from bnn_ppl.data.batch import Batch
from bnn_ppl.data.frames import column_names, match_columns, row_index
from bnn_ppl.estimator.base import BNNEstimator
from bnn_ppl.estimator.units import Units
from bnn_ppl.models.families import FAMILIES
from bnn_ppl.models.families.scale import TargetScale
from bnn_ppl.models.generic.predictor import Draws, Predictor
from bnn_ppl.models.mlp.layers import Activation
from bnn_ppl.prediction import mixtures, summaries
from bnn_ppl.runtime.checks import number_between, one_of


class BNNRegressor(RegressorMixin, BNNEstimator):
    """A Bayesian neural network regressor for raw tables, which answers in the target's units.

    Parameters
    ----------
    hidden_layer_sizes, activation, prior_variance, fan_in, hierarchical, relevance
        As for `BNNClassifier`, but the activation "auto" is "tanh".
    likelihood : {"student_t", "normal", "poisson", "negative_binomial"}
        The noise. A real target is standardized first, and its tail is drawn in if it is skewed.
    heteroscedastic : bool or "auto"
        Let the spread depend on the inputs. "auto" does for real targets.
    sampler, until, max_seconds, progress_bar, random_state
        As for `BNNClassifier`.
    num_warmup, num_samples, max_samples, num_chains, thinning, log_likelihood, checkpoint
        As for `sample`.

    Attributes
    ----------
    model_, idata_, n_features_in_, feature_names_in_
        As for `BNNClassifier`. The draws and the targets in ``idata_`` are on the network's scale.
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] | str = "auto",
        *,
        likelihood: str = "student_t",
        heteroscedastic: bool | str = "auto",
        activation: Activation | Sequence[Activation] = "auto",
        prior_variance: float | Sequence[float] = 1.0,
        fan_in: bool = True,
        hierarchical: bool = True,
        relevance: bool | str = "auto",
        sampler: str = "auto",
        until: str = "auto",
        max_seconds: float | None = None,
        num_warmup: int | None = None,
        num_samples: int | None = None,
        max_samples: int | None = None,
        num_chains: int | None = None,
        thinning: int = 1,
        log_likelihood: bool = False,
        checkpoint: Any = None,
        progress_bar: bool | str = "auto",
        random_state: Any = None,
    ) -> None:
        self._keep_arguments(locals())

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Give the predictive mean.

        Parameters
        ----------
        X : data frame or array
            Rows with the columns and units that `fit` was given.
        return_std : bool
            Also give the standard deviation of a new observation.

        Returns
        -------
        ndarray, or a pair of them
            Shaped (rows,), or (rows, targets).
        """
        parts = [
            (means.mean(axis=0), np.sqrt(variances.mean(axis=0) + means.var(axis=0)))
            for means, variances in self._units.moments(*self._bind(X))
        ]
        mean, std = (self._shaped(np.concatenate(part)) for part in zip(*parts, strict=True))
        return (mean, std) if return_std else mean

    def predict_quantiles(self, X: Any, quantiles: Any) -> np.ndarray:
        """Give quantiles of a new observation.

        Parameters
        ----------
        X : data frame or array
            As for `predict`.
        quantiles : float or sequence of float
            Levels between 0 and 1.

        Returns
        -------
        ndarray
            Shaped as from `predict`, with a last axis for the levels if they are a sequence.
        """
        levels = [number_between("quantiles", level, 0, 1) for level in np.ravel(quantiles)]
        if not levels:
            raise ValueError("quantiles is empty. Pass levels between 0 and 1, such as [0.1, 0.9].")
        found = np.moveaxis(mixtures.quantiles(*self._bind(X), levels), -1, 0)
        decoded = [self._shaped(self._units.decode(values)) for values in found]
        return np.stack(decoded, axis=-1) if np.ndim(quantiles) else decoded[0]

    def predict_interval(self, X: Any, prob: float = 0.9) -> np.ndarray:
        """Give the equal-tailed interval of a new observation.

        Parameters
        ----------
        X : data frame or array
            As for `predict`.
        prob : float
            Its mass.

        Returns
        -------
        ndarray
            Shaped (rows, 2), or (rows, targets, 2).
        """
        tail = (1 - number_between("prob", prob, 0, 1)) / 2
        return self.predict_quantiles(X, [tail, 1 - tail])

    def log_predictive_density(self, X: Any, y: Any) -> np.ndarray:
        """Give each row's log predictive density, in the target's units.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        ndarray
            One value a row.
        """
        predictor, draws = self._bind(X)
        tables.warn_if_misaligned(X, y)
        targets = tables.read_targets(match_columns(y, self._target_names, "y"), predictor.num_rows)
        targets = targets[:, 0] if targets.shape[1:] == (1,) else targets
        if targets.shape[1:] != predictor.outcome.shape:
            raise ValueError(f"y is shaped {targets.shape}. Pass the targets that fit was given.")
        density = summaries.mean_log_density(predictor, draws, self._units.encode(targets))
        slopes = self._units.log_slope(targets)
        return density + slopes.reshape(len(targets), -1).sum(axis=1)

    def predictive_uncertainty(self, X: Any, *, prob: float = 0.9) -> Any:
        """Give each row's intervals, and the parts of its variance.

        Parameters
        ----------
        X : data frame or array
            As for `predict`.
        prob : float
            The mass of the intervals.

        Returns
        -------
        xarray.Dataset
            As from `bnn_ppl.predictive_uncertainty`, in the target's units and labelled by a
            frame's index.
        """
        tail, (predictor, draws) = (1 - number_between("prob", prob, 0, 1)) / 2, self._bind(X)
        interval = np.moveaxis(mixtures.quantiles(predictor, draws, [tail, 1 - tail]), -1, 0)
        lower, upper = (self._units.decode(values) for values in interval)
        spread = summaries.moment_summary(self._units.moments(predictor, draws), tail)
        summary = {"mean": spread["mean"], "lower": lower, "upper": upper} | spread
        return summaries.labelled(summary, prob, row_index(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @property
    def _units(self) -> Units:
        return Units(self._scales)

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        return values[:, None] if self._is_column else values

    def _read_targets(self, y: Any, rows: int) -> np.ndarray:
        targets = tables.read_targets(y, rows)
        self._is_column, self._target_names = targets.shape[1:] == (1,), column_names(y)
        targets = targets[:, 0] if self._is_column else targets
        likelihood = self.get_params()["likelihood"]
        one_of("likelihood", likelihood, [name for name in FAMILIES if name])
        if rows == 1:
            raise ValueError("X has 1 sample. Pass rows with at least two different targets.")
        family = FAMILIES[likelihood](targets[0].size)
        if not family.wants_standardized:
            family.check(targets, rows)
        return targets

    def _fit_targets(self, rows: Batch) -> dict[str, Any]:
        likelihood, varies = (self.get_params()[name] for name in ("likelihood", "heteroscedastic"))
        one_of("heteroscedastic", varies, ("auto", True, False))
        family, rows = FAMILIES[likelihood](rows.target[0].size), rows.counted()
        family.check_fit(rows.take(np.r_[: rows.num_rows, 0]))  # joining may have left one row
        weights = np.ones(rows.num_rows) if rows.weight is None else rows.weight
        scales = [
            family.fit_scale(y, weights, True) for y in rows.target.reshape(len(weights), -1).T
        ]
        self._scales = [scale for scale in scales if scale]
        varies = family.wants_standardized if varies == "auto" else varies
        return {"outputs": family.num_targets, "likelihood": likelihood, "heteroscedastic": varies}

    def _on_scale(self, rows: Batch) -> Batch:
        return rows.with_target(self._units.encode(rows.target), rows.weight)

    def _output_names(self) -> None:
        return None

    def _by_draw(self, predictor: Predictor, draws: Draws) -> np.ndarray:
        return np.concatenate([means for means, _ in self._units.moments(predictor, draws)], axis=1)

    def _curves(self, curves: np.ndarray) -> tuple[np.ndarray, str | None, Any]:
        name = "target" if curves.ndim == 3 else None
        return curves, name, self._target_names or range(curves.shape[-1])

    def _target_state(self) -> dict[str, Any]:
        scales = [asdict(scale) for scale in self._scales]
        return {
            "targets": {"scales": scales, "names": self._target_names, "column": self._is_column}
        }

    def _restore_targets(self, state: dict[str, Any]) -> None:
        self._scales = [TargetScale(**scale) for scale in state["targets"]["scales"]]
        self._target_names, self._is_column = state["targets"]["names"], state["targets"]["column"]
