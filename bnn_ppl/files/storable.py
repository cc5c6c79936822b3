"""A dataset as netCDF can hold it, with JSON notes on what netCDF cannot; and the way back."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import xarray as xr

from bnn_ppl.data.labels import decode_index, encode_index

# HDF5's strings are UTF-8, and end at a zero byte.
_UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")


def escaped(name: Any) -> str:
    """Escape a name's slashes, which in HDF5 separate groups."""
    return str(name).replace("%", "%25").replace("/", "%2F")


def to_storable(data: xr.Dataset) -> tuple[xr.Dataset, dict[str, Any]]:
    """Split a dataset into one of plain arrays, and the notes that restore it."""
    if isinstance(data.indexes.get("sample"), pd.MultiIndex):
        raise ValueError("obj has stacked chains and draws. Call .unstack() on it first.")
    notes: dict[str, Any] = {"group": data.attrs, "variables": {}, "labels": {}, "text_dtypes": {}}
    notes["coords"] = [str(name) for name in data.coords]
    plain = {}
    for name, variable in data.variables.items():
        notes["variables"][str(name)] = variable.attrs
        values = variable.values if isinstance(variable.dtype, np.dtype) else None
        if values is not None and values.dtype.kind in "OU" and all(map(_is_text, values.flat)):
            notes["text_dtypes"][str(name)] = values.dtype.str
        elif values is None or values.dtype.kind in "OUmM":
            index = _as_index(variable)
            notes["labels"][str(name)] = encode_index(index)
            values = _stand_in(index).reshape(variable.shape)
        dims = [escaped(dim) for dim in variable.dims]
        # With a fill value, xarray would copy the whole array to look for NaN.
        plain[escaped(name)] = xr.Variable(dims, values, encoding={"_FillValue": None})
    # The notes hold every attribute. Text ones are also stored natively, for ArviZ to read.
    attrs = {key: value for key, value in data.attrs.items() if _is_text(value)}
    # netCDF's list of coordinates is separated by spaces, so a name with a space cannot be in it.
    coords = [escaped(name) for name in notes["coords"] if " " not in name]
    return xr.Dataset(plain, attrs=attrs).set_coords(coords), notes


def from_storable(data: xr.Dataset, notes: Mapping[str, Any]) -> xr.Dataset:
    """Undo `to_storable`. Raise `ValueError` where the dataset and its notes disagree."""
    data = data.rename({name: unquote(str(name)) for name in {*data.variables, *data.dims}})
    if set(data.variables) != set(notes["variables"]):
        raise ValueError("its variables are not those that its manifest lists")
    if any(notes["group"].get(key) != text for key, text in data.attrs.items()):
        raise ValueError("its attributes are not those that its manifest lists")
    variables = {name: data.variables[name] for name in notes["variables"]}
    for name, dtype in notes.get("text_dtypes", {}).items():
        text = variables[name].values.astype(dtype)
        variables[name] = variables[name].to_base_variable().copy(data=text)
    multi_indexes = {}
    for name, stored in notes.get("labels", {}).items():
        index, variable = decode_index(stored), variables[name]
        if isinstance(index, pd.MultiIndex):
            multi_indexes[name] = index
        else:
            values = index if variable.ndim == 1 else index.to_numpy().reshape(variable.shape)
            variables[name] = xr.Variable(variable.dims, values)
    coords = notes.get("coords", list(data.coords))
    data = xr.Dataset(variables, attrs=notes["group"]).set_coords(coords)
    for name, index in multi_indexes.items():
        levels = xr.Coordinates.from_pandas_multiindex(index, name)
        data = data.drop_vars([str(level) for level in levels], errors="ignore").assign_coords(
            levels
        )
    for key, variable in data.variables.items():
        variable.attrs, variable.encoding = notes["variables"].get(key, {}), {}
    return data


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and not _UNSTORABLE_CHARACTER.search(value)


def _as_index(variable: xr.Variable) -> Any:
    if variable.ndim == 1 and variable.dtype != object:
        return variable.to_index()
    if isinstance(variable, xr.IndexVariable):
        return variable.to_index()
    values = variable.values.ravel()
    return pd.Index(values, dtype=object if values.dtype == object else None, tupleize_cols=False)


def _stand_in(index: Any) -> np.ndarray:
    """Give what other readers of the file see: numbers, times in UTC, or else text."""
    if isinstance(index, pd.CategoricalIndex) and index.categories.dtype.kind == "M":
        index = index.astype(index.categories.dtype)
    values = np.asarray(index.tz_convert(None) if getattr(index, "tz", None) else index)
    # xarray reads dates as nanoseconds, which reach only from 1678 to 2261.
    readable = values.dtype.kind != "M" or 1678 <= index.min().year <= index.max().year <= 2261
    if values.dtype.kind in "biufmM" and readable and not pd.isna(values).all():
        return values
    return np.array([_UNSTORABLE_CHARACTER.sub("\ufffd", str(label)) for label in index], str)
