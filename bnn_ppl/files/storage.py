"""Saving and loading results and fitted estimators."""

import os
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from bnn_ppl.files import netcdf
from bnn_ppl.results.groups import from_groups, is_arviz, site_values, to_groups
from bnn_ppl.results.metadata import has_callable_activation


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Write a result or a fitted estimator to one netCDF file, which ArviZ can open by itself.

    The write is atomic: `path` keeps its old content until the new file is whole.

    Parameters
    ----------
    obj : ArviZ data, dict of draws or estimator
        What to save.
    path : path
        The file, by convention ending in ``.nc``.

    Raises
    ------
    OSError
        If the disk is full or the folder is read-only.
    MemoryError
        If there is no room in memory for the file, which is put together there first.

    Warns
    -----
    UserWarning
        If a result's MLP has a callable activation: the draws are saved, but not the function.
        An estimator with one is refused, because it could not predict after loading.

    Examples
    --------
    >>> bnn.save(regressor, "mass.nc")
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must name a file, got {type(path).__name__}. Call save(obj, path).")
    if is_arviz(obj):
        groups, manifest = to_groups(obj, "obj"), {"kind": "result", "attrs": dict(obj.attrs)}
        if not groups:
            raise ValueError("obj has no groups. Pass the whole result, not one group of it.")
        if "posterior" in groups and has_callable_activation(obj):
            warnings.warn(
                "obj's MLP has a callable activation, which cannot be stored. The draws are "
                "saved; to predict from them, declare the same MLP again after loading.",
                stacklevel=2,
            )
    elif isinstance(obj, Mapping) and obj:
        groups, manifest = {"posterior": _unlabelled(site_values(obj))}, {"kind": "draws"}
    elif hasattr(obj, "to_stored"):
        state, idata = obj.to_stored()
        groups, manifest = to_groups(idata), {"kind": "estimator", "estimator": state}
    else:
        raise TypeError(
            "obj must be ArviZ data, a dict of draws or a fitted estimator, "
            f"got {type(obj).__name__}. Convert a NumPyro MCMC with to_arviz; from a Pipeline or "
            "a search, take our estimator."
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
    ArviZ data, dict of draws or estimator
        What was saved. `get_model` gives a result's `MLP`.

    Raises
    ------
    ValueError
        If the file is damaged, or was written by another program or in a newer format.
    MemoryError
        If its arrays would not fit in memory.

    Examples
    --------
    >>> bnn.save(idata, "draws.nc")
    >>> draws = bnn.load("draws.nc").posterior
    """
    groups, manifest = netcdf.read(path)
    if manifest["kind"] == "draws":
        return {name: values.values for name, values in groups["posterior"].items()}
    idata = from_groups(groups, manifest.get("attrs"))
    if manifest["kind"] == "result":
        return idata
    from bnn_ppl.estimator import from_stored

    # Version 1 has no checksum on its manifest, so damage there may show only now.
    with nullcontext() if "format" in manifest else netcdf.reporting_damage(path):
        return from_stored(manifest["estimator"], idata)


def _unlabelled(sites: Mapping[str, Any]) -> Any:
    import xarray as xr

    return xr.Dataset(
        {name: ([f"{name}_dim_{k}" for k in range(v.ndim)], v) for name, v in sites.items()}
    )
