"""Our kernels. Results, checkpoints and the report learn of a new one from this list."""

from bnn_ppl.kernels.base import Kernel
from bnn_ppl.kernels.hmc import SequentialHMC
from bnn_ppl.kernels.metropolis import RandomWalkMetropolis
from bnn_ppl.kernels.power_posterior import PowerPosterior
from bnn_ppl.kernels.sghmc import SGHMC
from bnn_ppl.kernels.tempering import ParallelTempering

KERNELS: tuple[type[Kernel], ...] = (
    RandomWalkMetropolis,
    PowerPosterior,
    ParallelTempering,
    SequentialHMC,
    SGHMC,
)
