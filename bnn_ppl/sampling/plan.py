"""The settings of a run: checked, and completed with the kernel's defaults."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from bnn_ppl.kernels.base import Pace
from bnn_ppl.runtime.checks import number_between, one_of, seed_number, whole_number

_MOST_ITERATIONS = 2**31 - 1
_MOST_CHAINS = 100_000
_USUAL_CHAINS = 4


class Schedule(NamedTuple):
    """Which iterations are kept. As in NumPyro, thinning drops its remainder at the start."""

    num_warmup: int
    remainder: int
    thinning: int
    save_warmup: bool

    @property
    def warmup_draws(self) -> int:
        """The number of kept draws that belong to warm-up."""
        return self.num_warmup // self.thinning if self.save_warmup else 0

    def keeps(self, iterations: np.ndarray) -> np.ndarray:
        """Tell for each iteration, counted from 0, whether it is kept."""
        since = iterations + 1 - self.num_warmup - self.remainder
        in_warmup = (iterations < self.num_warmup) & ((iterations + 1) % self.thinning == 0)
        return (in_warmup & self.save_warmup) | ((since > 0) & (since % self.thinning == 0))

    def kept_before(self, iteration: int) -> int:
        """Count the kept draws among the first `iteration` iterations."""
        since = max(0, iteration - self.num_warmup - self.remainder)
        return min(iteration // self.thinning, self.warmup_draws) + since // self.thinning


@dataclass(frozen=True)
class Plan:
    """What `sample` was asked to do. Lengths count iterations per chain, after warm-up."""

    schedule: Schedule
    pace: Pace
    budget: int
    is_open_ended: bool
    num_chains: int
    may_add_chains: bool
    until: str
    deadline: float | None  # on the clock of time.monotonic
    seed: int
    init_params: Any
    extra_fields: tuple[str, ...]
    log_likelihood: bool
    chain_method: str | None
    checkpoint: str | os.PathLike[str] | None
    executor: Executor | None
    progress_bar: bool | str
    caller: str


def make_plan(
    pace: Pace,
    *,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    num_chains: int | None = None,
    thinning: int = 1,
    seed: int = 0,
    progress_bar: bool | str = True,
    max_samples: int | None = None,
    until: str = "converged",
    max_seconds: float | None = None,
    init_params: Any = None,
    extra_fields: Sequence[str] = (),
    save_warmup: bool = False,
    log_likelihood: bool = False,
    chain_method: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    caller: str = "sample",
    began: float | None = None,
) -> Plan:
    """Check the arguments of `sample`. `began` is when the caller's clock started."""
    chains = _USUAL_CHAINS if num_chains is None else num_chains
    chains = whole_number("num_chains", chains, maximum=_MOST_CHAINS)
    thinning = whole_number("thinning", thinning)
    is_open_ended = num_samples is None
    name, asked = ("max_samples", max_samples) if is_open_ended else ("num_samples", num_samples)
    budget = whole_number(name, pace.max_samples if asked is None else asked)
    if budget < thinning:
        raise ValueError(
            f"thinning={thinning} keeps no draw, because {name}={budget} counts iterations before "
            f"thinning. Raise {name} or lower thinning."
        )
    if is_open_ended:
        budget -= budget % thinning
    num_warmup = pace.num_warmup if num_warmup is None else num_warmup
    num_warmup = whole_number("num_warmup", num_warmup, minimum=0)
    if num_warmup + budget > _MOST_ITERATIONS:
        raise ValueError(
            f"num_warmup and num_samples add up to more than {_MOST_ITERATIONS:,} iterations, "
            "which a chain cannot count. Run more chains instead."
        )
    one_of("until", until, ("converged", "stable", *["auto"] * (caller == "estimator")))
    one_of("chain_method", chain_method, (None, "parallel", "vectorized"))
    _check_executor(executor)
    seconds = None if max_seconds is None else number_between("max_seconds", max_seconds)
    return Plan(
        schedule=Schedule(num_warmup, budget % thinning, thinning, bool(save_warmup)),
        pace=pace,
        budget=budget,
        is_open_ended=is_open_ended,
        num_chains=chains,
        may_add_chains=num_chains is None and init_params is None,
        until=until,
        deadline=seconds and (began or time.monotonic()) + seconds,
        seed=seed_number(seed),
        init_params=_per_chain(init_params, chains),
        extra_fields=(extra_fields,) if isinstance(extra_fields, str) else tuple(extra_fields),
        log_likelihood=bool(log_likelihood),
        chain_method=chain_method,
        checkpoint=checkpoint,
        executor=executor,
        progress_bar=progress_bar,
        caller=caller,
    )


def _check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, got {type(executor).__name__}. "
            "For a Dask client pass client.get_executor()."
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise ValueError(
            "executor forks its workers, and a fork hangs once JAX has started. Create it with "
            "mp_context=multiprocessing.get_context('spawn')."
        )


def _per_chain(init_params: Any, num_chains: int) -> Any:
    def lead(values: Any) -> np.ndarray:
        array = np.asarray(values)[None] if num_chains == 1 else np.asarray(values)
        if array.shape[:1] != (num_chains,):
            raise ValueError(
                f"init_params has a value shaped {array.shape}. With num_chains={num_chains}, "
                f"each needs a first axis of {num_chains}."
            )
        return array

    return jax.tree.map(lead, init_params, is_leaf=lambda value: isinstance(value, list))
