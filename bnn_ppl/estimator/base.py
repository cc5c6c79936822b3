"""What both estimators share: fitting a table, explaining the fit, and handing it over."""

import copy
import time
from abc import abstractmethod
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from bnn_ppl import tables
from bnn_ppl.data.batch import Array, Batch
from bnn_ppl.diagnostics.checks import recall
from bnn_ppl.diagnostics.misfit import View, warn_of_misfits
from bnn_ppl.diagnostics.report import convergence_report
from bnn_ppl.diagnostics.verdict import ConvergenceReport
from bnn_ppl.estimator.compaction import compacted
from bnn_ppl.estimator.defaults import fit_encoding, make_network, plan_sampling
from bnn_ppl.estimator.explanations import Explanations
from bnn_ppl.estimator.released import FIRST_RELEASE, upgraded
from bnn_ppl.estimator.training import (
    labelled,
    network_problem,
    outlier_notes,
    read_training_rows,
    view_of,
    warn_of_scale,
)
from bnn_ppl.models.dispatch import make_predictor
from bnn_ppl.models.generic.predictor import Draws, Predictor
from bnn_ppl.results.groups import site_values
from bnn_ppl.results.metadata import get_model, stored_data
from bnn_ppl.runtime.checks import fits_in_memory, one_of, seed_number
from bnn_ppl.runtime.tracing import refuse_fork
from bnn_ppl.sampling.run import run_chains
from bnn_ppl.sampling.sample import with_model_check


class _Prepared:
    """Draws in the form that a predictor takes, and the result that they came from."""

    source: Any = None
    draws: Draws

    def __getstate__(self) -> dict[str, Any]:
        return {}


