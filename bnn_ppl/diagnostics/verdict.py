"""The convergence report: what it holds, how that becomes a verdict, and how it prints."""

import math
import textwrap
from dataclasses import dataclass, field

from bnn_ppl.diagnostics.univariate import Mixing

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_PREDICTION_ERROR = 0.02
_MAX_DIVERGENT_SHARE = 0.01
# Tempering jitters its step past the stable size on purpose, and swaps reach where it cannot.
_MAX_TEMPERED_DIVERGENT_SHARE = 0.25
_MAX_SWAP_REJECTION = 0.7
# Past this R-hat, chains sit in different places rather than move slowly through one.
_SEPARATED = 1.05


class ConvergenceWarning(UserWarning):
    """The draws may not represent the posterior."""


@dataclass(frozen=True, repr=False)
class ConvergenceReport:
    """Diagnostics of one fit, with a verdict. A value that cannot be had is None.

    Attributes
    ----------
    num_chains, num_draws : int
        The number of chains, and of draws in each.
    decisive, informative : dict
        The worst ``rhat`` and ``ess`` by kind of quantity: those that decide, and the rest.
    prediction_error : float
        The largest Monte Carlo standard error of a predicted probability.
    stuck_chains : tuple of int
        Chains that moved in fewer than 1% of their draws.
    divergences : int
        Divergent trajectories; with tempering, those of the posterior's rung.
    round_trips : tuple of int
        Per chain, the journeys from the prior to the posterior and back.
    barrier, num_rungs : float, int
        The summed swap rejection rate, and the rungs that share it.
    psrf, psrf_empirical, multi_ess : float
        The paper's PSRF, Brooks and Gelman's, and the mean multivariate ESS of a chain.
    notes : tuple of str
        Why a value is missing.
    """

    num_chains: int
    num_draws: int
    decisive: dict[str, Mixing] = field(default_factory=dict)
    informative: dict[str, Mixing] = field(default_factory=dict)
    prediction_error: float | None = None
    stuck_chains: tuple[int, ...] = ()
    divergences: int | None = None
    round_trips: tuple[int, ...] | None = None
    barrier: float | None = None
    num_rungs: int | None = None
    psrf: float | None = None
    psrf_empirical: float | None = None
    multi_ess: float | None = None
    notes: tuple[str, ...] = ()
    _obstacle: tuple[str, str] | None = None

    @property
    def converged(self) -> bool:
        """Whether every check passed."""
        return not self._findings()

    @property
    def problems(self) -> tuple[str, ...]:
        """The checks that failed, most serious first."""
        return tuple(problem for problem, _ in self._findings())

    @property
    def next_step(self) -> str:
        """What to do now."""
        if findings := self._findings():
            return findings[0][1]
        if self.round_trips is None:
            return (
                "Use the draws. Only a mode that every chain missed could hide; "
                "ParallelTempering looks for those."
            )
        return "Use the draws."

    @property
    def warning(self) -> str:
        """The problems and the next step, as one message; empty if the fit has converged."""
        problems = "; ".join(self.problems)
        return problems and f"The fit has not converged: {problems}. {self.next_step}"

    def __str__(self) -> str:
        lines = [f"{self.num_chains} chains x {self.num_draws:,} draws"]
        lines.append(f"{'':34}{'R-hat':>8}{'bulk ESS':>10}")
        for rows, remark in ((self.decisive, ""), (self.informative, "  (not in the verdict)")):
            for name, (rhat, ess) in rows.items():
                lines.append(f"{name:34}{_show(rhat, '.3f'):>8}{_show(ess, ',.0f'):>10}{remark}")
        figures = {
            "PSRF (paper, MINSE)": _show(self.psrf, ".4f"),
            "PSRF (Brooks and Gelman)": _show(self.psrf_empirical, ".4f"),
            "multivariate ESS per chain": _show(self.multi_ess, ",.0f"),
            "Monte Carlo error of predictions": _show(self.prediction_error, ".4f"),
            "stuck chains": str(len(self.stuck_chains)),
            "divergences": _show(self.divergences, ","),
        }
        if self.round_trips is not None:
            figures["round trips"] = f"{sum(self.round_trips):,}"
            figures[f"barrier, over {self.num_rungs} rungs"] = _show(self.barrier, ".1f")
        lines += [f"{name:34}{value:>8}" for name, value in figures.items()]
        notes = (*self.notes, rung_advice(self.barrier, self.num_rungs))
        prose = [f"Note: {note}" for note in notes if note]
        verdict = "converged" if self.converged else "not converged: " + "; ".join(self.problems)
        prose += [f"Verdict: {verdict}.", f"Next: {self.next_step}"]
        return "\n".join(lines + [textwrap.fill(p, 88, subsequent_indent="  ") for p in prose])

    __repr__ = __str__

    def _findings(self) -> list[tuple[str, str]]:
        """List each failed check with its remedy."""
        found = [self._obstacle] if self._obstacle else []
        if self.num_chains < 2:
            found.append(("one chain cannot be checked", "Sample again with num_chains=4."))
        if self.stuck_chains:
            remedy = "Use a smaller step, or let warm-up tune it, as sample(model, ...) does."
            found.append((f"chains {list(self.stuck_chains)} are stuck", remedy))
        few_rungs = rung_advice(self.barrier, self.num_rungs)
        longer = few_rungs or "Sample longer: raise num_samples, or max_samples if it was left out."
        for name, (rhat, ess) in self.decisive.items():
            if rhat is not None and rhat > MAX_RHAT:
                remedy = longer
                if rhat > _SEPARATED and self.round_trips is None:
                    remedy = "The chains may be in different modes: use ParallelTempering(model)."
                found.append((f"R-hat of the {name} is {rhat:.3f}, above {MAX_RHAT}", remedy))
            elif ess is not None and not ess >= MIN_ESS:
                found.append((f"ESS of the {name} is {ess:.0f}, below {MIN_ESS}", longer))
        if self.prediction_error is not None and self.prediction_error > MAX_PREDICTION_ERROR:
            problem = f"the predictions' Monte Carlo error is above {MAX_PREDICTION_ERROR}"
            found.append((problem, longer))
        if self.round_trips is not None and min(self.round_trips) == 0:
            found.append(("a chain made no round trip to the prior", longer))
        limit = _MAX_DIVERGENT_SHARE if self.round_trips is None else _MAX_TEMPERED_DIVERGENT_SHARE
        if self.divergences and self.divergences > limit * self.num_chains * self.num_draws:
            remedy = "Raise the kernel's target_accept_prob, or lower its step."
            found.append((f"over {limit:.0%} of the trajectories diverged", remedy))
        return found


def rung_advice(barrier: float | None, num_rungs: int | None) -> str | None:
    """Say so if the ladder has too few rungs for its communication barrier."""
    if barrier is None or num_rungs is None or barrier <= _MAX_SWAP_REJECTION * (num_rungs - 1):
        return None
    return (
        f"The ladder has too few rungs: {barrier / (num_rungs - 1):.0%} of swaps are rejected. "
        f"Use ParallelTempering(model, num_rungs={math.ceil(3 * barrier) + 2}) or more."
    )


def _show(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)
