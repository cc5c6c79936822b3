"""A kernel compiled into two functions: start some chains, and advance them by a block."""

import math
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from numpyro.util import nested_attrgetter

from bnn_ppl._runtime import MODEL_LOCK
from bnn_ppl.kernels.base import Kernel, require_valid_start
from bnn_ppl.kernels.mlp_target import make_target
from bnn_ppl.sampling.job import Job, fresh_copy

# Recorded for NumPyro's kernels too, where their state has them.
_USUAL_FIELDS = (
    "potential_energy",
    "energy",
    "accept_prob",
    "num_steps",
    "diverging",
    "adapt_state.step_size",
)
_BLOCK_BYTES = 2**19
_LONGEST_BLOCK = 4096
_CACHED_PROGRAMS = 16
_UNOPTIMIZED: dict[str, Any] = {"xla_backend_optimization_level": 0}

_programs: OrderedDict[Any, "Program"] = OrderedDict()


def program_for(job: Job, size: int, device: int) -> "Program":
    """Give the program for groups of `size` chains, compiling it only if it is new."""
    key = (job.program_key, size, device % jax.local_device_count())
    with MODEL_LOCK:
        program = _programs.pop(key, None) or Program(job, size, jax.local_devices()[key[2]])
        _programs[key] = program
        if len(_programs) > _CACHED_PROGRAMS:
            _programs.popitem(last=False)
    return program


class Program:
    """Compiled code for a group of chains on one device.

    A state is a list of plain arrays, so that it can be sent and stored. Tracing happens in the
    constructor; compilation, which Ctrl-C cannot interrupt, goes on in the background.

    Attributes
    ----------
    record : dict
        The shape and dtype of one chain's recorded fields at one draw.
    capacity : int
        The most iterations in one block.
    """

    def __init__(self, job: Job, size: int, device: Any) -> None:
        self.device = device
        traced = _Tracing(job, size)
        on_device = partial(jax.jit, out_shardings=jax.sharding.make_single_device_sharding(device))
        params = jax.tree.map(lambda values: values[:size], job.init_params)
        inputs = (np.uint32(0), np.zeros(size, np.uint32), params, job.arguments.arrays)
        compiler = ThreadPoolExecutor(2)
        start = on_device(traced.start).lower(*inputs)
        # It runs once, so optimizing it would cost more than it saves.
        self._start = compiler.submit(start.compile, _UNOPTIMIZED)
        state = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in start.out_info[0]]
        block = on_device(traced.block).lower(state, np.int32(0), job.arguments.arrays)
        self._block = compiler.submit(block.compile)
        compiler.shutdown(wait=False)
        self.record, self.capacity = traced.record, traced.capacity

    def start(self, job: Job, chains: range, arrays: list[Any]) -> list[Any]:
        """Make the first state of `chains`."""
        index = np.array(chains, np.uint32)
        params = jax.tree.map(lambda values: values[index], job.init_params)
        state, energy = self._start.result()(np.uint32(job.seed), index, params, arrays)
        require_valid_start(energy)
        return state

    def wait(self) -> None:
        """Return when compilation has finished."""
        self._block.result()

    def advance(self, state: list[Any], count: int, arrays: list[Any]) -> tuple[list[Any], Any]:
        """Run `count` iterations. The records are shaped (chain, count, ...)."""
        state, records = self._block.result()(state, np.int32(count), arrays)
        return state, [np.asarray(values)[:, :count] for values in jax.block_until_ready(records)]


