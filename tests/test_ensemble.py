import numpy as np
import pytest
from scipy import special

import bnn_ppl as bnn


def train(model, data, **options):
    options = {"num_members": 8, "num_epochs": 200, "progress_bar": False} | options
    return bnn.sgd_ensemble(model, data.x_train, data.y_train, **options)


def test_an_epoch_follows_the_summed_loss_through_a_short_last_batch():
    data, model = bnn.datasets.noisy_xor(10), bnn.MLP([2, 1])
    options = {"num_epochs": 1, "batch_size": 4}
    start = model.flatten(train(model, data, learning_rate=1e-12, **options))
    end = model.flatten(train(model, data, learning_rate=1e-3, **options))
    x = np.column_stack([data.x_train, np.ones(10)])
    gradient = (data.y_train - special.expit(start @ x.T)) @ x
    np.testing.assert_allclose((end - start) / 1e-3, gradient, atol=0.03)


def test_members_pass_the_rule_and_predict(xor, xor_model):
    def accept(member):
        return (bnn.predict(xor_model, member, xor.x_test) == xor.y_test).mean() > 0.7

    members = train(xor_model, xor, accept=accept)
    theta = xor_model.flatten(members)
    assert len(np.unique(theta, axis=0)) == 8
    assert all(accept(xor_model.unflatten(member)) for member in theta)
    assert bnn.predict_proba(xor_model, members, xor.x_test).shape == (120, 2)
    np.testing.assert_array_equal(theta, xor_model.flatten(train(xor_model, xor, accept=accept)))


def test_the_cap_ends_in_an_error_that_keeps_the_members(xor, xor_model):
    verdicts = iter([True, True] + [False] * 158)
    with pytest.raises(RuntimeError, match="passed 2 of max_attempts=160") as caught:
        train(xor_model, xor, accept=lambda member: next(verdicts))
    assert caught.value.members["W1"].shape == (2, 2, 2)


def test_divergence_is_an_error(xor):
    with pytest.raises(ValueError, match="learning_rate"):
        train(bnn.MLP([2, 2, 1], "identity"), xor, learning_rate=100.0)
