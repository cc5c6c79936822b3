"""Simulate from the prior and the posterior predictive with NumPyro's Predictive."""

import jax
from numpyro.infer import Predictive

import bnn_ppl as bnn

data = bnn.datasets.load("penguins")
model, key, rows = bnn.MLP([6, 2, 2, 3]), jax.random.key(0), data.x_test[:3]

prior = Predictive(model, num_samples=1000)(key, rows)
print("Prior probabilities:", prior["probs"].mean(axis=0).round(2), sep="\n")

idata = bnn.sample(model, data.x_train, data.y_train)
draws = bnn.get_samples(idata, group_by_chain=True)
posterior = Predictive(model, draws, batch_ndims=2)(key, rows)
print("Simulated labels, by chain, draw and row:", posterior["y"].shape)
print("Posterior probabilities:", posterior["probs"].mean(axis=(0, 1)).round(2), sep="\n")

# The same mean, computed in batches and after checking that the draws fit the model.
print(bnn.predict_proba(model, idata, rows).round(2))
