"""Random-walk Metropolis."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from numpyro.infer import init_to_sample

from bnn_ppl.kernels.base import Kernel, output_fields
from bnn_ppl.kernels.moves import LogDensity, Outcome, draw_noise, random_walk
from bnn_ppl.kernels.tuning import Tuning, adapt_walk, check_scale, fixed_jumps, start_walk
from bnn_ppl.models.generic.target import Point, Target


class MetropolisState(NamedTuple):
    """The state of `RandomWalkMetropolis`."""

    i: Array
    num_warmup: Array
    rng_key: Array
    z: dict[str, Array]
    potential_energy: Array
    total_log_likelihood: Array
    accept_prob: Array
    point: Point
    adapt_state: Tuning | None


class WalkKernel(Kernel):
    """A kernel that moves by a fixed or an adapted Gaussian random walk."""

    def __init__(self, model: Callable, proposal_scale: Any, init_strategy: Callable) -> None:
        super().__init__(model, init_strategy)
        self._proposal_scale = check_scale(proposal_scale)

    def spec(self) -> dict[str, Any]:
        """Give the settings that a file records."""
        return super().spec() | {"proposal_scale": self._proposal_scale}

    def _first_tuning(self, target: Target) -> Tuning | None:
        if self._proposal_scale is None:
            return start_walk(target.dim)
        fixed_jumps(self._proposal_scale, jnp.zeros(target.dim))  # refuses a wrong size early
        return None

    def _jumps(self, normal: Array) -> Array:
        return normal if self._proposal_scale is None else fixed_jumps(self._proposal_scale, normal)

    def _walk(
        self,
        target: Target,
        log_density: LogDensity,
        state: Any,
        point: Point,
        tuning: Tuning | None,
        noise: tuple[Array, Array],
    ) -> tuple[Outcome, Tuning | None]:
        jump, uniform = noise
        if tuning is None:
            return random_walk(target, log_density, point, jump, uniform), None
        outcome = random_walk(target, log_density, point, tuning.scaled(jump), uniform)
        position = outcome.point.position
        return outcome, adapt_walk(tuning, position, outcome.accept_prob, state.i, state.num_warmup)


class RandomWalkMetropolis(WalkKernel):
    """Metropolis sampling with a Gaussian proposal, in the model's unconstrained space.

    Parameters
    ----------
    model : callable
        A NumPyro model whose latent sites are continuous.
    proposal_scale : float or array, optional
        A standard deviation (one, or one per coordinate), or a matrix ``L`` for the proposal
        covariance ``L @ L.T``. Coordinates follow the order of the model's sites. With None,
        scale and covariance adapt during warm-up and are then frozen.
    init_strategy : callable
        One of NumPyro's init strategies. The default starts from a prior draw.

    Examples
    --------
    >>> kernel = bnn.RandomWalkMetropolis(model, proposal_scale=0.1)  # for bnn.sample
    """

    def __init__(
        self,
        model: Callable,
        proposal_scale: Any = None,
        *,
        init_strategy: Callable = init_to_sample,
    ) -> None:
        super().__init__(model, proposal_scale, init_strategy)

    def start(
        self, target: Target, key: Array, init_key: Array, num_warmup: Array, position: Array | None
    ) -> MetropolisState:
        """Make the first state."""
        point = self._first_point(target, init_key, position)
        return MetropolisState(
            i=jnp.zeros((), int),
            num_warmup=num_warmup,
            rng_key=key,
            accept_prob=jnp.zeros(()),
            point=point,
            adapt_state=self._first_tuning(target),
            **output_fields(target, point),
        )

    def noise(self, target: Target, key: Array) -> tuple[Array, Array]:
        """Draw the random numbers of one iteration."""
        normal, uniform = draw_noise(key, (), target.dim, 1)
        return self._jumps(normal), uniform[0]

    def step(self, target: Target, state: MetropolisState, noise: Any) -> MetropolisState:
        """Make one iteration."""
        outcome, tuning = self._walk(
            target, Point.log_density, state, state.point, state.adapt_state, noise
        )
        return state._replace(
            i=state.i + 1,
            accept_prob=outcome.accept_prob,
            point=outcome.point,
            adapt_state=tuning,
            **output_fields(target, outcome.point),
        )
