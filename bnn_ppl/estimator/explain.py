"""How predictions depend on the columns, with the posterior's uncertainty."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bnn_ppl.data.batch import Batch
from bnn_ppl.data.spacing import evenly_spaced
from bnn_ppl.models.generic.predictor import Draws
from bnn_ppl.tables import Encoding

_MOST_DRAWS = 256
_RELEVANCE_ROWS, _EFFECT_ROWS = 512, 256

# From encoded rows to predictions shaped (draws, rows, ...).
Predict = Callable[[Batch], np.ndarray]


def thinned(draws: Draws) -> Draws:
    """Keep evenly spaced draws: enough for an interval, and few enough to be quick."""
    kept = evenly_spaced(len(next(iter(draws.values()))), _MOST_DRAWS)
    return {name: values[kept] for name, values in draws.items()}


def column_effects(predict: Predict, data: Batch, encoding: Encoding) -> Any:
    """Give each column's total effect (Jansen 1999) under each draw, shaped (column, draw)."""
    rng = np.random.default_rng(0)
    chances = None if data.weight is None else data.weight / data.weight.sum(dtype=float)
    picks = rng.choice(data.num_rows, (2, _RELEVANCE_ROWS), p=chances)
    rows, others = data.take(picks[0]), data.take(picks[1])
    before = predict(rows)
    effects = np.zeros((encoding.num_columns, len(before)))
    for column in encoding.coders:
        change = np.abs(predict(encoding.with_column(rows, column, others)) - before)
        change = change.reshape(*change.shape[:2], -1).sum(axis=-1)
        effects[column] = np.sqrt(np.mean(change**2, axis=1) / 2)
    return effects.round(7 - int(np.log10(effects.max() + 1e-300)))


def relevance_table(effects: np.ndarray, encoding: Encoding, tail: float) -> pd.DataFrame:
    """Summarize `column_effects`, most relevant first."""
    table = pd.DataFrame(
        _summary(effects.T, tail), pd.Index(encoding.column_labels(), name="column")
    )
    return table.sort_values("mean", ascending=False, kind="stable")


def dependence(
    predict: Predict, data: Batch, encoding: Encoding, column: int, num_points: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give a column's values, and the mean prediction at each, shaped (draws, values, ...)."""
    values, inputs = encoding.grid(column, num_points)
    rows = data.take(np.random.default_rng(0).permutation(data.num_rows)[:_EFFECT_ROWS])
    curves = []
    for k in range(len(values)):
        changed = encoding.with_column(rows, column, inputs.take(slice(k, k + 1)))
        curves.append(predict(changed).mean(axis=1, dtype=float))
    return values, np.stack(curves, axis=1)


def effect_table(
    values: pd.Index, curves: np.ndarray, name: str | None, labels: Any, tail: float
) -> pd.DataFrame:
    """Summarize `dependence`. Several curves go one below the other, told apart by `name`."""
    if name is None:
        return pd.DataFrame(_summary(curves, tail), values)
    parts = [
        pd.DataFrame({name: [label] * len(values)} | _summary(curves[..., k], tail), values)
        for k, label in enumerate(labels)
    ]
    return pd.concat(parts)


def _summary(draws: np.ndarray, tail: float) -> dict[str, Any]:
    lower, upper = np.quantile(draws, [tail, 1 - tail], axis=0)
    return {"mean": draws.mean(axis=0), "lower": lower, "upper": upper}
