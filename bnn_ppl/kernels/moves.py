"""Single moves that preserve a density: the random walk and Hamiltonian Monte Carlo."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax, random
from numpyro.infer.hmc_util import IntegratorState, euclidean_kinetic_energy, velocity_verlet

from bnn_ppl.kernels.target import Point, Target

LogDensity = Callable[[Point], Array]

# The energy error past which NumPyro calls a trajectory divergent.
_DIVERGENCE = 1000.0


class Outcome(NamedTuple):
    """The point after a move, and how the move went."""

    point: Point
    accept_prob: Array
    diverging: Array
    gradient: Array  # near the proposal; zero if the move uses none


def acceptance(log_ratio: Array) -> Array:
    """Turn a log Metropolis ratio into a probability. NaN is a rejection."""
    return jnp.where(jnp.isnan(log_ratio), 0.0, jnp.exp(jnp.minimum(log_ratio, 0.0)))


def draw_noise(
    key: Array, batch: tuple[int, ...], normals: int, uniforms: int
) -> tuple[Array, Array]:
    """Draw normal and uniform numbers, each on a last axis; every call of the generator is slow."""
    raw = random.uniform(key, (*batch, normals + uniforms))
    raw += jnp.finfo(raw.dtype).eps / 2  # an exact 0 would accept any proposal
    return math.sqrt(2) * lax.erf_inv(2 * raw[..., :normals] - 1), raw[..., normals:]


def choose(condition: Array, if_true: Any, if_false: Any) -> Any:
    """Select between two trees of arrays."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def random_walk(
    target: Target, log_density: LogDensity, point: Point, jump: Array, uniform: Array
) -> Outcome:
    """Propose a symmetric `jump`, and accept it if `uniform` is small enough."""
    proposal = target.evaluate(point.position + jump)
    return _decide(point, proposal, log_density(proposal) - log_density(point), uniform)


def hamiltonian(
    target: Target,
    log_density: LogDensity,
    point: Point,
    momentum: Array,
    uniform: Array,
    step: Array,
    num_steps: Array,
) -> Outcome:
    """Follow one trajectory with a `step` per coordinate, which acts as a diagonal mass matrix."""
    _, leapfrog = velocity_verlet(
        lambda position: -log_density(target.evaluate(position)), euclidean_kinetic_energy
    )
    unit_mass = jnp.ones_like(momentum)

    def advance(_: Array, state: IntegratorState) -> IntegratorState:
        # Only the last energy is needed: dropping the others lets XLA skip their logarithms.
        return leapfrog(step, unit_mass, state)._replace(potential_energy=None)

    # Half a step out of phase, the trajectory begins and ends with a drift. It then needs no
    # gradient at its start, which a swap would have left at the wrong temperature.
    behind = point.position - step * momentum / 2
    end = lax.fori_loop(0, num_steps, advance, IntegratorState(behind, momentum, None, 0 * step))
    end_momentum = end.r - step * end.z_grad / 2
    proposal = target.evaluate(end.z + step * end_momentum / 2)
    kinetic_loss = jnp.sum(momentum**2 - end_momentum**2) / 2
    log_ratio = log_density(proposal) - log_density(point) + kinetic_loss
    outcome = _decide(point, proposal, log_ratio, uniform)
    return outcome._replace(diverging=~(log_ratio > -_DIVERGENCE), gradient=end.z_grad)


def _decide(point: Point, proposal: Point, log_ratio: Array, uniform: Array) -> Outcome:
    # An infinite density would hold the chain for ever, so it counts as undefined.
    probability = acceptance(jnp.where(proposal.log_density() == jnp.inf, jnp.nan, log_ratio))
    chosen = choose(uniform < probability, proposal, point)
    return Outcome(chosen, probability, jnp.array(False), jnp.zeros_like(point.position))
