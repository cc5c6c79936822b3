"""NumPyro's kernel contract, met once for all of our samplers."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, random
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import is_prng_key

from bnn_ppl.kernels.mlp_target import make_target
from bnn_ppl.kernels.target import Point, Target

_START_ATTEMPTS = 100


class Kernel(MCMCKernel):
    """A sampler for one chain, made of pure functions; the object itself never changes.

    A subclass separates its random numbers (`_noise`) from its transition (`_step`), so that
    a caller can draw the numbers for many iterations at once and get the same chain. Its state
    is a named tuple with at least ``i``, ``z``, ``rng_key`` and ``potential_energy``.
    """

    _stats: tuple[str, ...] = ("potential_energy", "total_log_likelihood", "accept_prob")

    def __init__(self, model: Callable, init_strategy: Callable) -> None:
        if not callable(model):
            raise TypeError(f"model must be a NumPyro model (a callable), got {model!r}.")
        self._model = model
        self._init_strategy = init_strategy

    @property
    def model(self) -> Callable:
        """The NumPyro model."""
        return self._model

    @property
    def sample_field(self) -> str:
        """The field of the state that holds the unconstrained sites."""
        return "z"

    @property
    def default_fields(self) -> tuple[str, ...]:
        """The fields of the state that are recorded at every draw."""
        return ("z", *self._stats)

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Any = None,
        model_args: Any = (),
        model_kwargs: Any = None,
    ) -> Any:
        """Make the first state of one chain, or of one chain per key."""
        target = make_target(self._model, model_args, model_kwargs)
        start = partial(self._first_state, target, num_warmup)
        state = jax.jit(start if is_prng_key(rng_key) else jax.vmap(start))(rng_key, init_params)
        # A callback, because under pmap or vmap a bad start would otherwise freeze in silence.
        if isinstance(state.potential_energy, jax.core.Tracer):
            jax.debug.callback(require_valid_start, state.potential_energy)
        else:
            require_valid_start(state.potential_energy)
        return state

    def sample(self, state: Any, model_args: Any, model_kwargs: Any) -> Any:
        """Advance one chain, or a batch of chains, by one iteration."""
        target = make_target(self._model, model_args, model_kwargs)

        def advance(chain: Any) -> Any:
            return self._step(target, chain, self._noise_at(target, chain.rng_key, chain.i))

        return advance(state) if is_prng_key(state.rng_key) else jax.vmap(advance)(state)

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable:
        """Return the map from unconstrained sites to the model's own."""
        return make_target(self._model, model_args, model_kwargs).constrain

    def get_diagnostics_str(self, state: Any) -> str:
        """Describe the state for NumPyro's progress bar."""
        return f"acc. prob={state.accept_prob:.2f}"

    def _first_state(self, target: Target, num_warmup: Any, key: Array, params: Any) -> Any:
        position = None if params is None else _given_position(target, params)
        chain_key, init_key = random.split(key)
        return self._start(target, chain_key, init_key, jnp.asarray(num_warmup, int), position)

    def _noise_at(self, target: Target, key: Array, iteration: Array) -> Any:
        return self._noise(target, random.fold_in(key, iteration))

    def _first_point(self, target: Target, key: Array, position: Array | None) -> Point:
        """Evaluate `position`, or draw until the density is finite."""
        if position is not None:
            return target.evaluate(position)

        def retry(carry: tuple[Array, Point]) -> tuple[Array, Point]:
            drawn = target.draw(random.fold_in(key, carry[0]), self._init_strategy)
            return carry[0] + 1, target.evaluate(drawn)

        def invalid(carry: tuple[Array, Point]) -> Array:
            return (carry[0] < _START_ATTEMPTS) & ~jnp.isfinite(carry[1].log_density())

        nowhere = Point(jnp.zeros(target.dim), jnp.array(jnp.nan), jnp.array(jnp.nan))
        return lax.while_loop(invalid, retry, (jnp.array(0), nowhere))[1]

    @abstractmethod
    def _start(
        self, target: Target, key: Array, init_key: Array, num_warmup: Array, position: Array | None
    ) -> Any: ...

    @abstractmethod
    def _noise(self, target: Target, key: Array) -> Any: ...

    @abstractmethod
    def _step(self, target: Target, state: Any, noise: Any) -> Any: ...


def output_fields(target: Target, point: Point) -> dict[str, Any]:
    """Give the fields by which every state presents its draw."""
    return {
        "z": target.unravel(point.position),
        "potential_energy": -point.log_density(),
        "total_log_likelihood": point.log_likelihood,
    }


def require_valid_start(energy: Any) -> None:
    """Refuse chains that start where the posterior density is zero or undefined."""
    if not np.isfinite(energy).all():
        raise ValueError(
            "A chain has no valid start: the model's log density is NaN or infinite there. "
            "Check the data for NaN and for values outside the likelihood's support, or pass "
            "other init_params or another init_strategy."
        )


def _given_position(target: Target, params: Any) -> Array:
    params = getattr(params, "z", params)  # initialize_model's ParamInfo
    given = {k: jnp.shape(v) for k, v in params.items()} if isinstance(params, Mapping) else params
    if not isinstance(params, Mapping) or given != target.shapes:
        raise ValueError(
            "init_params must hold an unconstrained value for every latent site, shaped "
            f"{target.shapes} for each chain; got {given}."
        )
    return target.ravel(params)
