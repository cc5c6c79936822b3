"""An MLP bound to its data. Its sites are known, so it is never traced to find them."""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from bnn_ppl.data.frames import column_names, row_index
from bnn_ppl.models.generic.arguments import Arguments
from bnn_ppl.models.generic.predictor import Predictor
from bnn_ppl.models.generic.problem import Problem, require_size
from bnn_ppl.models.generic.saturation import Saturation, saturated_columns
from bnn_ppl.models.mlp.fused.gradient import can_fuse, with_tiles
from bnn_ppl.models.mlp.model import latent_sites, log_densities, read_rows, weight_shapes
from bnn_ppl.models.mlp.predictor import MLPPredictor
from bnn_ppl.models.mlp.priors import Prior
from bnn_ppl.models.mlp.rows import Rows, count_blocks, pack
from bnn_ppl.runtime.compile import Compiled

# Targets whose mean or spread passes this, or whose spread is below its inverse, defy the priors.
_UNSTANDARDIZED = 30.0
_SAMPLED_DRAWS = 200


class MLPProblem(Problem):
    """The checked features, targets and weights of an `MLP`."""

    @cached_property
    def arguments(self) -> Arguments:
        """The rows, packed once so that no step of a sampler has to."""
        rows = read_rows(self.model, *self.args)
        if rows.weights is not True:
            rows = read_rows(self.model, *(values[rows.weights > 0] for values in self.args))
        rows = pack(rows, count_blocks(len(rows.targets), sum(self.model.layers)))
        return Arguments.split((with_tiles(rows) if can_fuse(self.model) else rows,), {})

    @cached_property
    def key(self) -> Hashable:
        """The model's own arguments, unless an activation is a function that might change."""
        return repr(self.model) if self.is_declared else None

    @property
    def predicts_from(self) -> list[str]:
        """The weights and the likelihood's own sites."""
        return [*weight_shapes(self.model), *(site.name for site in self.model.family.sites())]

    def data(self) -> dict[str, Any]:
        """Name the data that identify a run."""
        return self.constant | self.observed

    def memo(self) -> dict[str, Any]:
        """Give the column names; the model's spec has the rest."""
        return {"columns": self.columns} if self.columns else {}

    def pointwise(self) -> Callable[[Any], dict[str, Any]]:
        """Give a function from a batch of draws to each row's weighted log-likelihood."""
        model, rows = self.model, read_rows(self.model, *self.args)

        def evaluate(rows: Rows, draws: Any) -> dict[str, Any]:
            values = lax.map(lambda sites: log_densities(model, sites, rows), draws)
            return {"y": values * jnp.reshape(rows.weights, (1, -1))}

        return partial(Compiled(evaluate, ("pointwise", model) if self.is_declared else None), rows)

    def saturations(self, draws: Mapping[str, np.ndarray] | None = None) -> list[Saturation]:
        """Name the columns that the first layer cannot use, and targets that defy the priors."""
        x, y = self.args[:2]
        if len(self.args) > 2:
            x, y = x[self.args[2] > 0], y[self.args[2] > 0]
        found: list[Saturation] = []
        if len(self.model.layers) > 2:
            sizes = np.full(x.shape[1], Prior(self.model).raw["W1"].scale)
            if draws is not None and "W1" in draws:
                first = draws["W1"][:, :: max(1, draws["W1"].shape[1] // _SAMPLED_DRAWS)]
                sizes = np.median(np.abs(first), axis=(0, 1, 2))
            found += saturated_columns(x, sizes, self.columns.get("x"))
        if self.model.family.wants_standardized and len(y) > 1:
            mean, spread = np.abs(y.mean(axis=0, dtype=float)), y.std(axis=0, dtype=float)
            if np.max([mean, spread, 1 / spread]) > _UNSTANDARDIZED:
                message = (
                    f"y has mean {np.max(mean):.3g} and standard deviation {np.max(spread):.3g}, "
                    "and the priors expect about 0 and 1"
                )
                found.append(Saturation(message, is_fatal=False))
        return found

    @cached_property
    def predictors(self) -> list[Predictor]:
        """The predictor of the training rows."""
        return [MLPPredictor(self.model, self.args[0])]

    def _inspect(self) -> None:
        model, given = self.model, self._arguments()
        sites = latent_sites(model)
        self.dim = require_size(sum(site.size for site in sites))
        if given.get("y") is None:
            raise ValueError(
                "y is missing. Pass the targets after x; for prior draws use model.sample_prior."
            )
        columns, y, weights, _ = read_rows(model, **given)
        x = columns.T.copy()
        model.family.check_fit(y if weights is True else y[weights > 0])
        weighted = {} if weights is True else {"sample_weight": weights}
        self.args, self.kwargs = (x, y, *weighted.values()), {}
        self.constant, self.observed = {"x": x} | weighted, {"y": y}
        self.latents = [site.name for site in sites]
        self.is_declared = all(isinstance(name, str) for name in model.activation)
        self.columns = {k: names for k in ("x", "y") if (names := column_names(given[k]))}

        target_axes = list(model.family.target_axes)
        self.dims = {"x": ["row", "feature"], "y": ["row", *target_axes], "sample_weight": ["row"]}
        for name, site in Prior(model).raw.items():
            self.dims[name] = self.dims[site.name] = list(site.axes)
        self.dims |= {site.name: list(site.axes) for site in sites}
        own = {site.name: np.ones(site.shape) for site in model.family.sites()}
        self.dims |= dict.fromkeys(model.family.derived(own), target_axes)
        for values in (given["y"], given["x"]):
            if (index := row_index(values)) is not None:
                self.coords["row"] = index
        if isinstance(model.relevance, tuple):
            self.coords["group"] = np.unique(model.relevance)
