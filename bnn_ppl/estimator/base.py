"""What both estimators share: fitting a table, explaining the fit, and handing it over."""

import copy
import time
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from bnn_ppl._checks import fits_in_memory, number_between, one_of, seed_number
from bnn_ppl._tracing import refuse_fork
from bnn_ppl.diagnostics.checks import recall
from bnn_ppl.diagnostics.report import convergence_report
from bnn_ppl.diagnostics.verdict import ConvergenceReport
from bnn_ppl.estimator import explain, tables
from bnn_ppl.estimator.compaction import compacted
from bnn_ppl.estimator.defaults import make_kernel, make_network, wants_steps
from bnn_ppl.estimator.training import labelled, merged, read_training_rows
from bnn_ppl.models.dispatch import make_predictor, make_problem
from bnn_ppl.models.predictor import Draws, Predictor
from bnn_ppl.results.groups import site_values
from bnn_ppl.results.metadata import get_model, stored_data
from bnn_ppl.sampling.plan import make_plan
from bnn_ppl.sampling.run import Run
from bnn_ppl.sampling.sample import warn_of_verdict

_RUN_SETTINGS = (
    "num_warmup num_samples max_samples num_chains thinning log_likelihood progress_bar "
    "max_seconds checkpoint"
).split()
# What the first release did, for its files, which do not have these parameters.
_FIRST_RELEASE = {"relevance": False, "until": "converged"}


class _Prepared:
    """Draws in the form that a predictor takes, and the result that they came from."""

    source: Any = None
    draws: Draws

    def __getstate__(self) -> dict[str, Any]:
        return {}


