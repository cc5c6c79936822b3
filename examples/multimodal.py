"""Tempering on a model that is not a network: the frequency of a noisy, sparsely seen wave."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist

import bnn_ppl as bnn


def wave(times: np.ndarray, readings: np.ndarray) -> None:
    frequency = numpyro.sample("frequency", dist.Uniform(0.0, 10.0))
    noise = numpyro.sample("noise", dist.LogNormal(-1.0, 0.5))
    numpyro.sample("readings", dist.Normal(jnp.sin(frequency * times), noise), obs=readings)


# At nearly whole times, a frequency of 1 is hard to tell from 1 + 2 pi.
rng = np.random.default_rng(0)
times = np.arange(12) + rng.normal(0, 0.03, 12)
readings = np.sin(times) + rng.normal(0, 0.3, 12)

idata = bnn.sample(wave, times, readings)
print(bnn.convergence_report(idata))
print(bnn.log_evidence(idata))
print(
    "Share of the high frequency, by chain:", (idata.posterior["frequency"] > 4).mean("draw").values
)

figure, axes = plt.subplots(1, 3, figsize=(13, 3.6), layout="constrained")
bnn.plots.histograms({"tempering": idata}, parameter=1, ax=axes[0]).set_xlabel("frequency")
bnn.plots.ladder(idata, ax=axes[1])
bnn.plots.swap_rates(idata, ax=axes[2])
figure.savefig("ladder.png", dpi=90)
