import tracemalloc

import numpy as np
import pytest
import xarray as xr
from scipy import special

import bnn_ppl as bnn

MODEL = bnn.MLP([2, 3, 3], "tanh")
RNG = np.random.default_rng(0)
THETA, X = RNG.normal(size=(700, MODEL.num_params)), RNG.normal(size=(1100, 2))


def by_draw(theta, x):
    w = MODEL.unflatten(theta)
    hidden = np.tanh(np.einsum("doi,ri->dro", w["W1"], x) + w["b1"][:, None])
    return special.softmax(np.einsum("doi,dri->dro", w["W2"], hidden) + w["b2"][:, None], axis=-1)


@pytest.mark.parametrize("rows", [1, 17, 1100])
def test_probabilities_are_the_mean_over_draws(rows):
    expected = by_draw(THETA, X[:rows]).mean(axis=0)
    for shape in ((700,), (7, 100)):
        draws = MODEL.unflatten(THETA.reshape(*shape, -1))
        np.testing.assert_allclose(bnn.predict_proba(MODEL, draws, X[:rows]), expected, atol=1e-6)
    np.testing.assert_array_equal(bnn.predict(MODEL, draws, X[:rows]), expected.argmax(axis=1))


def test_one_row_is_scored_in_one_call():
    probs = bnn.predict_proba(MODEL, MODEL.unflatten(THETA[:250]), X[:1])
    np.testing.assert_allclose(probs, by_draw(THETA[:250], X[:1]).mean(axis=0), atol=1e-6)


def test_labelled_axes_are_read_by_name():
    model = bnn.MLP([2, 2, 2])
    draws = model.unflatten(THETA[:, : model.num_params])
    axes = {"W1": "hidden1 feature", "b1": "hidden1", "W2": "output hidden1", "b2": "output"}
    labelled = xr.Dataset({k: (["draw", *axes[k].split()], v) for k, v in draws.items()})
    np.testing.assert_array_equal(
        bnn.predict_proba(model, labelled.transpose("feature", "hidden1", ...), X[:5]),
        bnn.predict_proba(model, draws, X[:5]),
    )


def test_a_binary_tie_is_class_one():
    model = bnn.MLP([2, 1])
    draws = model.unflatten(np.zeros((1, 3)))
    assert bnn.predict_proba(model, draws, X[:1]).tolist() == [[0.5, 0.5]]
    assert bnn.predict(model, draws, X[:1]).tolist() == [1]


def test_the_prior_predictive_is_uniform_only_on_average():
    draws = MODEL.sample_prior(10_000)
    np.testing.assert_allclose(bnn.predict_proba(MODEL, draws, X[:5]), 1 / 3, atol=4.5 * 0.5 / 100)
    few = {name: values[:3] for name, values in draws.items()}
    expected = by_draw(MODEL.flatten(few), X[:5]).mean(axis=0)
    assert abs(expected - 1 / 3).max() > 0.2
    np.testing.assert_allclose(bnn.predict_proba(MODEL, few, X[:5]), expected, atol=1e-5)


def test_uncertainty_follows_its_definitions():
    names = ["a", "b", "c"]
    result = bnn.predictive_uncertainty(
        MODEL, MODEL.unflatten(THETA), X[:20], prob=0.8, class_names=names
    )
    probs = by_draw(THETA, X[:20])
    entropy = special.entr(probs.mean(axis=0)).sum(axis=1)
    aleatoric = special.entr(probs).sum(axis=2).mean(axis=0)
    lower, upper = np.quantile(probs, [0.1, 0.9], axis=0)
    expected = {"lower": lower, "upper": upper, "entropy": entropy, "aleatoric": aleatoric}
    for name, values in (expected | {"epistemic": entropy - aleatoric}).items():
        np.testing.assert_allclose(result[name], values, atol=1e-5, err_msg=name)
    assert result["class"].values.tolist() == names


def test_memory_does_not_grow_with_draws_times_rows():
    draws, x = MODEL.unflatten(np.tile(THETA, (8, 1))), np.tile(X, (8, 1))
    tracemalloc.start()
    bnn.predict_proba(MODEL, draws, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5600 * 8800 * 3 * 4 / 10


def test_mismatches_are_refused(walked, xor_model):
    for other in (bnn.MLP([2, 3, 1]), bnn.MLP([2, 2, 2, 1]), bnn.MLP([2, 2, 1], "tanh")):
        with pytest.raises(ValueError, match="another architecture"):
            bnn.predict_proba(other, walked, X)
    with pytest.raises(ValueError, match="nan at row 1, column 0"):
        bnn.predict(xor_model, walked, [[0, 0], [np.nan, 0]])
    with pytest.raises(ValueError, match="NaN or infinite"):
        bnn.predict(MODEL, MODEL.unflatten(THETA * np.nan), X)
