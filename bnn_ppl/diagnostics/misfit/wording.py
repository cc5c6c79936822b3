"""Numbers in words, and what to try for each kind of misfit."""

import math
from typing import Any

import numpy as np

from bnn_ppl.diagnostics.misfit.summary import View
from bnn_ppl.models.dispatch import is_network

_FEW_VALUES = 10
# For a model that names no likelihood of ours.
_IN_GENERAL = {
    "pile": "a likelihood with a point mass there",
    "range": "a likelihood with the target's own range",
    "shape": "a likelihood of another shape, such as a mixture",
    "spread": "a spread that depends on the inputs",
    "mean": "a more flexible mean, or a wider prior",
}


def number(value: float, unit: float = 0.0) -> str:
    """Show a value down to the second digit of `unit`, or else to six digits."""
    if 0 < unit < math.inf:
        value = round(float(value), 1 - math.floor(math.log10(unit))) + 0.0
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"


def remedy(cause: str, y: np.ndarray, view: View, model: Any) -> str:
    """Say what to try, but never what is in use already."""
    if not is_network(model):
        return f"Try {_IN_GENERAL[cause]}."
    size = "hidden_layer_sizes" if view.caller == "estimator" else "layers"
    network = f"more hidden units ({size}) or a larger prior_variance"
    if cause == "mean" or view.censored is not None:
        return f"Try {network}."
    if cause == "spread" and not model.heteroscedastic and model.family.has_spread:
        return "Try heteroscedastic=True."
    names = _likelihoods(cause, y)
    used = view.likelihood or model.likelihood
    # Each list goes from the simplest to the most flexible.
    names = names[names.index(used) + 1 :] if used in names else names
    names = ["auto"] * view.suggest_auto + names[:2]
    options = " or ".join(f'likelihood="{name}"' for name in names)
    return f"Try {options or network + ', or a column that explains the difference'}."


def _likelihoods(cause: str, y: np.ndarray) -> list[str]:
    """List the likelihoods that suit a target's values."""
    values, counts = np.unique(y, return_counts=True)
    is_piled = counts[[0, -1]] > max(0.02 * len(y), 1)
    is_whole = not (values % 1).any()
    if values[0] >= 0 and values[-1] in (1, 100) and len(values) > _FEW_VALUES:
        return ["inflated_beta_mixture"] if is_piled.any() else ["beta", "inflated_beta_mixture"]
    ordinal = ["ordinal"] * (len(values) <= _FEW_VALUES)
    if is_whole and values[0] >= 0 and values[: len(values) // 2 + 1].max() < 2 * len(values):
        counting = ["negative_binomial", *["zero_inflated_negative_binomial"] * int(values[0] == 0)]
        return (
            ordinal if is_piled[1] and ordinal else [*counting, *ordinal, "rounded_normal_mixture"]
        )
    if values[0] == 0 and is_piled[0]:
        return [*ordinal, "zero_inflated_gamma_mixture"]
    if values[0] > 0 and (cause == "range" or values[-1] > 10 * values[0]):
        return [*ordinal, "gamma", "gamma_mixture"]
    return [*ordinal, "normal_mixture"]
