"""The training rows laid out for speed, and the log-likelihood summed over them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from bnn_ppl.data.batch import Array, Batch
from bnn_ppl.models.families.sites import Sites

# Whole SIMD vectors of rows leave no scalar tail in any loop.
_ROW_MULTIPLE = 16
# Rows x units in a block: its activations and their gradients then fit a core's own cache.
_BLOCK_VALUES = 2**15
_SMALLEST_BLOCK = 256


def count_blocks(num_rows: int, num_units: int) -> int:
    """Decide into how many blocks to split the rows. An accelerator wants them all at once."""
    blocks = math.ceil(num_rows / max(_BLOCK_VALUES // num_units, _SMALLEST_BLOCK))
    return blocks if blocks > 2 and jax.default_backend() == "cpu" else 1


def pack(rows: Batch, num_units: int) -> Batch:
    """Pad `rows` to whole SIMD vectors, in blocks if there are many."""
    return rows.padded(_ROW_MULTIPLE, count_blocks(rows.num_rows, num_units))


def weighted_sum(by_row: Callable[[Sites, Batch], Array], params: Sites, rows: Batch) -> Array:
    """Sum ``by_row(params, rows)`` with the rows' weights."""
    plain = Batch(rows.numbers, rows.target, rows.weight, rows.extras)  # without any tiles
    return (_sum_blocks if rows.in_blocks else _sum_block)(by_row, params, plain)


def _sum_block(by_row: Callable, params: Sites, rows: Batch) -> Array:
    values = by_row(params, rows)
    weights = jnp.ones_like(values) if rows.weight is None else rows.weight.astype(values.dtype)
    # XLA vectorizes a product with the weights, but not a sum.
    return jnp.dot(values, weights, precision="highest")


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sum_blocks(by_row: Callable, params: Sites, rows: Batch) -> Array:
    return lax.map(partial(_sum_block, by_row, params), rows).sum()


@_sum_blocks.defjvp
def _sum_blocks_jvp(by_row: Callable, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Each block's backward pass follows its forward pass at once, while both are in the cache.
    params, rows = primals

    def add(total: Any, block: Batch) -> tuple[Any, Array]:
        value, gradient = jax.value_and_grad(partial(_sum_block, by_row))(params, block)
        return jax.tree.map(jnp.add, total, gradient), value

    gradient, values = lax.scan(add, jax.tree.map(jnp.zeros_like, params), rows)
    return values.sum(), inner_product(gradient, tangents[0])


def inner_product(gradient: Sites, tangent: Sites) -> Array:
    """Turn a gradient into the derivative along `tangent`, which a ``custom_jvp`` rule gives."""
    return sum((jnp.sum(g * tangent[name]) for name, g in gradient.items()), start=jnp.zeros(()))
