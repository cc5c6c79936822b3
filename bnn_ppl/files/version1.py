"""Checks for format version 1, whose text has no checksum but is mostly stored twice."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def cross_check(groups: Mapping[str, Any], manifest: Mapping[str, Any]) -> None:
    """Raise `ValueError` where a manifest contradicts the arrays that were saved with it."""
    extra = {"result": {"attrs"}, "draws": set(), "estimator": {"estimator"}}[manifest["kind"]]
    if set(manifest) != {"written_by", "attributes", "kind"} | extra:
        raise ValueError("its manifest has the wrong keys")
    if manifest["kind"] == "estimator":
        _check_estimator(groups, **manifest["estimator"])


def _check_estimator(
    groups: Mapping[str, Any],
    params: Mapping[str, Any],
    classes: list[Any],
    classes_dtype: str,
    encoding: Mapping[str, Any],
    has_feature_names: bool,
) -> None:
    names = encoding["names"] or [f"x{k}" for k in range(len(encoding["categories"]))]
    columns = list(zip(names, encoding["categories"], strict=True))
    features = [name for name, levels in columns if levels is None]
    features += [f"{name}={level}" for name, levels in columns for level in levels or ()]
    # With two classes the network has one output, named after the second.
    outputs = [str(label) for label in np.array(classes, classes_dtype)[int(len(classes) == 2) :]]
    for data in groups.values():
        for dim, expected in (("feature", features), ("output", outputs)):
            if dim in data.coords and data[dim].values.tolist() != expected:
                raise ValueError(f"its {dim} names are not those that its manifest lists")
    if "x" in groups.get("constant_data", ()):
        _check_scaling(groups["constant_data"]["x"].transpose(..., "feature").values, encoding)


def _check_scaling(x: np.ndarray, encoding: Mapping[str, Any]) -> None:
    """Standardize each column's extremes, which must give those of the stored training rows."""
    mean, scale, low, high = (np.array(encoding[k]) for k in ("mean", "scale", "low", "high"))
    x = x[:, : len(mean)]
    with np.errstate(all="ignore"):
        expected = (np.array([low, high]) - mean) / scale * (low < high)
    if not np.allclose(expected, [x.min(axis=0), x.max(axis=0)], rtol=1e-6, atol=1e-7):
        raise ValueError("its scaling of the columns does not match its training rows")
