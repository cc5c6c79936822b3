"""From a user's table and labels to the arrays that an MLP takes."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import check_array, column_or_1d

from bnn_ppl.estimator.columns import as_levels, as_numbers, is_categorical


@dataclass
class Encoding:
    """What the training rows taught about each column, as plain values that JSON can hold."""

    names: list[str] | None  # None if the training rows were not a data frame
    categories: list[list[str] | None]  # None for a numeric column
    # The rest have one entry per numeric column.
    mean: list[float]
    scale: list[float]
    low: list[float]
    high: list[float]

    @classmethod
    def fit(cls, table: pd.DataFrame, named: bool) -> "Encoding":
        """Learn the kinds, categories and scales of the columns."""
        categories = [
            sorted(set(as_levels(column))) if is_categorical(column) else None
            for _, column in table.items()
        ]
        names = [str(name) for name in table.columns] if named else None
        values = _numeric_part(table, categories)
        if not values.size:
            return cls(names, categories, [], [], [], [])
        scaler = StandardScaler().fit(values)
        summaries = (scaler.mean_, scaler.scale_, values.min(axis=0), values.max(axis=0))
        return cls(names, categories, *(summary.tolist() for summary in summaries))

    def require_columns(self, table: pd.DataFrame) -> None:
        """Refuse a data frame whose columns are not those of training, in their order."""
        given = [str(name) for name in table.columns]
        if self.names is None or given == self.names:
            return
        # The opening lines are scikit-learn's own, which its users and its checks look for.
        lines = ["The feature names should match those that were passed during fit."]
        for heading, names in (
            ("Feature names unseen at fit time:", set(given) - set(self.names)),
            ("Feature names seen at fit time, yet now missing:", set(self.names) - set(given)),
        ):
            lines += [heading, *(f"- {name}" for name in sorted(names))] if names else []
        if len(lines) == 1:
            lines.append("Feature names must be in the same order as they were in fit.")
        raise ValueError("\n".join([*lines, f"Pass exactly these columns: {self.names}"]))

    def transform(self, table: pd.DataFrame) -> np.ndarray:
        """Standardize the numeric columns, and append the one-hot categorical ones."""
        values = _numeric_part(table, self.categories)
        if values.size:
            self._warn_if_far(table, values)
            scaler = StandardScaler()
            scaler.mean_, scaler.scale_ = np.array(self.mean), np.array(self.scale)
            # No row informed the weights of a constant column, so it must have no say.
            values = scaler.transform(values) * np.less(self.low, self.high)
        parts = [values]
        for (_, column), known in zip(table.items(), self.categories, strict=True):
            if known is not None:
                encoder = OneHotEncoder(categories=[known], sparse_output=False)
                parts.append(encoder.fit_transform(as_levels(column, known)[:, None]))
        return np.hstack(parts)

    def feature_names(self) -> list[str]:
        """Name the columns that `transform` returns."""
        names = self.names or [f"x{k}" for k in range(len(self.categories))]
        columns = list(zip(names, self.categories, strict=True))
        numeric = [name for name, known in columns if known is None]
        return numeric + [f"{name}={level}" for name, known in columns for level in known or ()]

    def _warn_if_far(self, table: pd.DataFrame, values: np.ndarray) -> None:
        low, high = np.array(self.low), np.array(self.high)
        far = (high > low) & ((values < 2 * low - high) | (values > 2 * high - low))
        if far.any():
            row, k = np.argwhere(far)[0]
            name = table.columns[[known is None for known in self.categories]][k]
            warnings.warn(
                f"X column {name!r} is {values[row, k]:g} at row {row}, far outside its training "
                f"range of {low[k]:g} to {high[k]:g}; {far.any(axis=1).sum()} rows have such a "
                "value. Their predictions are extrapolations: check that X has the units that "
                "fit was given.",
                stacklevel=5,
            )


def as_table(X: Any) -> pd.DataFrame:
    """Give any two-dimensional input as a data frame, with each value's type kept."""
    if not isinstance(X, pd.DataFrame) and hasattr(X, "columns") and hasattr(X, "to_numpy"):
        X = pd.DataFrame({name: np.asarray(X[name]) for name in X.columns})  # such as Polars
    if isinstance(X, pd.DataFrame):
        check_array(np.empty(X.shape, bool), input_name="X")  # refuses no rows or no columns
        if repeated := [name for name, count in Counter(X.columns).items() if count > 1]:
            raise ValueError(f"X has several columns named {repeated[0]!r}. Rename or drop them.")
        return X
    if np.ma.is_masked(X):
        X = np.where(X.mask, None, X.data)
    if isinstance(X, list | tuple) and not any(map(sparse.issparse, X)):
        X = np.array(X, dtype=object)
    return pd.DataFrame(check_array(X, dtype=None, ensure_all_finite=False, input_name="X"))


def encode_labels(y: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the sorted classes, and each row's index among them."""
    if y is None:
        raise ValueError("BNNClassifier requires y to be passed, but the target y is None.")
    if isinstance(y, list | tuple) and len({type(label) for label in y}) > 1:
        y = np.array(y, dtype=object)  # NumPy would turn a NaN among names into the name "nan"
    labels = np.asarray(y, dtype=object if isinstance(y, pd.Series) else None)
    labels = pd.Series(column_or_1d(labels, warn=True)).infer_objects()
    if len(labels) != rows:
        raise ValueError(f"X has {rows} rows but y has {len(labels)}. Pass one label for each row.")
    if labels.isna().any():
        row = int(np.argmax(labels.isna()))
        raise ValueError(f"y has a missing label (NaN) at row {row}. Drop such rows.")
    if labels.dtype.kind == "f" and (labels % 1 != 0).any():
        raise ValueError(
            "Unknown label type: continuous. y has fractional or infinite values, and a classifier "
            "needs classes. Bin them, or, if they do name classes, pass y.astype(str)."
        )
    codes, classes = pd.factorize(labels, sort=True)
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}. Pass rows of at least two classes."
        )
    return np.asarray(classes), codes


def warn_if_misaligned(X: Any, y: Any) -> None:
    """Warn when pandas would pair the rows and labels differently than their positions do."""
    if not (isinstance(X, pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame)):
        return
    if not X.index.equals(y.index) and set(X.index) == set(y.index):
        warnings.warn(
            "X and y have the same index in a different order, and are paired by position. To pair "
            "them by index pass y.loc[X.index]; if they are in step, pass y.to_numpy().",
            stacklevel=3,
        )


def _numeric_part(table: pd.DataFrame, categories: list[list[str] | None]) -> np.ndarray:
    pairs = zip(table.items(), categories, strict=True)
    columns = [as_numbers(column) for (_, column), known in pairs if known is None]
    return np.reshape(columns, (len(columns), len(table))).T
