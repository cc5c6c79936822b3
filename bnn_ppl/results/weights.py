"""An MLP's weights, read out of any result."""

from typing import Any

import numpy as np

from bnn_ppl.models.mlp import MLP, require_mlp, select_weights
from bnn_ppl.models.symmetry import canonical_weights
from bnn_ppl.results.groups import from_groups, in_axis_order, is_arviz, site_values, to_groups
from bnn_ppl.results.metadata import describe_model, mlp_arguments


def read_weights(model: MLP, posterior: Any) -> dict[str, np.ndarray]:
    """Give the weight sites with their batch shape, once they are known to belong to `model`."""
    weights = select_weights(require_mlp(model), site_values(posterior))
    fitted = mlp_arguments(posterior)
    activation = describe_model(model).get("mlp", {}).get("activation")
    if fitted and activation and fitted["activation"] != activation:
        raise ValueError(
            f"The draws are from another architecture: its activations are "
            f"{fitted['activation']}, and the model's are {activation}. Pass the model that "
            "produced the draws."
        )
    if weights["b1"].size == 0:
        raise ValueError("posterior has no draws. Pass at least one.")
    for name, values in weights.items():
        if not np.isfinite(values).all():
            raise ValueError(
                f"The draws of {name} hold NaN or infinite values. Drop those draws, or fit again."
            )
    return weights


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
    """
    folded = canonical_weights(model, read_weights(model, idata))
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
