"""Class labels as plain JSON, so that a saved estimator needs no pickle."""

from typing import Any

import numpy as np
import pandas as pd

from bnn_ppl.data.labels import decode_label, encode_label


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
    try:
        return encode_label(label)
    except TypeError:
        raise ValueError(
            f"y has the label {label!r}, a {type(label).__name__}, which cannot be saved without "
            "pickle. Fit with y.astype(str)."
        ) from None


def _read(label: Any) -> Any:
    """Decode a label, in today's form or in one that releases up to 0.3 wrote."""
    match label:
        case list(parts) | {"tuple": parts}:
            return tuple(map(_read, parts))
        case {"interval": parts}:
            return pd.Interval(*map(_read, parts))
        case {"period": [ordinal, freq]}:
            return pd.Period(ordinal=ordinal, freq=freq)
        case {"timestamp": [text, zone]}:
            return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)
        case {"duration": text}:
            return pd.Timedelta(text)
    return decode_label(label)
