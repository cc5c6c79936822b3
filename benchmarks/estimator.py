"""Test log-loss and fit time of BNNClassifier and its peers, each fit in a new process.

sklearn-contrib-bde needs older versions of JAX and BlackJAX. Install it with jax==0.7.1 in an
environment of its own, and pass that environment's Python as --bde PATH.
"""

import argparse
import os
import subprocess
import sys
import time
import warnings
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from tables import NAMES, split


def make(method: str) -> Any:
    if method == "BNNClassifier":
        import bnn_ppl as bnn

        return bnn.BNNClassifier(random_state=0)
    if method == "bde":
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
        from bde import BdeClassifier
        from bde.loss import CategoricalCrossEntropy

        training = {"epochs": 1000, "validation_split": 0.15, "lr": 1e-3, "patience": 10}
        sampling = {"warmup_steps": 400, "n_samples": 100, "n_thinning": 1}
        network = {"n_members": 4, "hidden_layers": [16, 16], "activation": "relu"}
        return BdeClassifier(
            **network, loss=CategoricalCrossEntropy(), seed=0, **training, **sampling
        )
    if method == "MLPClassifier":
        return MLPClassifier(max_iter=2000, random_state=0)
    return LogisticRegression(max_iter=2000)


def measure(method: str, name: str) -> str:
    x, x_test, y, y_test = split(name)
    scaler, classifier = StandardScaler().fit(x), make(method)
    with warnings.catch_warnings(record=True) as caught:
        began = time.perf_counter()
        classifier.fit(scaler.transform(x), y)
        seconds = time.perf_counter() - began
    probs = np.array(classifier.predict_proba(scaler.transform(x_test)), float)
    loss = log_loss(y_test, probs / probs.sum(axis=1, keepdims=True))
    warned = any(w.category.__name__ == "ConvergenceWarning" for w in caught)
    return f"{loss:.3f} ({seconds:.0f} s{', warned' if warned else ''})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bde", metavar="PATH", help="a Python that has sklearn-contrib-bde")
    parser.add_argument("--one", nargs=2, metavar=("METHOD", "DATA"), help="make one fit")
    args = parser.parse_args()
    if args.one:
        print(measure(*args.one))
        return
    from common import print_header, print_machine, print_row

    pythons = dict.fromkeys(
        ("BNNClassifier", "LogisticRegression", "MLPClassifier"), sys.executable
    )
    pythons |= {"bde": args.bde} if args.bde else {}
    print_machine("scikit-learn")
    print_header("Data", *pythons)
    for name in NAMES:
        commands = ([python, __file__, "--one", method, name] for method, python in pythons.items())
        print_row(name, *(subprocess.check_output(c, text=True).splitlines()[-1] for c in commands))


if __name__ == "__main__":
    main()
