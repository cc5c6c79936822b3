"""Which kernel a bare model gets."""

import warnings
from typing import Any

from bnn_ppl.kernels.base import Kernel
from bnn_ppl.kernels.hmc import SequentialHMC
from bnn_ppl.kernels.tempering import ParallelTempering
from bnn_ppl.models.generic.problem import Problem
from bnn_ppl.sampling.checkpoint.log import stored_kernel

# Above 25 million rows x parameters, shorten trajectories: to the second number of steps x rows x
# parameters, which brings the first verdict within minutes.
_MUCH_WORK, _TRAJECTORY_WORK, _FEWEST_STEPS = 25_000_000, 2_600_000_000, 48


def default_kernel(problem: Problem, checkpoint: Any = None) -> Kernel:
    """Give tempering, unless the model is an MLP that is too large for it."""
    is_resumed = checkpoint and stored_kernel(checkpoint).get("name") == "ParallelTempering"
    if problem.is_large and not is_resumed:
        if problem.is_network:
            if (work := problem.dim * problem.num_rows) <= _MUCH_WORK:
                return SequentialHMC(problem.model)
            steps = max(_TRAJECTORY_WORK // work, _FEWEST_STEPS)
            return SequentialHMC(problem.model, max_num_steps=steps)
        warnings.warn(
            f"model has {problem.dim:,} parameters and {problem.num_rows:,} observations, and a "
            "bare model gets ParallelTempering, which is slow at that size. For a large network "
            "pass bnn_ppl.SequentialHMC(model).",
            stacklevel=3,
        )
    return ParallelTempering(problem.model)
