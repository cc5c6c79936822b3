"""The one place that knows ArviZ's two generations: InferenceData (0.x) and DataTree (1.x)."""

import warnings
from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np


@cache
def arviz() -> ModuleType:
    """Import ArviZ, which takes seconds and in 0.x loads matplotlib."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
        import arviz
    return arviz


def from_groups(groups: Mapping[str, Any], attrs: Mapping[str, Any] | None = None) -> Any:
    """Join xarray datasets into the installed ArviZ's container."""
    import xarray as xr

    if arviz().__version__.startswith("0."):
        return arviz().InferenceData(attrs=dict(attrs or {}), **groups)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})


def is_arviz(value: Any) -> bool:
    """Tell whether `value` is either generation's container, without importing ArviZ."""
    return any(kind.__name__ in ("InferenceData", "DataTree") for kind in type(value).__mro__)


def to_groups(idata: Any, name: str = "idata") -> dict[str, Any]:
    """Split ArviZ data into plain xarray datasets."""
    if not is_arviz(idata):
        raise TypeError(
            f"{name} must be ArviZ data, got {type(idata).__name__}. Pass what bnn_ppl.sample "
            "returned, or convert a NumPyro MCMC with bnn_ppl.to_arviz."
        )
    if hasattr(idata, "children"):
        return {key: node.to_dataset() for key, node in idata.children.items()}
    return {key: idata[key] for key in idata.groups()}


def get_group(idata: Any, group: str) -> Any:
    """Give one group as an xarray dataset."""
    if hasattr(idata, "children") and not idata.children and idata.data_vars:
        groups = {group: idata.to_dataset()}  # a node such as idata.posterior
    else:
        groups = to_groups(idata)
    if group not in groups:
        raise ValueError(f"The ArviZ data have no group {group!r}. They have {list(groups)}.")
    return groups[group]


def in_axis_order(data: Any) -> Any:
    """Put a dataset's draws first, and a network's axes as its sites have them."""
    last = []
    if "W1" in data:  # a transposed square matrix would pass every check of shape
        last = ["output", *(f"hidden{j}" for j in range(len(data), 0, -1)), "feature"]
    return data.transpose("chain", "draw", "sample", ..., *last, missing_dims="ignore")


def site_values(draws: Any, group: str = "posterior") -> dict[str, np.ndarray]:
    """Read arrays by site from ArviZ data, an xarray dataset or NumPyro's sample dict."""
    if is_arviz(draws):
        draws = get_group(draws, group)
    if not isinstance(draws, Mapping):
        raise TypeError(
            f"The draws must be ArviZ data or a dict of arrays by site, got "
            f"{type(draws).__name__}. For a NumPyro MCMC pass mcmc.get_samples(); for flat "
            "parameter vectors pass model.unflatten(theta)."
        )
    if hasattr(draws, "dims"):
        draws = in_axis_order(draws)
    return {name: np.asarray(values) for name, values in draws.items()}
