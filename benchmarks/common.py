"""What the benchmarks share: the textbook model, threads for the peers, and timing."""

import os
import platform
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
PRIOR = dist.Normal(0.0, 10**0.5)


def textbook_labels(layers: Sequence[int], theta: jax.Array, x: jax.Array) -> dist.Distribution:
    """Give the labels' distribution as most people would write it: ``x @ W.T`` on a flat theta."""
    h, start = x, 0
    for j, (inputs, outputs) in enumerate(pairwise(layers)):
        weight, bias = jnp.split(theta[start : start + (inputs + 1) * outputs], [inputs * outputs])
        h = (jax.nn.sigmoid(h) if j else h) @ weight.reshape(outputs, inputs).T + bias
        start += (inputs + 1) * outputs
    return dist.Bernoulli(logits=h[:, 0]) if layers[-1] == 1 else dist.Categorical(logits=h)


def textbook_model(layers: Sequence[int]) -> Callable:
    size = sum((inputs + 1) * outputs for inputs, outputs in pairwise(layers))

    def model(x: jax.Array, y: jax.Array) -> None:
        theta = numpyro.sample("theta", PRIOR.expand([size]).to_event())
        numpyro.sample("y", textbook_labels(layers, theta, x), obs=y)

    return model


def textbook_parts(layers: Sequence[int], x: Any, y: Any) -> tuple[Callable, Callable]:
    """Give the log prior and the log-likelihood as functions of theta."""
    x, y = jnp.asarray(x), jnp.asarray(y)
    return (
        lambda theta: PRIOR.log_prob(theta).sum(),
        lambda theta: textbook_labels(layers, theta, x).log_prob(y).sum(),
    )


def on_threads(function: Callable, items: Iterable[Any]) -> list[Any]:
    """Call a compiled function once per item on all cores, as `sample` does with its chains."""
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(lambda item: jax.block_until_ready(function(item)), items))


def timed(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def race(runs: dict[str, Callable[[], Any]], repeats: int = 3) -> dict[str, tuple[float, float]]:
    """Give each run's compile time and its best time, taking turns so that noise hits all alike."""
    first = {name: timed(run) for name, run in runs.items()}
    rounds = [{name: timed(run) for name, run in runs.items()} for _ in range(repeats)]
    best = {name: min(times[name] for times in rounds) for name in runs}
    return {name: (max(0.0, first[name] - best[name]), best[name]) for name in runs}


def print_machine(*packages: str) -> None:
    names = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpyro", *packages))
    print(f"{CORES} cores, {jax.default_backend()}, Python {platform.python_version()}, {names}")
