"""ArviZ groups and a JSON manifest in one netCDF file. docs/saving.md describes the format."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from bnn_ppl._runtime import replacing
from bnn_ppl._version import __version__

FORMAT_VERSION = 1

_VERSION_KEY, _MANIFEST_KEY = "bnn_ppl_format", "bnn_ppl_manifest"
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def write(path: Any, groups: Mapping[str, Any], manifest: Mapping[str, Any]) -> None:
    """Replace `path` with a whole new file, or leave it as it was."""
    import xarray as xr

    path = Path(path)
    if path.is_dir() or not path.parent.is_dir():
        raise FileNotFoundError(
            f"path {path} is a folder, or lies in one that does not exist. Name a file, such as "
            "fit.nc, in an existing folder."
        )
    attributes = {
        name: {"group": data.attrs, "variables": {k: v.attrs for k, v in data.variables.items()}}
        for name, data in groups.items()
    }
    complete = {"written_by": __version__, "attributes": attributes, **manifest}
    text = json.dumps(complete, default=_plain)
    root = xr.Dataset(attrs={_VERSION_KEY: FORMAT_VERSION, _MANIFEST_KEY: text})
    nodes = {_escaped(name): _storable(data) for name, data in groups.items()}
    with replacing(path) as temporary:
        try:
            xr.DataTree.from_dict({"/": root, **nodes}).to_netcdf(temporary, engine="h5netcdf")
        except (OSError, RuntimeError) as error:
            reason = os.strerror(code) if (code := getattr(error, "errno", None)) else error
            raise OSError(
                f"path {path} cannot be written ({reason}); any earlier file is unchanged. Make "
                "room, or name a writable folder."
            ) from error


def read(path: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Load every group into memory, with the manifest, and close the file."""
    import xarray as xr

    with Path(path).open("rb") as file:
        if not _HDF5_SIGNATURE.startswith(file.read(len(_HDF5_SIGNATURE))):
            raise ValueError(f"path {path} is not a netCDF 4 file. Pass one that save wrote.")
        try:
            with xr.open_datatree(file, engine="h5netcdf") as tree:
                attrs = dict(tree.attrs)
                known = attrs.get(_VERSION_KEY) == FORMAT_VERSION
                nodes = {k: v.to_dataset().load() for k, v in tree.children.items() if known}
            manifest = json.loads(attrs[_MANIFEST_KEY]) if known else {}
            groups = {
                unquote(k): _restored(v, manifest["attributes"][unquote(k)])
                for k, v in nodes.items()
            }
        except (OSError, KeyError, ValueError, RuntimeError) as error:
            raise ValueError(
                f"path {path} is truncated or damaged ({error}). Copy or save it again."
            ) from error
    if _VERSION_KEY not in attrs:
        raise ValueError(
            f"path {path} was not written by bnn_ppl.save. For other ArviZ data use "
            "arviz.from_netcdf."
        )
    if not known:
        raise ValueError(
            f"path {path} has format version {attrs[_VERSION_KEY]}, newer than this release's "
            f"{FORMAT_VERSION}. Upgrade bnn_ppl."
        )
    return groups, manifest


def _escaped(name: Any) -> str:
    # In HDF5 a slash separates groups.
    return str(name).replace("%", "%25").replace("/", "%2F")


def _storable(data: Any) -> Any:
    if "sample" in data.indexes and hasattr(data.indexes["sample"], "levels"):
        raise ValueError("obj has stacked chains and draws. Call .unstack() on it first.")
    data = data.rename({name: _escaped(name) for name in {*data.variables, *data.dims}}).copy()
    # netCDF takes only some kinds of attribute. The manifest has them all; ArviZ gets the text.
    data.attrs = {key: value for key, value in data.attrs.items() if isinstance(value, str)}
    for variable in data.variables.values():
        variable.attrs = {}
        checked = variable.dtype.kind in "biuf" and variable.ndim > 0 and variable.size > 0
        variable.encoding = {"fletcher32": True} if checked else {}
    return data


def _restored(data: Any, attributes: Mapping[str, Any]) -> Any:
    data = data.rename({name: unquote(name) for name in {*data.variables, *data.dims}})
    data = data[[name for name in attributes["variables"] if name in data.variables]]
    data.attrs = attributes["group"]
    for name, variable in data.variables.items():
        variable.attrs, variable.encoding = attributes["variables"][name], {}
    return data


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        return value.tolist()
    raise TypeError(
        f"obj holds {value!r}, which cannot be stored without pickle. Replace it with a number, "
        "text, a list or a dict."
    )
