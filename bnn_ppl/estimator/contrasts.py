"""The mean change of a prediction between two values of a column, and whether data support it."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import threadpool_limits

from bnn_ppl import tables
from bnn_ppl.data.batch import Batch
from bnn_ppl.data.spacing import evenly_spaced
from bnn_ppl.tables.quantities import Quantity
from bnn_ppl.tables.warn import warn

# A value is plausible for a row that makes it at least this share as likely as it is overall.
_PLAUSIBLE = 0.1
# A number is near a value within this many of the column's standard deviations.
_NEAR = 0.25
_MOST_ROWS, _FEWEST_ROWS = 5000, 5
_POOR_OVERLAP = 0.8
COLUMNS = ("mean", "lower", "upper", "mcse", "overlap")


def read_values(encoding: tables.Encoding, column: int, a: Any, b: Any) -> Batch:
    """Encode `a` and `b` as donors of one column."""
    coder, label = encoding.coder_of(column), encoding.column_labels()[column]
    values = []
    for name, value in (("a", a), ("b", b)):
        if np.ndim(value):
            raise ValueError(f"{name} must be one value of the column {label!r}, got {value!r}.")
        if not isinstance(coder, Quantity) and not coder.knows(value):
            raise ValueError(
                f"{name} is {value!r}, which the column {label!r} never was in training, so the "
                f"fit knows nothing of it. Pass one of its levels, such as {coder.levels[:10]}."
            )
        values.append(coder.read(pd.Series([value]), f"{name}, for the column {label!r},"))
    return encoding.donors(column, np.concatenate(values))


def read_groups(
    by: Any, X: Any, encoding: tables.Encoding, rows: int
) -> tuple[np.ndarray, pd.Index]:
    """Give each row's group, and the groups in order. A missing value is a group too."""
    if by is None:
        return np.zeros(rows, int), pd.RangeIndex(1)
    names = by if isinstance(by, list | tuple) and len(by) != rows else [by]
    keys = [_key(name, X, encoding, rows) for name in names]
    grouped = pd.Series(0, range(rows)).groupby(keys, dropna=False, observed=True)
    return grouped.ngroup().to_numpy(), grouped.size().index


def _key(by: Any, X: Any, encoding: tables.Encoding, rows: int) -> pd.Series:
    if np.ndim(by):
        if np.shape(by) != (rows,):
            raise ValueError(
                f"by is shaped {np.shape(by)}, and X has {rows} rows. Pass a column's name, or one "
                "label for each row."
            )
        tables.warn_if_misaligned(X, by)
        return pd.Series(by).reset_index(drop=True)
    if X is None:
        raise ValueError("by names a column, and X is None. Pass the rows, or one label for each.")
    table = tables.as_table(X)
    if not (tables.has_names(X) and by in table.columns):
        position = encoding.column_index(by, "by")
        label = encoding.column_labels()[position]
        by = label if label in table.columns else table.columns[position]
    return table[by].reset_index(drop=True)


def shares_by_group(groups: np.ndarray, weights: Any) -> sparse.csc_array:
    """Give each row's share of its group's weight, shaped (groups, rows)."""
    weights = np.ones(len(groups)) if weights is None else np.asarray(weights, float)
    totals = np.bincount(groups, weights)
    if not totals.all():
        raise ValueError("by has a group whose rows all had a weight of 0. Leave those rows out.")
    return sparse.csc_array((weights / totals[groups], (groups, np.arange(len(groups)))))


def warn_of_poor_overlap(overlap: np.ndarray, label: str, a: Any, b: Any) -> None:
    """Warn if any group has many rows for which one of the values is an extrapolation."""
    if overlap.min() < _POOR_OVERLAP:
        warn(
            f"The overlap is poor: only {overlap.min():.0%} of the rows"
            f"{' of one group' * (len(overlap) > 1)} could plausibly have had both {a!r} and {b!r} "
            f"in the column {label!r}. For the others the contrast rests on the prior: pass only "
            "rows like those that had both values."
        )


def has_overlap(
    encoding: tables.Encoding, column: int, donors: Batch, seen: Batch, rows: Batch
) -> np.ndarray:
    """Mark the `rows` that could plausibly have had both values, to judge by the rows `seen`.

    That takes a propensity score for each value: its probability, given the other columns.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier

    seen = seen.counted()
    seen = seen.take(evenly_spaced(seen.num_rows, _MOST_ROWS))
    own, wanted = (encoding.column_rows(one, column) for one in (seen, donors))
    coder = encoding.coders[column]
    is_continuous = isinstance(coder, Quantity) and not coder.scaling.discrete
    reach = _NEAR * own.std(axis=1, keepdims=True) * is_continuous + 1e-4
    others, plausible = np.not_equal(encoding.groups, column), np.ones(rows.num_rows, bool)
    for value in wanted.T:
        is_near = (np.abs(own - value[:, None]) <= reach).all(axis=0)
        if is_near.sum() < _FEWEST_ROWS:
            return np.zeros(rows.num_rows, bool)
        if (~is_near).sum() < _FEWEST_ROWS or not others.any():
            continue
        model = HistGradientBoostingClassifier(
            max_depth=3, early_stopping=True, validation_fraction=0.2, random_state=0
        )
        with threadpool_limits(1):  # on so few rows, more threads only wait for each other
            model.fit(seen.numbers[others].T, is_near, sample_weight=seen.weight)
            chances = model.predict_proba(rows.numbers[others].T)[:, 1]
        plausible &= chances >= _PLAUSIBLE * np.average(is_near, weights=seen.weight)
    return plausible
