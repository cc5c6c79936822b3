"""The log-likelihood with its gradient from C.

The value still comes from JAX. It alone decides what a sampler accepts, so an error in the gradient
could slow a chain down, but not bias it.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bnn_ppl.models.families.classes import Classes
from bnn_ppl.models.families.real import NOISE_FLOOR, Normal, StudentT
from bnn_ppl.models.mlp.fused.library import target_name
from bnn_ppl.models.mlp.model import MLP, log_likelihood, weight_shapes
from bnn_ppl.models.mlp.rows import Rows, inner_product

_LIKELIHOODS = (Classes, Normal, StudentT)
_ACTIVATIONS = ("sigmoid", "tanh", "relu", "silu", "smelu")
# XLA fuses a smaller network well by itself, and a larger one's sums outgrow the cache.
_WEIGHTS = range(100, 20_000)
_TILE, _INPUT_MULTIPLE = 96, 3


def can_fuse(model: MLP) -> bool:
    """Tell whether C can compute this model's gradient, on this machine."""
    return (
        type(model.family) in _LIKELIHOODS
        and not model.family.target_axes
        and all(name in _ACTIVATIONS for name in model.activation)
        and model.num_params in _WEIGHTS
        and not jax.enable_x64.value
        and target_name() is not None
    )


def with_tiles(rows: Rows) -> Rows:
    """Add a copy of the rows that is laid out as C reads them, so that no gradient makes one."""
    if rows.tiles is not None:
        return rows
    xp: Any = jnp if any(isinstance(values, Array) for values in rows) else np
    inputs = rows.columns.shape[-2]
    features = xp.moveaxis(rows.columns, -2, 0).reshape(inputs, -1)
    # Ones serve the biases, and zeros fill the last group of inputs.
    features = xp.pad(features, ((0, 1), (0, 0)), constant_values=1)
    features = xp.pad(features, ((0, -len(features) % _INPUT_MULTIPLE), (0, 0)))
    weights = xp.broadcast_to(rows.weights, rows.targets.shape)

    def cut(lines: Any) -> Any:
        padded = xp.pad(lines.astype("f4"), ((0, 0), (0, -lines.shape[1] % _TILE)))
        return padded.reshape(len(lines), -1, _TILE).swapaxes(0, 1).copy()

    parts = (features, rows.targets.reshape(1, -1), weights.reshape(1, -1))
    return rows._replace(tiles=[cut(lines) for lines in parts])


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def fused_log_likelihood(model: MLP, sites: dict[str, Array], rows: Rows) -> Array:
    """Sum the weighted log densities of rows `with_tiles`, for a model that `can_fuse`."""
    return log_likelihood(model, sites, rows)


@fused_log_likelihood.defjvp
def _with_gradient(model: MLP, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # Where only the gradient is used, XLA drops the work of computing the value.
    return log_likelihood(model, *primals), inner_product(_gradient(model, *primals), tangents[0])


def _gradient(model: MLP, sites: dict[str, Array], rows: Rows) -> dict[str, Array]:
    kinds = [_LIKELIHOODS.index(type(model.family)), *map(_ACTIVATIONS.index, model.activation)]
    weights = {name: sites[name] for name in weight_shapes(model)}
    shapes = [(2,), *(values.shape for values in weights.values())]
    call = jax.ffi.ffi_call(
        str(target_name()),
        [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes],
        vmap_method="sequential",
    )
    arrays = (
        *rows.tiles,
        [sites.get("sigma", 1.0), sites.get("df", 1.0), NOISE_FLOOR],
        *weights.values(),
    )
    noise, *found = call(np.array(kinds, "i4"), *(jnp.asarray(values, "f4") for values in arrays))
    gradient = dict(zip([*weights, "sigma", "df"], [*found, *noise], strict=True))
    return {name: values for name, values in gradient.items() if name in sites}
