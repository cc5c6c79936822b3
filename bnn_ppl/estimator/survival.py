"""`BNNSurvival`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bnn_ppl.data.batch import Array, Batch
from bnn_ppl.estimator.concordance import concordance
from bnn_ppl.estimator.likelihoods import prepared
from bnn_ppl.estimator.numeric import NumericEstimator
from bnn_ppl.models.families.survival import Survival
from bnn_ppl.models.generic import outcomes
from bnn_ppl.models.mlp.layers import Activation
from bnn_ppl.runtime.checks import number_between, one_of
from bnn_ppl.tables.outcomes import in_days, read_outcomes
from bnn_ppl.tables.warn import warn

_TIMES_AT_ONCE = 16


class BNNSurvival(NumericEstimator):
    """A Bayesian neural network for right-censored times, on raw tables.

    ``y`` is a data frame with the columns ``time`` and ``event``, two columns in that order, or
    scikit-survival's structured array. Durations count in days. `predict` gives the mean survival
    time up to ``horizon_``, and the relevance and the effects are those on that mean.

    Parameters
    ----------
    hidden_layer_sizes, activation, prior_variance, fan_in, hierarchical, relevance
        As for `BNNRegressor`.
    proportional_hazards : bool or "auto"
        Keep each row's hazard a fixed multiple of the baseline, as Cox's model does. "auto" does
        only if there is no hidden layer.
    categorical_features, num_bins, pool, sampler, until, max_seconds, progress_bar, random_state
        As for `BNNClassifier`.
    num_warmup, num_samples, max_samples, num_chains, thinning, log_likelihood, checkpoint
        As for `sample`.

    Attributes
    ----------
    horizon_ : float
        The time of the last event in training.
    members_, member_weights_, model_, idata_, n_features_in_, feature_names_in_
        As for `BNNRegressor`.

    Examples
    --------
    >>> lifetimes.predict(x[:2]).shape
    (2,)
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] | str = "auto",
        *,
        proportional_hazards: bool | str = "auto",
        categorical_features: Any = None,
        activation: Activation | Sequence[Activation] = "auto",
        prior_variance: float | Sequence[float] = 1.0,
        fan_in: bool = True,
        hierarchical: bool = True,
        relevance: bool | str = "auto",
        num_bins: int | str = "auto",
        pool: bool = True,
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

    @property
    def horizon_(self) -> float:
        """The time of the last event in training, up to which `predict` averages."""
        last = dict(self.model_.likelihood_options)["knots"][-1]
        return float(f"{self._units.decode(np.array(last)):.7g}")  # it was kept in float32

    def predict_survival(
        self, X: Any, times: Any, *, prob: float | None = None, average: bool = False
    ) -> Any:
        """Give the probability that each row lasts beyond each time.

        Parameters
        ----------
        X : data frame or array
            Rows with the columns and units that `fit` was given.
        times : float or sequence of float
            In the unit of `y`. Past ``horizon_`` the last hazard goes on, with a warning.
        prob : float, optional
            Also give equal-tailed credible bands of this mass.
        average : bool
            Give one curve, the mean over the rows, which is what Kaplan-Meier's estimates.

        Returns
        -------
        ndarray, or three of them
            Shaped (rows, times), or (1, times) for the average. With `prob`: the curves, and the
            lower and upper ends of their bands.

        Examples
        --------
        >>> lifetimes.predict_survival(x[:2], [3, 4, 5]).shape
        (2, 3)
        """
        tails = [] if prob is None else [(1 - number_between("prob", prob, 0, 1)) / 2]
        predictor, draws = self._bind(X)
        times = self._units.encode(self._read_times(times))

        def summary(curves: np.ndarray) -> np.ndarray:
            ends = np.quantile(curves, [*tails, *(1 - tail for tail in tails)], axis=0)
            return np.array([curves.mean(axis=0), *ends])

        blocks = []
        for law in predictor.blocks(outcomes.law, draws):
            (starts, spans), hazards = (
                law.parts[0].kind.spans(),
                np.stack(law.parts[0].arguments, -1),
            )
            at_risk = np.clip(times[:, None] - starts, 0, spans)
            chunks = np.split(at_risk, range(_TIMES_AT_ONCE, len(times), _TIMES_AT_ONCE))
            curves = (np.exp(-hazards @ chunk.T) for chunk in chunks)
            reduced = (
                one.sum(axis=1, keepdims=True) if average else summary(one) for one in curves
            )
            blocks.append(np.concatenate(list(reduced), axis=-1))
        found = (
            summary(np.sum(blocks, axis=0) / predictor.num_rows) if average else np.hstack(blocks)
        )
        return tuple(found) if tails else found[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give Harrell's concordance of the predicted mean times: 0.5 is chance, and 1 is perfect.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float

        Examples
        --------
        >>> lifetimes.score(x, outcomes) > 0.5
        True
        """
        rows, y = self._rows_to_score(X, y, sample_weight)
        weights = np.ones(rows.num_rows) if rows.weight is None else rows.weight
        return concordance(*read_outcomes(y, rows.num_rows), self._mean_and_std(rows)[0], weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _read_times(self, times: Any) -> np.ndarray:
        given = np.ravel(in_days(times))
        if given.dtype.kind not in "iuf" or not (
            given.size and (np.isfinite(given) & (given >= 0)).all()
        ):
            raise ValueError(
                f"times must be one or more numbers from 0, in the unit of y; got {times!r}."
            )
        if given.max() > self.horizon_ * (1 + 1e-6):
            warn(
                f"times reach {given.max():g}, past the last event in training at "
                f"{self.horizon_:g}. From there on the curves assume that the last hazard goes on."
            )
        return given.astype(float)

    def _read_targets(self, y: Any, rows: int) -> tuple[np.ndarray, dict[str, Array]]:
        self._is_column, self._target_names = False, None
        return self._read_new_targets(y, rows)

    def _read_new_targets(self, y: Any, rows: int) -> tuple[np.ndarray, dict[str, Array]]:
        times, events = read_outcomes(y, rows)
        return times, {"event": events}

    def _fit_targets(self, rows: Batch) -> dict[str, Any]:
        params, rows = self.get_params(), rows.weighted()
        one_of(
            "proportional_hazards",
            is_fixed := params["proportional_hazards"],
            ("auto", True, False),
        )
        if is_fixed == "auto":
            is_fixed = not np.size(params["hidden_layer_sizes"])
        Survival().check_fit(rows)
        return self._adopt_likelihood(prepared("survival", rows, may_bend=[False]), not is_fixed)
