"""A column that a family reads by row stays with its row, whatever is done to the rows."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import bnn_ppl as bnn
from bnn_ppl.data.batch import Batch
from bnn_ppl.data.checks import check_column
from bnn_ppl.models.dispatch import make_problem, make_target
from bnn_ppl.models.families import FAMILIES
from bnn_ppl.models.families.base import Column, Family
from bnn_ppl.models.generic.target import Target
from bnn_ppl.models.mlp import rows as packing

pytestmark = pytest.mark.usefixtures("quick_compiles")


class Binomial(Family):
    @property
    def columns(self):
        return [Column("trials", lambda v, n: check_column("trials", v, n, lambda v: v > 0, ""))]

    def distribution(self, heads, latents, rows):
        return dist.BinomialLogits(heads["mean"], rows.extras["trials"], validate_args=False)


# Many rows are equal but for their trials.
RNG = np.random.default_rng(0)
X, TRIALS = RNG.integers(2, size=(70, 1)).astype(float), RNG.choice([3, 8, 20], 70)
Y, POSITION = RNG.integers(3, size=70), jnp.array([0.7, -0.4])
LAW = stats.binom(TRIALS, 1 / (1 + np.exp(0.4 - 0.7 * X[:, 0])))
ROWS = Batch(X.T, Y, extras={"trials": TRIALS})


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setitem(FAMILIES, "binomial", Binomial)
    return bnn.MLP([1, 1], likelihood="binomial")


def log_likelihood(model, rows):
    """Evaluate rows as a sampler gets them: checked, padded, and in blocks if there are many."""
    arguments = make_problem(model, (rows.x, rows.target, rows.weight), rows.extras).arguments
    target = make_target(model, *arguments.join(arguments.arrays))
    return float(jax.jit(target.evaluate)(POSITION).log_likelihood)


def test_joined_padded_and_sliced_rows_keep_their_column(model, monkeypatch):
    expected, joined = LAW.logpmf(Y), ROWS.joined()
    assert 6 < joined.num_rows <= 18
    assert log_likelihood(model, joined) == pytest.approx(expected.sum(), 1e-5)
    assert log_likelihood(model, ROWS.take(slice(5, 40, 3))) == pytest.approx(
        expected[5:40:3].sum(), 1e-5
    )
    monkeypatch.setattr(packing, "_BLOCK_VALUES", 1)
    monkeypatch.setattr(packing, "_SMALLEST_BLOCK", 8)
    assert log_likelihood(model, ROWS) == pytest.approx(expected.sum(), 1e-5)
    shuffled = replace(ROWS, extras={"trials": TRIALS[::-1]})
    assert log_likelihood(model, shuffled) != pytest.approx(expected.sum(), 1e-2)


def test_predictions_read_the_column(model):
    draw, columns = {"W1": np.array([[0.7]]), "b1": np.array([-0.4])}, {"trials": TRIALS}
    np.testing.assert_allclose(bnn.predict(model, draw, X, model_kwargs=columns), LAW.mean(), 1e-5)
    found = bnn.log_predictive_density(model, draw, X, Y, model_kwargs=columns)
    np.testing.assert_allclose(found, LAW.logpmf(Y), 1e-4)


@pytest.mark.parametrize("kind", [make_target, Target])
def test_gradients_on_some_rows_average_to_the_whole(model, kind):
    target = kind(model, (X, Y), {"trials": TRIALS})
    parts = jax.jit(jax.vmap(target.gradient, (None, 0)))(POSITION, jnp.arange(70).reshape(7, 10))
    residuals = Y - LAW.mean()
    whole = np.array([residuals @ X[:, 0], residuals.sum()]) - POSITION / 10
    np.testing.assert_allclose(jax.jit(target.gradient)(POSITION), whole, 1e-4)
    np.testing.assert_allclose(parts.mean(axis=0), whole, 1e-4)
    assert not np.allclose(parts[0], whole, 1e-2)
