"""What a second process saves, what a cross-validation compiles, and the cost of scoring a row."""

import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import jax
import pandas as pd
from common import print_machine, timed
from raw_tables import split
from sklearn.model_selection import cross_val_score

import bnn_ppl as bnn

PENGUINS = """
import time, bnn_ppl as bnn
data, began = bnn.datasets.load("penguins"), time.perf_counter()
bnn.sample(bnn.MLP([6, 2, 2, 3]), data.x_train, data.y_train, progress_bar=False)
print(time.perf_counter() - began)
"""


def second_process(folder: str) -> None:
    command, env = [sys.executable, "-c", PENGUINS], os.environ | {"BNN_PPL_CACHE": folder}
    fits: list[float] = []
    for name in ("first", "second"):
        whole = timed(lambda: fits.append(float(subprocess.check_output(command, env=env))))
        print(f"The {name} process: {fits[-1]:.1f} s to fit penguins, {whole:.1f} s in all")


def folds() -> None:
    table = pd.read_csv(Path(bnn.datasets.__file__).parent / "penguins.csv").drop(columns="split")
    compiled, counts, right = [], [], jax.stages.Lowered.compile
    jax.stages.Lowered.compile = lambda *args: (compiled.append(1), right(*args))[1]

    def count(*fitted: object) -> float:
        counts.append(len(compiled) - sum(counts))
        return 0.0

    cross_val_score(
        bnn.BNNClassifier(random_state=0), table.drop(columns="sex"), table["sex"], scoring=count
    )
    print(f"Programs compiled in each of five folds: {counts}")


def scoring(folder: str) -> None:
    x, x_test, y, _ = split("credit_data", 0)
    bnn.save(
        bnn.BNNClassifier(random_state=0).fit(x, y).compact(), path := Path(folder) / "small.nc"
    )
    small, row = bnn.load(path), x_test[:1]
    seconds = sorted(timeit.repeat(lambda: small.predict_proba(row), number=1, repeat=201))[100]
    print(
        f"Compact credit fit: {path.stat().st_size / 1e6:.2f} MB, {1e3 * seconds:.1f} ms a row, "
        f"added error {small.compaction_error_:.4f}"
    )


if __name__ == "__main__":
    print_machine()
    os.environ["BNN_PPL_CACHE"] = "off"
    with tempfile.TemporaryDirectory() as scratch:
        second_process(scratch)
        folds()
        scoring(scratch)