class BNNEstimator(Explanations, BaseEstimator):
    """An `MLP` and `sample` behind scikit-learn's interface."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Encode the table and sample the posterior. A failed fit leaves an earlier one intact.

        Parameters
        ----------
        X : data frame or array shaped (rows, columns)
            From pandas, Polars or PyArrow: numbers, categories, text and dates, with any gaps.
        y : array
            The labels or targets.
        sample_weight : array, optional
            One a row. A weight of 2 equals a repeated row, and 0 equals none. So weights that
            are only relative should have a mean of 1.

        Returns
        -------
        self

        Warns
        -----
        ConvergenceWarning
            If the fit did not reach the verdict that `until` names.
        MisfitWarning
            If the model does not describe the training data.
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
        warn_of_scale(weights)
        targets, extras = fitted._read_targets(y, len(table))
        encoding = fit_encoding(params, table, named := tables.has_names(X), weights)
        values = encoding.read(table, named)
        inputs = encoding.encode(values, len(table))
        given = Batch(inputs.numbers, targets, weights, inputs.extras | extras)

        labels, is_outlier = (
            np.arange(len(table)) if index is None else index,
            fitted._outliers(given),
        )
        left_out = outlier_notes(targets[is_outlier], labels[is_outlier])
        given, labels = given.take(~is_outlier), labels[~is_outlier]
        view = view_of(encoding, {k: v[~is_outlier] for k, v in values.items()}, labels)
        # Each row needs its own log-likelihood, so then equal rows cannot be joined.
        rows = given if params["log_likelihood"] else given.joined()
        arguments = {"outputs": targets[0].size} | fitted._fit_targets(rows)
        fitted.model_ = model = make_network(
            params, encoding.scale_groups, levels=encoding.level_counts, **arguments
        )
        original, problem = (network_problem(model, fitted._on_scale(r)) for r in (given, rows))
        problem.columns = {"x": encoding.feature_names()}
        kernel, plan = plan_sampling(params, problem, self._seed(), began)
        novelty = tables.Novelty.fit(encoding, table, weights)

        fit = run_chains(kernel, problem, plan, wants_verdict=True)
        fit = with_model_check(fit, original, fitted._view(view, given), left_out)
        names = {"row": labels, "output": fitted._output_names()}
        idata = labelled(fit.idata, original, encoding, names, fitted._log_slopes(given))
        fitted._adopt(idata, model, encoding, novelty)
        self.__dict__.clear()
        self.__dict__.update(vars(fitted))
        fit.warn()
        warn_of_misfits(fit.report)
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
        if (rows := self._training_rows()) is None:
            raise ValueError("This estimator is compact already. Call compact on the full fit.")
        idata, error = compacted(self.idata_, self.model_, self.convergence_report(), num_draws)
        small = copy.copy(self)
        small._adopt(idata, self.model_, self._encoding, self._novelty)
        small._effects = self._column_effects(rows)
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
            "params": {
                k: list(v) if isinstance(v, range | set | pd.Index | pd.Series) else v
                for k, v in params.items()
            },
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
        params = FIRST_RELEASE | state["params"]
        self = cls(**{k: tuple(v) if type(v) is list else v for k, v in params.items()})
        novelty = state.get("novelty") and tables.Novelty.from_json(state["novelty"])
        encoding = tables.Encoding.from_json(state["encoding"])
        self._adopt(idata, get_model(idata), encoding, novelty, state["has_feature_names"])
        self._restore_targets(state)
        if "effects" in state:
            self._effects = np.array(state["effects"])
            self.compaction_error_ = state["compaction_error"]
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded(type(self), state))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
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

    def _training_rows(self) -> Batch | None:
        x, others, observed = stored_data(self.idata_)
        weight = others.pop("sample_weight", None)
        return None if x is None else Batch(x.T, observed["y"], weight, others)

    def _rows_to_score(self, X: Any, y: Any, sample_weight: Any) -> tuple[Batch, Any]:
        """Read rows as `fit` does. Give them encoded and weighted, and `y` without empty rows."""
        check_is_fitted(self)
        table, y, weights, _ = read_training_rows(X, y, sample_weight)
        return self._encoding.batch(table, tables.has_names(X)).with_target(None, weights), y

    def _bind(self, X: Any) -> tuple[Predictor, Draws]:
        return self._bind_rows(self._encode(X))

    def _bind_rows(self, rows: Batch) -> tuple[Predictor, Draws]:
        predictor = make_predictor(self.model_, rows.x, (), kwargs=rows.extras)
        # Reading labelled draws takes longer than scoring a row, so it is done once.
        if self._prepared.source is not self.idata_:
            self._prepared.draws = predictor.read(site_values(self.idata_))
            self._prepared.source = self.idata_
        return predictor, self._prepared.draws

    @abstractmethod
    def _read_targets(self, y: Any, rows: int) -> tuple[np.ndarray, dict[str, Array]]:
        """Check `y`, and give it as numbers, with any extras that it holds."""

    @abstractmethod
    def _fit_targets(self, rows: Batch) -> dict[str, Any]:
        """Learn from the targets, and give the network's arguments that follow from them."""

    @abstractmethod
    def _view(self, view: View, rows: Batch) -> View:
        """Add the targets to what the model check knows of the training rows."""

    def _outliers(self, rows: Batch) -> np.ndarray:
        """Mark the rows to leave out of the fit."""
        return np.zeros(rows.num_rows, bool)

    def _on_scale(self, rows: Batch) -> Batch:
        """Give the rows with their targets as the network sees them."""
        return rows

    def _log_slopes(self, rows: Batch) -> np.ndarray:
        """Give what to add to each row's log density on the network's scale."""
        return np.zeros(rows.num_rows)

    @abstractmethod
    def _output_names(self) -> list[str] | None:
        """Name the last layer's units."""

    @abstractmethod
    def _target_state(self) -> dict[str, Any]:
        """Give what a file must hold of the targets."""

    @abstractmethod
    def _restore_targets(self, state: dict[str, Any]) -> None:
        """Read `_target_state` back."""
