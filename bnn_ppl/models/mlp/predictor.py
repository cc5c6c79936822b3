"""An MLP's predictor, which needs only the weights and is never traced twice."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

from bnn_ppl.data.checks import check_features
from bnn_ppl.models.generic.outcomes import Outcome
from bnn_ppl.models.generic.predictor import Draws, Predictor
from bnn_ppl.models.mlp.model import MLP, select_weights, target_distribution, weight_shapes


class MLPPredictor(Predictor):
    """The prior has no say in a prediction, so this takes ensembles and folded draws as well."""

    site = "y"

    def __init__(self, model: MLP, x: Any) -> None:
        super().__init__()
        self._model, self._inputs = model, check_features(x, model.layers[0])
        self.num_rows, self.outcome = len(self._inputs), _outcome(model.family)
        self._shapes = weight_shapes(model) | {s.name: s.shape for s in model.family.sites()}
        if all(isinstance(name, str) for name in model.activation):
            self._key = (model.layers, model.activation, model.family)

    def select(self, sites: Mapping[str, Any]) -> tuple[Draws, tuple[int, ...]]:
        """Pick the weights and the likelihood's own sites; also give their batch shape."""
        draws = select_weights(self._model, sites)
        batch = draws["b1"].shape[:-1]
        for site in self._model.family.sites():
            shape = (*batch, *site.shape)
            if site.name not in sites or np.shape(sites[site.name]) != shape:
                raise ValueError(
                    f"The draws lack the latent site {site.name!r}, shaped {shape}, which "
                    f"likelihood={self._model.likelihood!r} needs. Pass all sites of the fit."
                )
            draws[site.name] = sites[site.name]
        return {name: np.asarray(v, self._inputs.dtype) for name, v in draws.items()}, batch

    def observed_value(self, y: Any, draws: Draws) -> np.ndarray:
        """Check the targets."""
        return self.as_observed(y)

    def as_observed(self, value: Any) -> np.ndarray:
        """Check the targets, which an MLP observes as they are."""
        return self._model.family.check(value, self.num_rows)

    def draw_prior(self, count: int, seed: int) -> Draws:
        """Draw the model's sites from the prior."""
        return self._model.sample_prior(count, seed)

    def row_weights(self, arrays: Mapping[str, Any]) -> np.ndarray | None:
        """Give the fit's sample weights."""
        return arrays.get("sample_weight")

    def distribution(self, inputs: Any) -> Any:
        """Run the network on a batch of rows."""
        flat = dist.ImproperUniform(dist.constraints.real, (), ())
        sites = {name: numpyro.sample(name, flat.expand(s)) for name, s in self._shapes.items()}
        return target_distribution(self._model, sites, inputs.T)


@lru_cache(64)
def _outcome(family: Any) -> Outcome:
    found = []

    def describe(outputs: jax.Array, sites: dict[str, jax.Array]) -> None:
        found.append(Outcome.of(family.distribution(outputs, sites)))

    sites = {site.name: np.ones(site.shape) for site in family.sites()}
    jax.eval_shape(describe, np.zeros((family.num_outputs, 2)), sites)
    return found[0]
