"""Checks of the features, targets and weights that an MLP is given."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from bnn_ppl.data.frames import column_names


def check_features(x: Any, width: int) -> Any:
    """Return `x` as floats shaped (rows, width). Only the shape of a traced array is checked."""
    values = _numbers("x", x, "Encode its columns as numbers, or use an estimator, which does.")
    if values.ndim > 0 and len(values) == 0:
        raise ValueError("x has no rows. Pass at least one.")
    if values.ndim != 2:
        raise ValueError(
            f"x must be shaped (rows, {width}), got {values.shape}. "
            "Use x.reshape(1, -1) for one row, or x.reshape(-1, 1) for one feature."
        )
    if values.shape[1] != width:
        raise ValueError(
            f"x has {values.shape[1]} columns, but the network takes {width}. "
            f"Pass those {width} columns, or start layers with {values.shape[1]}."
        )
    with np.errstate(over="ignore"):
        floats = values.astype(jnp.result_type(float), copy=False)
    if isinstance(floats, np.ndarray) and not np.isfinite(floats).all():
        row, column = np.argwhere(~np.isfinite(floats))[0]
        name = f" ({names[column]!r})" if (names := column_names(x)) else ""
        raise ValueError(
            f"x has {values[row, column]} at row {row}, column {column}{name}. Features must be "
            f"finite in {floats.dtype} (no NaN or infinity): drop, impute or rescale such values."
        )
    return floats


def check_labels(y: Any, rows: int, classes: int) -> Any:
    """Return `y` as one integer in 0..classes-1 per row."""
    encode = "Encode them with np.unique(y, return_inverse=True)[1], or use BNNClassifier."
    labels = _numbers("y", y, encode)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(
            f"y must hold one label per row, got shape {labels.shape}. "
            "For one-hot labels use y.argmax(axis=1)."
        )
    if len(labels) != rows:
        raise ValueError(
            f"x has {rows} rows but y has {len(labels)} labels. Pass one label for each row."
        )
    if not isinstance(labels, np.ndarray):
        return labels.astype(int) if labels.dtype == bool else labels
    labels = labels.astype(float)
    broken = np.flatnonzero(~np.isfinite(labels) | (labels != np.round(labels)))
    if broken.size:
        raise ValueError(
            f"y has {labels[broken[0]]} at row {broken[0]}. Labels must be whole numbers "
            f"0..{classes - 1}, not fractional or NaN: correct or drop such rows."
        )
    low, high = int(labels.min()), int(labels.max())
    if low < 0 or high >= classes:
        remedy = (
            "They seem to count from 1: pass y - 1."
            if low >= 1 and high == classes
            else f"{encode} The last layer needs one output per class."
        )
        raise ValueError(
            f"y has labels from {low} to {high}, but this network's are 0..{classes - 1}. {remedy}"
        )
    return labels.astype(np.int32)


def check_targets(y: Any, rows: int, count: int) -> Any:
    """Return `y` as floats shaped (rows,), or (rows, count) for several targets."""
    targets = _numbers("y", y, "For classes, leave likelihood out.")
    if count == 1 and targets.shape[1:] == (1,):
        targets = targets[:, 0]
    wanted = (rows,) if count == 1 else (rows, count)
    if targets.shape != wanted:
        raise ValueError(
            f"y is shaped {targets.shape}, but x has {rows} rows and the last layer {count} "
            f"target(s). Pass y shaped {wanted}, or end layers with the number of targets."
        )
    with np.errstate(over="ignore"):
        floats = targets.astype(jnp.result_type(float))
    if isinstance(floats, np.ndarray) and not np.isfinite(floats).all():
        place = tuple(np.argwhere(~np.isfinite(floats))[0])
        raise ValueError(
            f"y has {targets[place]} at row {place[0]}. A target cannot be missing (NaN) or "
            f"infinite in {floats.dtype}: drop or correct such rows."
        )
    return floats


def check_sample_weight(sample_weight: Any, rows: int) -> Any:
    """Return one weight per row, none of them negative."""
    rule = "Weights must be finite and not negative: give 0 to leave a row out."
    weights = check_column("sample_weight", sample_weight, rows, lambda v: v >= 0, rule)
    if isinstance(weights, np.ndarray) and not weights.any():
        raise ValueError("sample_weight is zero in every row. Give some row a weight above 0.")
    return weights


def check_exposure(exposure: Any, rows: int) -> Any:
    """Return one positive exposure per row."""
    rule = "An exposure must be above 0, and not missing: correct or drop such rows."
    return check_column("exposure", exposure, rows, lambda v: v > 0, rule)


def check_column(name: str, values: Any, rows: int, is_valid: Callable, rule: str) -> Any:
    """Return one finite float per row, or name the first row that breaks the `rule`."""
    given = _numbers(name, values, "Pass one number for each row.")
    if given.shape != (rows,):
        raise ValueError(
            f"{name} is shaped {given.shape}, but there are {rows} rows. Pass one number for "
            "each row."
        )
    with np.errstate(over="ignore"):
        floats = given.astype(jnp.result_type(float))
    if (
        isinstance(floats, np.ndarray)
        and (broken := ~(np.isfinite(floats) & is_valid(floats))).any()
    ):
        raise ValueError(f"{name} has {given[broken.argmax()]} at row {broken.argmax()}. {rule}")
    return floats


def check_codes(codes: Any, rows: int, levels: tuple[int, ...]) -> Any:
    """Return integers shaped (rows, columns), each below its column's number of `levels`."""
    given = _numbers("codes", codes, "Number the levels from 0, as pandas.factorize does.")
    given = given[:, None] if given.ndim == 1 else given
    if given.shape != (rows, len(levels)):
        raise ValueError(
            f"codes is shaped {given.shape}. Pass one column for each entry of levels, shaped "
            f"{(rows, len(levels))}."
        )
    if isinstance(given, np.ndarray):
        is_code = (given >= 0) & (given < np.array(levels)) & (given == given.round())
        for row, column in np.argwhere(~is_code)[:1]:
            raise ValueError(
                f"codes has {given[row, column]} at row {row}, column {column}, and must hold "
                f"whole numbers from 0 to {levels[column] - 1}. For levels that training does not "
                "have, declare one more level and give them its code."
            )
    return given.astype(np.int32)


def _numbers(name: str, values: Any, remedy: str) -> Any:
    if isinstance(values, jax.core.Tracer):
        return values
    if sparse.issparse(values):
        raise TypeError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    if np.ma.is_masked(values):
        values = values.astype(float).filled(np.nan)
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = _with_nan(array).astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a full array of numbers ({error}). {remedy}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got dtype {array.dtype}. {remedy}")
    return array


def _with_nan(array: np.ndarray) -> np.ndarray:
    """Turn pandas' missing value into NaN, so that the error can name its row."""
    missing = np.frompyfunc(lambda value: type(value).__name__ == "NAType", 1, 1)(array)
    return np.where(np.asarray(missing, bool), np.nan, array)
