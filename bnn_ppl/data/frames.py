"""Data frames of any library: their column names, their index, and picking their rows."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np


def column_names(table: Any) -> list[str] | None:
    """Give the names of a pandas, Polars or PyArrow table's columns; None for anything else."""
    if not hasattr(table, "columns") or not hasattr(table, "shape"):
        return None
    return [str(name) for name in getattr(table, "column_names", table.columns)]


def row_index(table: Any) -> np.ndarray | None:
    """Give a pandas object's index as a coordinate; None for anything else."""
    return table.index.to_flat_index().to_numpy() if hasattr(table, "iloc") else None


def find_columns(
    given: list[str], fitted: Sequence[str], fold: Callable[[str], str] = str
) -> dict[int, int]:
    """Map the positions of fitted names to those of given ones, leaving out any in doubt.

    A name with no exact match may stand for the one other name that `fold` makes equal to it.
    """
    found: dict[int, int] = {}
    for spell in (str, fold):
        wanted, taken = [spell(name) for name in fitted], set(found.values())
        offered = {k: spell(name) for k, name in enumerate(given) if k not in taken}
        counts, places = Counter([*wanted, *offered.values()]), {v: k for k, v in offered.items()}
        pairs = {k: places[n] for k, n in enumerate(wanted) if n in places and counts[n] == 2}
        if len(found := pairs | found) == len(fitted):
            break
    return found


def match_columns(
    table: Any, fitted: Sequence[str] | None, name: str = "x", fold: Callable[[str], str] = str
) -> Any:
    """Put a table's columns in the order that they had in the fit."""
    given = column_names(table)
    if given is None or fitted is None or given == list(fitted):
        return table
    if len(places := find_columns(given, fitted, fold)) == len(fitted):
        order = [places[k] for k in range(len(fitted))]
        is_pandas = hasattr(table, "iloc")
        return table.iloc[:, order] if is_pandas else table.select([given[k] for k in order])
    difference = f"{name} has the columns {given}, and the fit had {list(fitted)}."
    if any(a != b and a in fitted for a, b in zip(given, fitted, strict=False)):
        raise ValueError(f"{difference} Pass those, or an array in that order.")
    if len(given) == len(fitted):
        warnings.warn(f"{difference} They are matched by position.", stacklevel=4)
    return table


def num_rows(x: Any) -> int:
    """Count the rows of an array, a table, or a dict of them."""
    lengths = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(x)}
    if len(lengths) != 1 or lengths <= {(), (0,)}:
        raise ValueError(
            "x must be an array with at least one row, or a dict of arrays with the same number "
            f"of rows; got shapes {jax.tree.map(np.shape, x)}."
        )
    return lengths.pop()[0]


def take_rows(x: Any, rows: np.ndarray) -> Any:
    """Pick rows, by position, from an array, a table, or a dict of them."""

    def take(leaf: Any) -> Any:
        return leaf.take(rows) if hasattr(leaf, "iloc") or hasattr(leaf, "num_rows") else leaf[rows]

    return jax.tree.map(take, x)
