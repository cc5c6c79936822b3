"""The training rows on their way to the sampler, and their names on the way back."""

from typing import Any

import numpy as np
import pandas as pd

from bnn_ppl import tables
from bnn_ppl.data.batch import Batch
from bnn_ppl.data.checks import check_sample_weight
from bnn_ppl.data.frames import row_index, take_rows
from bnn_ppl.models.dispatch import make_problem
from bnn_ppl.models.generic.problem import Problem
from bnn_ppl.models.mlp import MLP
from bnn_ppl.results.convert import dataset
from bnn_ppl.results.groups import from_groups, to_groups


def read_training_rows(X: Any, y: Any, sample_weight: Any) -> tuple[pd.DataFrame, Any, Any, Any]:
    """Give the table, `y`, the weights and any index, without the rows that are wholly empty."""
    table, index = tables.as_table(X), row_index(X)
    tables.warn_if_misaligned(X, y)
    tables.warn_if_misaligned(X, sample_weight)
    is_empty = tables.empty_rows(table)
    if is_empty.any() and np.shape(y)[:1] == is_empty.shape:
        is_empty &= tables.empty_rows(pd.DataFrame(np.asarray(y, object).reshape(len(table), -1)))
        kept = np.flatnonzero(~is_empty)
        if is_empty.any() and np.shape(sample_weight) in ((), is_empty.shape):
            y = take_rows(np.array(y, object) if isinstance(y, list | tuple) else y, kept)
            table, index = table.iloc[kept], None if index is None else index[kept]
            sample_weight = (
                np.asarray(sample_weight)[kept] if np.ndim(sample_weight) else sample_weight
            )
    if sample_weight is None:
        return table, y, None, index
    if isinstance(sample_weight, int | float):
        sample_weight = np.full(len(table), sample_weight)
    return table, y, check_sample_weight(sample_weight, len(table)).astype(float), index


def network_problem(model: MLP, rows: Batch) -> Problem:
    """Bind a network to encoded rows."""
    return make_problem(model, (rows.x, rows.target, rows.weight), rows.extras)


def labelled(idata: Any, problem: Problem, encoding: tables.Encoding, names: dict[str, Any]) -> Any:
    """Give a result the rows as the user passed them, and the names of the columns and classes."""
    groups = to_groups(idata)
    groups["observed_data"] = dataset(problem.observed, problem.dims, {})
    groups["constant_data"] = dataset(problem.constant, problem.dims, {})
    coords = {"feature": encoding.feature_names(), "group": encoding.scale_labels()}
    coords |= {dim: values for dim, values in names.items() if values is not None}
    return from_groups(
        {
            name: data.assign_coords({k: v for k, v in coords.items() if k in data.dims})
            for name, data in groups.items()
        }
    )
