"""Everything that a worker needs to advance chains, in a form that can be sent to it."""

import copy
import hashlib
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import init_to_sample
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import compute_log_probs

from bnn_ppl._runtime import MODEL_LOCK
from bnn_ppl.models.inputs import pack
from bnn_ppl.models.mlp import MLP
from bnn_ppl.results.convert import Labels
from bnn_ppl.results.metadata import describe, describe_model, kernel_model, token_of


class Schedule(NamedTuple):
    """Which iterations are kept. As in NumPyro, thinning drops its remainder at the start."""

    num_warmup: int
    remainder: int
    thinning: int
    save_warmup: bool

    @property
    def warmup_draws(self) -> int:
        """The number of kept draws that belong to warm-up."""
        return self.num_warmup // self.thinning if self.save_warmup else 0

    def keeps(self, iterations: np.ndarray) -> np.ndarray:
        """Tell for each iteration, counted from 0, whether it is kept."""
        since = iterations + 1 - self.num_warmup - self.remainder
        in_warmup = (iterations < self.num_warmup) & ((iterations + 1) % self.thinning == 0)
        return (in_warmup & self.save_warmup) | ((since > 0) & (since % self.thinning == 0))

    def kept_before(self, iteration: int) -> int:
        """Count the kept draws among the first `iteration` iterations."""
        since = max(0, iteration - self.num_warmup - self.remainder)
        return min(iteration // self.thinning, self.warmup_draws) + since // self.thinning


class Arguments(NamedTuple):
    """A model's arguments, split into arrays, which are traced, and the rest, which is baked in."""

    arrays: list[Any]
    constants: list[Any]
    structure: Any

    @classmethod
    def split(cls, args: Any, kwargs: Any, trace_arrays: bool = True) -> "Arguments":
        """Take positional and keyword arguments apart."""
        leaves, structure = jax.tree.flatten((args, kwargs))
        traced = [trace_arrays and _is_numeric_array(leaf) for leaf in leaves]
        arrays = [np.asarray(leaf) for leaf, flag in zip(leaves, traced, strict=True) if flag]
        constants = [None if flag else leaf for leaf, flag in zip(leaves, traced, strict=True)]
        return cls(arrays, constants, jax.tree.unflatten(structure, range(len(leaves))))

    def join(self, arrays: list[Any]) -> tuple[Any, Any]:
        """Put the arguments together again, around other arrays."""
        remaining = iter(arrays)
        leaves = [next(remaining) if leaf is None else leaf for leaf in self.constants]
        return jax.tree.map(leaves.__getitem__, self.structure)


@dataclass(frozen=True)
class Job:
    """A kernel, its data and its schedule."""

    kernel: MCMCKernel
    arguments: Arguments
    schedule: Schedule
    seed: int
    init_params: Any
    extra_fields: tuple[str, ...]
    x64: bool
    model_digest: str
    program_key: str  # equal for jobs that can share compiled code


def make_job(
    kernel: MCMCKernel,
    labels: Labels,
    schedule: Schedule,
    seed: int,
    init_params: Any,
    extra_fields: tuple[str, ...],
) -> Job:
    """Bind a kernel to checked data."""
    model = labels.model
    args = pack(*labels.args) if type(model) is MLP else labels.args
    arguments = Arguments.split(args, labels.kwargs)
    try:
        digest = _model_digest(model, arguments)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        # The model does NumPy work on its data, which NumPyro allows: bake the data in.
        arguments = Arguments.split(args, labels.kwargs, trace_arrays=False)
        digest = _model_digest(model, arguments)
    x64 = bool(jax.enable_x64.value)
    shapes = jax.tree.map(lambda a: f"{a.dtype}{a.shape}", (arguments.arrays, init_params))
    parts = [kernel, digest, shapes, arguments.constants, arguments.structure, extra_fields, x64]
    key = json.dumps(describe([*parts, schedule.num_warmup], opaque=token_of))
    fresh = fresh_copy(kernel)
    return Job(fresh, arguments, schedule, seed, init_params, extra_fields, x64, digest, key)


def fresh_copy(kernel: MCMCKernel) -> MCMCKernel:
    """Copy a kernel but not its model. NumPyro's kernels change themselves when they start."""
    model = kernel_model(kernel)
    return copy.deepcopy(kernel, {id(model): model})


def _model_digest(model: Any, arguments: Arguments) -> str:
    """Identify what a model computes. Its name is not enough: it may read a changed global."""
    if model is None or (type(model) is MLP and all(isinstance(a, str) for a in model.activation)):
        return json.dumps(describe_model(model))

    def sites(key: jax.Array, arrays: list[Any]) -> Any:
        started = handlers.substitute(handlers.seed(model, key), substitute_fn=init_to_sample)
        log_probs, trace = compute_log_probs(started, *arguments.join(arrays), {})
        kinds = ("sample", "deterministic")
        return log_probs, {k: site["value"] for k, site in trace.items() if site["type"] in kinds}

    with MODEL_LOCK:
        lowered = jax.jit(sites).lower(jax.random.key(0), arguments.arrays)
    return hashlib.sha256((lowered.as_text() + str(lowered.out_tree)).encode()).hexdigest()[:16]


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | jax.Array) and value.dtype.kind in "biufc"
