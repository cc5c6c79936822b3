"""Quantiles of the predictive distribution, which is a mixture with one component per draw."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np
from scipy.optimize import elementwise

from bnn_ppl.data.spacing import evenly_spaced
from bnn_ppl.models.families.laws import Law
from bnn_ppl.models.generic import outcomes
from bnn_ppl.models.generic.predictor import Draws, Predictor

_SCOUTS = 16
_SIMULATED = 8000
_TOLERANCE = 1e-5
# Where each draw is itself a mixture, so many draws are enough, and more are slow.
_MIXTURE_DRAWS = 400


def quantiles(predictor: Predictor, draws: Draws, levels: Sequence[float]) -> np.ndarray:
    """Give the quantiles of a new observation, shaped (rows, ..., levels)."""
    return np.concatenate(list(_by_block(predictor, draws, levels)))


def _by_block(predictor: Predictor, draws: Draws, levels: Sequence[float]) -> Iterator[np.ndarray]:
    count, shape = len(next(iter(draws.values()))), predictor.outcome.shape
    if not predictor.outcome.law:
        repeated = {k: np.repeat(v, max(1, _SIMULATED // count), axis=0) for k, v in draws.items()}
        for block in predictor.blocks(outcomes.simulate, repeated):
            values = np.quantile(block.astype(float), levels, axis=0, method="inverted_cdf")
            yield np.moveaxis(values.reshape(len(levels), -1, *shape), 0, -1)
        return
    for block in predictor.blocks(outcomes.law, draws):
        kept = evenly_spaced(count, _MIXTURE_DRAWS if len(block.parts) > 1 else count)
        law = jax.tree.map(lambda v, kept=kept: v[kept].reshape(len(kept), -1).astype(float), block)
        found = np.stack([_solve(law, level) for level in levels], axis=-1)
        found = np.round(found / law.step) * law.step if law.step else found
        yield found.reshape(-1, *shape, len(levels))


def _solve(law: Law, level: float) -> np.ndarray:
    """Find where the mean over draws of the distribution functions reaches `level`."""
    masses = np.array([mass.mean(axis=0) for mass in law.masses])
    if not law.parts:
        reached = (masses.cumsum(axis=0) < level).sum(axis=0)
        return np.array(law.atoms)[np.minimum(reached, len(masses) - 1)]
    found = np.full(law.parts[0].arguments[0].shape[1], np.nan)
    for atom, mass in zip(law.atoms, masses, strict=True):
        upto = law.cdf(np.full(len(found), atom)).mean(axis=0)
        found[(upto - mass < level) & (level <= upto)] = atom
    if (rest := np.flatnonzero(np.isnan(found))).size:
        found[rest] = _between_atoms(law, level, rest)
    return found


def _between_atoms(law: Law, level: float, index: np.ndarray) -> np.ndarray:
    def excess(point: np.ndarray, index: np.ndarray) -> np.ndarray:
        return jax.tree.map(lambda v: v[:, index], law).cdf(point).mean(axis=0) - level

    # A few components' own quantiles nearly always enclose the mixture's.
    few = jax.tree.map(lambda v: v[:: max(1, len(v) // _SCOUTS), index], law)
    scouts = np.concatenate([part.ppf(level) for part in few.parts])
    low, high, is_count = scouts.min(axis=0), scouts.max(axis=0), law.parts[0].is_count
    margin = 1.0 if is_count else 1e-6 * (np.abs(low) + np.abs(high)) + 1e-30
    low, high = elementwise.bracket_root(excess, low - margin, high + margin, args=(index,)).bracket
    if not is_count:
        tolerances = {"fatol": _TOLERANCE * min(level, 1 - level)}
        found = elementwise.find_root(excess, (low, high), args=(index,), tolerances=tolerances).x
        # Within the tolerance, a root may lie just beyond an end of the support.
        return np.clip(found, *(few.parts[0].ppf(end)[0] for end in (0.0, 1.0)))
    low, high = np.floor(low) - 1, np.floor(high)
    while (open_ := np.flatnonzero(high - low > np.maximum(1, np.spacing(high)))).size:
        middle = np.floor((low[open_] + high[open_]) / 2)
        is_enough = excess(middle, index[open_]) >= 0
        high[open_[is_enough]], low[open_[~is_enough]] = middle[is_enough], middle[~is_enough]
    return high