class BNNEstimator(BaseEstimator, ABC):
    """An `MLP` and `sample` behind scikit-learn's interface."""

    _effects: np.ndarray | None  # kept by a compact copy, which has no rows to compute them from

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Encode the table and sample the posterior. A failed fit leaves an earlier one intact.

        Parameters
        ----------
        X : data frame or array shaped (rows, columns)
            From pandas, Polars or PyArrow: numbers, categories, text and dates, with any gaps.
        y : array
            The labels or targets.
        sample_weight : array, optional
            One a row. A weight of 2 equals a repeated row, and 0 equals none.

        Returns
        -------
        self

        Warns
        -----
        ConvergenceWarning
            If the fit did not reach the verdict that `until` names.
        """
        began, params = time.monotonic(), self.get_params()
        refuse_fork()
        one_of("progress_bar", params["progress_bar"], ("auto", True, False))
        fitted = copy.copy(self)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        table, y, weights, index = read_training_rows(X, y, sample_weight)
        targets = fitted._read_targets(y, len(table))
        encoding = tables.Encoding.fit(
            table, named := tables.has_names(X), weights, wants_steps(params)
        )
        features = encoding.transform(table, named)
        # Each row needs its own log-likelihood, so then equal rows cannot be joined.
        rows = (
            (features, targets, weights)
            if params["log_likelihood"]
            else merged(features, targets, weights)
        )
        outputs, family = fitted._fit_targets(*rows[1:])
        model = make_network(params, encoding.scale_groups, outputs, **family)
        problem = make_problem(model, (rows[0], fitted._encode_targets(rows[1]), rows[2]), {})
        problem.columns = {"x": encoding.feature_names()}
        kernel, pace, until = make_kernel(params, problem)
        settings = {name: params[name] for name in _RUN_SETTINGS}
        plan = make_plan(
            pace, seed=self._seed(), until=until, caller="estimator", began=began, **settings
        )
        novelty = tables.Novelty.fit(encoding, table, weights)
        original = make_problem(model, (features, fitted._encode_targets(targets), weights), {})

        idata, report = Run(kernel, problem, plan).finish(wants_verdict=True)
        names = {"row": index, "output": fitted._output_names()}
        fitted._adopt(labelled(idata, original, encoding, names), model, encoding, novelty)
        self.__dict__.clear()
        self.__dict__.update(vars(fitted))
        warn_of_verdict(idata, report, plan)
        return self

    def predict_draws(self, X: Any) -> np.ndarray:
        """Give each draw's prediction, from which to compute your own summaries.

        Parameters
        ----------
        X : data frame or array
            Rows with the columns and units that `fit` was given.

        Returns
        -------
        ndarray
            Probabilities shaped (draws, rows, classes), or means shaped (draws, rows).
        """
        predictor, draws = self._bind(X)
        size = len(next(iter(draws.values()))) * predictor.num_rows * (self.model_.layers[-1] + 1)
        fits_in_memory("Every draw's predictions", 16 * size, "Pass fewer rows, or use compact().")
        return self._by_draw(predictor, draws)

    def feature_relevance(self, X: Any = None, *, prob: float = 0.9) -> pd.DataFrame:
        """Rank the original columns by their effect on predictions.

        A column's effect is the root mean square change of a draw's prediction when that column
        takes another row's value, over the square root of 2. For one linear term, that is its
        standard deviation. For classes the change is in probability (total variation).

        Parameters
        ----------
        X : data frame or array, optional
            The rows to use. The default is the training rows.
        prob : float
            The mass of the credible intervals.

        Returns
        -------
        pandas.DataFrame
            By column, most relevant first: ``mean``, ``lower`` and ``upper``.
        """
        check_is_fitted(self)
        tail = (1 - number_between("prob", prob, 0, 1)) / 2
        effects = self._effects if X is None else self._column_effects(self._encode(X), None)
        if effects is None:
            features, others, _ = stored_data(self.idata_)
            effects = self._column_effects(features, others.get("sample_weight"))
        return explain.relevance_table(effects, self._encoding, tail)

    def effect(
        self, X: Any, column: Any, *, prob: float = 0.9, num_points: int = 25
    ) -> pd.DataFrame:
        """Give the partial dependence of the prediction on one column, with credible bands.

        That is the mean prediction over `X` when every row's `column` is set to one value. It
        describes the fit, and is no causal effect.

        Parameters
        ----------
        X : data frame or array
            The rows to average over, such as the training rows. At most 256 are used.
        column : str or int
            The column's name or position.
        prob : float
            The mass of the bands.
        num_points : int
            Points along a column of numbers or dates.

        Returns
        -------
        pandas.DataFrame
            By the column's value, in its own units: ``mean``, ``lower`` and ``upper``. A
            classifier adds ``class`` (of two, only the second), and several targets ``target``.
        """
        features, tail = self._encode(X), (1 - number_between("prob", prob, 0, 1)) / 2
        position = self._encoding.column_index(column)
        values, curves = explain.dependence(
            self._few_draws, features, self._encoding, position, num_points
        )
        name = self._encoding.column_labels()[position]
        return explain.effect_table(pd.Index(values, name=name), *self._curves(curves), tail)

    def novelty(self, X: Any) -> np.ndarray:
        """Score how unlike the training rows each row is.

        Parameters
        ----------
        X : data frame or array
            As for `predict_draws`.

        Returns
        -------
        ndarray
            A score of s means that about one training row in ``10 ** s`` is as unusual.
        """
        check_is_fitted(self)
        if self._novelty is None:
            raise ValueError("This fit is from a release that had no novelty score. Fit it again.")
        return self._novelty.score(self._encoding, tables.as_table(X), tables.has_names(X))

    def convergence_report(self) -> ConvergenceReport:
        """Check whether the fit can be trusted.

        Returns
        -------
        ConvergenceReport
            As from `bnn_ppl.convergence_report`.
        """
        check_is_fitted(self)
        return convergence_report(
            self.idata_, model=None if recall(self.idata_)[1] else self.model_
        )

    def compact(self, num_draws: int | None = None) -> Self:
        """Give a copy for scoring, with fewer draws and no training rows.

        It keeps the verdict and the relevance of the columns. Its ``compaction_error_`` is how far
        its predictions are from this estimator's, in the unit of the report's ``prediction_error``.

        Parameters
        ----------
        num_draws : int, optional
            Draws to keep. The default is 256, or as many as fit in 1.6 MB.

        Returns
        -------
        estimator
            Of the same class.
        """
        check_is_fitted(self)
        features, others, _ = stored_data(self.idata_)
        if features is None:
            raise ValueError("This estimator is compact already. Call compact on the full fit.")
        idata, error = compacted(self.idata_, self.model_, self.convergence_report(), num_draws)
        small = copy.copy(self)
        small._adopt(idata, self.model_, self._encoding, self._novelty)
        small._effects = self._column_effects(features, others.get("sample_weight"))
        small.compaction_error_ = error
        return small

    def to_stored(self) -> tuple[dict[str, Any], Any]:
        """Give what `save` stores: values that JSON can hold, and the draws."""
        check_is_fitted(self)
        if not all(isinstance(name, str) for name in self.model_.activation):
            raise ValueError(
                "obj has a callable activation, which cannot be stored without pickle. Fit with "
                "a named activation, or save the draws alone: save(obj.idata_, path)."
            )
        params = self.get_params()
        if not isinstance(params["activation"], str):
            params["activation"] = self.model_.activation
        if isinstance(params["random_state"], np.random.RandomState):
            params["random_state"] = None
        params["checkpoint"] = params["checkpoint"] and str(params["checkpoint"])
        state = {
            "params": {k: list(v) if isinstance(v, range) else v for k, v in params.items()},
            "encoding": self._encoding.to_json(),
            "has_feature_names": hasattr(self, "feature_names_in_"),
            "novelty": self._novelty and self._novelty.to_json(),
        }
        if self._effects is not None:
            state |= {"effects": self._effects.tolist(), "compaction_error": self.compaction_error_}
        return state | self._target_state(), self.idata_

    @classmethod
    def from_stored(cls, state: dict[str, Any], idata: Any) -> Self:
        """Rebuild an estimator from `to_stored`."""
        params = _FIRST_RELEASE | state["params"]
        self = cls(**{k: tuple(v) if type(v) is list else v for k, v in params.items()})
        novelty = state.get("novelty") and tables.Novelty.from_json(state["novelty"])
        self._restore_targets(state)
        encoding = tables.Encoding.from_json(state["encoding"])
        self._adopt(idata, get_model(idata), encoding, novelty, state["has_feature_names"])
        if "effects" in state:
            self._effects = np.array(state["effects"])
            self.compaction_error_ = state["compaction_error"]
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _keep_arguments(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments as they are, which is what scikit-learn expects."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _adopt(
        self, idata: Any, model: Any, encoding: Any, novelty: Any, is_named: bool | None = None
    ) -> None:
        for stale in ("feature_names_in_", "compaction_error_"):
            self.__dict__.pop(stale, None)
        self.idata_, self.model_, self.n_features_in_ = idata, model, encoding.num_columns
        self._encoding, self._novelty, self._effects = encoding, novelty, None
        self._prepared = _Prepared()
        if encoding.names is not None and is_named is not False:
            self.feature_names_in_ = np.array(encoding.names, dtype=object)

    def _seed(self) -> int:
        seed, checkpoint = (self.get_params()[name] for name in ("random_state", "checkpoint"))
        if seed is None and checkpoint is not None:
            return 0  # a new seed would make the checkpoint belong to another run
        if seed is None or isinstance(seed, np.random.RandomState):
            return int(check_random_state(seed).randint(2**31 - 1))
        return seed_number(seed, "random_state")

    def _encode(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._encoding.transform(tables.as_table(X), tables.has_names(X))

    def _bind(self, X: Any) -> tuple[Predictor, Draws]:
        return self._bind_features(self._encode(X))

    def _bind_features(self, features: np.ndarray) -> tuple[Predictor, Draws]:
        predictor = make_predictor(self.model_, features, ())
        # Reading labelled draws takes longer than scoring a row, so it is done once.
        if self._prepared.source is not self.idata_:
            self._prepared.draws = predictor.read(site_values(self.idata_))
            self._prepared.source = self.idata_
        return predictor, self._prepared.draws

    def _few_draws(self, features: np.ndarray) -> np.ndarray:
        predictor, draws = self._bind_features(features)
        return self._by_draw(predictor, explain.thinned(draws))

    def _column_effects(self, features: np.ndarray, weights: Any) -> np.ndarray:
        share = 0.5 if hasattr(self, "classes_") else 1.0  # total variation counts each move once
        return share * explain.column_effects(self._few_draws, features, weights, self._encoding)

    @abstractmethod
    def _read_targets(self, y: Any, rows: int) -> np.ndarray:
        """Check `y`, and give it as numbers."""

    @abstractmethod
    def _fit_targets(self, targets: np.ndarray, weights: Any) -> tuple[int, dict[str, Any]]:
        """Learn from the targets; give the last layer's size and the likelihood's arguments."""

    @abstractmethod
    def _encode_targets(self, targets: np.ndarray) -> np.ndarray:
        """Give the targets as the network sees them."""

    @abstractmethod
    def _output_names(self) -> list[str] | None:
        """Name the last layer's units."""

    @abstractmethod
    def _by_draw(self, predictor: Predictor, draws: Draws) -> np.ndarray:
        """Give each draw's probabilities or means."""

    @abstractmethod
    def _curves(self, curves: np.ndarray) -> tuple[np.ndarray, str | None, Any]:
        """Pick what `effect` shows, with the name and the labels of its last axis."""

    @abstractmethod
    def _target_state(self) -> dict[str, Any]:
        """Give what a file must hold of the targets."""

    @abstractmethod
    def _restore_targets(self, state: dict[str, Any]) -> None:
        """Read `_target_state` back."""
