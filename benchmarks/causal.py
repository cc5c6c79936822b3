"""Treatment effects with the default BNNRegressor, beside stochtree's BART.

`acic FOLDER` scores each row's effect on simulations of ACIC 2016: Parquet files with the inputs
x_*, the treatment z, the target y, the true means mu0 and mu1, and is_test.
`coverage` counts the 95% intervals of `contrast` that hold the truth in confounded studies.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from records import print_header, print_row, recorded, serve
from scipy.special import expit

STUDIES_A_PROCESS = 10


def bart(x: pd.DataFrame, y: pd.Series, rows: pd.DataFrame) -> np.ndarray:
    from stochtree import BARTModel

    both, model = pd.get_dummies(pd.concat([x, rows])).to_numpy(float), BARTModel()
    lengths = {"num_gfr": 5, "num_burnin": 100, "num_mcmc": 400}
    model.sample(
        both[: len(x)],
        y.to_numpy(),
        X_test=both[len(x) :],
        general_params={"random_seed": 0},
        **lengths,
    )
    return model.y_hat_test.mean(axis=1)


def pehe(method: str, path: str) -> dict[str, Any]:
    import bnn_ppl as bnn

    table = pd.read_parquet(path)
    train, test = table[~table["is_test"]], table[table["is_test"]]
    inputs = [name for name in table if name.startswith("x_")] + ["z"]
    rows, began = pd.concat([test[inputs].assign(z=k) for k in (0, 1)]), time.perf_counter()
    if method == "ours":
        means = bnn.BNNRegressor(random_state=0).fit(train[inputs], train["y"]).predict(rows)
    else:
        means = bart(train[inputs], train["y"], rows)
    errors = np.diff(means.reshape(2, -1), axis=0)[0] - (test["mu1"] - test["mu0"])
    return {"pehe": np.sqrt(np.mean(errors**2)), "seconds": time.perf_counter() - began}


def study(seed: int, pool: bool) -> dict[str, Any]:
    """Treat those whose outlook is good. Every other study has a weak effect."""
    import bnn_ppl as bnn

    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(400, 6))).add_prefix("x")
    outlook = x["x0"] + np.sin(2 * x["x1"]) + 0.5 * x["x2"] * x["x3"]
    x["z"] = (rng.random(400) < expit(outlook)).astype(int)
    effects = (0.25 if seed % 2 else 1.0) * (1 + 0.5 * x["x4"])
    y = outlook + effects * x["z"] + rng.normal(size=400)
    fit = bnn.BNNRegressor(likelihood="student_t", pool=pool, random_state=seed).fit(x, y)
    return fit.contrast(x, "z", 0, 1, prob=0.95).iloc[0].to_dict() | {"truth": effects.mean()}


def measure(kind: str, source: Any, pool: bool = True) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    if kind == "studies":  # several in one process, so that they share their compilation
        return {"runs": [study(seed, pool) for seed in range(source, source + STUDIES_A_PROCESS)]}
    return pehe(kind, source)


if __name__ == "__main__":
    serve(measure)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["acic", "coverage"])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--studies", type=int, default=40)
    parser.add_argument("--single", action="store_true", help="one posterior, and no pool")
    args = parser.parse_args()
    if args.part == "acic":
        print_header("Simulation", "Ours", "BART")
        for path in sorted(args.folder.glob("*.parquet")):
            runs = [recorded(__file__, method, str(path)) for method in ("ours", "bart")]
            print_row(path.stem, *(f"{run['pehe']:.3f} ({run['seconds']:.0f} s)" for run in runs))
    else:
        firsts = range(0, args.studies, STUDIES_A_PROCESS)
        found = pd.DataFrame(
            [
                run
                for k in firsts
                for run in recorded(__file__, "studies", k, not args.single)["runs"]
            ]
        )
        found["covers"] = found["truth"].between(found["lower"], found["upper"])
        print(f"{found['covers'].sum()} of {len(found)} intervals hold the truth.")
        print(found.groupby(np.where(found["truth"] < 0.6, "weak", "strong")).mean().round(3))
