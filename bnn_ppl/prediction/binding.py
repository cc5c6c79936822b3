"""Joining a model, its draws and new rows, with what the result remembers of the fit."""

from collections.abc import Mapping
from typing import Any

from bnn_ppl.data.frames import match_columns
from bnn_ppl.models.dispatch import make_predictor, require_same_architecture
from bnn_ppl.models.generic.predictor import Draws, Predictor
from bnn_ppl.results.groups import is_arviz, site_values, to_groups
from bnn_ppl.results.metadata import read_metadata


def bind(
    model: Any,
    posterior: Any,
    x: Any,
    site: str | None = None,
    model_kwargs: Mapping[str, Any] | None = None,
) -> tuple[Predictor, Draws]:
    """Give the predictor of `x`, and the checked draws that it takes."""
    sites, metadata = site_values(posterior), read_metadata(posterior)
    require_same_architecture(model, metadata.get("model", {}))
    x = match_columns(x, metadata.get("columns", {}).get("x"))
    observed = list(to_groups(posterior).get("observed_data", ())) if is_arviz(posterior) else []
    kwargs = metadata.get("model_kwargs", {}) | dict(model_kwargs or {})
    predictor = make_predictor(model, x, sites, site, observed, kwargs)
    return predictor, predictor.read(sites)
