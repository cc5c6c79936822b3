"""How long to sample, and with how many chains, when the user does not say."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from bnn_ppl.diagnostics.verdict import WORST_ERROR_FACTOR, ConvergenceReport
from bnn_ppl.sampling.plan import Plan

# Stopping at the first pass would favour lucky estimates, so the goals lie inside the limits.
_WORST_ERROR_GOAL = 0.45
_GROWTH = (1.2, 2.0)
MOST_CHAINS = 64
# An iteration of warm-up costs about this share of a later one.
_WARMUP_COST = 0.6
# Going on from stable to converged is worth a length of at most this many first stages.
_NEARLY_AS_QUICK = 6.0


class Stage(NamedTuple):
    """A point at which to look at the draws. Lengths count iterations per chain, after warm-up."""

    num_chains: int
    length: int
    burn_in: int = 0  # more iterations to drop, because the chains were still drifting


class Outlook(NamedTuple):
    """The next stage, if there is one, and how far the rule is from being met."""

    stage: Stage | None
    need: float = 1.0  # the factor by which the work seems to have to grow
    status: str = ""


def first_stage(plan: Plan) -> Stage:
    """Give the stage at which the draws are first checked."""
    first = plan.pace.first_check * plan.schedule.thinning
    return Stage(plan.num_chains, min(first, plan.budget) if plan.is_open_ended else plan.budget)


def may_replace_chains(plan: Plan) -> bool:
    """Tell whether chains can be left out and others added, which rules out convergence."""
    return plan.is_open_ended and plan.may_add_chains and plan.until != "converged"


def look_ahead(
    plan: Plan,
    stage: Stage,
    report: ConvergenceReport,
    steps: float,
    weights_rhat: Callable[[], float],
    lacks_signal: bool = False,
) -> Outlook:
    """Decide whether to go on.

    An iteration takes `steps` gradients. `weights_rhat` is asked only if all else has passed.
    `lacks_signal` says that the draws predict clearly worse than they could.
    """
    room = plan.pace.max_gradients / steps
    is_hopeless = (
        stage.num_chains < 2 or report.missed_mass or (report.obstacles and report.decisive)
    )
    if is_hopeless or not plan.is_open_ended:
        return Outlook(None)
    if lacks_signal:
        wider = _added(plan, stage, room, _GROWTH[1]) if may_replace_chains(plan) else None
        return Outlook(wider or _later(plan, stage, room), _GROWTH[1], "looking for the signal")
    need = _need_to_converge(plan, report, weights_rhat) if report.exact else math.inf
    if need <= 1:
        return Outlook(None)
    if not report.exact and report.prediction_error is None:
        return Outlook(_longer(plan, stage, room, _GROWTH[1]), _GROWTH[1])
    if plan.until == "converged" or report.prediction_error is None:
        return Outlook(_longer(plan, stage, room, need), need, _convergence_status(plan, report))
    goal = plan.pace.error_goal * report.error_limit
    # A member of a pool may stop short of being stable itself, since the others average it out.
    lenient = replace(report, error_limit=max(goal, report.error_limit))
    if lenient.stable and report.prediction_error <= goal:
        is_near = (
            plan.until == "auto"
            and stage.length * need <= _NEARLY_AS_QUICK * first_stage(plan).length
        )
        if is_near and not report.converged:
            return Outlook(
                _longer(plan, stage, room, need), need, _convergence_status(plan, report)
            )
        return Outlook(None)
    status = f"error {report.prediction_error:.3f}, stops at {goal:.3g}"
    if report.drifting:
        return Outlook(_later(plan, stage, room), _GROWTH[1], f"{status}, drifting")
    need = max((report.prediction_error / goal) ** 2, _GROWTH[0])
    return Outlook(
        _wider(plan, stage, room, report, need) or _longer(plan, stage, room, need), need, status
    )


def _need_to_converge(
    plan: Plan, report: ConvergenceReport, weights_rhat: Callable[[], float]
) -> float:
    """Estimate by what factor the run must grow for every check to pass with a margin."""
    excess = plan.pace.rhat_goal - 1
    goal = _WORST_ERROR_GOAL * WORST_ERROR_FACTOR * report.error_limit
    needs = [((report.worst_prediction_error or 0.0) / goal) ** 2]
    # A few chains can agree by luck, so the noise within them counts too.
    average = max(report.prediction_error or 0.0, report.noise_error or 0.0)
    needs.append((average / (plan.pace.converged_error_goal * report.error_limit)) ** 2)
    for rhat, ess in report.decisive.values():
        needs += [((rhat or 1.0) - 1) / excess, plan.pace.ess_goal / (ess or math.inf)]
    if not report.converged:
        needs.append(_GROWTH[0])
    return max(needs) if max(needs) > 1 else (weights_rhat() - 1) / excess


def _longer(plan: Plan, stage: Stage, room: float, need: float) -> Stage | None:
    # The budget is that of the first chains, however many share it now.
    most = plan.budget * plan.num_chains // stage.num_chains
    most = int(min(most, room / stage.num_chains - _WARMUP_COST * plan.schedule.num_warmup))
    most -= most % plan.schedule.thinning
    length = min(_whole(plan, stage.length * min(max(need, _GROWTH[0]), _GROWTH[1])), most)
    is_worthwhile = length > stage.length * (1.0 if room == math.inf else 1.1)
    return stage._replace(length=length) if is_worthwhile else None


def _later(plan: Plan, stage: Stage, room: float) -> Stage | None:
    """Lengthen the chains, and drop their early draws."""
    longer = _longer(plan, stage, room, _GROWTH[1])
    return longer and longer._replace(burn_in=_whole(plan, stage.length / 2))


def _wider(
    plan: Plan, stage: Stage, room: float, report: ConvergenceReport, need: float
) -> Stage | None:
    """Add chains, if that lowers the error sooner than lengthening them would."""
    # Length averages out the noise within chains, but not their staying apart.
    noise = min(((report.noise_error or 0.0) / (report.prediction_error or 1.0)) ** 2, 1.0)
    step = min(need, _GROWTH[1])
    left = 1 / step - (1 - noise)
    by_length = (noise / left - 1) * stage.length if left > 0 else math.inf
    by_chains = (step - 1) * (stage.length + _WARMUP_COST * plan.schedule.num_warmup)
    return (
        _added(plan, stage, room, step) if plan.may_add_chains and by_chains < by_length else None
    )


def _added(plan: Plan, stage: Stage, room: float, factor: float) -> Stage | None:
    """Multiply the number of chains by `factor`, or as far as the budget allows."""
    chain = stage.length + _WARMUP_COST * plan.schedule.num_warmup
    # Chains are added in pairs at least, so that two cores both have work.
    unit = 2 if plan.chain_method != "vectorized" else plan.num_chains
    most = int(min(MOST_CHAINS, plan.budget * plan.num_chains // stage.length, room / chain))
    count = min(unit * math.ceil(stage.num_chains * factor / unit), most - most % unit)
    return stage._replace(num_chains=count) if count > stage.num_chains else None


def _whole(plan: Plan, length: float) -> int:
    return math.ceil(length / plan.schedule.thinning) * plan.schedule.thinning


def _convergence_status(plan: Plan, report: ConvergenceReport) -> str:
    rhat = max((mixing.rhat or 1.0 for mixing in report.decisive.values()), default=math.inf)
    ess = min((mixing.ess or math.inf for mixing in report.decisive.values()), default=0.0)
    goals = f"{plan.pace.rhat_goal} and {plan.pace.ess_goal:.0f}"
    return f"R-hat {rhat:.3f} and ESS {ess:.0f}, stops at {goals}"
