"""Error for the time spent: the default fit, NUTS, tempered SMC and replica exchange.

Each runs in a new process, compilation included, on the textbook form of the model. The peers'
lengths are set so that they take about as long as the default fit.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import (
    CORES,
    PRIOR,
    on_threads,
    print_machine,
    race,
    textbook_model,
    textbook_parts,
)
from convergence import errors, in_new_process
from numpyro.infer import MCMC, NUTS
from records import print_header, print_row

import bnn_ppl as bnn
from bnn_ppl.paper.settings import PROBLEMS

CHAINS = 4
SEED = 0
RUNGS, LEAPFROGS = 16, 12
# Draws per NUTS chain, particles per SMC run, and draws per replica-exchange chain.
EFFORT = {
    "noisy_xor": (12000, 1300, 3500),
    "pima": (2000, 1000, 600),
    "penguins": (1000, 600, 500),
    "hawks": (1000, 300, 300),
}


def parts(name: str) -> tuple[Callable, Callable, int]:
    data, layers = bnn.datasets.load(name), PROBLEMS[name].layers
    return *textbook_parts(layers, data.x_train, data.y_train), bnn.MLP(layers).num_params


def nuts(name: str) -> Callable:
    data = bnn.datasets.load(name)

    def chain(key: jax.Array) -> Any:
        kernel = NUTS(textbook_model(PROBLEMS[name].layers))
        mcmc = MCMC(kernel, num_warmup=500, num_samples=EFFORT[name][0], progress_bar=False)
        mcmc.run(key, data.x_train, data.y_train)
        return mcmc.get_samples()["theta"], jnp.nan

    return chain


def smc(name: str) -> Callable:
    import blackjax
    from blackjax.smc import extend_params, resampling

    log_prior, log_likelihood, size = parts(name)
    move = {"step_size": PROBLEMS[name].hmc_step, "inverse_mass_matrix": jnp.ones(size)}
    algorithm = blackjax.adaptive_tempered_smc(
        log_prior,
        log_likelihood,
        blackjax.hmc.build_kernel(),
        blackjax.hmc.init,
        extend_params(move | {"num_integration_steps": LEAPFROGS}),
        resampling.systematic,
        target_ess=0.7,
        num_mcmc_steps=2,
    )

    def step(carry: Any) -> Any:
        key, state, evidence = carry
        key, own = jax.random.split(key)
        state, info = algorithm.step(own, state)
        return key, state, evidence + info.log_likelihood_increment

    def run(key: jax.Array) -> Any:
        key, own = jax.random.split(key)
        start = (key, algorithm.init(PRIOR.sample(own, (EFFORT[name][1], size))), 0.0)
        key, state, evidence = jax.lax.while_loop(lambda c: c[1].tempering_param < 1, step, start)
        kept = resampling.systematic(key, state.weights, len(state.weights))
        return state.particles[kept], evidence

    return run


def replica_exchange(name: str, num_warmup: int = 200, num_samples: int = 0) -> Callable:
    from tensorflow_probability.substrates.jax import mcmc

    log_prior, log_likelihood, size = parts(name)
    powers = jnp.geomspace(1.0, 1e-3, RUNGS)
    steps = jnp.minimum(PROBLEMS[name].hmc_step / jnp.sqrt(powers), 1.5)[:, None]

    def explorer(log_density: Callable) -> Any:
        return mcmc.HamiltonianMonteCarlo(log_density, steps, LEAPFROGS)

    kernel = mcmc.ReplicaExchangeMC(
        None,
        powers,
        explorer,
        swap_proposal_fn=mcmc.even_odd_swap_proposal_fn(1.0),
        tempered_log_prob_fn=jax.vmap(log_likelihood),
        untempered_log_prob_fn=jax.vmap(log_prior),
    )

    def chain(key: jax.Array) -> Any:
        start, length = PRIOR.sample(key, (size,)), num_samples or EFFORT[name][2]
        options = {"num_burnin_steps": num_warmup, "trace_fn": None, "seed": key}
        return mcmc.sample_chain(length, start, kernel=kernel, **options), jnp.nan

    return chain


PEERS = {"NumPyro NUTS": nuts, "BlackJAX SMC": smc, "TFP replica exchange": replica_exchange}


def fit(method: str, name: str, seed: int) -> tuple[float, ...]:
    data, model = bnn.datasets.load(name), bnn.MLP(PROBLEMS[name].layers)
    chain = PEERS[method](name) if method in PEERS else None
    began = time.perf_counter()
    if chain is None:
        draws = bnn.sample(model, data.x_train, data.y_train, seed=seed, progress_bar=False)
        seconds, evidence = time.perf_counter() - began, bnn.log_evidence(draws).estimate
    else:
        keys = jax.random.split(jax.random.key(seed), CHAINS)
        theta, evidences = zip(
            *on_threads(jax.jit(chain).lower(keys[0]).compile(), keys), strict=True
        )
        seconds, evidence = time.perf_counter() - began, np.mean(evidences)
        draws = model.unflatten(np.array(theta))
    return seconds, *errors(name, bnn.predict_proba(model, draws, data.x_test), evidence)


def per_gradient() -> None:
    data, length = bnn.datasets.load("hawks"), 300
    options = {"num_samples": length, "num_warmup": length, "num_chains": CHAINS}

    def ours() -> Any:
        kernel = bnn.ParallelTempering(bnn.MLP(PROBLEMS["hawks"].layers), num_rungs=RUNGS)
        return bnn.sample(
            kernel, data.x_train, data.y_train, **options, save_warmup=True, progress_bar=False
        )

    keys = jax.random.split(jax.random.key(0), CHAINS)
    chain = jax.jit(replica_exchange("hawks", 0, length)).lower(keys[0]).compile()
    times, idata = race({"ours": ours, "TFP": lambda: on_threads(chain, keys)}), ours()
    steps = int(idata.sample_stats["n_steps"].sum() + idata.warmup_sample_stats["n_steps"].sum())
    cost = 1e6 * CORES * times["ours"][1] / steps
    peer = 1e6 * CORES * times["TFP"][1] / (CHAINS * length * RUNGS * LEAPFROGS)
    print(
        f"\nPer leapfrog step on hawks: {cost:.1f} µs, TFP {peer:.1f} µs, ratio {peer / cost:.1f}"
    )


def main(names: list[str]) -> None:
    print_machine("blackjax", "tfp-nightly")
    per_gradient()
    print_header("Data", "Sampler", "Seconds", "Mean TV", "Worst TV", "Evidence error")
    for name in names:
        for method in ("default fit", *PEERS):
            seconds, mean, worst, evidence = in_new_process(fit, method, name, SEED)
            shown = "" if np.isnan(evidence) else f"{evidence:.2f}"
            print_row(name, method, f"{seconds:.0f}", f"{mean:.4f}", f"{worst:.3f}", shown)


if __name__ == "__main__":
    main(sys.argv[1:] or list(PROBLEMS))
