"""A simulated table of 50 columns, some of them text, at a million rows and beside CatBoost."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from records import print_header, print_row, recorded, serve
from scipy.special import expit
from sklearn.metrics import log_loss

TEST_ROWS = 50_000


def simulate(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Draw labels from curves, a step, products and levels. 30 of the columns are idle."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(0)
    x = {f"x{k}": rng.standard_normal(rows, "f4") for k in range(45)}
    logit = np.sin(2 * x["x0"]) + x["x1"] * x["x2"] + (x["x3"] > 0.5) - np.abs(x["x4"])
    logit += sum(0.1 * x[f"x{k}"] for k in range(5, 15))
    for k, count in enumerate((3, 5, 8, 12, 500)):
        codes = rng.integers(count, size=rows)
        x[f"text{k}"] = np.array([f"level {j}" for j in range(count)], object)[codes]
        logit += fixed.normal(0, 0.4, count)[codes] * (x["x5"] if k == 1 else 1)
    x["x6"][rng.random(rows) < 0.1] = np.nan
    return pd.DataFrame(x), rng.random(rows) < expit(logit), expit(logit)


def measure(method: str, rows: int) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    (x, y, _), (x_test, y_test, truth) = simulate(rows, 1), simulate(TEST_ROWS, 2)
    began, remarks = time.perf_counter(), f"the truth scores {log_loss(y_test, truth):.4f}"
    if method == "catboost":
        from catboost import CatBoostClassifier

        text = [name for name in x if name.startswith("text")]
        fit = CatBoostClassifier(verbose=0, allow_writing_files=False).fit(x, y, text)
    else:
        import bnn_ppl as bnn

        fit = bnn.BNNClassifier(random_state=0).fit(x, y)
    seconds = time.perf_counter() - began
    if method == "ours":
        remarks = fit.convergence_report().outcome
        with tempfile.TemporaryDirectory() as folder:
            for name, task in {
                "novelty": lambda: fit.novelty(x),
                "effect": lambda: fit.effect(None, "x0", num_points=5),
                "compact": fit.compact,
                "save": lambda: bnn.save(fit, Path(folder) / "fit.nc"),
            }.items():
                began = time.perf_counter()
                task()
                remarks += f", {name} {time.perf_counter() - began:.0f} s"
    loss = log_loss(y_test, fit.predict_proba(x_test)[:, 1])
    return {"loss": loss, "seconds": seconds, "remarks": remarks}


if __name__ == "__main__":
    serve(measure)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000_000])
    parser.add_argument("--methods", nargs="+", default=["ours", "catboost"])
    args = parser.parse_args()
    print_header("Rows", "Method", "Log-loss", "Seconds", "Peak GB", "Remarks")
    for rows in args.rows:
        for method in args.methods:
            run = recorded(__file__, method, rows)
            figures = f"{run['loss']:.4f}", f"{run['seconds']:.0f}", f"{run['megabytes'] / 1e3:.1f}"
            print_row(f"{rows:,}", method, *figures, run["remarks"])
