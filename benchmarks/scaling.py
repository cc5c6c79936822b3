"""Larger problems: time, compile time and memory by rows and width; prediction; leaks."""

import gc
import resource
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from common import CORES, print_machine, race, textbook_model
from convergence import in_new_process
from numpyro.infer import HMC
from records import print_header, print_row
from sklearn.datasets import load_digits

import bnn_ppl as bnn

LEAPFROGS = 8
CASES = [
    ((6, 2, 2, 3), 596),
    ((6, 2, 2, 3), 5960),
    ((6, 2, 2, 3), 59_600),
    ((6, 8, 8, 3), 596),
    ((6, 32, 32, 3), 596),
    ((6, 128, 128, 3), 596),
    ((64, 32, 10), 1797),
    ((20, 16, 16, 3), 50_000),
]


def problem(layers: tuple[int, ...], rows: int) -> tuple[np.ndarray, np.ndarray]:
    if layers == (64, 32, 10):
        x, y = load_digits(return_X_y=True)
        return (x / 16).astype("f4"), y
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, layers[0])).astype("f4"), rng.integers(layers[-1], size=rows)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def gradient_cost(layers: tuple[int, ...], rows: int) -> list[str]:
    """Run the same HMC and the same driver on our model and on the textbook one."""
    import arviz  # noqa: F401  (its import is not compile time)

    x, y = problem(layers, rows)
    work = rows * bnn.MLP(layers).num_params
    length = max(10, int(3e9 / (rows * 700 + work) / LEAPFROGS))
    fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "trajectory_length": None}
    options = {"num_warmup": 0, "num_samples": length, "num_chains": CORES, "progress_bar": False}

    def run(model: object) -> None:
        bnn.sample(HMC(model, step_size=1e-3, num_steps=LEAPFROGS, **fixed), x, y, **options)

    began = time.perf_counter()
    run(bnn.MLP(layers))
    first, memory = time.perf_counter() - began, peak_megabytes()
    times = race(
        {"ours": partial(run, bnn.MLP(layers)), "peer": partial(run, textbook_model(layers))}
    )
    step, peer = (1e6 * times[name][1] / (length * LEAPFROGS) for name in times)
    return [
        *(f"{step:,.0f}", f"{1e3 * step / work:.2f}", f"{peer / step:.1f}"),
        *(f"{first - times['ours'][1]:.1f}", f"{memory:,.0f}"),
    ]


def prediction() -> str:
    model = bnn.MLP([6, 2, 2, 3])
    draws, began = model.sample_prior(10_000), time.perf_counter()
    bnn.predict_proba(model, draws, problem(model.layers, 100_000)[0])
    seconds = time.perf_counter() - began
    return f"100,000 rows from 10,000 draws: {seconds:.0f} s, peak {peak_megabytes():.0f} MB"


def leaks() -> str:
    footprints = []
    for seed in range(1100):
        x, y = problem((2, 2, 1), 40)
        kernel = bnn.RandomWalkMetropolis(bnn.MLP([2, 2, 1]))
        idata = bnn.sample(
            kernel, x + seed / 1e3, y, num_samples=100, seed=seed, progress_bar=False
        )
        bnn.predict_proba(bnn.MLP([2, 2, 1]), idata, x)
        if seed in (99, 1099):
            gc.collect()
            mappings = len(Path("/proc/self/maps").read_text().splitlines())
            footprints.append(
                f"{psutil.Process().memory_info().rss / 1e6:.0f} MB, {mappings} mappings"
            )
    return f"After 100 fits: {footprints[0]}; after 1,000 more: {footprints[1]}"


def default_sampler(layers: tuple[int, ...], rows: int) -> list[str]:
    """Fit labels from a random network, so that there is something to learn."""
    warnings.simplefilter("ignore", bnn.ConvergenceWarning)
    model, (x, y) = bnn.MLP(layers), problem(layers, rows)
    teacher = bnn.MLP([layers[0], 2, layers[-1]], "tanh", 3.0)
    probs = bnn.predict_proba(teacher, teacher.sample_prior(1, seed=1), x)
    y = (np.random.default_rng(1).random((rows, 1)) > probs.cumsum(axis=1)[:, :-1]).sum(axis=1)
    began = time.perf_counter()
    idata = bnn.sample(model, x, y, max_samples=1000, progress_bar=False)
    seconds, report = time.perf_counter() - began, bnn.convergence_report(idata)
    rhat = max(mixing.rhat for mixing in report.decisive.values())
    figures = [f"{seconds:.0f}", f"{rhat:.3f}", f"{report.barrier:.1f}", sum(report.round_trips)]
    return [*figures, "yes" if report.converged else "no"]


def main() -> None:
    print_machine()
    print_header(
        *("Layers", "Rows", "µs per gradient", "ns per row x weight"),
        *("Ratio to textbook", "Compile s", "Peak MB"),
    )
    for layers, rows in CASES:
        print_row(list(layers), f"{rows:,}", *in_new_process(gradient_cost, layers, rows))
    print(f"\n{in_new_process(prediction)}\n{in_new_process(leaks)}")
    print_header("Layers", "Rows", "Seconds", "R-hat", "Barrier", "Round trips", "Converged")
    for layers, rows in [CASES[0], CASES[1], CASES[3], CASES[4]]:
        print_row(list(layers), f"{rows:,}", *in_new_process(default_sampler, layers, rows))


if __name__ == "__main__":
    main()
