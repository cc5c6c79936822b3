"""Ensembles of networks trained by stochastic gradient descent, from prior draws."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from tqdm.auto import tqdm

from bnn_ppl._checks import number_between, seed_number, whole_number
from bnn_ppl._runtime import num_cores
from bnn_ppl.models.likelihood import label_distribution
from bnn_ppl.models.mlp import MLP, as_layers, check_data, require_mlp, select_weights
from bnn_ppl.models.network import forward

Weights = dict[str, np.ndarray]

_LARGEST_COHORT = 128
_ATTEMPTS_PER_MEMBER = 20
# Members x rows x weights in one compiled call, which is how long Ctrl-C must wait.
_CALL_WORK = 2**27


def sgd_ensemble(
    model: MLP,
    x: Any,
    y: Any,
    *,
    num_members: int = 100,
    num_epochs: int = 2000,
    batch_size: int = 50,
    learning_rate: float = 0.002,
    accept: Callable[[Weights], Any] | None = None,
    max_attempts: int | None = None,
    seed: int = 0,
    progress_bar: bool = True,
) -> Weights:
    """Train many networks by SGD, each from its own prior draw.

    The loss is the negative log-likelihood, summed over the batch. Members are trained together
    in cohorts, which see the rows in the same shuffled order.

    Parameters
    ----------
    model : MLP
        The architecture, and the prior that the members start from.
    x, y : array
        Features and labels.
    num_members : int
        Solutions to return.
    num_epochs, batch_size, learning_rate
        The settings of SGD. The defaults are the paper's.
    accept : callable, optional
        Takes one trained member's weights, as `predict` does, and tells whether to keep it.
    max_attempts : int, optional
        The most networks to train. The default is 20 for each member.
    seed : int
        The same seed gives the same members.
    progress_bar : bool
        Show progress on standard error.

    Returns
    -------
    dict
        Weights by site with the members on the first axis, like NumPyro's posterior draws.

    Raises
    ------
    RuntimeError
        If `max_attempts` networks yield too few members. Its ``members`` holds those found.
    """
    x, y = check_data(require_mlp(model), x, y)
    wanted, epochs = (
        whole_number("num_members", num_members),
        whole_number("num_epochs", num_epochs),
    )
    batch_size = min(whole_number("batch_size", batch_size), len(x))
    rate, seed = number_between("learning_rate", learning_rate), seed_number(seed)
    if accept is not None and not callable(accept):
        raise TypeError(f"accept must be a function of one member's weights, got {accept!r}.")
    cap = _ATTEMPTS_PER_MEMBER * wanted if max_attempts is None else max_attempts
    cap = whole_number("max_attempts", cap, minimum=wanted)
    size = min(_LARGEST_COHORT, wanted if accept is None else cap)
    stride = min(epochs, max(1, _CALL_WORK // (size * len(x) * model.num_params)))
    x64 = jax.enable_x64.value

    def advance(weights: Weights, rng: np.random.Generator, count: int) -> Weights:
        order = rng.permuted(np.tile(np.arange(len(x)), (stride, 1)), axis=1)
        with jax.enable_x64(x64):  # a thread does not inherit it
            return jax.device_get(_train(model, batch_size, weights, x, y, order, count, rate))

    found: list[np.ndarray] = []
    attempts = 0
    bar = tqdm(desc="sgd_ensemble", total=wanted, disable=not progress_bar)
    with ThreadPoolExecutor(num_cores()) as pool, bar:
        while len(found) < wanted and attempts < cap:
            at_most = cap - attempts if accept else wanted - attempts
            count = min(num_cores(), math.ceil(at_most / size))
            rngs = [np.random.default_rng([seed, attempts // size + k]) for k in range(count)]
            draws = [model.sample_prior(size, int(rng.integers(2**32))) for rng in rngs]
            cohorts = [select_weights(model, cohort) for cohort in draws]
            for done in range(0, epochs, stride):
                cohorts = list(
                    pool.map(advance, cohorts, rngs, [min(stride, epochs - done)] * count)
                )
            trained = np.concatenate([model.flatten(cohort) for cohort in cohorts])[:at_most]
            if not np.isfinite(trained).all():
                raise ValueError(
                    f"SGD diverged to NaN or infinite weights at learning_rate={rate}. Lower it, "
                    "or standardize x."
                )
            for theta in trained:
                attempts += 1
                if len(found) < wanted and (accept is None or accept(model.unflatten(theta))):
                    found.append(theta)
                    bar.update()
    members = model.unflatten(np.reshape(found, (-1, model.num_params)))
    if len(found) < wanted:
        error = RuntimeError(
            f"accept passed {len(found)} of max_attempts={cap} networks, and num_members is "
            f"{wanted}. Raise max_attempts or num_epochs, or relax accept. This error's "
            "members attribute holds those that passed."
        )
        vars(error)["members"] = members
        raise error
    return members


@jax.jit(static_argnums=(0, 1))
def _train(
    model: MLP,
    batch_size: int,
    weights: Any,
    x: Array,
    y: Array,
    orders: Array,
    num_epochs: Array,
    rate: Array,
) -> Any:
    optimizer = optax.sgd(rate)

    def loss(member: Any, columns: Array, labels: Array, is_real: Array) -> Array:
        logits = forward(as_layers(member), model.activation, columns)
        return -jnp.where(is_real, label_distribution(logits).log_prob(labels), 0.0).sum()

    def step(current: Any, rows: Array) -> tuple[Any, None]:
        gradient = jax.vmap(jax.grad(loss), (0, None, None, None))
        gradients = gradient(current, x[rows].T, y[rows], rows >= 0)
        updates, _ = optimizer.update(gradients, optimizer.init(current))  # SGD has no state
        return optax.apply_updates(current, updates), None

    def epoch(k: Array, current: Any) -> Any:
        order = jnp.pad(orders[k], (0, -len(x) % batch_size), constant_values=-1)
        return lax.scan(step, current, order.reshape(-1, batch_size))[0]

    return lax.fori_loop(0, num_epochs, epoch, weights)
