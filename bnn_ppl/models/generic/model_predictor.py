"""The predictor of any NumPyro model that is called as ``model(x, y=None)``."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.infer import Predictive

from bnn_ppl.data.frames import num_rows, take_rows
from bnn_ppl.models.generic.outcomes import centre_and_spread, probabilities
from bnn_ppl.models.generic.predictor import Draws, Predictor
from bnn_ppl.models.generic.traces import NUMPY_WORK, Sketch, run_once, seeded, sketch
from bnn_ppl.runtime.compile import Compiled
from bnn_ppl.runtime.tracing import refuse_mask


class ModelPredictor(Predictor):
    """Finds the observed site, and how far the rows may be split into batches.

    Parameters
    ----------
    model, x
        The model and its first argument.
    drawn : collection of str
        The sites for which there are draws.
    site : str, optional
        The observed site to predict, if there are several.
    observed : collection of str
        Sites that are known to be observed.
    kwargs : dict
        The model's other arguments. Arrays with one entry per row are batched along with `x`.
    """

    def __init__(
        self,
        model: Callable,
        x: Any,
        drawn: Collection[str],
        site: str | None,
        observed: Collection[str],
        kwargs: Mapping[str, Any],
    ) -> None:
        super().__init__()
        x = _as_arrays(x)
        self._model, self.num_rows = model, num_rows(x)
        by_row = {
            k: v for k, v in kwargs.items() if getattr(v, "shape", ())[:1] == (self.num_rows,)
        }
        self._inputs = (x, by_row)
        self._blanks = {name: None for name in _open_parameters(model) if name not in kwargs}
        self._kwargs = {name: value for name, value in kwargs.items() if name not in by_row}
        sites = {k: v for k, v in sketch(self._bound(self._inputs)).items() if not v.is_observed}
        missing = {name: found for name, found in sites.items() if name not in drawn}
        self._fed_by = dict.fromkeys(set(observed) & set(missing)) | self._feeders(missing)
        self.site = _choose_site(site, list(missing), self._fed_by)
        self._shapes = {name: found.shape for name, found in sites.items() if name not in missing}
        self._observation = sites[self.site]
        if self._observation.shape[:1] != (self.num_rows,) or not self._shapes:
            raise ValueError(
                f"model does not predict from rows: x has {self.num_rows}, and its site "
                f"{self.site!r} is shaped {self._observation.shape} with latent sites "
                f"{list(self._shapes)}. Use numpyro.infer.Predictive directly."
            )
        self.outcome = self._observation.outcome
        self._is_traceable = self._takes_tracers()
        self._is_tried = False

    def select(self, sites: Mapping[str, Any]) -> tuple[Draws, tuple[int, ...]]:
        """Pick the latent sites; also give their batch shape."""
        draws = {name: np.asarray(sites[name]) for name in self._shapes}
        first = next(iter(draws))
        batch = draws[first].shape[: max(0, draws[first].ndim - len(self._shapes[first]))]
        for name, shape in self._shapes.items():
            if draws[name].shape != (*batch, *shape):
                raise ValueError(
                    f"The draws of {name!r} are shaped {draws[name].shape}, and for this x the "
                    f"model needs {(*batch, *shape)}. Pass the model that produced the draws, and "
                    "x with the features of the fit."
                )
        if not self._is_tried and 0 not in batch:
            one = {name: values[(0,) * len(batch)] for name, values in draws.items()}
            self._is_rowwise, self._is_tried = self._rows_are_independent(one), True
        return draws, batch

    def observed_value(self, y: Any, draws: Draws) -> np.ndarray:
        """Pass `y` through the model, which may transform it before it observes it."""
        y, shape = _as_arrays(y, "y"), self._observation.shape
        if (parameter := self._fed_by.get(self.site)) is not None:
            one = {name: values[0] for name, values in draws.items()}
            if np.shape(y) == (*shape, 1):
                y = np.asarray(y)[..., 0]
            if num_rows(y) == self.num_rows:
                y = run_once(self._bound(self._inputs, {parameter: y}), one)[self.site]["value"]
        return self.as_observed(y)

    def as_observed(self, value: Any) -> np.ndarray:
        """Check a value of the observed site itself."""
        y, shape = np.asarray(value), self._observation.shape
        if y.shape[:1] != shape[:1] or y.size != np.prod(shape):
            raise ValueError(
                f"y is shaped {y.shape}, and for this x the site {self.site!r} is shaped {shape}. "
                "Pass one target for each row."
            )
        if not np.isfinite(y).all():
            row = np.argwhere(~np.isfinite(y))[0, 0]
            raise ValueError(f"y is NaN or infinite at row {row}. Drop or correct such rows.")
        is_whole = np.issubdtype(self._observation.dtype, np.integer) and not (y % 1).any()
        return y.reshape(shape).astype(self._observation.dtype if is_whole else float)

    def draw_prior(self, count: int, seed: int) -> Draws:
        """Draw the latent and the deterministic sites from the prior."""
        predictive = Predictive(self._bound(self._inputs), num_samples=count)
        return jax.device_get(Compiled(lambda s: predictive(jax.random.key(s)))(np.uint32(seed)))

    def distribution(self, inputs: Any) -> Any:
        """Run the model on a batch of rows."""
        keys = {name: numpyro.prng_key() for name in self._fed_by if name != self.site}

        def simulate(site: dict[str, Any]) -> Any:
            return site["fn"].sample(keys[site["name"]]) if site.get("name") in keys else None

        model = handlers.substitute(seeded(self._bound(inputs)), substitute_fn=simulate)
        return handlers.trace(model).get_trace()[self.site]["fn"]

    def _bound(self, inputs: Any, more: Mapping[str, Any] | None = None) -> Callable[[], Any]:
        return partial(
            self._model, inputs[0], **self._blanks | self._kwargs | inputs[1] | dict(more or {})
        )

    def _feeders(self, missing: dict[str, Sketch]) -> dict[str, str]:
        """Find which parameter makes which site observed, by trying each with that site's shape."""
        found: dict[str, str] = {}
        zeros = {name: np.zeros(site.shape, site.dtype) for name, site in missing.items()}
        for parameter in self._blanks:
            for trial in (*reversed(zeros.values()), zeros):
                with suppress(Exception):  # the parameter is for something else
                    sites = sketch(self._bound(self._inputs, {parameter: trial}))
                    found |= {k: parameter for k in missing if k in sites and sites[k].is_observed}
                    break
            if len(found) == len(missing):
                break
        return found

    def _takes_tracers(self) -> bool:
        if not all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(self._inputs)):
            return False
        try:
            jax.eval_shape(lambda inputs: sketch(self._bound(inputs)) and None, self._inputs)
        except (*NUMPY_WORK, TypeError):
            return False
        return True

    def _rows_are_independent(self, draw: Draws) -> bool:
        """Check that a few rows alone are predicted as they are among all rows."""
        statistic = probabilities if self.outcome.num_classes else centre_and_spread
        rows = np.linspace(self.num_rows - 1, 0, 3 if self.num_rows != 3 else 2).astype(int)

        def predict(inputs: Any, draw: Draws) -> Any:
            run = handlers.seed(handlers.substitute(self.distribution, draw), 0)
            distribution = run(inputs)
            value = np.ones(distribution.shape(), self._observation.dtype)
            if self.outcome.num_classes or self.outcome.law:
                return statistic(distribution, None, jax.random.key(0))
            return distribution.log_prob(value)  # simulated moments would differ by chance

        def evaluate(inputs: Any) -> list[np.ndarray]:
            if self._is_traceable:
                return jax.tree.leaves(jax.device_get(Compiled(predict)(inputs, draw)))
            return jax.tree.leaves(jax.device_get(Compiled(partial(predict, inputs))(draw)))

        together = evaluate(self._inputs)
        try:
            alone = evaluate(take_rows(self._inputs, rows))
            return all(
                len(a) == len(rows)
                and np.allclose(a, b[rows], rtol=1e-4, atol=1e-5 * np.abs(b).max(), equal_nan=True)
                for a, b in zip(alone, together, strict=True)
            )
        except Exception:  # the model is written for this number of rows
            return False


