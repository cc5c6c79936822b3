"""Reading one column of a user's table as numbers or as categories, or saying why not."""

import datetime
import numbers
import re

import numpy as np
import pandas as pd
from pandas.api import types

_NUMBER = re.compile(r"[-+−(<>~]?\s*[$€£¥]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%$€£)]?")  # noqa: RUF001
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d)([ T].*)?"
)
_BLANKS = {
    "",
    "-",
    "--",
    ".",
    "?",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "none",
    "null",
    "missing",
    "unknown",
}
_DATES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, pd.Period)
# Text with more distinct values than this, most of them seen once, names rows and not groups.
_MANY_LEVELS = 20


def is_categorical(column: pd.Series) -> bool:
    """Decide how a training column is read; refuse one that would be read wrongly."""
    _require_complete(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    values = [] if types.is_numeric_dtype(column) else column.tolist()
    if not any(isinstance(value, (str, *_DATES)) for value in values):
        return False
    name = _name(column)
    levels = [str(value).strip() for value in dict.fromkeys(map(_level, values))]
    levels = [level for level in levels if level.lower() not in _BLANKS]
    if isinstance(values[0], _DATES) or _mostly(_DATE, levels):
        raise ValueError(
            f"{name} holds dates or times, such as {values[0]!r}. Turn them into numbers, such as "
            "the year or the days since some date, or drop the column."
        )
    if _mostly(_NUMBER, levels):
        raise ValueError(
            f"{name} holds numbers as text, such as {_unreadable(column)!r}. Convert it with "
            "pd.to_numeric (read_csv takes decimal= and na_values=), or, if these are codes, with "
            ".astype('category')."
        )
    if len(levels) > max(_MANY_LEVELS, len(column) / 2):
        raise ValueError(
            f"{name} has {len(levels)} different texts in {len(column)} rows, like an identifier. "
            "Drop it, or keep it with .astype('category')."
        )
    return True


def as_numbers(column: pd.Series) -> np.ndarray:
    """Read a numeric column."""
    _require_complete(column)
    if types.is_complex_dtype(column):
        raise ValueError(f"Complex data not supported in {_name(column)}. Split it into two.")
    values = [] if types.is_numeric_dtype(column) else column.tolist()
    if any(isinstance(value, (str, *_DATES)) for value in values):
        raise ValueError(
            f"{_name(column)} held numbers in training, and now holds text or dates, such as "
            f"{_unreadable(column)!r}. Convert it with pd.to_numeric."
        )
    try:
        floats = np.array([float(value) for value in values]) if values else column.to_numpy(float)
    except TypeError as error:
        raise TypeError(f"{_name(column)}: {error}. Give one number or text per cell.") from None
    if not np.isfinite(floats).all():
        row = np.flatnonzero(~np.isfinite(floats))[0]
        raise ValueError(f"{_name(column)} is infinite at row {row}. Drop or correct that row.")
    return floats


def as_levels(column: pd.Series, known: list[str] | None = None) -> np.ndarray:
    """Read a categorical column as text; refuse a category outside `known`."""
    _require_complete(column)
    levels = np.array([_level(value) for value in column.tolist()], dtype=object)
    if known is not None and (unseen := sorted(set(levels) - set(known))):
        raise ValueError(
            f"{_name(column)} has categories unseen in training: {unseen[:5]}. Map them to one of "
            f"{known[:_MANY_LEVELS]}, drop those rows, or fit again with them."
        )
    return levels


def _require_complete(column: pd.Series) -> None:
    missing = np.flatnonzero(column.isna())
    if missing.size:
        raise ValueError(
            f"{_name(column)} has a missing value (NaN) at row {missing[0]}, and {missing.size} in "
            "all. Drop those rows with .dropna(), or fill them with sklearn.impute.SimpleImputer."
        )


def _level(value: object) -> str:
    # A code is the same category whether pandas read it as 1 or as 1.0.
    whole = isinstance(value, numbers.Real) and float(value).is_integer()
    return str(int(value) if whole and not isinstance(value, bool) else value)  # type: ignore[call-overload]


def _mostly(pattern: re.Pattern[str], levels: list[str]) -> bool:
    return bool(levels) and 2 * sum(bool(pattern.fullmatch(v)) for v in levels) >= len(levels)


def _unreadable(column: pd.Series) -> object:
    values = column.astype(object)
    return values.iloc[int(np.argmax(pd.to_numeric(values, errors="coerce").isna()))]


def _name(column: pd.Series) -> str:
    return f"X column {column.name!r}"
