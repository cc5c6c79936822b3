"""Single moves that preserve a density: the random walk and Hamiltonian Monte Carlo."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax, random
from numpyro.infer.hmc_util import IntegratorState, euclidean_kinetic_energy, velocity_verlet

from bnn_ppl.models.generic.target import Point, Target

LogDensity = Callable[[Point], Array]


class Outcome(NamedTuple):
    """The point after a move, and the probability that the proposal had."""

    point: Point
    accept_prob: Array


class Proposal(NamedTuple):
    """Where a trajectory ends, the kinetic energy that it lost, and the last gradient."""

    point: Point
    kinetic_loss: Array
    gradient: Array


def has_diverged(log_ratio: Array) -> Array:
    """Tell whether a trajectory's energy error is past the limit that NumPyro uses, or NaN."""
    return ~(log_ratio > -1000.0)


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
    return decide(point, proposal, log_density(proposal) - log_density(point), uniform)


def trajectory(
    target: Target, beta: Array, position: Array, momentum: Array, step: Array, num_steps: Array
) -> Proposal:
    """Follow Hamilton's equations with a `step` per coordinate, which acts as a mass matrix."""
    _, leapfrog = velocity_verlet(
        lambda z: -target.evaluate(z).log_density(beta), euclidean_kinetic_energy
    )
    unit_mass = jnp.ones_like(momentum)

    # Position Verlet, built from NumPyro's velocity Verlet. It needs no gradient at the start,
    # where a swap would have left one for the wrong temperature.
    def closing_momentum(state: IntegratorState) -> Array:
        return state.r - step * state.z_grad / 2

    def advance(_: Array, carry: tuple[IntegratorState, Array]) -> tuple[IntegratorState, Array]:
        # Only the last energy is needed: dropping the others lets XLA skip their logarithms.
        state = leapfrog(step, unit_mass, carry[0])._replace(potential_energy=None)
        # Outside the loop this would fuse into the likelihood, and stop it from vectorizing.
        return state, state.z + step * closing_momentum(state) / 2

    start = IntegratorState(position - step * momentum / 2, momentum, None, jnp.zeros_like(step))
    end, landing = lax.fori_loop(0, num_steps, advance, (start, position))
    kinetic_loss = jnp.sum(momentum**2 - closing_momentum(end) ** 2) / 2
    return Proposal(target.evaluate(landing), kinetic_loss, end.z_grad)


def decide(point: Point, proposal: Point, log_ratio: Array, uniform: Array) -> Outcome:
    """Make the Metropolis choice between a point and a proposal."""
    # An infinite density would hold the chain for ever, so it counts as undefined.
    probability = acceptance(jnp.where(proposal.log_density() == jnp.inf, jnp.nan, log_ratio))
    return Outcome(choose(uniform < probability, proposal, point), probability)
