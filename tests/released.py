"""The runs behind the files in tests/reference/formats, which earlier releases wrote."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import HMC, NUTS

import bnn_ppl as bnn

XOR = bnn.datasets.load("noisy_xor")
ROWS = (XOR.x_train[::20], XOR.y_train[::20])
OFFSETS = np.linspace(-1, 1, 300, dtype=np.float32)


def shifted(y):
    mu = numpyro.sample("mu", dist.Normal(0.0, 2.0))
    noise = numpyro.sample("noise", dist.LogNormal(0.0, 1.0))
    numpyro.sample("y", dist.Normal(mu + OFFSETS.mean() + OFFSETS, noise), obs=y)


SMALL = bnn.MLP([2, 2, 1])
READINGS = (np.cos(np.arange(300, dtype=np.float32)),)
RUNS = {
    "metropolis": (lambda: bnn.RandomWalkMetropolis(SMALL), ROWS),
    "power_posterior": (lambda: bnn.PowerPosterior(SMALL, [0.5, 1.0], 0.3), ROWS),
    "tempering": (lambda: bnn.ParallelTempering(shifted, num_rungs=4), READINGS),
    "hmc": (lambda: HMC(shifted, step_size=0.02, trajectory_length=0.1), READINGS),
    "nuts": (lambda: NUTS(SMALL, max_tree_depth=3), ROWS),
    "bare_model": (lambda: bnn.MLP([2, 70, 1], "tanh"), ROWS),
    "hierarchical": (lambda: bnn.MLP([2, 3, 2], "tanh", 1.0, fan_in=True, hierarchical=True), ROWS),
}


def run(name, **options):
    make, data = RUNS[name]
    lengths = {"num_warmup": 20, "num_samples": 12, "num_chains": 1}
    return bnn.sample(make(), *data, progress_bar=False, **lengths | options)


DOORS = np.column_stack([np.arange(60) % 3, np.cos(np.arange(60))])


def regressor(**options):
    """Fit the regressor that release 0.2.0 checkpointed, and saved."""
    lengths = {"num_warmup": 10, "num_samples": 4, "num_chains": 1}
    estimator = bnn.BNNRegressor(3, sampler="sequential_hmc", random_state=0, **lengths | options)
    return estimator.fit(DOORS, DOORS.sum(axis=1) + np.sin(np.arange(60) ** 2))
