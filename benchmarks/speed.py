"""Time per iteration of the paper's MH and HMC beside BlackJAX and NumPyro; then MINSE.

Each peer is compiled once, and is timed by the faster of two chain methods: a thread per chain,
or a thread per core with that core's chains vectorized.
"""

import contextlib
import io
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import blackjax
import jax
from common import (
    CORES,
    PRIOR,
    on_threads,
    print_machine,
    race,
    textbook_model,
    textbook_parts,
)
from numpyro.infer import HMC, MCMC, init_to_sample
from records import print_header, print_row

import bnn_ppl as bnn
from bnn_ppl.paper.experiments import make_kernel, make_model
from bnn_ppl.paper.settings import PROBLEMS

CHAINS = 4 * CORES
LENGTH = {"MH": 40_000, "HMC": 2500}


def blackjax_chain(name: str, sampler: str) -> Callable:
    problem, data = PROBLEMS[name], bnn.datasets.load(name)
    size = make_model(problem).num_params
    log_prior, log_likelihood = textbook_parts(problem.layers, data.x_train, data.y_train)

    def log_density(theta: jax.Array) -> jax.Array:
        return log_prior(theta) + log_likelihood(theta)

    ones = jax.numpy.ones(size)
    algorithm = blackjax.hmc(log_density, problem.hmc_step, ones, problem.hmc_num_steps)
    if sampler == "MH":
        algorithm = blackjax.normal_random_walk(log_density, ones * problem.mh_variance**0.5)

    def step(state: Any, key: jax.Array) -> Any:
        state, info = algorithm.step(key, state)
        return state, (state.position, info.acceptance_rate)

    def chain(key: jax.Array) -> Any:
        start = algorithm.init(PRIOR.sample(key, (size,)))
        return jax.lax.scan(step, start, jax.random.split(key, LENGTH[sampler]))[1]

    return chain


def numpyro_chain(name: str) -> Callable:
    problem, data = PROBLEMS[name], bnn.datasets.load(name)

    def chain(key: jax.Array) -> Any:
        kernel = HMC(
            textbook_model(problem.layers),
            step_size=problem.hmc_step,
            num_steps=problem.hmc_num_steps,
            trajectory_length=None,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            init_strategy=init_to_sample,
        )
        mcmc = MCMC(kernel, num_warmup=0, num_samples=LENGTH["HMC"], progress_bar=False)
        mcmc.run(key, data.x_train, data.y_train)
        return mcmc.get_samples()

    return chain


def both_methods(peer: str, chain: Callable) -> dict[str, Callable]:
    keys = jax.random.split(jax.random.key(0), CHAINS)

    def runner(function: Callable, items: list[jax.Array]) -> Callable:
        compiled = []

        def run() -> None:
            # Traced on this thread: NumPyro's handlers are not thread-safe.
            compiled[:] = compiled or [jax.jit(function).lower(items[0]).compile()]
            on_threads(compiled[0], items)

        return run

    return {
        f"{peer} threads": runner(chain, list(keys)),
        f"{peer} vectorized": runner(jax.vmap(chain), list(keys.reshape(CORES, -1))),
    }


def ours(name: str, sampler: str, length: int, chains: int = CHAINS, bar: bool = False) -> Any:
    data, kernel = bnn.datasets.load(name), make_kernel(PROBLEMS[name], sampler)
    options = {"num_warmup": 0, "num_samples": length, "num_chains": chains, "progress_bar": bar}
    with contextlib.redirect_stderr(io.StringIO()):
        return bnn.sample(kernel, data.x_train, data.y_train, **options)


def main(names: list[str]) -> None:
    import arviz  # noqa: F401  (its import is not compile time)

    print_machine("blackjax")
    print_header("Sampler", "Data", "Ours", "BlackJAX", "NumPyro", "Ratio to the faster")
    for sampler, length in LENGTH.items():
        for name in names:
            runs = {"ours": partial(ours, name, sampler, length)}
            runs |= both_methods("BlackJAX", blackjax_chain(name, sampler))
            runs |= both_methods("NumPyro", numpyro_chain(name)) if sampler == "HMC" else {}
            times, best = race(runs), {}
            for run in sorted(times, key=lambda run: times[run][1]):
                best.setdefault(run.split()[0], times[run])
            per_step = 1e6 * CORES / (CHAINS * length)
            cells = {
                k: f"{run * per_step:.1f} µs ({first:.1f} s)" for k, (first, run) in best.items()
            }
            ratio = min(run for k, (_, run) in best.items() if k != "ours") / best["ours"][1]
            shown = (cells.get(peer, "") for peer in ("ours", "BlackJAX", "NumPyro"))
            print_row(sampler, name, *shown, f"{ratio:.1f}")

    draws = make_model(PROBLEMS["hawks"]).flatten(ours("hawks", "MH", 100_000, 1).posterior)[0]
    print(f"\nMINSE of {draws.shape}: {race({'': lambda: bnn.minse(draws)})[''][1]:.2f} s")
    bars = race({bar: partial(ours, "hawks", "MH", 20_000, bar=bar) for bar in (True, False)}, 7)
    print(f"Time with the progress bar over time without: {bars[True][1] / bars[False][1]:.3f}")


if __name__ == "__main__":
    main(sys.argv[1:] or list(PROBLEMS))
