"""SGHMC: its speed beside BlackJAX's, and its bias beside other minibatch samplers.

Pass reference posteriors, as for large.py, to measure the bias on those too.
"""

import argparse
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from common import PRIOR as TEXTBOOK_PRIOR
from common import on_threads, print_machine, race, textbook_labels
from jax import lax, random
from large import PRIOR, distance
from records import print_header, print_row

import bnn_ppl as bnn
from bnn_ppl.kernels.sghmc import usual_batch_size
from bnn_ppl.models.dispatch import make_target

ROWS, STEPS = 100_000, 256
BATCH = usual_batch_size(ROWS)


def speed(layers: list[int]) -> None:
    """Time steps on both cores, at one batch size. BlackJAX's has no preconditioner to pay for."""
    rng = np.random.default_rng(0)
    x = jnp.asarray(rng.normal(size=(ROWS, layers[0])), "f4")
    y, keys = (x[:, 0] > 0).astype(int), random.split(random.key(0), 2)
    model, size = bnn.MLP(layers), sum((a + 1) * b for a, b in pairwise(layers))
    kernel = bnn.SGHMC(model, num_steps=STEPS)
    state = kernel.init(keys[0], 10, None, (x, y), {})

    def density(theta: jax.Array, batch: Any) -> jax.Array:
        likelihood = textbook_labels(layers, theta, batch[0]).log_prob(batch[1]).mean()
        return TEXTBOOK_PRIOR.log_prob(theta).sum() + ROWS * likelihood

    peer = blackjax.sgmcmc.diffusions.sghmc(0.01, 0.0)

    @jax.jit
    def theirs(key: jax.Array, x: jax.Array, y: jax.Array) -> Any:
        def step(state: Any, key: jax.Array) -> Any:
            rows = random.randint(key, (BATCH,), 0, ROWS)
            return peer(key, *state, jax.grad(density)(state[0], (x[rows], y[rows])), 1e-6), None

        first = (jnp.full(size, 0.01), jnp.zeros(size))
        return lax.scan(step, first, random.split(key, STEPS))[0]

    ours = jax.jit(lambda key, x, y: kernel.step(make_target(model, (x, y), {}), state, key))
    square, product = jnp.ones((1024, 1024)), jax.jit(lambda a: a @ a @ a @ a @ a)
    times = race(
        {
            "ours": lambda: on_threads(lambda key: ours(key, x, y), keys),
            "theirs": lambda: on_threads(lambda key: theirs(key, x, y), keys),
            "product": lambda: on_threads(lambda _: product(square), keys),
        },
        repeats=5,
    )
    # The first layer needs no gradient for its inputs.
    work = STEPS * BATCH * (6 * size - 2 * layers[0] * layers[1])
    share = work / times["ours"][1] / (8 * 1024**3 / times["product"][1])
    ratio = times["theirs"][1] / times["ours"][1]
    print_row(layers, f"{STEPS / times['ours'][1]:,.0f}", f"{ratio:.1f}", f"{share:.0%}")


def rivals(gradient: Callable, mode: jax.Array, whole: jax.Array) -> dict[str, Callable]:
    """Give each rival as a function from a step size to its first state and its transition."""

    def sghmc(estimate: Callable) -> Callable:
        def build(size: float) -> Any:
            def step(key: jax.Array, state: Any, rows: jax.Array) -> Any:
                return blackjax.sgmcmc.diffusions.sghmc(0.05 / size, 0.0)(
                    key, *state, estimate(state[0], rows), size
                )

            return (mode, 0 * mode), step

        return build

    def sgnht(size: float) -> Any:
        sampler = blackjax.sgnht(gradient, alpha=0.05 / size)
        return sampler.init(mode, random.key(0)), lambda *given: sampler.step(*given, size)

    def controlled(w: jax.Array, rows: jax.Array) -> jax.Array:
        return gradient(w, rows) - gradient(mode, rows) + whole

    return {"SGHMC": sghmc(gradient), "with control variates": sghmc(controlled), "SGNHT": sgnht}