def _open_parameters(model: Callable) -> list[str]:
    """List the parameters after x that could take observations: those with no default but None."""
    parameters = list(inspect.signature(model).parameters.values())[1:]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    return [p.name for p in named if p.default is None or p.default is p.empty]


def _choose_site(site: str | None, missing: list[str], observable: Collection[str]) -> str:
    # With no better evidence, the last site is the observed one.
    observable = [name for name in missing if name in observable or name == site] or missing[-1:]
    if lacking := [name for name in missing if name not in observable]:
        raise ValueError(
            f"The draws lack the latent site(s) {lacking}, which Predictive would silently draw "
            "from the prior. Pass all sites of the fit, and the model that produced them."
        )
    if not observable:
        raise ValueError(
            "model has no observed site to predict. It must be called as model(x, y=None), with "
            "numpyro.sample(name, distribution, obs=y)."
        )
    if site not in observable and (site is not None or len(observable) > 1):
        raise ValueError(f"site must name one of the observed sites {observable}; got {site!r}.")
    return site or observable[0]


def _as_arrays(values: Any, name: str = "x") -> Any:
    """Make arrays of lists and of JAX's arrays. A table stays: a model may read its columns."""
    if isinstance(values, list) and not all(hasattr(item, "shape") for item in values):
        values = np.asarray(values)
    for leaf in jax.tree.leaves(values):
        refuse_mask(name, leaf)
    return jax.tree.map(
        lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array | np.ndarray) else leaf, values
    )
