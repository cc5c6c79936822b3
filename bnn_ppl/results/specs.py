"""What a file records of a kernel and of data, as JSON values with explicit keys."""

import dataclasses
import hashlib
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro.infer import HMC
from numpyro.infer.mcmc import MCMCKernel

from bnn_ppl.data.frames import column_names
from bnn_ppl.kernels.base import Kernel
from bnn_ppl.models.dispatch import name_of

_LONGEST_LISTED_ARRAY = 64
# The arguments of NumPyro's HMC and NUTS, which keep each under its name with an underscore.
_HMC_SETTINGS = (
    "kinetic_fn step_size inverse_mass_matrix adapt_step_size adapt_mass_matrix dense_mass "
    "target_accept_prob num_steps trajectory_length max_tree_depth init_strategy "
    "find_heuristic_step_size forward_mode_differentiation regularize_mass_matrix"
).split()


def kernel_model(kernel: Any) -> Any:
    """Find a kernel's model, or None if it has only a potential function."""
    return getattr(kernel, "model", None) or getattr(kernel, "_model", None)


def kernel_settings(kernel: MCMCKernel) -> dict[str, Any]:
    """Give a kernel's settings: ours say what they are, and others' are their arguments."""
    if isinstance(kernel, Kernel):
        return kernel.spec()
    names = _HMC_SETTINGS if isinstance(kernel, HMC) else inspect.signature(type(kernel)).parameters
    held = {name.lstrip("_"): value for name, value in getattr(kernel, "__dict__", {}).items()}
    return {k: held[k] for k in names if k in held and k not in ("model", "potential_fn")}


def describe(value: Any, opaque: Callable[[Any], str] = name_of) -> Any:
    """Turn settings or data into JSON values; `opaque` stands in for functions and objects."""
    recurse = partial(describe, opaque=opaque)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return recurse(jax.random.key_data(value))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _describe_array(np.asarray(value), recurse)
    if isinstance(value, Mapping):
        return {str(key): recurse(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [recurse(item) for item in value]
    if isinstance(value, partial):
        return recurse({"function": value.func, "args": value.args, **value.keywords})
    if isinstance(value, MCMCKernel):
        return {"name": name_of(value)} | recurse(kernel_settings(value))
    return opaque(value)


def describe_content(value: Any) -> Any:
    """Stand in for a table or a dataclass by what it holds, and for anything else by its name."""
    content: dict[str, Any]
    if names := column_names(value):
        labels = getattr(value, "column_names", value.columns)
        content = {name: np.asarray(value[k]) for name, k in zip(names, labels, strict=True)}
    elif hasattr(value, "to_numpy") and not isinstance(value, type):
        content = {"values": np.asarray(value)}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        content = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    else:
        return name_of(value)
    return {"object": name_of(value), "content": describe(content, describe_content)}


def _describe_array(array: np.ndarray, recurse: Callable) -> Any:
    if array.size <= _LONGEST_LISTED_ARRAY and array.dtype.kind in "biuf":
        return array.tolist()
    if array.dtype.kind in "OT":
        # The bytes of such an array are addresses, which differ between equal arrays.
        items = (v if type(v).__repr__ is not object.__repr__ else recurse(v) for v in array.flat)
        content = repr(list(items)).encode()
    else:
        content = np.ascontiguousarray(array).tobytes()
    return f"{array.dtype}{list(array.shape)} with hash {hashlib.sha256(content).hexdigest()[:16]}"