class _Tracing:
    """The two functions in Python. `start` is traced first, and learns the state's structure."""

    def __init__(self, job: Job, size: int) -> None:
        self._job, self._size = job, size
        self._together = job.kernel.is_ensemble_kernel

    def start(self, seed: Any, chains: Any, params: Any, arrays: list[Any]) -> Any:
        def first(key: Any, own_params: Any) -> Any:
            state = self._begin(key, own_params, arrays)[1]
            self._whole = jax.eval_shape(lambda: state)
            state = self._lean(state)
            leaves, self._structure = jax.tree.flatten(state)
            self._key_kinds = [random.key_impl(a) if _is_key(a) else None for a in leaves]
            return _plain(state), getattr(state, "potential_energy", jnp.zeros(()))

        keys = jax.vmap(partial(random.fold_in, random.key(seed)))(chains)
        self._prototype = jax.tree.map(
            lambda a: np.zeros(a.shape if self._together else a.shape[1:], a.dtype), params
        )
        return self._per_chain(first)(keys, params)

    def block(self, state: list[Any], count: Any, arrays: list[Any]) -> Any:
        def run(leaves: list[Any]) -> Any:
            parts = zip(leaves, self._key_kinds, strict=True)
            restored = [random.wrap_key_data(a, impl=kind) if kind else a for a, kind in parts]
            return self._loop(jax.tree.unflatten(self._structure, restored), count, arrays)

        return self._per_chain(run)(state)

    def _loop(self, state: Any, count: Any, arrays: list[Any]) -> Any:
        kernel: Any = self._job.kernel
        args, kwargs = self._job.arguments.join(arrays)
        if not isinstance(kernel, Kernel):
            # Starting it again binds its closures to this trace. XLA drops the work.
            key = random.split(random.key(0), self._size) if self._together else random.key(0)
            kernel = self._begin(key, jax.tree.map(jnp.asarray, self._prototype), arrays)[0]
        read = self._reader(kernel, self._whole, args, kwargs)
        shapes = jax.eval_shape(read, self._whole)
        leaves = jax.tree.leaves(shapes)
        each = sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in leaves)
        self.capacity = int(np.clip(_BLOCK_BYTES // each, 4, _LONGEST_BLOCK))
        self.record = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape[self._together :], a.dtype), shapes
        )
        step = self._stepper(kernel, state, args, kwargs)

        # One write per dtype: many small ones would make XLA hand each iteration to other threads.
        sizes: dict[Any, list[int]] = {}
        for leaf in leaves:
            sizes.setdefault(leaf.dtype, []).append(math.prod(leaf.shape))

        def iterate(k: Any, carry: Any) -> Any:
            new = step(carry[0], k)
            values = jax.tree.leaves(read(new))
            rows = [
                jnp.concatenate([jnp.ravel(v) for v in values if jnp.result_type(v) == d])
                for d in sizes
            ]
            pairs = zip(carry[1], rows, strict=True)
            return self._lean(new), [lax.dynamic_update_index_in_dim(a, b, k, 0) for a, b in pairs]

        empty = [jnp.zeros((self.capacity, sum(each)), dtype) for dtype, each in sizes.items()]
        state, tables = lax.fori_loop(0, count, iterate, (state, empty))
        columns = {t.dtype: iter(lax.split(t, sizes[t.dtype], axis=1)) for t in tables}
        records = [next(columns[leaf.dtype]).reshape(self.capacity, *leaf.shape) for leaf in leaves]
        return _plain(state), [r.swapaxes(0, 1) if self._together else r for r in records]

    def _lean(self, state: Any) -> Any:
        # Our kernels present their draw as z, but never read it back.
        return state._replace(z=None) if isinstance(self._job.kernel, Kernel) else state

    def _begin(self, key: Any, params: Any, arrays: list[Any]) -> tuple[Any, Any]:
        kernel, num_warmup = fresh_copy(self._job.kernel), self._job.schedule.num_warmup
        args, kwargs = self._job.arguments.join(arrays)
        if isinstance(kernel, Kernel):
            target = make_target(kernel.model, args, kwargs)
            return kernel, kernel._first_state(target, num_warmup, key, params)
        return kernel, kernel.init(key, num_warmup, params, model_args=args, model_kwargs=kwargs)

    def _stepper(self, kernel: Any, state: Any, args: Any, kwargs: Any) -> Callable:
        if not isinstance(kernel, Kernel):
            return lambda current, k: kernel.sample(current, args, kwargs)
        # Random numbers for a whole block cost a fraction of what they cost one step at a time.
        target = make_target(kernel.model, args, kwargs)
        iterations = state.i + jnp.arange(self.capacity)
        noise = jax.vmap(partial(kernel._noise_at, target, state.rng_key))(iterations)

        def at(k: Any, values: Any) -> Any:
            return lax.dynamic_index_in_dim(values, k, keepdims=False, allow_negative_indices=False)

        return lambda current, k: kernel._step(target, current, jax.tree.map(partial(at, k), noise))

    def _reader(self, kernel: Any, state: Any, args: Any, kwargs: Any) -> Callable:
        usual = [] if self._together else [name for name in _USUAL_FIELDS if _has(state, name)]
        for name in self._job.extra_fields:
            if not _has(state, name):
                raise ValueError(
                    f"extra_fields names {name!r}, which the kernel's state lacks. "
                    f"Choose from {list(state._fields)}."
                )
        names = {kernel.sample_field, *kernel.default_fields, *usual, *self._job.extra_fields}
        postprocess = kernel.postprocess_fn(args, kwargs)
        postprocess = jax.vmap(postprocess) if self._together else postprocess

        def read(current: Any) -> dict[str, Any]:
            fields = {name: nested_attrgetter(name)(current) for name in names}
            return fields | {kernel.sample_field: postprocess(fields[kernel.sample_field])}

        return read

    def _per_chain(self, function: Callable) -> Callable:
        if self._together:
            return function
        if self._size > 1:
            return jax.vmap(function)

        def alone(*inputs: Any) -> Any:  # vmap would turn every branch into a select
            result = function(*jax.tree.map(lambda a: a[0], inputs))
            return jax.tree.map(lambda a: a[None], result)

        return alone


def _has(state: Any, name: str) -> bool:
    try:
        return nested_attrgetter(name)(state) is not None
    except (AttributeError, KeyError, TypeError):
        return False


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(state: Any) -> list[Any]:
    return [random.key_data(a) if _is_key(a) else jnp.asarray(a) for a in jax.tree.leaves(state)]
