"""From a raw table of insurance policies to a plot of the claim rate."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bnn_ppl as bnn

# Simulated policies: young and old drivers claim more, and each of 80 towns has its own rate.
rng, rows = np.random.default_rng(0), 1000
town, age = rng.integers(80, size=rows), rng.integers(18, 85, rows)
policies = pd.DataFrame(
    {
        "age": age,
        "fuel": rng.choice(["diesel", "petrol"], rows),
        "town": 1000 + town,
        "years": rng.uniform(0.1, 6, rows).round(2),
    }
)
rate = 0.15 * np.exp(((age - 55) / 30) ** 2 + rng.normal(0, 0.4, 80)[town])
claims = rng.poisson(rate * policies["years"])

regressor = bnn.BNNRegressor(
    exposure="years", categorical_features=["town"], pool=False, random_state=0
)
regressor.fit(policies, claims)
print(f"Likelihood: {regressor.likelihood_}; misfits: {regressor.convergence_report().misfits}")
print(f"{claims.sum()} claims, and {regressor.predict(policies).sum():.0f} predicted")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
one_year = policies.assign(years=1.0)
bnn.plots.relevance(regressor.feature_relevance(one_year), ax=left)
bnn.plots.effect(regressor, one_year, "age", ax=right).set_ylabel("claims a year")
figure.savefig("claims.png", dpi=90)
