import numpy as np
import pytest
from helpers import REFERENCE

import bnn_ppl as bnn


@pytest.mark.parametrize("name", ["noisy_xor", "pima", "penguins", "hawks"])
def test_arrays_equal_the_reference(name):
    data, reference = bnn.datasets.load(name), np.load(REFERENCE / "posteriors" / f"{name}.npz")
    for part in ("x_train", "y_train", "x_test", "y_test"):
        np.testing.assert_array_equal(getattr(data, part), reference[part])
    assert len(data.feature_names) == data.x_train.shape[1]
    assert len(data.class_names) == data.y_train.max() + 1


def test_exact_xor():
    data = bnn.datasets.load("exact_xor")
    assert data.x_train.tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert data.y_train.tolist() == [0, 1, 1, 0]


def test_generator_follows_size_offset_and_seed():
    data = bnn.datasets.noisy_xor(size=1001, c=0.8, seed=3)
    assert data.x_train.shape == (1001, 2)
    assert 0.3 <= abs(data.x_train - 0.5).min() < 0.31
    assert not np.array_equal(data.x_train, bnn.datasets.noisy_xor(1001, 0.8, 4).x_train)


def test_unknown_name_lists_the_choices():
    with pytest.raises(ValueError, match="'hawks'; got 'hawk'"):
        bnn.datasets.load("hawk")
