"""Folding the weights of a result over an MLP's symmetries."""

from typing import Any

import numpy as np

from bnn_ppl.models.dispatch import require_same_architecture
from bnn_ppl.models.generic.predictor import require_finite
from bnn_ppl.models.mlp.model import MLP, in_axis_order, require_mlp, select_weights
from bnn_ppl.models.mlp.symmetry import canonical_weights
from bnn_ppl.results.groups import from_groups, is_arviz, site_values, to_groups
from bnn_ppl.results.metadata import read_metadata


def _read_weights(model: MLP, posterior: Any) -> dict[str, np.ndarray]:
    """Give the weight sites with their batch shape, once they are known to belong to `model`."""
    weights = select_weights(require_mlp(model), site_values(posterior))
    require_same_architecture(model, read_metadata(posterior).get("model", {}))
    return require_finite(weights)


def canonicalize(model: MLP, idata: Any) -> Any:
    """Fold each draw onto one representative of the weights that predict as it does.

    Layer by layer: ReLU, leaky ReLU and identity units get incoming weights and a bias of joint
    norm 1; sigmoid, tanh and identity units get a non-negative bias; units are sorted by bias.
    Softmax weights are centred over the classes. The result is for looking at weights: it
    predicts as before, but is no longer a sample from the posterior over weights.

    Parameters
    ----------
    model : MLP
        The model that was fitted.
    idata : ArviZ data or dict
        Its draws. They are not changed.

    Returns
    -------
    ArviZ data or dict
        The same kind as `idata`. A hierarchical model's ``_raw`` sites are dropped.

    Examples
    --------
    >>> ordered = bnn.canonicalize(model, idata)
    """
    folded = canonical_weights(model, _read_weights(model, idata))
    raw = [f"{name}_raw" for name in folded]

    def fold(data: Any, weights: dict[str, np.ndarray]) -> Any:
        data = in_axis_order(data)
        new = {name: data[name].copy(data=values) for name, values in weights.items()}
        return data.assign(new).drop_vars(raw, errors="ignore")

    if not is_arviz(idata):
        return {
            name: values for name, values in site_values(idata).items() if name not in raw
        } | folded
    groups = to_groups(idata)
    groups["posterior"] = fold(groups["posterior"], folded)
    if "warmup_posterior" in groups:
        warmup = groups["warmup_posterior"]
        groups["warmup_posterior"] = fold(warmup, canonical_weights(model, site_values(warmup)))
    return from_groups(groups, idata.attrs)
