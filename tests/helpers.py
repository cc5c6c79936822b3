"""Models with known answers, and comparisons at Monte Carlo tolerance."""

import os
import subprocess
import sys
from pathlib import Path

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import xarray as xr
from scipy import stats

import bnn_ppl as bnn
from bnn_ppl.results.groups import from_groups, to_groups

TESTS = Path(__file__).parent
REFERENCE = TESTS / "reference"

# A correct sampler exceeds this many standard errors about once in 100,000 comparisons.
Z_LIMIT = 4.5

OBSERVATIONS = np.array([1.3, 0.4, 1.9, 1.2], np.float32)
COUNTS = np.array([3, 1, 4], np.int32)


def conjugate(y, counts):
    """A normal mean and a positive Poisson rate, with closed-form posteriors at any power."""
    mu = numpyro.sample("mu", dist.Normal(0.0, 2.0))
    rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
    numpyro.deterministic("twice", 2 * mu)
    with numpyro.plate("case", len(y)):
        numpyro.sample("y", dist.Normal(mu, 1.0), obs=y)
    with numpyro.plate("day", len(counts)):
        numpyro.sample("counts", dist.Poisson(rate), obs=counts)


CONJUGATE_ARGS = (OBSERVATIONS, COUNTS)


def conjugate_posterior(beta=1.0):
    precision = 0.25 + beta * len(OBSERVATIONS)
    mu = stats.norm(beta * OBSERVATIONS.sum() / precision, precision**-0.5)
    return mu, stats.gamma(2 + beta * COUNTS.sum(), scale=1 / (1 + beta * len(COUNTS)))


def conjugate_log_evidence():
    mu, rate = conjugate_posterior()
    joint = stats.norm.logpdf(0, 0, 2) + stats.norm.logpdf(OBSERVATIONS).sum()
    joint += stats.gamma.logpdf(1, 2) + stats.poisson.logpmf(COUNTS, 1).sum()
    return joint - mu.logpdf(0) - rate.logpdf(1)


def two_modes():
    """Modes 24 standard deviations apart, which hold 20% and 80% of the posterior."""
    x = numpyro.sample("x", dist.Normal(0.0, 3.0))
    modes = dist.Normal(jnp.array([-3.0, 3.0]), 0.25).log_prob(x) + jnp.log(jnp.array([0.2, 0.8]))
    numpyro.factor("modes", jnp.logaddexp(modes[0], modes[1]))


def z_score(values, truth):
    """How many Monte Carlo standard errors the mean of (chain, draw) values is from the truth."""
    data = xr.Dataset({"v": (("chain", "draw"), np.asarray(values, float))})
    return abs(float(data["v"].mean()) - truth) / float(az.mcse(data)["v"])


def conjugate_error(posterior, beta=1.0):
    scores = []
    for name, exact in zip(("mu", "rate"), conjugate_posterior(beta), strict=True):
        draws = np.asarray(posterior[name])
        scores += [z_score(draws, exact.mean()), z_score((draws - exact.mean()) ** 2, exact.var())]
    return max(scores)


def quiet_sample(*args, **options):
    return bnn.sample(*args, progress_bar=False, **options)


def arviz_data(**groups):
    """ArviZ data as another library would make it, from arrays shaped (chain, draw, ...)."""

    def dataset(sites):
        return xr.Dataset(
            {
                name: (("chain", "draw", *(f"{name}_{k}" for k in range(v.ndim - 2))), v)
                for name, v in sites.items()
            }
        )

    return from_groups({name: dataset(sites) for name, sites in groups.items()})


def assert_same(first, second):
    first, second = to_groups(first), to_groups(second)
    assert set(first) == set(second)
    for name in first:
        xr.testing.assert_identical(first[name], second[name])


def python(*arguments, env=None, **options):
    """Start a new interpreter that can import these helpers."""
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": path, "MPLBACKEND": "agg"} | (env or {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=env, **pipes, **options)


def output_of(process):
    out, err = process.communicate(timeout=400)
    assert process.returncode == 0, err
    return out
