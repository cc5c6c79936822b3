"""Reading `y` for survival: each row's time, and whether its event was seen."""

from typing import Any

import numpy as np
import pandas as pd

from bnn_ppl.tables.frames import as_table
from bnn_ppl.tables.spelling import fold
from bnn_ppl.tables.targets import read_targets

_ANSWERS = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "false": 0.0, "no": 0.0}


def read_outcomes(y: Any, rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Give the times, with durations in days, and 1 where the event was seen or else 0."""
    times, events = _two_columns(y)
    times = read_targets(in_days(times), len(times) if rows is None else rows)
    if (times < 0).any():
        row = np.argmax(times < 0)
        raise ValueError(
            f"y has the time {times[row]:g} at row {row}, and a time cannot be negative. Correct "
            "or drop such rows."
        )
    codes, kinds = pd.factorize(events, use_na_sentinel=False)
    seen = np.array([_ANSWERS.get(fold(str(kind)), np.nan) for kind in kinds])[codes]
    if np.isnan(seen).any():
        row = np.argmax(np.isnan(seen))
        raise ValueError(
            f"y has the event {events.tolist()[row]!r} at row {row}. An event has two values: 1 or "
            "True if it was seen, and 0 or False if the time is censored. Convert the column, as "
            "in status == 'dead'; if y has no names, put the time first."
        )
    return times, seen


def in_days(times: Any) -> Any:
    """Turn durations into days, and leave anything else as it is."""
    is_duration = pd.api.types.infer_dtype(np.ravel(times)).startswith("timedelta")
    return pd.to_timedelta(np.ravel(times)) / pd.Timedelta(days=1) if is_duration else times


def _two_columns(y: Any) -> tuple[pd.Series, pd.Series]:
    is_structured = bool(getattr(getattr(y, "dtype", None), "names", None))
    table = pd.DataFrame(y) if is_structured else as_table(y) if np.ndim(y) == 2 else None
    if table is not None:
        places = {fold(str(name)): k for k, name in enumerate(table.columns)}
        if {"time", "event"} <= places.keys():
            return table.iloc[:, places["time"]], table.iloc[:, places["event"]]
    if table is None or table.shape[1] != 2:
        raise ValueError(
            f"y must hold a time and an event for each row, and is shaped {np.shape(y)}. Pass a "
            "data frame with the columns 'time' and 'event', or two columns in that order."
        )
    first, second = table.iloc[:, 0], table.iloc[:, 1]
    # scikit-survival puts the event first, as a boolean.
    is_swapped = first.dtype == bool or places.get("event") == 0 or places.get("time") == 1
    return (second, first) if is_swapped else (first, second)
