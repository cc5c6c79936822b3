"""`Batch`: everything that is known about some rows, kept in step when rows are moved."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = np.ndarray | jax.Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Batch:
    """Named, typed columns with one entry for each row.

    Attributes
    ----------
    numbers : array shaped (inputs, rows)
        A network's inputs. Rows come last here alone, so that the CPU vectorizes over them.
    target : array shaped (rows, ...), optional
        What is to be predicted.
    weight : array shaped (rows,), optional
        How many rows each stands for. It is boolean if it only marks the padding.
    extras : dict of arrays shaped (rows, ...)
        Whatever else a model reads by row, such as integer ``codes`` or an ``exposure``.
    """

    numbers: Array
    target: Any = None
    weight: Any = None
    extras: dict[str, Array] = field(default_factory=dict)

    @property
    def x(self) -> Array:
        """The inputs as users hold them, shaped (rows, inputs)."""
        return self.numbers.T

    @property
    def num_rows(self) -> int:
        """The number of rows, or of rows in one block."""
        return self.numbers.shape[-1]

    @property
    def in_blocks(self) -> bool:
        """Whether `padded` has made blocks, which adds a first axis to each array."""
        return self.numbers.ndim == 3

    def take(self, rows: Array | slice) -> "Batch":
        """Pick rows by position or by a mask. Positions shaped (blocks, rows) make blocks."""
        numbers = _pick(self.x, rows).swapaxes(-1, -2)
        others = (self.target, self.weight, self.extras)
        return Batch(
            np.ascontiguousarray(numbers) if isinstance(numbers, np.ndarray) else numbers,
            *jax.tree.map(lambda values: _pick(values, rows), others),
        )

    def counted(self) -> "Batch":
        """Drop the rows whose weight is zero."""
        return self if self.weight is None else self.take(self.weight > 0)

    def weighted(self) -> "Batch":
        """Give the counted rows with a weight each, which is 1 if they had none."""
        return (
            self.counted()
            if self.weight is not None
            else replace(self, weight=np.ones(self.num_rows))
        )

    def padded(self, multiple: int, blocks: int = 1) -> "Batch":
        """Add copies of the last row, of no weight, up to equal blocks of a `multiple` of rows."""
        index: np.ndarray = np.arange(self.num_rows + -self.num_rows % (multiple * blocks))
        index = index.reshape(blocks, -1) if blocks > 1 else index
        longer, is_real = self.take(np.minimum(index, self.num_rows - 1)), index < self.num_rows
        return replace(longer, weight=is_real if self.weight is None else longer.weight * is_real)

    def unblocked(self) -> "Batch":
        """Put any blocks end to end."""
        if not self.in_blocks:
            return self
        numbers = self.numbers.swapaxes(0, 1).reshape(self.numbers.shape[1], -1)
        others = (self.target, self.weight, self.extras)
        return Batch(numbers, *jax.tree.map(lambda v: v.reshape(-1, *v.shape[2:]), others))

    def joined(self) -> "Batch":
        """Join rows that are equal in every column, add up their weights, and sort the rows.

        That saves work, and makes a weight of 2 give the very draws that a repeated row does.
        """
        rows = self.counted()
        # Rounding makes rows equal that differ only by how their encoding was summed.
        rows = replace(rows, numbers=rows.numbers.round(9).astype(jnp.result_type(float)) + 0.0)
        columns = np.column_stack([rows.x, rows.target, *rows.extras.values()])
        _, first, inverse = np.unique(columns, axis=0, return_index=True, return_inverse=True)
        totals = np.bincount(inverse.ravel(), rows.weight).astype(float)
        return replace(rows.take(first), weight=None if (totals == 1).all() else totals)

    def with_target(self, target: Any, weight: Any = None) -> Self:
        """Give the same rows with their targets and weights."""
        return replace(self, target=target, weight=weight)


def _pick(values: Array, rows: Array | slice) -> Array:
    # NumPy cannot take positions that JAX is tracing.
    return (jnp.asarray(values) if isinstance(rows, jax.Array) else values)[rows]
