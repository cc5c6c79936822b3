"""Every setting and published figure of Papamarkou, Hinkle, Young and Womble (2022)."""

from typing import NamedTuple

PRIOR_VARIANCE = 10.0
SAMPLERS = ("MH", "HMC", "PP")
POPULATION = 10
HMC_ACCEPTANCE = (0.35, 0.95)
ENSEMBLE_ACCURACY = 85.0
HISTOGRAM_PARAMETER = 3


class Problem(NamedTuple):
    """A data set's network and samplers. Chains outside `mh_acceptance` are rerun."""

    layers: tuple[int, ...]
    mh_variance: float
    mh_acceptance: tuple[float, float]
    hmc_step: float = 0.0
    hmc_num_steps: int = 0
    published_prior_accuracy: float = 0.0


class Row(NamedTuple):
    """A row of Table 2 as published, and the parameter that Figure 1 traces, if any."""

    dataset: str
    sampler: str
    psrf: float
    ess: int
    accuracy: float
    traced: int | None = None


class Size(NamedTuple):
    """How much is computed."""

    num_chains: int
    burn_in: int
    num_samples: int
    predictive_draws: int
    num_members: int
    num_epochs: int


PROBLEMS = {
    "noisy_xor": Problem((2, 2, 1), 0.02, (0.15, 0.50), 0.11, 10, 48.33),
    "pima": Problem((8, 2, 2, 1), 0.05, (0.10, 0.70), 0.125, 6, 51.69),
    "penguins": Problem((6, 2, 2, 3), 0.07, (0.10, 0.70), 0.14, 6, 36.45),
    "hawks": Problem((6, 2, 2, 3), 0.04, (0.10, 0.70), 0.08, 6, 28.85),
}
EXACT_XOR = Problem((2, 2, 1), 3.5, (0.15, 0.50))

ROWS = (
    Row("noisy_xor", "MH", 1.2057, 540, 75.92, traced=8),
    Row("noisy_xor", "HMC", 13.8689, 25448, 74.75),
    Row("noisy_xor", "PP", 2.2885, 4083, 87.58),
    Row("pima", "MH", 1.0007, 93, 79.31),
    Row("pima", "HMC", 1.0001, 718, 80.38),
    Row("penguins", "MH", 1.0229, 217, 100.00, traced=18),
    Row("penguins", "HMC", 1.6082, 3127, 100.00, traced=23),
    Row("hawks", "MH", 1.0319, 168, 97.97),
    Row("hawks", "HMC", 1.4421, 1838, 98.03, traced=26),
)

FULL = Size(10, 10_000, 100_000, 10_000, 1000, 2000)
QUICK = Size(4, 500, 3000, 500, 20, 1000)
