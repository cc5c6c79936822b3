"""Labels that netCDF has no type for, such as most pandas indexes, as JSON and back."""

import datetime
import decimal
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

# Labels that are stored as str(label), by tag: the type, and how to parse the text.
_FROM_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "uuid": (uuid.UUID, uuid.UUID),
    "float": (float, float),  # JSON has no infinity, which may end an interval
}


def encode_index(index: Any) -> dict[str, Any]:
    """Describe a pandas index in JSON values."""
    if isinstance(index, pd.MultiIndex):
        return {
            "kind": "multi",
            "levels": [encode_index(level) for level in index.levels],
            "codes": [codes.tolist() for codes in index.codes],
            "names": [encode_label(name) for name in index.names],
        }
    if isinstance(index, pd.CategoricalIndex):
        return {
            "kind": "categorical",
            "categories": encode_index(index.categories),
            "codes": index.codes.tolist(),
            "ordered": bool(index.ordered),
        }
    if isinstance(index, pd.IntervalIndex):
        ends = [encode_index(index.left), encode_index(index.right)]
        return {"kind": "interval", "ends": ends, "closed": index.closed}
    if isinstance(index, pd.PeriodIndex):
        return {"kind": "period", "ordinals": index.asi8.tolist(), "freq": index.freqstr}
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        zone = getattr(index, "tz", None)
        ticks = (index if zone is None else index.tz_convert(None)).to_numpy()
        return {
            "kind": "time",
            "ticks": ticks.view(np.int64).tolist(),
            "dtype": str(ticks.dtype),
            "zone": _encode_zone(zone),
        }
    values = [encode_label(label) for label in index]
    return {"kind": "values", "values": values, "dtype": str(index.dtype)}


def decode_index(stored: dict[str, Any]) -> Any:
    """Rebuild the index that `encode_index` described."""
    match stored["kind"]:
        case "multi":
            levels = [decode_index(level) for level in stored["levels"]]
            names = [decode_label(name) for name in stored["names"]]
            return pd.MultiIndex(levels, stored["codes"], names=names)
        case "categorical":
            dtype = pd.CategoricalDtype(decode_index(stored["categories"]), stored["ordered"])
            return pd.CategoricalIndex(pd.Categorical.from_codes(stored["codes"], dtype=dtype))
        case "interval":
            left, right = map(decode_index, stored["ends"])
            return pd.IntervalIndex.from_arrays(left, right, stored["closed"])
        case "period":
            return pd.PeriodIndex.from_ordinals(stored["ordinals"], freq=stored["freq"])
        case "time":
            index: Any = pd.Index(np.array(stored["ticks"], np.int64).view(stored["dtype"]))
            if (zone := stored["zone"]) is None:
                return index
            if not isinstance(zone, str):
                zone = datetime.timezone(datetime.timedelta(seconds=zone))
            return index.tz_localize("UTC").tz_convert(zone)
    values = [decode_label(label) for label in stored["values"]]
    try:
        return pd.Index(values, dtype=stored["dtype"], tupleize_cols=False)
    except (TypeError, ImportError, NotImplementedError):  # the type of a library that is absent
        return pd.Index(values, dtype=object, tupleize_cols=False)


def _encode_zone(zone: Any) -> str | float | None:
    """Give a time zone's name, or else its offset in seconds."""
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo or pytz
        return name
    if file := getattr(zone, "_filename", None):  # dateutil offers no public name
        return "dateutil/" + file.rpartition("zoneinfo/")[2]
    return (zone.utcoffset(None) or datetime.timedelta()).total_seconds()


def encode_label(label: Any) -> Any:
    """Describe one label in JSON values; raise `TypeError` if only pickle could store it."""
    if label is pd.NA or label is pd.NaT:
        return {"missing": "NA" if label is pd.NA else "NaT"}
    times = datetime.datetime | datetime.timedelta | np.datetime64 | np.timedelta64
    if isinstance(label, times | pd.Period | pd.Interval):
        return {"only": encode_index(pd.Index([label]))}
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, float) and np.isinf(label):
        return {"float": str(label)}
    if label is None or isinstance(label, bool | int | float | str):
        return label
    if isinstance(label, tuple):
        return {"tuple": [encode_label(part) for part in label]}
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    for name, (kind, _) in _FROM_TEXT.items():
        if isinstance(label, kind):
            return {name: str(label)}
    raise TypeError(
        f"obj has the label {label!r}, which cannot be stored without pickle. Replace such labels "
        "with numbers or text."
    )


def decode_label(stored: Any) -> Any:
    """Rebuild the label that `encode_label` described."""
    if not isinstance(stored, dict):
        return stored
    ((kind, value),) = stored.items()
    match kind:
        case "missing":
            return pd.NA if value == "NA" else pd.NaT
        case "only":
            return decode_index(value)[0]
        case "tuple":
            return tuple(map(decode_label, value))
        case "bytes":
            return bytes.fromhex(value)
    return _FROM_TEXT[kind][1](value)
