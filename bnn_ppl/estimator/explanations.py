"""The methods by which an estimator explains its fit."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bnn_ppl import tables
from bnn_ppl.data.batch import Batch
from bnn_ppl.estimator import explain
from bnn_ppl.models.generic.predictor import Draws, Predictor
from bnn_ppl.runtime.checks import number_between


class Explanations(ABC):
    """Relevance, effects and novelty, for an estimator that can predict encoded rows."""

    _encoding: tables.Encoding
    _novelty: tables.Novelty | None
    _effects: np.ndarray | None  # kept by a compact copy, which has no rows to compute them from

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
        effects = self._effects if X is None else self._column_effects(self._encode(X))
        if effects is None:
            effects = self._column_effects(self._training_rows())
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

    def _encode(self, X: Any) -> Batch:
        check_is_fitted(self)
        return self._encoding.batch(tables.as_table(X), tables.has_names(X))

    def _few_draws(self, rows: Batch) -> np.ndarray:
        predictor, draws = self._bind_rows(Batch(rows.numbers, extras=rows.extras))
        return self._by_draw(predictor, explain.thinned(draws))

    def _column_effects(self, rows: Any) -> np.ndarray:
        share = 0.5 if hasattr(self, "classes_") else 1.0  # total variation counts each move once
        return share * explain.column_effects(self._few_draws, rows, self._encoding)

    @abstractmethod
    def _training_rows(self) -> Batch | None:
        """Give the encoded training rows; None for a compact copy."""

    @abstractmethod
    def _bind_rows(self, rows: Batch) -> tuple[Predictor, Draws]:
        """Give the predictor of encoded rows, and the draws that it takes."""

    @abstractmethod
    def _by_draw(self, predictor: Predictor, draws: Draws) -> np.ndarray:
        """Give each draw's probabilities or means."""

    @abstractmethod
    def _curves(self, curves: np.ndarray) -> tuple[np.ndarray, str | None, Any]:
        """Pick what `effect` shows, with the name and the labels of its last axis."""
