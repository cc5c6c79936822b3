"""ArviZ's rank R-hat, ESS and Monte Carlo error, reduced to the worst of many quantities."""

from typing import Any, NamedTuple

import numpy as np

from bnn_ppl.results.groups import arviz


class Mixing(NamedTuple):
    """The largest rank R-hat and the smallest bulk ESS; None where they are undefined."""

    rhat: float | None
    ess: float | None


def mixing(values: np.ndarray) -> Mixing:
    """Summarize quantities shaped (chain, draw, ...). Those that never vary are left out."""
    data = _varying(values)
    if data is None:
        return Mixing(None, None)
    with np.errstate(divide="ignore", invalid="ignore"):
        ess = float(arviz().ess(data, method="bulk")["v"].min())
        if len(values) < 2:
            return Mixing(None, ess)
        # Chains that each stand still, at different values, leave R-hat undefined.
        return Mixing(float(arviz().rhat(data)["v"].fillna(np.inf).max()), ess)


def standard_error(values: np.ndarray) -> float:
    """Give the largest Monte Carlo error among the means of quantities (chain, draw, ...)."""
    data = _varying(values)
    return 0.0 if data is None else float(arviz().mcse(data, method="mean")["v"].max())


def _varying(values: np.ndarray) -> Any:
    import xarray as xr

    values = np.asarray(values, float).reshape(*values.shape[:2], -1)
    values = values[..., np.ptp(values, axis=(0, 1)) > 0]
    return xr.Dataset({"v": (("chain", "draw", "k"), values)}) if values.size else None
