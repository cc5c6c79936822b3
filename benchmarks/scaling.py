"""The gradient's cost by rows and width; prediction of many rows; leaks."""

import argparse
import gc
import re
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from common import CORES, on_threads, print_machine, race, textbook_parts
from convergence import in_new_process
from jax import lax
from records import print_header, print_row
from sklearn.datasets import load_digits

import bnn_ppl as bnn
from bnn_ppl.models.dispatch import make_problem, make_target

CASES = [
    ((6, 2, 2, 3), 596),
    ((6, 2, 2, 3), 59_600),
    ((64, 32, 10), 1797),
    ((30, 16, 16, 3), 5000),
    ((30, 16, 16, 3), 50_000),
    ((30, 16, 16, 3), 500_000),
    ((100, 64, 50, 3), 2000),
]


def problem(layers: tuple[int, ...], rows: int) -> tuple[np.ndarray, np.ndarray]:
    if layers == (64, 32, 10):
        x, y = load_digits(return_X_y=True)
        return (x / 16).astype("f4"), y
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, layers[0])).astype("f4"), rng.integers(layers[-1], size=rows)


def peak_megabytes() -> float:
    # getrusage would count the memory of the parent process too.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def repeated(make_step: Callable, start: Any, data: Any, count: int) -> Callable[[], Any]:
    """Give a function that makes a step from `data` and repeats it on every core, as chains do."""

    @jax.jit
    def run(z: jax.Array, data: Any) -> jax.Array:
        step = make_step(data)
        return lax.fori_loop(0, count, lambda _, z: step(z), z)

    data = jax.device_put(data)
    return lambda: on_threads(lambda _: run(start, data), range(CORES))


def gradient_cost(layers: tuple[int, ...], rows: int) -> list[str]:
    """Time our gradient, ours with the cheapest activation, and the textbook model's."""
    x, y = problem(layers, rows)
    size = bnn.MLP(layers).num_params
    count, start = (
        max(3, int(1e9 / (rows * (size + 200)))),
        np.linspace(-0.3, 0.3, size, dtype="f4"),
    )

    def ascent(density: Callable) -> Callable:
        return lambda z: z + 1e-9 * jax.grad(density)(z)

    def ours(model: bnn.MLP) -> Callable[[], Any]:
        arguments = make_problem(model, (x, y), {}).arguments

        def make_step(arrays: Any) -> Callable:
            target = make_target(model, *arguments.join(arrays))
            return ascent(lambda z: target.evaluate(z).log_density())

        return repeated(make_step, start, arguments.arrays, count)

    def textbook(data: Any) -> Callable:
        return ascent(lambda z: sum(part(z) for part in textbook_parts(layers, *data)))

    peer = repeated(textbook, start, (x, y), count)
    times = race(
        {"ours": ours(bnn.MLP(layers)), "smelu": ours(bnn.MLP(layers, "smelu")), "peer": peer}, 20
    )
    sigmoid, smelu, peer = (1e9 * best / (count * rows) for _, best in times.values())
    # Each layer has three matrix products, but the first needs no gradient of its inputs.
    flops = 6 * sum(a * b for a, b in pairwise(layers)) - 2 * layers[0] * layers[1]
    return [
        f"{sigmoid:.0f}",
        f"{peer / sigmoid:.1f}",
        f"{smelu:.0f}",
        f"{peer / smelu:.1f}",
        f"{flops / smelu:.0f}",
    ]


def product_rate() -> str:
    """Time a product of large square matrices, the most that XLA gets from a core."""
    square, count = np.eye(512, dtype="f4"), 100
    best = race({"product": repeated(lambda b: lambda a: a @ b, square, square, count)})["product"][
        1
    ]
    return f"A large matrix product: {2 * 512**3 * count / best / 1e9:.0f} GFLOP/s a core"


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gradients-only", action="store_true")
    args = parser.parse_args()
    print_machine()
    print_header(
        "Layers", "Rows", "ns per row", "Ratio to textbook", "With smelu", "Ratio", "GFLOP/s"
    )
    for layers, rows in CASES:
        print_row(list(layers), f"{rows:,}", *gradient_cost(layers, rows))
    print(f"\n{product_rate()}")
    if not args.gradients_only:
        print(in_new_process(prediction), in_new_process(leaks), sep="\n")


if __name__ == "__main__":
    main()
