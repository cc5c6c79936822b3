"""Cross-validated log-loss of candidate defaults, on the training rows alone.

The runs are short: they rank priors at a fraction of the cost of converged ones.
"""

import warnings

import numpy as np
from common import print_header, print_machine, print_row
from sklearn.model_selection import StratifiedKFold, cross_val_score
from tables import NAMES, split

import bnn_ppl as bnn

FOLDS = 3
# Hidden units, activation, prior variance, fan-in scaling, hierarchical.
CANDIDATES = [
    (8, "sigmoid", 10.0, False, False),
    (8, "tanh", 10.0, True, False),
    (8, "sigmoid", 1.0, False, True),
    (8, "sigmoid", 4.0, True, True),
    (8, "tanh", 1.0, True, True),
    (8, "tanh", 4.0, True, True),
    (8, "relu", 1.0, True, True),
    (16, "relu", 4.0, True, True),
]


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)  # of short chains and of outlying rows
    print_machine("scikit-learn")
    print_header(
        "Units",
        "Activation",
        "Variance",
        "Fan-in",
        "Hierarchical",
        *NAMES,
        "Mean",
        "Geometric mean",
    )
    keys = ("hidden_layer_sizes", "activation", "prior_variance", "fan_in", "hierarchical")
    short = {"num_warmup": 100, "num_samples": 200, "num_chains": 2}
    for candidate in CANDIDATES:
        classifier = bnn.BNNClassifier(
            **dict(zip(keys, candidate, strict=True)), **short, random_state=0
        )
        losses = []
        for name in NAMES:
            x, _, y, _ = split(name)
            folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
            losses.append(
                -cross_val_score(classifier, x, y, cv=folds, scoring="neg_log_loss").mean()
            )
        print_row(
            *candidate,
            *(f"{loss:.3f}" for loss in (*losses, np.mean(losses), np.exp(np.log(losses).mean()))),
        )


if __name__ == "__main__":
    main()
