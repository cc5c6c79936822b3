"""A regression network in Equinox, from its declaration to a verdict, a check and a saved file."""

import equinox as eqx
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.module import random_eqx_module

import bnn_ppl as bnn

network = eqx.nn.MLP(
    1, "scalar", width_size=8, depth=1, activation=jax.nn.tanh, key=jax.random.key(0)
)


def model(x: jax.Array, y: jax.Array | None = None) -> None:
    mean = jax.vmap(random_eqx_module("net", network, dist.Normal(0.0, 1.0)))(x)
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    with numpyro.plate("row", len(x)):
        numpyro.sample("y", dist.Normal(mean, noise), obs=y)


rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, (60, 1))
y = np.sin(2 * x[:, 0]) + 0.25 * rng.normal(size=60)

bnn.save(bnn.sample(bnn.SequentialHMC(model), x, y, until="stable"), "wave.nc")

idata = bnn.load("wave.nc")
print(bnn.convergence_report(idata))
print(bnn.predictive_uncertainty(model, idata, [[0.0], [3.0]]).to_dataframe().round(2))
checked = bnn.sample_predictive(model, idata)  # the groups that ArviZ's predictive checks read
print(
    f"Spread of y: {y.std():.2f}; simulated: {float(checked.posterior_predictive['y'].std()):.2f}"
)

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
bnn.plots.intervals(model, idata, x=np.linspace(-4, 4, 100)[:, None], ax=left).plot(x, y, "k.")
bnn.plots.trace(idata, "noise", ax=right)
figure.savefig("wave.png", dpi=90)
