"""The paper's population sampler."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, random
from numpyro.infer import init_to_sample

from bnn_ppl.kernels.ladder import check_ladder
from bnn_ppl.kernels.metropolis import WalkKernel
from bnn_ppl.kernels.moves import draw_noise
from bnn_ppl.kernels.population import RUNG_DIMS, each_member, members, population_fields, replicate
from bnn_ppl.kernels.swaps import draw_partners, sweep
from bnn_ppl.kernels.tuning import Tuning
from bnn_ppl.models.generic.target import Point, Target
from bnn_ppl.runtime.checks import one_of


class PowerPosteriorState(NamedTuple):
    """The state of `PowerPosterior`."""

    i: Array
    num_warmup: Array
    rng_key: Array
    z: dict[str, Array]
    potential_energy: Array
    total_log_likelihood: Array
    accept_prob: Array
    points: Point
    adapt_state: Tuning | None
    ladder: Array
    rung_accept_prob: Array
    rung_log_likelihood: Array
    rung_swap_prob: Array


class PowerPosterior(WalkKernel):
    """Power-posterior sampling (Friel and Pettitt 2008), as in Papamarkou et al. (2022).

    Every member takes a random-walk step. Then each member ``i`` in turn proposes a swap with
    a member ``j``, drawn in proportion to ``exp(-|i - j| / 2)``. The last member is the output.

    Parameters
    ----------
    model : callable
        A NumPyro model whose latent sites are continuous.
    temperatures : sequence of float
        The members' powers, in ascending order and ending at 1. They may repeat.
    proposal_scale : float or array, optional
        As for `RandomWalkMetropolis`. With None, every member adapts its own.
    temper : {"posterior", "likelihood"}
        What is raised to the power. "likelihood" may start at 0, and then gives the evidence.
    shared_start : bool
        Start all members of a chain at one point, as the paper does, or each at its own.
        ``init_params`` always starts them together.
    init_strategy : callable
        One of NumPyro's init strategies. The default starts from a prior draw.

    Examples
    --------
    >>> kernel = bnn.PowerPosterior(model, [0.1, 0.5, 1.0])  # for bnn.sample
    """

    statistic_dims: ClassVar = RUNG_DIMS | {"rung_swap_prob": ["rung"]}
    statistics = (*WalkKernel.statistics, *statistic_dims)

    def __init__(
        self,
        model: Callable,
        temperatures: Sequence[float],
        proposal_scale: Any = None,
        temper: str = "posterior",
        *,
        shared_start: bool = True,
        init_strategy: Callable = init_to_sample,
    ) -> None:
        super().__init__(model, proposal_scale, init_strategy)
        one_of("temper", temper, ("posterior", "likelihood"))
        one_of("shared_start", shared_start, (False, True))
        self._temperatures = check_ladder(temperatures, temper)
        self._temper = temper
        self._shared_start = bool(shared_start)

    def spec(self) -> dict[str, Any]:
        """Give the settings that a file records."""
        return super().spec() | {
            "temperatures": self._temperatures,
            "temper": self._temper,
            "shared_start": self._shared_start,
        }

    def start(
        self, target: Target, key: Array, init_key: Array, num_warmup: Array, position: Array | None
    ) -> PowerPosteriorState:
        """Make the first state."""
        size = len(self._temperatures)
        if self._temperatures[0] == 0:
            target.require_proper_prior("PowerPosterior with a temperature of 0")
        if self._shared_start:
            points = replicate(self._first_point(target, init_key, position), size)
        else:
            keys = random.split(init_key, size)
            points = each_member(lambda own: self._first_point(target, own, position), keys)
        return PowerPosteriorState(
            i=jnp.zeros((), int),
            num_warmup=num_warmup,
            rng_key=key,
            adapt_state=replicate(self._first_tuning(target), size),
            ladder=jnp.asarray(self._temperatures, float),
            rung_swap_prob=jnp.zeros(size),
            **population_fields(target, points, jnp.zeros(size)),
        )

    def noise(self, target: Target, key: Array) -> Any:
        """Draw the random numbers of one iteration."""
        normal, uniform = draw_noise(key, self._temperatures.shape, target.dim, 3)
        accept, partner, swap = uniform.T
        return (self._jumps(normal), accept), (*draw_partners(partner), swap)

    def step(self, target: Target, state: PowerPosteriorState, noise: Any) -> PowerPosteriorState:
        """Make one iteration."""
        walk_noise, swap_noise = noise
        whole = self._temper == "posterior"

        def move(power: Array, *member: Any) -> Any:
            def log_density(point: Point) -> Array:
                return power * point.log_density() if whole else point.log_density(power)

            return self._walk(target, log_density, state, *member)

        moved, tuning = each_member(move, state.ladder, state.points, state.adapt_state, walk_noise)
        tempered = moved.point.log_density() if whole else moved.point.log_likelihood
        order, swap_prob = sweep(state.ladder, tempered, *swap_noise)
        return state._replace(
            i=state.i + 1,
            adapt_state=tuning,
            rung_swap_prob=swap_prob,
            **population_fields(target, members(moved.point, order), moved.accept_prob),
        )
