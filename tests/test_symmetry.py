import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bnn_ppl as bnn
from bnn_ppl.models.mlp import symmetry

pytestmark = pytest.mark.usefixtures("quick_compiles")

MODELS = [
    bnn.MLP([2, 3, 1]),
    bnn.MLP([2, 2, 3, 3], ["sigmoid", "tanh"], prior_variance=[1.0, 4.0, 2.0], fan_in=True),
    bnn.MLP([2, 3, 2, 2, 2, 2], ["relu", "identity", "elu", "leaky_relu"], prior_variance=1.0),
]
X = np.random.default_rng(0).normal(size=(16, 2))


def moved(model, weights):
    noise = np.random.default_rng(1).normal(size=(len(weights["b1"]), symmetry.num_noise(model)))
    move = jax.jit(jax.vmap(lambda n, w: symmetry.symmetry_move(model, n, w)))
    return jax.device_get(move(noise, weights))


def assert_same_predictions(model, first, second):
    for k in range(3):
        one, other = ({name: v[k] for name, v in draws.items()} for draws in (first, second))
        np.testing.assert_allclose(
            bnn.predict_proba(model, one, X), bnn.predict_proba(model, other, X), atol=1e-4
        )


@given(st.sampled_from(MODELS), st.integers(0, 2**31))
def test_canonicalize_keeps_predictions_and_is_idempotent(model, seed):
    draws = model.unflatten(np.random.default_rng(seed).normal(size=(3, model.num_params)))
    folded = bnn.canonicalize(model, draws)
    assert_same_predictions(model, draws, folded)
    again = bnn.canonicalize(model, folded)
    np.testing.assert_allclose(model.flatten(again), model.flatten(folded), atol=1e-9)


def prior_p_value(model, draws, after):
    """Compare the squared norm and each weight with the prior's, which a move must preserve."""
    scale = model.flatten(draws).std(axis=0)
    before, after = model.flatten(draws)[:10_000] / scale, model.flatten(after)[10_000:] / scale
    before, after = (np.column_stack([t, (t**2).sum(axis=1)]) for t in (before, after))
    return stats.ks_2samp(before, after).pvalue.min() * before.shape[1]


@pytest.mark.parametrize("model", MODELS)
def test_moves_keep_predictions_the_prior_and_the_representative(model):
    draws = model.sample_prior(20_000)
    after = moved(model, draws)
    assert (after["W1"] != draws["W1"]).mean() > 0.5
    assert_same_predictions(model, draws, after)
    assert prior_p_value(model, draws, after) > 1e-3
    folded = [model.flatten(bnn.canonicalize(model, d))[:50] for d in (draws, after)]
    np.testing.assert_allclose(*folded, atol=1e-3)


def test_sigmoid_flips_without_their_test_break_the_prior(monkeypatch):
    monkeypatch.setattr(symmetry, "_sigmoid_flips", lambda coins, *rest: coins > 0)
    draws = MODELS[0].sample_prior(20_000)
    assert prior_p_value(MODELS[0], draws, moved(MODELS[0], draws)) < 1e-6


def test_canonicalize_keeps_the_rest_of_a_result(walked, xor_model):
    folded = bnn.canonicalize(xor_model, walked)
    for group in (folded.posterior, folded.warmup_posterior):
        assert (np.diff(group["b1"], prepend=0) >= 0).all()
    assert (walked.posterior["b1"] < 0).any()
    assert folded.sample_stats["lp"].equals(walked.sample_stats["lp"])
