"""Run a kernel under NumPyro's own MCMC, and study the result with ArviZ."""

import arviz as az
import jax
import matplotlib.pyplot as plt
from numpyro.infer import MCMC

import bnn_ppl as bnn

data = bnn.datasets.load("pima")
kernel = bnn.RandomWalkMetropolis(bnn.MLP([8, 1]))  # no hidden layer: logistic regression
options = {"thinning": 10, "chain_method": "vectorized", "progress_bar": False}
mcmc = MCMC(kernel, num_warmup=4000, num_samples=20_000, num_chains=4, **options)
mcmc.run(jax.random.key(0), data.x_train, data.y_train)

idata = bnn.to_arviz(mcmc, log_likelihood=True)
print(az.summary(idata))
print(az.loo(idata))
print(bnn.convergence_report(idata))
az.plot_trace(idata, var_names=["b1"])
plt.savefig("trace.png")
