"""Saving and loading results and fitted estimators."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

from bnn_ppl.results import netcdf
from bnn_ppl.results.groups import from_groups, is_arviz, site_values, to_groups
from bnn_ppl.results.metadata import mlp_arguments, stored_mlp


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Write a result or a fitted estimator to one netCDF file, which ArviZ can open by itself.

    The write is atomic: `path` keeps its old content until the new file is whole.

    Parameters
    ----------
    obj : ArviZ data, dict of draws or BNNClassifier
        What to save.
    path : path
        The file, by convention ending in ``.nc``.

    Warns
    -----
    UserWarning
        If a result's MLP has a callable activation: the draws are saved, but not the function.
        An estimator with one is refused, because it could not predict after loading.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must name a file, got {type(path).__name__}. Call save(obj, path).")
    if is_arviz(obj):
        groups, manifest = to_groups(obj, "obj"), {"kind": "result", "attrs": dict(obj.attrs)}
        if not groups:
            raise ValueError("obj has no groups. Pass the whole result, not one group of it.")
        if "posterior" in groups and mlp_arguments(obj) and stored_mlp(obj) is None:
            warnings.warn(
                "obj's MLP has a callable activation, which cannot be stored. The draws are "
                "saved; to predict from them, declare the same MLP again after loading.",
                stacklevel=2,
            )
    elif isinstance(obj, Mapping) and obj:
        groups, manifest = {"posterior": _unlabelled(site_values(obj))}, {"kind": "draws"}
    elif hasattr(obj, "_stored_state"):
        manifest = {"kind": "estimator", "estimator": obj._stored_state()}
        groups = to_groups(obj.idata_)
    else:
        raise TypeError(
            f"obj must be ArviZ data, a dict of draws or a fitted BNNClassifier, got "
            f"{type(obj).__name__}. Convert a NumPyro MCMC with to_arviz; from a Pipeline or a "
            "search, take the BNNClassifier."
        )
    netcdf.write(path, groups, manifest)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that `save` wrote.

    Parameters
    ----------
    path : path
        The file. It is read whole and closed.

    Returns
    -------
    ArviZ data, dict of draws or BNNClassifier
        What was saved. `get_model` gives a result's `MLP`.
    """
    groups, manifest = netcdf.read(path)
    if manifest["kind"] == "draws":
        return {name: values.values for name, values in groups["posterior"].items()}
    idata = from_groups(groups, manifest.get("attrs"))
    if manifest["kind"] == "result":
        return idata
    from bnn_ppl.estimator import BNNClassifier

    return BNNClassifier._from_stored_state(manifest["estimator"], idata)


def _unlabelled(sites: Mapping[str, Any]) -> Any:
    import xarray as xr

    return xr.Dataset(
        {name: ([f"{name}_dim_{k}" for k in range(v.ndim)], v) for name, v in sites.items()}
    )
