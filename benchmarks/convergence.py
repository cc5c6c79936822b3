"""The default fit of each of the paper's data sets against the reference posteriors.

Every fit runs in a new process, so its time includes compilation and the import of ArviZ.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from common import print_machine
from numpyro.infer import Predictive
from records import print_header, print_row

import bnn_ppl as bnn
from bnn_ppl.paper.settings import PROBLEMS

REFERENCE = Path(__file__).parents[1] / "tests" / "reference" / "posteriors"


def errors(name: str, probs: np.ndarray, log_evidence: float = np.nan) -> tuple[float, ...]:
    """Give the mean and the worst total variation over test rows, and the evidence's error."""
    known = np.load(REFERENCE / f"{name}.npz")
    distance = np.abs(probs - known["probs"]).sum(axis=1) / 2
    return distance.mean(), distance.max(), abs(log_evidence - known["log_evidence"])


def in_new_process(function: Any, *args: Any) -> Any:
    os.environ["BNN_PPL_CACHE"] = "off"  # or a later process would not pay for its compilation
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def default_fit(name: str, seed: int) -> list[float]:
    data, model = bnn.datasets.load(name), bnn.MLP(PROBLEMS[name].layers)
    began = time.perf_counter()
    idata = bnn.sample(model, data.x_train, data.y_train, seed=seed, progress_bar=False)
    seconds = time.perf_counter() - began

    import arviz as az
    import xarray as xr

    draws = {site: values.values for site, values in idata.posterior.data_vars.items()}
    probs = Predictive(model, draws, batch_ndims=2)(jax.random.key(0), data.x_test)["probs"]
    probs = np.asarray(probs)[..., int(model.layers[-1] == 1) :]
    rows = xr.Dataset({"v": (("chain", "draw", "row", "class"), probs)})
    weights = xr.Dataset({"v": (("chain", "draw", "k"), model.flatten(draws))})
    mixing = [az.rhat(rows)["v"].max(), az.ess(rows)["v"].min(), az.rhat(weights)["v"].max()]
    mean = bnn.predict_proba(model, idata, data.x_test)
    found = errors(name, mean, bnn.log_evidence(idata).estimate)
    return [seconds, len(probs[0]), *map(float, mixing), *found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=list(PROBLEMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    args = parser.parse_args()
    print_machine("arviz")
    print_header(
        *("Data", "Seconds: median (range)", "Draws per chain", "R-hat", "Bulk ESS"),
        *("R-hat of weights", "Mean TV", "Worst TV", "Evidence error"),
    )
    for name in args.datasets:
        runs = np.array([in_new_process(default_fit, name, seed) for seed in args.seeds])
        low, high = runs.min(axis=0), runs.max(axis=0)
        print_row(
            name,
            f"{np.median(runs[:, 0]):.1f} ({low[0]:.1f}-{high[0]:.1f})",
            f"{low[1]:,.0f}-{high[1]:,.0f}",
            *(f"{high[2]:.4f}", f"{low[3]:,.0f}", f"{high[4]:.4f}"),
            *(f"{high[5]:.4f}", f"{high[6]:.3f}", f"{high[7]:.2f}"),
        )


if __name__ == "__main__":
    main()
