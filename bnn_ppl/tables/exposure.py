"""The column to which the mean is proportional."""

from typing import Self

import numpy as np
import pandas as pd

from bnn_ppl.tables import cells
from bnn_ppl.tables.quantities import Quantity


class Exposure(Quantity):
    """Positive numbers or durations, which reach the likelihood and give the network no input."""

    @classmethod
    def from_column(cls, column: pd.Series, counts: np.ndarray) -> Self:
        """Learn how the training column is written, and its range."""
        name = f"exposure column {column.name!r}"
        kind = "duration" if cells.likely_kind(column, name) == "duration" else "number"
        reading = cells.read(column, name, kind)
        _require_positive(reading.values, name)
        return cls.fit(
            kind, reading._replace(values=reading.values[counts > 0]), counts[counts > 0]
        )

    def suffixes(self) -> list[str]:
        """Give no names, as there are no inputs."""
        return []

    def inputs(self, values: np.ndarray) -> list[np.ndarray]:
        """Give no inputs."""
        return []

    def amounts(self, values: np.ndarray) -> np.ndarray:
        """Give the exposures in a unit near their training mean, which is what priors expect."""
        return values / 4 ** np.round(np.log2(self.scaling.centre) / 2)

    def _check_range(self, values: np.ndarray, name: str) -> None:
        # A proportional mean holds at any size, so no exposure is an extrapolation.
        _require_positive(values, name.replace("X", "exposure", 1))


def _require_positive(values: np.ndarray, name: str) -> None:
    if np.count_nonzero(bad := ~(values > 0)):
        row = bad.argmax()
        cause = "missing" if np.isnan(values[row]) else "negative" if values[row] else "zero"
        raise ValueError(
            f"{name} is {cause} at row {row}. The mean is proportional to it, so it must be above "
            f"zero: correct or drop such rows ({bad.sum()} in all)."
        )
