"""The likelihood for right-censored times: a hazard that is constant between knots."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special

from bnn_ppl.data.batch import Array, Batch
from bnn_ppl.data.checks import check_column
from bnn_ppl.models.families.base import Column, Derived, Family, Head, Heads
from bnn_ppl.models.families.laws import Law, Part
from bnn_ppl.models.families.scale import TargetScale
from bnn_ppl.models.families.sites import Site, Sites
from bnn_ppl.models.families.special import safe_exp

_MOST_INTERVALS, _EVENTS_AN_INTERVAL = 16, 20
_TRENDS = 3
# Gauss-Legendre quadrature on (0, 1), for integrals within one interval.
_NODES, _NODE_WEIGHTS = special.roots_sh_legendre(3)


@dataclass(frozen=True)
class Survival(Family):
    """A piecewise exponential time. A row whose ``event`` is 0 lasted at least that long.

    The log hazard in an interval is its ``baseline`` plus the first output. With
    `heteroscedastic`, further outputs add smooth trends in time, so that hazards need not be
    proportional. The mean and the variance are those of the time cut off at the last knot.
    """

    knots: tuple[float, ...] = (1.0,)  # the end of each interval; the last hazard goes on

    takes_several_targets = False
    expects = "a time cannot be negative"

    @property
    def heads(self) -> list[Head]:
        """The log of the relative hazard, and the size of each trend."""
        trends = range(_TRENDS * self.heteroscedastic)
        return [Head("risk"), *(Head(f"trend{k}", is_late=True) for k in trends)]

    @property
    def columns(self) -> list[Column]:
        """Whether each row's event was seen."""
        return [Column("event", _check_event, default=1.0)]

    def sites(self) -> list[Site]:
        """List the family's own latent sites."""
        if not (np.ndim(self.knots) == 1 and (np.diff(self.knots, prepend=0) > 0).all()):
            raise ValueError(
                f"likelihood_options['knots'] is {self.knots}. Pass increasing times above 0."
            )
        return [Site("baseline", {"interval": len(self.knots)}, scale=2.0)]

    def distribution(self, heads: Heads, latents: Sites, rows: Batch) -> dist.Distribution:
        """Give the distribution of each row's time."""
        log_hazards = latents["baseline"][:, None] + heads["risk"][None]
        # Cosines average to 0 over the intervals, so the first output stays the mean log ratio.
        middles = (np.arange(len(self.knots))[:, None] + 0.5) / len(self.knots)
        for k in range(_TRENDS * self.heteroscedastic):
            wave = np.cos(np.pi * (k + 1) * middles) / (k + 1) * (k + 1 < len(middles))
            log_hazards += wave * heads[f"trend{k}"][None]
        return PiecewiseExponential(Hazards(self.knots), log_hazards, rows.extras["event"])

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        """Mark the negative times."""
        return y < 0

    def check_fit(self, rows: Batch) -> None:
        """Refuse rows that say nothing of when events happen."""
        if not rows.extras["event"].any():
            raise ValueError(
                f"y has no event: every row from 0 to {rows.num_rows - 1} is censored. Check that "
                "event is 1 or True where the event was seen."
            )
        if not rows.target.any():
            raise ValueError("y has a time of 0 in every row. Pass the times of follow-up.")

    def fit_scale(self, rows: Batch, may_bend: bool) -> TargetScale:
        """Measure time in a unit in which the overall hazard is 1."""
        events = rows.weight @ rows.extras["event"]
        return TargetScale.linear(0.0, rows.weight @ rows.target / events)

    def fit_options(self, rows: Batch) -> dict[str, Any]:
        """Put the knots so that the intervals have equally many events, up to the last one."""
        seen = rows.take((rows.extras["event"] > 0) & (rows.target > 0))
        if not seen.num_rows:
            return {"knots": (float(rows.target.max()),)}
        count = int(np.clip(seen.weight.sum() // _EVENTS_AN_INTERVAL, 2, _MOST_INTERVALS))
        shares = np.arange(1, count + 1) / count
        knots = np.quantile(seen.target, shares, weights=seen.weight, method="inverted_cdf")
        # Rounded as the times will be, so that an event at a knot belongs to the interval it ends.
        return {"knots": tuple(np.unique(knots.astype(jnp.result_type(float))).tolist())}


def _check_event(event: Any, rows: int) -> Array:
    rule = "An event is 1 or True if it was seen, and 0 or False if the time is censored."
    return check_column("event", event, rows, lambda v: (v == 0) | (v == 1), rule)


@dataclass(frozen=True)
class Hazards:
    """The intervals, and SciPy's methods for a time that has one hazard in each."""

    knots: tuple[float, ...]

    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each interval's start and length. The last has no end."""
        starts = np.array([0.0, *self.knots[:-1]])
        return starts, np.diff(starts, append=np.inf)

    def cdf(self, times: np.ndarray, *hazards: np.ndarray) -> np.ndarray:
        """Give the probability of an event by each time."""
        parts = zip(hazards, *self.spans(), strict=True)
        return -np.expm1(-sum(h * np.clip(times - start, 0, span) for h, start, span in parts))

    def ppf(self, level: float, *hazards: np.ndarray) -> np.ndarray:
        """Give the time by which an event has this probability."""
        if level == 1:
            return np.full_like(hazards[0], np.inf)
        return self.time_at(np, np.full_like(hazards[0], -np.log1p(-level)), hazards)

    def time_at(self, xp: Any, cumulative: Array, hazards: Any) -> Any:
        """Find when the cumulative hazard reaches a value; `xp` is NumPy or JAX's."""
        time = 0.0
        for hazard, span in zip(hazards, self.spans()[1], strict=True):
            hazard = xp.broadcast_to(hazard, cumulative.shape)
            spent = xp.clip(cumulative / hazard, 0, span)
            time, cumulative = time + spent, xp.where(spent < span, 0, cumulative - hazard * spent)
        return time


class PiecewiseExponential(Derived):
    """A time with `log_hazards` shaped (intervals, rows). `log_prob` allows for censoring."""

    def __init__(self, intervals: Hazards, log_hazards: Array, event: Array) -> None:
        self.intervals, self.log_hazards, self.event = intervals, log_hazards, event
        super().__init__(log_hazards.shape[1:])

    def log_prob(self, value: Any) -> Array:
        """Give the log density of an event, and the log survival of a censored row."""
        starts, spans = (v.astype(jnp.result_type(float))[:, None] for v in self.intervals.spans())
        time = jnp.broadcast_to(value, self.batch_shape)[None]
        ends = np.append(starts[1:], np.inf).astype(starts.dtype)[:, None]
        is_within = ((time > starts) | (starts == 0)) & (time <= ends)
        terms = is_within * self.event[None] * self.log_hazards
        terms -= safe_exp(self.log_hazards) * jnp.clip(time - starts, 0, spans)
        return jnp.where(time[0] >= 0, terms.sum(0), -jnp.inf)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw times, none of them censored."""
        cumulative = jax.random.exponential(key, (*sample_shape, *self.batch_shape))
        return self.intervals.time_at(jnp, cumulative, safe_exp(self.log_hazards))

    def moments(self) -> tuple[Array, Array]:
        """Give the mean and the variance of the time, cut off at the last knot."""
        starts = self.intervals.spans()[0][:, None]
        spans = np.array(self.intervals.knots)[:, None] - starts
        rates = safe_exp(self.log_hazards) * spans
        alive = jnp.exp(-jnp.pad(jnp.cumsum(rates[:-1], axis=0), ((1, 0), (0, 0))))
        # Integrals of exp(-rate u), and of u times that, for u from 0 to 1.
        first = -jnp.expm1(-rates) / rates
        near = sum(w * u * jnp.exp(-rates * u) for u, w in zip(_NODES, _NODE_WEIGHTS, strict=True))
        second = jnp.where(rates < 0.5, near, (first - jnp.exp(-rates)) / rates)
        mean = (alive * spans * first).sum(0)
        square = 2 * (alive * spans * (starts * first + spans * second)).sum(0)
        return mean, jnp.maximum(square - mean**2, 0.0)

    def law(self) -> Law:
        """Give the distribution in the form that NumPy evaluates."""
        return Law((Part(self.intervals, tuple(safe_exp(self.log_hazards))),))
