"""``likelihood="auto"``: a quick comparison of the candidates by their held-out density.

Cheap models predict each row without having seen it. Each candidate then fits a linear model on
those predictions, which leaves it only the noise to describe.
"""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

from bnn_ppl.data.batch import Array, Batch
from bnn_ppl.data.spacing import evenly_spaced
from bnn_ppl.estimator.guesses import held_out_features
from bnn_ppl.estimator.likelihoods import Candidate, candidates
from bnn_ppl.models.families import FAMILIES
from bnn_ppl.models.families.rounded import grid_step
from bnn_ppl.models.mlp import MLP
from bnn_ppl.models.mlp.target import MLPTarget
from bnn_ppl.runtime.compile import Compiled

# The pilot always has this many rows, so that all tables share its compiled programs.
_ROWS, _FEWEST_ROWS, _FOLDS = 2048, 40, 4
# A candidate must gain this many standard errors on the best so far. One that takes longer to
# sample must gain the second number of them, and the third of nats a row.
_SURE, _SURER, _WORTH = 1.0, 2.0, 0.04


def choose_likelihood(
    rows: Batch, may_bend: list[bool], needs_spread: bool, is_linear: bool
) -> Candidate:
    """Choose from rows that are joined and have weights."""
    few = rows.take(evenly_spaced(rows.num_rows, _ROWS))
    if few.num_rows < _FEWEST_ROWS or rows.target.ndim > 1:
        return _without_pilot(rows, may_bend)
    with threadpool_limits(1):  # on matrices this small, more threads only wait for each other
        features, noise = held_out_features(few, is_linear)
        found = candidates(rows, noise, may_bend)
        best, *others = (one for one in found if one.likelihood != "poisson" or not needs_spread)
        if not others:
            return best
        few, step = replace(few, numbers=features), grid_step(rows.target) or 1.0
        score = _held_out_density(best, few, step)
        for other in others:
            if _is_needless(other.likelihood, best.likelihood):
                continue
            if _is_better(other, own := _held_out_density(other, few, step), score, few.weight):
                best, score = other, own
    return best


def _without_pilot(rows: Batch, may_bend: list[bool]) -> Candidate:
    """Take the first candidate, but not a Poisson: few rows cannot rule out overdispersion."""
    found = candidates(rows, float(np.std(rows.target)), may_bend)
    return next(one for one in found if one.likelihood != "poisson")


def _is_needless(other: str, best: str) -> bool:
    """Skip a more flexible likelihood, which is slow to compile, if a simpler step has not paid."""
    if best == "poisson":  # the counts are not overdispersed, but may be underdispersed
        return other not in ("negative_binomial", "rounded_normal", "student_t", "ordinal")
    return other == "rounded_normal" and "binomial" in best


def _is_better(other: Candidate, score: np.ndarray, best: np.ndarray, weights: Array) -> bool:
    gain = np.average(score - best, weights=weights)
    error = np.sqrt(np.average((score - best - gain) ** 2, weights=weights) / weights.sum())
    if other.likelihood in ("negative_binomial", "zero_inflated_negative_binomial"):
        return gain > _SURE * error
    return gain > max(_SURER * error, _WORTH)


def _held_out_density(candidate: Candidate, rows: Batch, step: float) -> np.ndarray:
    """Give each row's log density in the target's units, times `step` to compare with a mass."""
    likelihood, units, options = candidate
    exposure = {name: values for name, values in rows.extras.items() if name == "exposure"}
    model = MLP(
        [len(rows.numbers), 1],
        prior_variance=1.0,
        likelihood=likelihood,
        heteroscedastic=FAMILIES[likelihood]().has_spread,
        likelihood_options=options,
        exposure=bool(exposure),
    )
    scaled = Batch(rows.numbers, units.encode(rows.target), rows.weight, exposure)
    padded = jax.tree.map(lambda v: v.astype(jax.numpy.result_type(float)), scaled.padded(_ROWS))
    evaluate = Compiled(partial(_objective, model), ("pilot", model.network.key))

    def climb(start: np.ndarray, fold: int, steps: int) -> optimize.OptimizeResult:
        weight = padded.weight * (np.arange(_ROWS) % _FOLDS != fold)
        given = replace(padded, weight=weight)

        def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
            (value, _), slope = evaluate(position.astype(weight.dtype), given)
            return np.nan_to_num(float(value), nan=1e30, posinf=1e30), np.asarray(slope, float)

        return optimize.minimize(
            loss, start, method="L-BFGS-B", jac=True, options={"maxiter": steps}
        )

    sites = model.network.latent_sites()
    centre = np.concatenate([np.broadcast_to(site.loc, site.size) for site in sites])
    # A mixture's components start apart, with the further ones once on each side.
    nudge = np.concatenate(
        [np.arange(1, s.size + 1) * (s.name == "component_shift") for s in sites]
    )
    starts = [centre + side * nudge for side in ((0.8, -0.8) if nudge.any() else (0.0,))]
    top = min((climb(start, -1, 80) for start in starts), key=lambda found: found.fun).x
    densities = np.empty(_ROWS)
    for fold in range(_FOLDS):
        position = climb(top, fold, 30).x.astype(padded.weight.dtype)
        densities[fold::_FOLDS] = np.asarray(evaluate(position, padded)[0][1])[fold::_FOLDS]
    slopes = units.log_slope(rows.target) + np.log(step)
    densities = densities[: rows.num_rows] + slopes * ~model.family.has_mass(scaled.target)
    # One row that a fold could not foresee must not decide alone.
    return np.fmax(densities, np.nanmedian(densities) - 25)


def _objective(model: MLP, position: jax.Array, rows: Batch) -> tuple:
    """Give the negative log posterior for each unit of weight, the rows' densities, and a slope."""
    target = MLPTarget(model, (rows,), {})

    def loss(z: jax.Array) -> tuple[jax.Array, Array]:
        densities = model.network.log_densities(target.constrain(target.unravel(z)), rows)
        return -(
            target.evaluate(z).log_prior + densities @ rows.weight
        ) / rows.weight.sum(), densities

    return jax.value_and_grad(loss, has_aux=True)(position)
