"""What a layer computes, with rows on the last axis so that the CPU vectorizes over them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from bnn_ppl.data.batch import Array

Activation = str | Callable[[Any], Any]


@jax.custom_jvp
def _smelu(g: Array) -> Array:
    """Shamir's smooth ReLU: a parabola from -1 to 1 joins the two lines. It is cheap."""
    return jnp.maximum(g - 1, 0.0) + _smelu_slope(g) ** 2


def _smelu_slope(g: Array) -> Array:
    return jnp.clip((g + 1) / 2, 0.0, 1.0)


_smelu.defjvps(lambda tangent, _, g: tangent * _smelu_slope(g))

ACTIVATIONS: dict[str, Callable[[Any], Any]] = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "silu": jax.nn.silu,
    "smelu": _smelu,
    "identity": lambda g: g,
}

# Past this size a matrix product is faster than fused loops, and compiles in constant time.
_NARROW_SIDE = 8
_NARROW_WEIGHTS = 32
# From 0.12.2, JAX no longer vectorizes a small matrix-vector product. Adding up slices of the rows
# first wins that speed back. Earlier versions do without, so that their checkpoints resume exactly.
_FOLDS = 8 if jax.__version_info__ >= (0, 12, 2) else 1


def activation_name(activation: Activation) -> Activation:
    """Name a function that is one of `ACTIVATIONS`, so that it can be saved; keep any other."""
    return next((name for name, known in ACTIVATIONS.items() if known is activation), activation)


def activate(activation: Activation | None, values: Array) -> Array:
    """Apply an activation, if there is one."""
    if activation is None:
        return values
    return (ACTIVATIONS[activation] if isinstance(activation, str) else activation)(values)


def affine(weight: Array, bias: Array, h: Array) -> Array:
    """Compute ``weight @ h + bias`` for `h` shaped (inputs, rows)."""
    if max(weight.shape) <= _NARROW_SIDE and weight.size <= _NARROW_WEIGHTS:
        return _narrow_affine(weight, bias, h)
    # By default a GPU rounds the factors to 10 bits, which would blur the accept step.
    return jnp.matmul(weight, h, precision="highest") + bias[:, None]


@jax.custom_jvp
def _narrow_affine(weight: Array, bias: Array, h: Array) -> Array:
    # A sum of scaled rows fuses with the activation into one loop.
    return sum((weight[:, k, None] * h[k, None] for k in range(h.shape[0])), start=bias[:, None])


@_narrow_affine.defjvp
def _narrow_affine_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # JAX transposes this rule to get the backward pass. In this form the weights' gradient
    # becomes a matrix-vector product, which XLA runs faster than a sum over rows.
    weight, bias, h = primals
    d_weight, d_bias, d_h = tangents
    rows = h.shape[1]
    from_weights = (_repeat(d_weight, rows) * h[None]).sum(1) + _repeat(d_bias, rows)
    from_inputs = jnp.stack([(unit[:, None] * d_h).sum(0) for unit in weight])
    return _narrow_affine(weight, bias, h), from_weights + from_inputs


def _repeat(values: Array, times: int) -> Array:
    ones = jnp.ones(-(-times // _FOLDS), values.dtype)
    outer = lax.dot_general(values.ravel(), ones, (((), ()), ((), ())), precision="highest")
    return jnp.concatenate([outer.reshape(*values.shape, len(ones))] * _FOLDS, -1)[..., :times]
