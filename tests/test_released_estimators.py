"""Estimators that earlier releases pickled, saved or checkpointed must predict as they did."""

import gzip
import pickle
import shutil

import numpy as np
import pytest
from helpers import REFERENCE, quiet_sample
from released_estimators import FITS, GENERATION, STORED_DRAWS, XOR, answers, fit, kernels
from sklearn.base import clone

import bnn_ppl as bnn

pytestmark = [
    pytest.mark.usefixtures("no_search", "quick_compiles"),
    pytest.mark.filterwarnings("ignore:.*other software"),
    pytest.mark.filterwarnings("ignore::bnn_ppl.ConvergenceWarning"),
]

RELEASES = REFERENCE / "releases"
CASES = [("0.1.0", "classifier"), *(("0.3.0", name) for name in [*FITS, "regressor-compact"])]


def unpickled(release):
    # A pickle holds ArviZ's own objects, so each generation of ArviZ has its own.
    content = (RELEASES / release / f"pickles-{GENERATION}.pkl.gz").read_bytes()
    return pickle.loads(gzip.decompress(content))


def known(release, name, generation=GENERATION):
    return np.load(RELEASES / release / f"answers-{generation}.npz")[name]


def assert_answers(estimator, name, expected):
    found = answers(estimator, name.split("-")[0])
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("release", "name"), CASES)
def test_a_saved_estimator_predicts_the_same(release, name):
    estimator = bnn.load(RELEASES / release / f"{name}.nc")
    assert_answers(estimator, name, known(release, name, "arviz0"))


@pytest.mark.parametrize(("release", "name"), CASES)
def test_a_pickled_estimator_predicts_the_same_and_can_be_stored_again(release, name, tmp_path):
    estimator = unpickled(release)[name]
    bnn.save(estimator, tmp_path / "fit.nc")
    for one in (estimator, pickle.loads(pickle.dumps(estimator)), bnn.load(tmp_path / "fit.nc")):
        assert_answers(one, name, known(release, name))
    saved = bnn.load(RELEASES / release / f"{name}.nc")
    assert clone(estimator).get_params() == estimator.get_params() == saved.get_params()
    assert "hidden_layer_sizes=2" in repr(estimator)
    if name != "classifier":
        assert estimator.likelihood_ == estimator.likelihood


@pytest.mark.parametrize(("release", "name"), CASES)
def test_a_pickled_estimator_explains_itself(release, name):
    estimator, table = unpickled(release)[name], FITS[name.split("-")[0]][2]
    assert set(estimator.feature_relevance().index) == set(table)
    assert np.isfinite(estimator.effect(table, "size", num_points=3)["mean"]).all()
    assert not estimator.convergence_report().converged
    if name in FITS:
        assert_answers(estimator.compact(), name, known(release, name))
    if release == "0.1.0":
        with pytest.raises(ValueError, match="Fit it again"):
            estimator.novelty(table)
    else:
        assert estimator.novelty(table.assign(size=50.0)).min() > estimator.novelty(table).max()


@pytest.mark.parametrize(("release", "name"), [CASES[0], ("0.3.0", "poisson")])
def test_a_pickled_estimator_can_be_fitted_again(release, name):
    estimator = unpickled(release)[name].set_params(sampler="metropolis")
    estimator.fit(*FITS[name][2:])
    assert_answers(estimator, name, answers(clone(estimator).fit(*FITS[name][2:]), name))


@pytest.mark.parametrize("release", ["0.1.0", "0.3.0"])
def test_other_pickled_objects_work(release):
    old = unpickled(release)
    assert clone(old["unfitted"]).activation == "tanh" and not hasattr(old["unfitted"], "model_")
    assert "not converged" in str(old["report"])
    np.testing.assert_array_equal(old["data"].x_train, XOR.x_train)
    for kernel, new in zip(old["kernels"], kernels(), strict=False):
        assert kernel.model == new.model and vars(kernel).keys() == vars(new).keys()
        np.testing.assert_equal(kernel.spec(), new.spec())
    first, second = (
        quiet_sample(k[0], XOR.x_train, XOR.y_train, num_warmup=5, num_samples=5, num_chains=1)
        for k in (old["kernels"], kernels())
    )
    assert first.posterior.equals(second.posterior)


@pytest.mark.slow
@pytest.mark.parametrize("name", FITS)
def test_a_cut_checkpoint_of_an_estimator_resumes(name, tmp_path):
    path = shutil.copy(RELEASES / "0.3.0" / f"{name}-{GENERATION}.ckpt", tmp_path)
    draws, expected = (
        fit(name, checkpoint=path).idata_.posterior["W1"],
        known("0.3.0", f"{name}/W1"),
    )
    np.testing.assert_array_equal(draws[:, :STORED_DRAWS], expected[:, :STORED_DRAWS])
    # Another processor rounds otherwise, and each long trajectory amplifies that.
    first = draws[:, STORED_DRAWS]
    np.testing.assert_allclose(first, expected[:, STORED_DRAWS], rtol=1e-2, atol=1e-2)
    assert draws.shape == expected.shape and np.isfinite(draws).all()
