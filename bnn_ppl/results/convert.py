"""From draws to ArviZ data with named dimensions."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import MCMC, init_to_sample, log_likelihood

from bnn_ppl._checks import fits_in_memory
from bnn_ppl._runtime import MODEL_LOCK
from bnn_ppl._version import __version__
from bnn_ppl.models.mlp import MLP, check_data, latent_name
from bnn_ppl.results.groups import from_groups
from bnn_ppl.results.metadata import ATTRIBUTE, describe, describe_model, kernel_model

_ARVIZ_NAMES = {
    "accept_prob": "acceptance_rate",
    "num_steps": "n_steps",
    "adapt_state.step_size": "step_size",
}
_STAT_DIMS = {
    "ladder": ["rung"],
    "rung_accept_prob": ["rung"],
    "rung_log_likelihood": ["rung"],
    "rung_swap_prob": ["rung"],
    "pair_swap_prob": ["pair"],
}
_BATCH_VALUES = 2**22


class Labels:
    """A model's observed data, its other array arguments, and the names of its dimensions."""

    def __init__(self, model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self.model, self.args, self.kwargs = model, args, dict(kwargs)
        self.dims: dict[str, list[str]] = {}
        self.observed: dict[str, np.ndarray] = {}
        self.constant: dict[str, np.ndarray] = {}
        if type(model) is MLP:
            self._label_mlp(model)
        elif model is not None:
            self._label_by_trace()

    def dataset(self, values: Mapping[str, Any], leading: tuple[str, ...] = ()) -> Any:
        """Wrap arrays, whose first axes are `leading`, in an xarray dataset."""
        import xarray as xr

        variables = {}
        for name, value in values.items():
            rank = np.ndim(value) - len(leading)
            dims = self.dims.get(name) or _STAT_DIMS.get(name, [])
            dims = dims if len(dims) == rank else [f"{name}_dim_{k}" for k in range(rank)]
            variables[name] = ((*leading, *dims), np.asarray(value))
        data = xr.Dataset(variables)
        return data.assign_coords({dim: np.arange(size) for dim, size in data.sizes.items()})

    def require_room_for_log_likelihood(self, num_draws: int) -> None:
        """Refuse a pointwise log-likelihood that memory cannot hold."""
        points = sum(values.size for values in self.observed.values())
        fits_in_memory(
            f"The pointwise log_likelihood of {num_draws:,} draws x {points:,} observations",
            num_draws * points * jax.dtypes.canonicalize_dtype(float).itemsize,
            "Raise thinning, lower num_samples, or leave log_likelihood off.",
        )

    def pointwise_log_likelihood(self, draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Evaluate every observation under every draw, a batch of draws at a time."""
        shape = next(iter(draws.values())).shape[:2]
        total = shape[0] * shape[1]
        self.require_room_for_log_likelihood(total)
        flat = {name: values.reshape(total, *values.shape[2:]) for name, values in draws.items()}
        points = sum(values.size for values in self.observed.values())
        size = min(total, max(1, _BATCH_VALUES // max(1, points)))
        evaluate = _mlp_log_likelihood
        if type(self.model) is not MLP:
            evaluate = jax.jit(
                lambda model, batch, args: log_likelihood(model, batch, *self.args, **self.kwargs),
                static_argnums=0,
            )
        result: dict[str, np.ndarray] = {}
        for start in range(0, total, size):
            index = np.minimum(np.arange(start, start + size), total - 1)
            with MODEL_LOCK:
                batch = evaluate(self.model, {k: v[index] for k, v in flat.items()}, self.args)
            for name in self.observed:
                if name not in result:
                    result[name] = np.empty((total, *batch[name].shape[1:]), batch[name].dtype)
                result[name][index] = batch[name]
        return {name: v.reshape(*shape, *v.shape[1:]) for name, v in result.items()}

    def _label_mlp(self, model: MLP) -> None:
        given = inspect.signature(model).bind(*self.args, **self.kwargs).arguments
        x, y = check_data(model, given["x"], given.get("y"))
        self.args, self.kwargs = (x, y), {}
        self.constant, self.observed = {"x": x.copy()}, {"y": y}
        self.dims = {"x": ["row", "feature"], "y": ["row"]} | weight_dims(model)

    def _label_by_trace(self) -> None:
        model = handlers.substitute(handlers.seed(self.model, 0), substitute_fn=init_to_sample)
        with MODEL_LOCK:
            trace = handlers.trace(model).get_trace(*self.args, **self.kwargs)
        observations = []
        for name, site in trace.items():
            if site["type"] == "sample":
                self.dims[name] = _plate_dims(name, site, trace)
                if site["is_observed"] and not isinstance(site["fn"], dist.Unit):
                    self.observed[name] = np.asarray(site["value"])
                    observations.append(site["value"])
        given = inspect.signature(self.model).bind(*self.args, **self.kwargs).arguments
        for name, value in given.items():
            is_array = isinstance(value, np.ndarray | jax.Array)
            if is_array and name not in trace and not any(value is v for v in observations):
                self.constant[name] = np.asarray(value)


def weight_dims(model: MLP) -> dict[str, list[str]]:
    """Name the axes of an MLP's weight sites."""
    names = ["feature", *(f"hidden{j}" for j in range(1, len(model.layers) - 1)), "output"]
    dims = {}
    for j in range(1, len(names)):
        for site, axes in ((f"W{j}", [names[j], names[j - 1]]), (f"b{j}", [names[j]])):
            dims[site] = dims[latent_name(model, site)] = axes
    return dims


def build(
    labels: Labels,
    kernel: Any,
    settings: Mapping[str, Any],
    draws: Mapping[str, Any],
    warmup: Mapping[str, Any] | None = None,
    with_log_likelihood: bool = False,
) -> Any:
    """Assemble ArviZ data from a kernel's recorded fields, each shaped (chain, draw, ...)."""
    groups = {}
    for prefix, fields in (("", draws), ("warmup_", warmup)):
        if fields is not None:
            sites = _by_name(fields[kernel.sample_field], "theta")
            order = [name for name in labels.dims if name in sites]
            sites = {name: sites[name] for name in order} | sites
            stats = _statistics({k: v for k, v in fields.items() if k != kernel.sample_field})
            groups[prefix + "posterior"] = labels.dataset(sites, ("chain", "draw"))
            groups[prefix + "sample_stats"] = labels.dataset(stats, ("chain", "draw"))
    if with_log_likelihood:
        pointwise = labels.pointwise_log_likelihood(draws[kernel.sample_field])
        groups["log_likelihood"] = labels.dataset(pointwise, ("chain", "draw"))
    groups["observed_data"] = labels.dataset(labels.observed)
    groups["constant_data"] = labels.dataset(labels.constant)
    metadata = {"model": describe_model(labels.model), "kernel": describe(kernel), **settings}
    groups["posterior"].attrs = {
        "inference_library": "bnn_ppl",
        "inference_library_version": __version__,
        ATTRIBUTE: json.dumps(metadata),
    }
    return from_groups({name: data for name, data in groups.items() if data.data_vars})


def to_arviz(mcmc: MCMC, *, log_likelihood: bool = False) -> Any:
    """Convert a NumPyro run to the same ArviZ data that `sample` returns.

    Parameters
    ----------
    mcmc : numpyro.infer.MCMC
        A finished run of any kernel. Its extra fields become the sample statistics.
    log_likelihood : bool
        Add the pointwise log-likelihood, which ``az.loo`` needs: draws x observations values.

    Returns
    -------
    InferenceData or DataTree
        Whichever the installed ArviZ uses.
    """
    if not isinstance(mcmc, MCMC):
        raise TypeError(f"mcmc must be a numpyro.infer.MCMC, got {type(mcmc).__name__}.")
    if mcmc.last_state is None or mcmc._states is None:
        raise ValueError("mcmc has no draws. Call mcmc.run(rng_key, ...) first.")
    kernel = mcmc.sampler
    fields = mcmc.get_extra_fields(group_by_chain=True)
    fields[kernel.sample_field] = mcmc.get_samples(group_by_chain=True)
    fields = jax.tree.map(np.asarray, jax.block_until_ready(fields))
    names = ("num_warmup", "num_samples", "num_chains", "thinning")
    settings = {name: int(getattr(mcmc, name)) for name in names}
    labels = Labels(kernel_model(kernel), mcmc._args, mcmc._kwargs)
    return build(labels, kernel, settings, fields, with_log_likelihood=log_likelihood)


@jax.jit(static_argnums=0)
def _mlp_log_likelihood(model: MLP, batch: Any, args: Any) -> Any:
    return log_likelihood(model, batch, *args)


def _plate_dims(name: str, site: Mapping[str, Any], trace: Mapping[str, Any]) -> list[str]:
    shape = np.shape(site["value"])
    dims = [f"{name}_dim_{k}" for k in range(len(shape))]
    for plate in site["cond_indep_stack"]:
        axis = len(shape) - site["fn"].event_dim + plate.dim
        if axis >= 0 and shape[axis] == plate.size and trace[plate.name]["type"] == "plate":
            dims[axis] = plate.name
    return dims


def _by_name(tree: Any, name: str) -> dict[str, Any]:
    """Name the arrays of a field, which may be one array or a tree of them."""
    return {
        jax.tree_util.keystr(path, simple=True, separator=".") or name: leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _statistics(fields: Mapping[str, Any]) -> dict[str, Any]:
    stats = {_ARVIZ_NAMES.get(name, name): v for name, v in _by_name(fields, "").items()}
    if "potential_energy" in stats:
        stats["lp"] = -stats.pop("potential_energy")
    return stats
