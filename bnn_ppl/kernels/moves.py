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


def acceptance(log_ratio: Array) -> Array:
    """Turn a log Metropolis ratio into a probability. NaN is a rejection."""
    return jnp.where(jnp.isnan(log_ratio), 0.0, jnp.exp(jnp.minimum(log_ratio, 0.0)))


def draw_noise(key: Array, batch: tuple[int, ...], normals: int, uniforms: int) -> tuple[Array, Array]:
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

    def advance(k: Array, state: IntegratorState) -> IntegratorState:
        # Step 0 has length 0. It finds the gradient at this temperature, so that none is ever
        # stale after a swap, without a second copy of the gradient to compile.
        state = leapfrog(jnp.where(k > 0, step, 0.0), unit_mass, state)
        # Only the last energy is needed: dropping the others lets XLA skip their logarithms.
        return state._replace(potential_energy=None)

    start = IntegratorState(point.position, momentum, None, jnp.zeros_like(momentum))
    end = lax.fori_loop(0, num_steps + 1, advance, start)
    proposal = target.evaluate(end.z)
    kinetic_loss = jnp.sum(momentum**2 - end.r**2) / 2
    log_ratio = log_density(proposal) - log_density(point) + kinetic_loss
    outcome = _decide(point, proposal, log_ratio, uniform)
    return outcome._replace(diverging=~(log_ratio > -_DIVERGENCE))


def _decide(point: Point, proposal: Point, log_ratio: Array, uniform: Array) -> Outcome:
    # An infinite density would hold the chain for ever, so it counts as undefined.
    probability = acceptance(jnp.where(proposal.log_density() == jnp.inf, jnp.nan, log_ratio))
    return Outcome(choose(uniform < probability, proposal, point), probability, jnp.array(False))
