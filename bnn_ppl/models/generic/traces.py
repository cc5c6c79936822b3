"""Running a model once to learn about its sites."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import init_to_sample

from bnn_ppl.models.generic.outcomes import Outcome
from bnn_ppl.runtime.tracing import running_models

# What JAX raises when a model does NumPy work on a traced array.
NUMPY_WORK = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


class Sketch(NamedTuple):
    """What is known of a sample site without computing anything."""

    is_observed: bool
    shape: tuple[int, ...]
    dtype: Any
    outcome: Outcome


def seeded(model: Callable) -> Callable:
    """Give a model the same random numbers at every call.

    A Flax or Equinox module asks for a key even when all sites are given, and its parameters that
    have no prior keep the values that this key gives them.
    """
    return lambda *args, **kwargs: handlers.seed(model, 0)(*args, **kwargs)


def run_once(call: Callable[[], Any], given: dict[str, Any] | None = None) -> dict[str, Any]:
    """Trace a model that is bound to its arguments. Sites not `given` come from the prior."""
    model = handlers.substitute(seeded(call), given or {})
    with running_models():
        return handlers.trace(handlers.substitute(model, substitute_fn=_start)).get_trace()


def sketch(call: Callable[[], Any]) -> dict[str, Sketch]:
    """Describe the sample sites of a model that is bound to its arguments."""
    sites = {}

    def describe() -> None:
        for name, site in run_once(call).items():
            if site["type"] == "sample" and not isinstance(site["fn"], dist.Unit):
                value, outcome = jnp.asarray(site["value"]), Outcome.of(site["fn"])
                sites[name] = Sketch(site["is_observed"], value.shape, value.dtype, outcome)

    jax.eval_shape(describe)
    return sites


def _start(site: dict[str, Any]) -> Any:
    is_latent = site["type"] == "sample" and site["value"] is None
    return init_to_sample(site) if is_latent and not site["fn"].support.is_discrete else None
