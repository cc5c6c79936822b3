"""One Student-t BNNRegressor on simulated data, with noise that varies and 18 idle inputs."""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from records import print_header, print_row, recorded, serve
from scipy import stats

import bnn_ppl as bnn

QUIET, NOISY = 0.15, 0.6


def draw(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    x = rng.uniform(-2, 2, (rows, 20))
    noise = np.where(x[:, 1] > 0, NOISY, QUIET) * rng.normal(size=rows)
    return x, np.sin(2 * x[:, 0]) + x[:, 1] + noise


def measure(inputs: int, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    (x, y), (x_test, y_test) = draw(rng, 1000), draw(rng, 10_000)
    x, x_test = x[:, :inputs], x_test[:, :inputs]
    regressor = bnn.BNNRegressor(pool=False, likelihood="student_t", random_state=seed).fit(x, y)
    lower, upper = regressor.predict_interval(x_test).T
    covered = (lower <= y_test) & (y_test <= upper)
    scales = np.log(regressor.idata_.posterior["relevance"]).mean(["chain", "draw"]).to_series()
    return {
        "loss": -regressor.log_predictive_density(x_test, y_test).mean(),
        "quiet": covered[x_test[:, 1] <= 0].mean(),
        "noisy": covered[x_test[:, 1] > 0].mean(),
        "found": set(scales.nlargest(2).index) == {"x0", "x1"},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    seeds = range(parser.parse_args().seeds)
    print_header("Inputs", "Negative log density", "Coverage: quiet", "noisy", "The 2 ranked first")
    for inputs in (20, 2):
        runs = pd.DataFrame([recorded(__file__, inputs, seed) for seed in seeds])
        ranges = (f"{runs[k].min():.1%} to {runs[k].max():.1%}" for k in ("quiet", "noisy"))
        print_row(inputs, f"{runs['loss'].mean():.3f}", *ranges, runs["found"].sum())
    print(f"\nThe true distribution scores {stats.norm(scale=[QUIET, NOISY]).entropy().mean():.3f}")


if __name__ == "__main__":
    serve(measure)
    main()
