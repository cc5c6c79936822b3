"""The data sets of the estimator's benchmarks. This file needs only NumPy and scikit-learn."""

import csv
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.model_selection import train_test_split

BUNDLED = Path(__file__).parents[1] / "bnn_ppl" / "datasets"
NAMES = ("breast_cancer", "wine", "iris", "pima", "hawks", "moons", "circles", "clusters")


def split(name: str) -> list[np.ndarray]:
    """Give x_train, x_test, y_train and y_test. The last three sets are not linearly separable."""
    if name in ("pima", "hawks"):
        with (BUNDLED / f"{name}.csv").open() as file:
            *columns, labels, _ = np.array(list(csv.reader(file))[1:]).T
        x = np.column_stack([c == c[0] if c[0].isalpha() else c.astype(float) for c in columns])
        y = np.unique(labels, return_inverse=True)[1]
    elif name == "moons":
        x, y = datasets.make_moons(400, noise=0.25, random_state=0)
    elif name == "circles":
        x, y = datasets.make_circles(400, noise=0.15, factor=0.5, random_state=0)
    elif name == "clusters":
        options = {"n_informative": 4, "n_classes": 3, "n_clusters_per_class": 2}
        x, y = datasets.make_classification(450, 10, **options, random_state=0)
    else:
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return train_test_split(x, y, test_size=0.33, random_state=0, stratify=y)
