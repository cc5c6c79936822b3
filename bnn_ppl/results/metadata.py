"""What a result remembers of its model and sampler, as one JSON attribute of the posterior."""

import json
from collections.abc import Mapping
from typing import Any

from bnn_ppl.models.dispatch import (
    from_spec,
    lacks_activation,
    network_weights,
    restored_problem,
)
from bnn_ppl.models.generic.problem import Problem
from bnn_ppl.models.mlp.model import MLP
from bnn_ppl.results.groups import from_groups, get_group, is_arviz, site_values, to_groups

ATTRIBUTE = "bnn_ppl"


def read_metadata(idata: Any) -> dict[str, Any]:
    """Read the metadata of a result; other libraries' data have none."""
    posterior = get_group(idata, "posterior") if is_arviz(idata) else idata
    return json.loads(getattr(posterior, "attrs", {}).get(ATTRIBUTE, "{}"))


def with_metadata(idata: Any, more: Mapping[str, Any]) -> Any:
    """Give a result that remembers `more` as well."""
    groups, text = to_groups(idata), json.dumps(read_metadata(idata) | dict(more))
    groups["posterior"] = groups["posterior"].assign_attrs({ATTRIBUTE: text})
    return from_groups(groups, idata.attrs)


def stored_model(idata: Any) -> MLP | None:
    """Rebuild the model behind a result, if its file can."""
    return from_spec(read_metadata(idata).get("model", {}))


def has_callable_activation(idata: Any) -> bool:
    """Tell whether a result's MLP could be rebuilt but for its activation."""
    return lacks_activation(read_metadata(idata).get("model", {}))


def parameter_names(idata: Any, model: Any = None) -> list[str] | None:
    """Name a result's parameters: an MLP's weights, or latent sites but no deterministic ones."""
    sites, metadata = site_values(idata), read_metadata(idata)
    names = metadata.get("latents") or network_weights(model, metadata.get("model", {}), sites)
    return [name for name in names if name in sites] or None


def stored_data(idata: Any) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Give the fit's `x` (None if it was not kept), its other arrays and its observed sites."""
    groups = to_groups(idata)
    constant, observed = (
        site_values(groups.get(k, {})) for k in ("constant_data", "observed_data")
    )
    metadata = read_metadata(idata)
    name = metadata.get("x", "x")
    constant = {k: v for k, v in constant.items() if k not in metadata.get("targets", ())}
    parts = {k: constant.pop(k) for k in list(constant) if k.startswith(f"{name}.")}
    x = constant.pop(name, {k.removeprefix(f"{name}."): v for k, v in parts.items()} or None)
    return x, constant, observed


def stored_problem(idata: Any, model: Any) -> Problem | None:
    """Bind an MLP to the training rows in a result; None for another model, or without the rows."""
    x, others, observed = stored_data(idata)
    problem = (
        None
        if x is None or "y" not in observed
        else restored_problem(model, x, observed["y"], others)
    )
    if problem is not None:
        problem.columns = read_metadata(idata).get("columns", {})
    return problem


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

    Examples
    --------
    >>> bnn.get_model(idata) == model
    True
    """
    if (model := stored_model(idata)) is None:
        cause = "has a callable activation" if has_callable_activation(idata) else "records no MLP"
        raise ValueError(f"idata {cause}, so its model cannot be rebuilt. Declare it again.")
    return model
