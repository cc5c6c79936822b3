"""What a result remembers of its model and sampler, as one JSON attribute of the posterior."""

import hashlib
import json
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from numpyro.infer.mcmc import MCMCKernel

from bnn_ppl.models.mlp import MLP
from bnn_ppl.models.network import ACTIVATIONS
from bnn_ppl.results.groups import get_group, is_arviz

ATTRIBUTE = "bnn_ppl"

_LONGEST_LISTED_ARRAY = 64
# The model is described apart; the rest are closures that NumPyro's kernels keep from a run.
_NOT_SETTINGS = frozenset(
    "_model _init_fn _sample_fn _potential_fn_gen _postprocess_fn _inv_transforms "
    "_dynamic_support _wa_update _prototype_trace".split()
)
_tokens: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def name_of(value: Any) -> str:
    """Name a function or an object in a way that is the same in every process."""
    return getattr(value, "__qualname__", None) or type(value).__qualname__


def token_of(value: Any) -> str:
    """Identify a function or an object itself, for as long as it lives."""
    try:
        return _tokens.setdefault(value, uuid.uuid4().hex)
    except TypeError:
        return uuid.uuid4().hex


def describe(value: Any, opaque: Callable[[Any], str] = name_of) -> Any:
    """Turn settings or data into JSON values; `opaque` stands in for functions and objects."""
    recurse = partial(describe, opaque=opaque)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        if array.size <= _LONGEST_LISTED_ARRAY and array.dtype.kind in "biuf":
            return array.tolist()
        digest = hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()[:16]
        return f"{array.dtype}{list(array.shape)} with hash {digest}"
    if isinstance(value, Mapping):
        return {str(key): recurse(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [recurse(item) for item in value]
    if isinstance(value, partial):
        return recurse({"function": value.func, "args": value.args, **value.keywords})
    if isinstance(value, MCMCKernel):
        settings = {k: v for k, v in vars(value).items() if k not in _NOT_SETTINGS}
        if kernel_model(value) is not None:
            settings.pop("_potential_fn", None)
        return {"name": name_of(value)} | {k.lstrip("_"): recurse(v) for k, v in settings.items()}
    return opaque(value)


def kernel_model(kernel: Any) -> Any:
    """Find a kernel's model, or None if it has only a potential function."""
    return getattr(kernel, "model", None) or getattr(kernel, "_model", None)


def describe_model(model: Any) -> dict[str, Any]:
    """Give an MLP's arguments, or another model's name."""
    if type(model) is not MLP:
        return {"name": name_of(model)}
    names = [a if isinstance(a, str) else f"<{name_of(a)}>" for a in model.activation]
    arguments = vars(model) | {"activation": names}
    return {"name": "MLP", "mlp": describe(arguments)}


def read_metadata(idata: Any) -> dict[str, Any]:
    """Read the metadata of a result; other libraries' data have none."""
    posterior = get_group(idata, "posterior") if is_arviz(idata) else idata
    return json.loads(getattr(posterior, "attrs", {}).get(ATTRIBUTE, "{}"))


def mlp_arguments(idata: Any) -> dict[str, Any] | None:
    """Read the description of the MLP behind a result, if it has one."""
    return read_metadata(idata).get("model", {}).get("mlp")


def stored_mlp(idata: Any) -> MLP | None:
    """Rebuild the MLP behind a result, unless it had none or its activation was a callable."""
    arguments = mlp_arguments(idata)
    if arguments is None or not set(arguments["activation"]) <= set(ACTIVATIONS):
        return None
    return MLP(**arguments)


def get_model(idata: Any) -> MLP:
    """Rebuild the `MLP` that a result was sampled from, for example after `load`.

    Parameters
    ----------
    idata : ArviZ data
        From `sample`, `to_arviz` or `load`.

    Returns
    -------
    MLP
        With the architecture and prior of the fit.
    """
    if (model := stored_mlp(idata)) is None:
        cause = "has a callable activation" if mlp_arguments(idata) else "records no MLP"
        raise ValueError(f"idata {cause}, so its model cannot be rebuilt. Declare it again.")
    return model
