"""The paper's data sets, bundled. SOURCES.md, beside this file, gives credits and licences."""

import csv
from dataclasses import dataclass
from importlib import resources

import numpy as np

from bnn_ppl.runtime.checks import number_between, one_of, whole_number

__all__ = ["NAMES", "Dataset", "load", "noisy_xor"]

NAMES = ("noisy_xor", "exact_xor", "pima", "penguins", "hawks")

_CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@dataclass(frozen=True, eq=False)
class Dataset:
    """A classification problem, split for training and testing.

    Attributes
    ----------
    x_train, x_test : ndarray
        Features in float32, shaped (rows, features).
    y_train, y_test : ndarray
        Labels 0..K-1 in int32.
    feature_names, class_names : tuple of str
        The names of the columns and of the labels.
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    feature_names: tuple[str, ...]
    class_names: tuple[str, ...]


def load(name: str, *, standardize: bool = True) -> Dataset:
    """Load one of the paper's data sets, with the paper's split.

    Parameters
    ----------
    name : str
        "noisy_xor", "exact_xor", "pima", "penguins" or "hawks".
    standardize : bool
        Scale both parts by the training mean and standard deviation. XOR is never scaled.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> bnn.datasets.load("penguins").x_test.shape
    (110, 6)
    """
    one_of("name", name, NAMES)
    if name == "noisy_xor":
        return noisy_xor()
    if name == "exact_xor":
        return _xor(_CORNERS, _CORNERS)
    with (resources.files(__name__) / f"{name}.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    *features, labels, split = np.array(rows).T
    x = np.column_stack([_numeric(column) for column in features])
    classes, y = np.unique(labels, return_inverse=True)
    train = split == "train"
    if standardize:
        x = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
    x, y = x.astype(np.float32), y.astype(np.int32)
    return Dataset(
        x[train], y[train], x[~train], y[~train], tuple(header[:-2]), tuple(classes.tolist())
    )


def noisy_xor(size: int = 500, c: float = 0.55, seed: int = 0, *, test_size: int = 120) -> Dataset:
    """Simulate noisy XOR: a coordinate is ``u - c`` for a 0 and ``u + c`` for a 1.

    Parameters
    ----------
    size : int
        Training rows, shared evenly among the four corners.
    c : float
        The offset, between 0.5 and 1. Each ``u`` is uniform on (0, 1).
    seed : int
        Seed of NumPy's generator.
    test_size : int
        Test rows.

    Returns
    -------
    Dataset
        With the defaults, the same as ``load("noisy_xor")``.

    Examples
    --------
    >>> xor = bnn.datasets.noisy_xor(seed=1)
    """
    c = number_between("c", c, 0.5, 1.0)
    rng = np.random.default_rng(whole_number("seed", seed, minimum=0))

    def simulate(rows: int) -> np.ndarray:
        corners = _CORNERS[np.arange(rows) * 4 // rows]
        return rng.random((rows, 2)) + np.where(corners, c, -c)

    train = simulate(whole_number("size", size, minimum=4))
    return _xor(train, simulate(whole_number("test_size", test_size, minimum=4)))


def _xor(train: np.ndarray, test: np.ndarray) -> Dataset:
    def labelled(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return x.astype(np.float32), ((x[:, 0] > 0.5) ^ (x[:, 1] > 0.5)).astype(np.int32)

    return Dataset(*labelled(train), *labelled(test), ("x1", "x2"), ("0", "1"))


def _numeric(column: np.ndarray) -> np.ndarray:
    try:
        return column.astype(float)
    except ValueError:
        return np.unique(column, return_inverse=True)[1]
