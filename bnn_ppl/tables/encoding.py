"""`Encoding`: from a table's columns to a network's inputs."""

import copy
import numbers
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bnn_ppl.runtime.checks import whole_number
from bnn_ppl.tables.categories import Categories
from bnn_ppl.tables.choosing import Coder, choose_coder
from bnn_ppl.tables.frames import counted_rows
from bnn_ppl.tables.matching import match_columns
from bnn_ppl.tables.quantities import Quantity
from bnn_ppl.tables.released import released_coders
from bnn_ppl.tables.scaling import Scaling
from bnn_ppl.tables.spelling import only_match, spellings

_VERSION = 3
_MOST_STEPS = 48


@dataclass
class Encoding:
    """What the training rows taught about each column.

    Attributes
    ----------
    names : list of str or None
        All the training columns' names, or None if they had none.
    num_columns : int
        Their number, dropped ones included.
    coders : dict
        The coder of each column that has a say, by position, in the order of the inputs.
    released : dict or None
        The state of a version 0.1 file, kept to be written back.
    """

    names: list[str] | None
    num_columns: int
    coders: dict[int, Coder]
    released: dict[str, Any] | None = None

    @classmethod
    def fit(
        cls, table: pd.DataFrame, named: bool, weights: Any = None, with_steps: bool = False
    ) -> Self:
        """Learn the kinds, categories and scales of the columns.

        Parameters
        ----------
        table : pandas.DataFrame
            From `as_table`.
        named : bool
            From `has_names`.
        weights : array, optional
            One a row. A whole number counts as that many copies of the row.
        with_steps : bool
            Give each value of a column of few numbers an input too.
        """
        table, counts = counted_rows(table, weights)
        coders = {k: choose_coder(table, k, counts) for k in range(table.shape[1])}
        names = [str(name) for name in table.columns] if named else None
        self = cls(names, len(coders), {k: c for k, c in coders.items() if c is not None})
        self._limit_steps(_MOST_STEPS if with_steps else 0)
        return self

    @property
    def groups(self) -> list[int]:
        """The position of the column behind each input."""
        return [k for k, coder in self.coders.items() for _ in coder.suffixes()] or [0]

    @property
    def scale_groups(self) -> list[int]:
        """The relevance that each input takes. Steps have their own, so that they can fade out."""
        groups = []
        for k, coder in self.coders.items():
            steps = len(coder.steps) if isinstance(coder, Quantity) else 0
            groups += [k] * (len(coder.suffixes()) - steps) + [self.num_columns + k] * steps
        return groups or [0]

    def scale_labels(self) -> list[str]:
        """Name the distinct `scale_groups`, in order."""
        labels = self.column_labels()
        labels = [*labels, *(f"{label} (steps)" for label in labels)]
        return _made_distinct([labels[k] for k in np.unique(self.scale_groups)])

    def feature_names(self) -> list[str]:
        """Name the inputs, each differently."""
        labels = self.column_labels()
        names = [labels[k] + end for k, coder in self.coders.items() for end in coder.suffixes()]
        return _made_distinct(names) or labels[:1]

    def transform(self, table: pd.DataFrame, named: bool) -> np.ndarray:
        """Give the inputs, shaped (rows, inputs); columns are matched by name if both have one."""
        return self.encode(self.read(table, named), len(table))

    def read(self, table: pd.DataFrame, named: bool) -> dict[int, np.ndarray]:
        """Give the values of each column that has a say, as its coder reads them."""
        items = list(table.items())
        given = [str(name) for name, _ in items] if named else None
        places = match_columns(self.names, given, self.num_columns, len(items), self.coders)
        values = {}
        for k, coder in self.coders.items():
            name, column = items[places[k]]
            values[k] = coder.read(column, f"X column {name!r}")
        return values

    def encode(self, values: dict[int, np.ndarray], rows: int) -> np.ndarray:
        """Give the inputs of the columns in `values`, which are as from `read`."""
        inputs = [one for k, column in values.items() for one in self.coders[k].inputs(column)]
        # A network needs an input, even if no column has a say.
        matrix = np.array(inputs or [np.zeros(rows)]).T
        matrix[np.isnan(matrix)] = 0.0  # the training mean
        return matrix

    def column_index(self, name_or_position: Any) -> int:
        """Find a column by its name, forgiving case and spaces, or else by its position."""
        labels, text = self.column_labels(), str(name_or_position)
        if text in labels:
            return labels.index(text)
        whole = isinstance(name_or_position, numbers.Integral)
        if whole and -self.num_columns <= name_or_position < self.num_columns:
            return int(name_or_position) % self.num_columns
        if (match := only_match(text, spellings(labels))) is not None:
            return labels.index(match)
        raise ValueError(
            f"column {name_or_position!r} does not name one training column. Pass one of "
            f"{labels}, or a position from 0 to {self.num_columns - 1}."
        )

    def grid(self, column_index: int, num_points: int) -> tuple[np.ndarray, np.ndarray]:
        """Give values of one column for a partial dependence curve, and their inputs.

        Returns
        -------
        values : ndarray
            `num_points` numbers, dates or durations; or all the levels; or, for a column with few
            distinct values, those values.
        encoded : ndarray
            Shaped (len(values), the column's inputs).
        """
        if column_index not in self.coders:
            raise ValueError(
                f"column {self.column_labels()[column_index]!r} has no effect: it was dropped in "
                "training as constant, empty or an identifier. Choose another column."
            )
        shown, values = self.coders[column_index].grid(whole_number("num_points", num_points))
        return shown, self.encode({column_index: values}, len(values))

    def to_json(self) -> dict[str, Any]:
        """Give the state as plain values that JSON can hold."""
        if self.released is not None:
            return copy.deepcopy(self.released)
        columns = [
            asdict(self.coders[k]) if k in self.coders else None for k in range(self.num_columns)
        ]
        return {"version": _VERSION, "names": copy.copy(self.names), "columns": columns}

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Self:
        """Rebuild an encoding from `to_json`, or from the state in a version 0.1 file."""
        state = copy.deepcopy(state)
        if "categories" in state:
            return cls(state["names"], len(state["categories"]), released_coders(state), state)
        if state["version"] > _VERSION:
            raise ValueError("The file's encoding is from a newer bnn_ppl. Upgrade to open it.")
        coders = {k: _coder(column) for k, column in enumerate(state["columns"]) if column}
        return cls(state["names"], len(state["columns"]), coders)

    def column_labels(self) -> list[str]:
        """Name the original columns."""
        return self.names or [f"x{k}" for k in range(self.num_columns)]

    def _limit_steps(self, room: int) -> None:
        """Keep the steps of the columns with the fewest values, for as long as there is room."""
        quantities = [coder for coder in self.coders.values() if isinstance(coder, Quantity)]
        for coder in sorted(quantities, key=lambda coder: len(coder.steps)):
            if (room := room - len(coder.steps)) < 0:
                coder.steps = []


def _made_distinct(names: list[str]) -> list[str]:
    seen: Counter[str] = Counter()
    for k, name in enumerate(names):
        while names[k] in seen:  # such as a column "a=b" beside the level "b" of "a"
            seen[name] += 1
            names[k] = f"{name} ({seen[name]})"
        seen[names[k]] += 1
    return names


def _coder(state: dict[str, Any]) -> Coder:
    if "levels" in state:
        return Categories(**state)
    return Quantity(scaling=Scaling(**state.pop("scaling")), **state)
