"""Simulation-based calibration (Talts et al. 2018) of SequentialHMC on small networks.

Run this file for a longer check, of every case.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import bnn_ppl as bnn
from bnn_ppl.data.batch import Batch
from bnn_ppl.models.dispatch import make_target

CASES = {
    "normal": {"likelihood": "normal"},
    "student_t": {"likelihood": "student_t", "heteroscedastic": True},
    "poisson": {"likelihood": "poisson"},
    "negative_binomial": {"likelihood": "negative_binomial", "heteroscedastic": True},
    "relevance": {"relevance": True, "hierarchical": True},
}
X = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)


def rank_p_value(name, simulations, draws=7, thinning=8):
    """Test that the true values rank uniformly among the draws; also for a wrong control.

    The control counts every row four times, so that its posterior is too sure.
    """
    model = bnn.MLP([2, 2, 1], "tanh", 0.5, **CASES[name])
    kernel = bnn.SequentialHMC(model, max_num_steps=16)

    def ranks(key, weight):
        keys = jax.random.split(key, 4)
        prior = make_target(model, (X, jnp.zeros(8)), {})
        truth = prior.draw(keys[0])
        y = model.network.distribution(prior.constrain(prior.unravel(truth)), Batch(X.T)).sample(
            keys[1]
        )
        target = make_target(model, (X, y, jnp.full(8, weight)), {})

        def quantities(position):
            # Symmetric weights would rank uniformly even if the sampler were wrong.
            sites = target.constrain(target.unravel(position))
            mean = model.network.distribution(sites, Batch(X.T)).mean[0]
            return jnp.stack([target.evaluate(position).log_likelihood, mean, position[-1]])

        def step(state, _):
            state = kernel.step(target, state, kernel.noise_at(target, state.rng_key, state.i))
            return state, quantities(state.point.position)

        first = kernel.first_state(target, 60, keys[2], None)
        kept = jax.lax.scan(step, first, length=60 + draws * thinning)[1][
            60 + thinning - 1 :: thinning
        ]
        return (kept < quantities(truth)[None]).sum(axis=0)

    keys = jax.random.split(jax.random.key(0), simulations)
    run = jax.jit(lambda weight: jax.vmap(ranks, (0, None))(keys, weight))
    found = []
    for weight in (1.0, 4.0):
        counts = [np.bincount(column, minlength=draws + 1) for column in np.asarray(run(weight)).T]
        found.append(min(1.0, len(counts) * stats.chisquare(counts, axis=1).pvalue.min()))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", ["student_t", "negative_binomial", "relevance"])
def test_true_values_rank_uniformly(name):
    right, wrong = rank_p_value(name, simulations=200)
    assert right > 1e-3 and wrong < 1e-4


if __name__ == "__main__":
    for case in CASES:
        print(
            case, "p = {:.2g}, and for the control {:.2g}".format(*rank_p_value(case, 2000, 19, 16))
        )