def linear_bias(steps: int = 12_800) -> None:
    """Compare spreads with the closed form. Rivals start at the mode, and get their best step."""
    rng, rows, width = np.random.default_rng(0), 200_000, 12
    correlation = 0.9 ** np.abs(np.subtract.outer(range(width), range(width)))
    x = rng.multivariate_normal(np.full(width, 0.5), correlation, rows)
    y = x @ rng.normal(0, 0.3, width) + rng.normal(size=rows)
    precision = x.T @ x + np.eye(width)
    mode, root = np.linalg.solve(precision, x.T @ y), np.linalg.cholesky(precision)
    x, y, size = jnp.asarray(x, "f4"), jnp.asarray(y, "f4"), usual_batch_size(rows)

    def spreads(draws: np.ndarray) -> np.ndarray:
        z = np.nan_to_num((draws.reshape(-1, width) - mode) @ root, nan=1e9).clip(-1e9, 1e9)
        return np.sqrt(np.linalg.eigvalsh(z.T @ z / len(z))[[0, -1]].clip(1e-12))

    def model(x: jax.Array, y: Any = None) -> None:
        import numpyro
        import numpyro.distributions as dist

        w = numpyro.sample("w", dist.Normal().expand([width]).to_event())
        numpyro.sample("y", dist.Normal(x @ w, 1.0), obs=y)

    idata = bnn.sample(
        bnn.SGHMC(model, num_steps=32), x, y, num_samples=steps // 32, progress_bar=False
    )
    print_row("Ours", "{:.2f} to {:.2f}".format(*spreads(bnn.get_samples(idata)["w"])))

    def gradient(w: jax.Array, picked: jax.Array) -> jax.Array:
        return rows / size * (y[picked] - x[picked] @ w) @ x[picked] - w

    for name, build in rivals(gradient, jnp.asarray(mode, "f4"), jnp.zeros(width)).items():

        @jax.jit
        def chain(key: jax.Array, step_size: float, build: Callable = build) -> jax.Array:
            first, step = build(step_size)

            def advance(state: Any, key: jax.Array) -> Any:
                own, batch = random.split(key)
                state = step(own, state, random.randint(batch, (size,), 0, rows))
                return state, state[0]

            return lax.scan(advance, first, random.split(key, steps))[1][::32]

        keys = random.split(random.key(0), 4)
        tried = [
            spreads(np.array(on_threads(lambda key, h=h: chain(key, h), keys)))
            for h in (1e-5, 3e-5, 1e-4)
        ]
        best = min(tried, key=lambda ends: np.abs(np.log(ends)).max())
        print_row(f"BlackJAX's {name}", "{:.2f} to {:.2f}".format(*best))


def reference_bias(path: str) -> None:
    known = np.load(path)
    model, cells = bnn.MLP(known["layers"].tolist(), **PRIOR), []
    for kernel in (bnn.SGHMC(model), bnn.SequentialHMC(model)):
        began = time.perf_counter()
        idata = bnn.sample(
            kernel, known["x_train"], known["y_train"], num_samples=200, progress_bar=False
        )
        seconds, probs = (
            time.perf_counter() - began,
            bnn.predict_proba(model, idata, known["x_test"]),
        )
        cells.append(f"{distance(probs, known['probs']):.4f} ({seconds:.0f} s)")
    print_row(path.rpartition("/")[2], *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("references", nargs="*")
    references = parser.parse_args().references
    print_machine("blackjax")
    print_header("Layers", "Steps a second", "Over BlackJAX's", "Share of the matrix-product rate")
    speed([50, 64, 64, 1])
    print_header("Sampler", "Spread over the closed form's: least to most")
    linear_bias()
    print_header("Mean TV", "SGHMC", "SequentialHMC")
    for reference in references:
        reference_bias(reference)
