"""Exchanges between rungs. Each returns a permutation, so no state is lost or duplicated."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import log_softmax

from bnn_ppl.kernels.moves import acceptance

_PARTNER_DECAY = 0.5

# Which end of the ladder a state has touched, on its way from the prior to the posterior and back.
_FROM_PRIOR, _FROM_POSTERIOR = 1, 2


def draw_partners(uniforms: Array) -> tuple[Array, Array]:
    """Draw j for each i with ``p_i(j) ~ exp(-|i - j| / 2)``; also give ``log(p_j(i) / p_i(j))``."""
    rungs = np.arange(len(uniforms))
    distance = np.abs(rungs[:, None] - rungs)
    log_p = log_softmax(np.where(distance > 0, -_PARTNER_DECAY * distance, -np.inf), axis=1)
    cumulative = np.exp(log_p).cumsum(axis=1)
    cumulative = jnp.asarray(cumulative / cumulative[:, -1:], float)
    partners = (uniforms[:, None] >= cumulative).sum(axis=1)
    table = jnp.asarray(log_p, float)
    return partners, table[partners, rungs] - table[rungs, partners]


def sweep(
    ladder: Array, tempered: Array, partners: Array, log_proposal_ratio: Array, uniforms: Array
) -> tuple[Array, Array]:
    """Let each rung in turn propose a swap with its partner, as the paper does.

    `tempered` is each member's value of the log density that the ladder raises to a power.
    Returns the new order and each proposal's acceptance probability.
    """

    def propose(order: Array, i: Array) -> tuple[Array, Array]:
        j = partners[i]
        mine, theirs = order[i], order[j]
        log_ratio = (ladder[i] - ladder[j]) * (tempered[theirs] - tempered[mine])
        # The paper caps the product of these two ratios, which is exact only for equal powers:
        # with i fixed, the way back has the same proposal ratio and not its inverse.
        probability = acceptance(log_ratio) * acceptance(log_proposal_ratio[i])
        swapped = jnp.where(rungs == i, theirs, jnp.where(rungs == j, mine, order))
        return jnp.where(uniforms[i] < probability, swapped, order), probability

    rungs = jnp.arange(len(ladder))
    return lax.scan(propose, rungs, rungs)


def even_odd(ladder: Array, log_likelihood: Array, uniforms: Array) -> tuple[Array, Array]:
    """Swap the even pairs of neighbours, and then the odd ones (Syed et al. 2022).

    Returns the new order and the acceptance probability of each pair.
    """
    rungs = order = jnp.arange(len(ladder))
    probabilities = jnp.zeros(len(ladder) - 1)
    for parity in (0, 1):
        probability = acceptance(-jnp.diff(ladder) * jnp.diff(log_likelihood[order]))
        on_turn = rungs[:-1] % 2 == parity
        swap = (on_turn & (uniforms < probability)).astype(int)
        order = order[rungs + jnp.pad(swap, (0, 1)) - jnp.pad(swap, (1, 0))]
        probabilities = jnp.where(on_turn, probability, probabilities)
    return order, probabilities


def track_trips(heading: Array) -> tuple[Array, Array]:
    """Update the marks at the ladder's ends; also tell if a round trip has just finished."""
    finished = heading[0] == _FROM_POSTERIOR
    top = jnp.where(heading[-1] == _FROM_PRIOR, _FROM_POSTERIOR, heading[-1])
    return heading.at[0].set(_FROM_PRIOR).at[-1].set(top), finished
