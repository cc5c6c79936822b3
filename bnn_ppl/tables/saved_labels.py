"""Class labels as plain JSON, so that a saved estimator needs no pickle."""

import datetime
import decimal
import uuid
from typing import Any

import numpy as np
import pandas as pd

# The types that one text describes: how to write it, and how to read it.
_AS_TEXT: dict[str, tuple[type, Any, Any]] = {
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda label: str(pd.Timedelta(label)), pd.Timedelta),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "float": (float, str, float),  # JSON has no infinity, which may end an interval
}


def labels_to_json(classes: np.ndarray) -> dict[str, Any]:
    """Give the classes under the keys ``classes`` and ``classes_dtype``."""
    if classes.dtype.kind in "mM":
        labels = classes.astype(str if classes.dtype.kind == "M" else np.int64).tolist()
    else:
        labels = [_write(label) for label in classes.tolist()]
    return {"classes": labels, "classes_dtype": classes.dtype.str}


def labels_from_json(state: dict[str, Any]) -> np.ndarray:
    """Rebuild the classes from `labels_to_json`, or from the state in a version 0.1 file."""
    labels, dtype = [_read(label) for label in state["classes"]], np.dtype(state["classes_dtype"])
    if dtype.kind == "m":  # version 0.1 wrote "60 seconds"
        labels = [int(str(label).split()[0]) for label in labels]
    return np.fromiter(labels, object) if dtype.kind == "O" else np.array(labels, dtype)


def _write(label: Any) -> Any:
    if isinstance(label, np.datetime64 | np.timedelta64):
        label = pd.Series([label]).iloc[0]
    elif isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, str | int) or (isinstance(label, float) and np.isfinite(label)):
        return label
    if isinstance(label, tuple):
        return {"tuple": [_write(part) for part in label]}
    if isinstance(label, pd.Interval):
        return {"interval": [_write(label.left), _write(label.right), label.closed]}
    if isinstance(label, pd.Period):
        return {"period": [label.ordinal, label.freqstr]}
    if isinstance(label, datetime.datetime):
        # A zone without a name is kept as the offset in the text.
        zone = getattr(label.tzinfo, "key", None) or getattr(label.tzinfo, "zone", None)
        return {"timestamp": [label.isoformat(), zone]}
    for tag, (kind, write, _) in _AS_TEXT.items():
        if isinstance(label, kind):
            return {tag: write(label)}
    raise ValueError(
        f"y has the label {label!r}, a {type(label).__name__}, which cannot be saved without "
        "pickle. Fit with y.astype(str)."
    )


def _read(label: Any) -> Any:
    if not isinstance(label, dict):
        return tuple(label) if isinstance(label, list) else label
    ((tag, value),) = label.items()
    match tag:
        case "tuple":
            return tuple(map(_read, value))
        case "interval":
            return pd.Interval(*map(_read, value))
        case "period":
            return pd.Period(ordinal=value[0], freq=value[1])
        case "timestamp":
            stamp = pd.Timestamp(value[0])
            return stamp.tz_convert(value[1]) if value[1] else stamp
    return _AS_TEXT[tag][2](value)
