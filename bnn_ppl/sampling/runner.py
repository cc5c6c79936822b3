"""Spreading groups of chains over workers, and collecting what they return."""

import math
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any

import jax
import numpy as np

from bnn_ppl._checks import fits_in_memory
from bnn_ppl.results.groups import arviz
from bnn_ppl.sampling.checkpoint import Checkpoint
from bnn_ppl.sampling.job import Job
from bnn_ppl.sampling.program import program_for
from bnn_ppl.sampling.segment import Group, Segment, run_segment

_POLL_SECONDS = 0.1


def plan_groups(num_chains: int, chain_method: str | None, together: bool) -> list[Group]:
    """Give each chain its own group on a CPU, and each device one group on accelerators."""
    vectorize = chain_method == "vectorized" or (
        chain_method is None and jax.default_backend() != "cpu"
    )
    size = math.ceil(num_chains / jax.local_device_count()) if vectorize else 1
    size = num_chains if together else size
    starts = range(0, num_chains, size)
    return [Group(range(first, min(first + size, num_chains)), k) for k, first in enumerate(starts)]


class Runner:
    """The chains of one job, and the draws that they have made."""

    def __init__(self, job: Job, groups: list[Group], last_iteration: int, local: bool) -> None:
        self._job, self._groups = job, groups
        # Trace here, where Ctrl-C works and where a bad model fails before any work is sent.
        first, *_ = [
            program_for(job, len(group.chains), group.number)
            for group in (groups if local else groups[:1])
        ]
        fields, self._structure = jax.tree.flatten(first.record)
        shape = (groups[-1].chains.stop, job.schedule.kept_before(last_iteration))
        values = sum(math.prod(field.shape) for field in fields)
        fits_in_memory(
            f"Keeping {shape[0]} chains x {shape[1]:,} draws x {values:,} values",
            math.prod(shape) * sum(math.prod(f.shape) * f.dtype.itemsize for f in fields),
            "Raise thinning, or lower num_samples (max_samples, if that was left out).",
        )
        self._draws = [np.empty((*shape, *field.shape), field.dtype) for field in fields]

    @property
    def iterations_done(self) -> int:
        """The iterations so far, summed over the chains."""
        return sum(group.iteration * len(group.chains) for group in self._groups)

    def store(self, segment: Segment) -> None:
        """Take over a group's new state and draws."""
        group = segment.group
        stop = self._job.schedule.kept_before(group.iteration)
        for field, new in zip(self._draws, segment.draws, strict=True):
            field[group.chains.start : group.chains.stop, stop - new.shape[1] : stop] = new
        self._groups[group.number] = group

    def run_to(
        self, stop: int, pool: Executor, seconds: float, bar: Any, checkpoint: Checkpoint | None
    ) -> None:
        """Advance every chain to iteration `stop`, in segments of about `seconds`."""
        pending: set[Future[Segment]] = set()

        def submit(group: Group) -> None:
            if group.iteration < stop:
                pending.add(pool.submit(run_segment, self._job, group, stop, seconds))

        try:
            for group in self._groups:
                submit(group)
            arviz()  # a slow import, done while the workers compile
            while pending:
                for future in wait(pending, _POLL_SECONDS, FIRST_COMPLETED).done:
                    pending.remove(future)
                    segment = future.result()
                    submit(segment.group)
                    self.store(segment)
                    if checkpoint:
                        checkpoint.append(segment)
                    bar.update(self.iterations_done - bar.n)
        finally:
            for future in pending:
                future.cancel()

    def fields(self, first: int, stop: int) -> dict[str, Any]:
        """Give the kept draws from `first` to `stop`, by field, each (chain, draw, ...)."""
        arrays = [field[:, first:stop] for field in self._draws]
        return jax.tree.unflatten(self._structure, arrays)
