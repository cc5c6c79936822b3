"""A result cut down to what scoring needs."""

from dataclasses import replace
from typing import Any

import numpy as np

from bnn_ppl.diagnostics.checks import remember
from bnn_ppl.diagnostics.predictions import thinning_error
from bnn_ppl.diagnostics.verdict import ConvergenceReport
from bnn_ppl.models.dispatch import make_predictor
from bnn_ppl.results.groups import from_groups, get_group, site_values
from bnn_ppl.results.metadata import stored_data
from bnn_ppl.runtime.checks import whole_number

_USUAL_DRAWS = 256
_MOST_BYTES = 1.6e6


def compacted(
    idata: Any, model: Any, report: ConvergenceReport, num_draws: int | None
) -> tuple[Any, float]:
    """Keep evenly spaced draws of the sites that predict; also give the error that this adds."""
    x, others, _ = stored_data(idata)
    predictor = make_predictor(model, x, (), kwargs=others)
    draws, posterior = predictor.read(site_values(idata)), get_group(idata, "posterior")
    if num_draws is None:
        num_draws = min(_USUAL_DRAWS, int(_MOST_BYTES / sum(v[0].nbytes for v in draws.values())))
    chains, size = posterior.sizes["chain"], posterior.sizes["draw"]
    count = min(size, max(1, whole_number("num_draws", num_draws) // chains))
    spaced = ((np.arange(count) + 0.5) * size / count).astype(int)
    kept = (np.arange(chains)[:, None] * size + spaced).ravel()
    error = thinning_error(predictor, draws, kept)
    note = (
        f"This is the verdict on the whole fit. The compact copy keeps {len(kept):,} of its "
        f"{chains * size:,} draws, which adds an average error of {error:.4f} to predictions."
    )
    small = from_groups({"posterior": posterior[list(draws)].isel(draw=spaced).copy(deep=True)})
    return remember(small, replace(report, notes=(*report.notes, note))), error
