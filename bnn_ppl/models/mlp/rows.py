"""The training rows laid out for speed, and the log-likelihood summed over them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Whole SIMD vectors of rows leave no scalar tail in any loop.
_ROW_MULTIPLE = 16
# Rows x units in a block: its activations and their gradients then fit a core's own cache.
_BLOCK_VALUES = 2**15
_SMALLEST_BLOCK = 256


class Rows(NamedTuple):
    """Features, targets and weights. Many rows come in blocks, which adds a first axis to each."""

    columns: Any  # (features, rows)
    targets: Any
    weights: Any  # 0 on the padding; boolean, or just True, if the rows have no sample weights
    tiles: Any = None  # the same three as the gradient in C reads them

    @property
    def in_blocks(self) -> bool:
        """Whether the rows are split into blocks."""
        return self.columns.ndim == 3


def count_blocks(num_rows: int, num_units: int) -> int:
    """Decide into how many blocks to split the rows. An accelerator wants them all at once."""
    blocks = math.ceil(num_rows / max(_BLOCK_VALUES // num_units, _SMALLEST_BLOCK))
    return blocks if blocks > 2 and jax.default_backend() == "cpu" else 1


def pack(rows: Rows, blocks: int) -> Rows:
    """Pad `rows` with weightless copies of the last one, and split them into equal blocks."""
    count = rows.columns.shape[1]
    index: np.ndarray = np.arange(count + -count % (_ROW_MULTIPLE * blocks))
    index = index.reshape(blocks, -1) if blocks > 1 else index
    source, is_real = np.minimum(index, count - 1), index < count
    columns = rows.columns.T[source].swapaxes(-1, -2)
    return Rows(
        np.ascontiguousarray(columns) if isinstance(columns, np.ndarray) else columns,
        rows.targets[source],
        is_real if rows.weights is True else rows.weights[source] * is_real,
    )


def weighted_sum(by_row: Callable[[Any, Rows], Array], params: Any, rows: Rows) -> Array:
    """Sum ``by_row(params, rows)`` with the rows' weights."""
    return (_sum_blocks if rows.in_blocks else _sum_block)(
        by_row, params, rows._replace(tiles=None)
    )


def _sum_block(by_row: Callable, params: Any, rows: Rows) -> Array:
    values = by_row(params, rows)
    weights = jnp.broadcast_to(rows.weights, values.shape).astype(values.dtype)
    # XLA vectorizes a product with the weights, but not a sum.
    return jnp.dot(values, weights, precision="highest")


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sum_blocks(by_row: Callable, params: Any, rows: Rows) -> Array:
    return lax.map(partial(_sum_block, by_row, params), rows).sum()


@_sum_blocks.defjvp
def _sum_blocks_jvp(by_row: Callable, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Each block's backward pass follows its forward pass at once, while both are in the cache.
    params, rows = primals

    def add(total: Any, block: Rows) -> tuple[Any, Array]:
        value, gradient = jax.value_and_grad(partial(_sum_block, by_row))(params, block)
        return jax.tree.map(jnp.add, total, gradient), value

    gradient, values = lax.scan(add, jax.tree.map(jnp.zeros_like, params), rows)
    return values.sum(), inner_product(gradient, tangents[0])


def inner_product(gradient: dict[str, Array], tangent: dict[str, Array]) -> Array:
    """Turn a gradient into the derivative along `tangent`, which a ``custom_jvp`` rule gives."""
    return sum((jnp.sum(g * tangent[name]) for name, g in gradient.items()), start=jnp.zeros(()))
