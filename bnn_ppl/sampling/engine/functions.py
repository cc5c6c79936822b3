"""The functions that `CompiledKernel` compiles, for our kernels and for any other."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from numpyro.infer import HMC
from numpyro.util import nested_attrgetter

from bnn_ppl.kernels.base import Kernel
from bnn_ppl.models.dispatch import make_target
from bnn_ppl.results.specs import kernel_model
from bnn_ppl.sampling.engine.chain_setup import ChainSetup, fresh_copy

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


class ChainFunctions:
    """Functions of a group of chains. `start` is traced first, and learns the state's structure."""

    def __init__(self, setup: ChainSetup, size: int) -> None:
        self._setup, self._size = setup, size
        self._together = setup.kernel.is_ensemble_kernel

    def start(self, seed: Any, chains: Any, params: Any, arrays: list[Any]) -> Any:
        """Make the first state, and give its energy and whether it has a gradient."""

        def first(key: Any, own_params: Any) -> Any:
            kernel, state = self._begin(key, own_params, arrays)
            for name in self._setup.extra_fields:
                if not (_has(state, name) or name.startswith(f"~{kernel.sample_field}.")):
                    raise ValueError(
                        f"extra_fields names {name!r}, which the kernel's state lacks. "
                        f"Choose from {list(state._fields)}."
                    )
            if isinstance(kernel, Kernel):
                has_gradient = kernel.has_gradient(self._target(arrays), state)
            else:
                gradients = jax.tree.leaves(getattr(state, "z_grad", None))
                has_gradient = jnp.array([jnp.isfinite(g).all() for g in gradients], bool).all()
            self._whole = jax.eval_shape(lambda: state)
            state = self._lean(state)
            leaves, self._structure = jax.tree.flatten(state)
            self._key_kinds = [random.key_impl(a) if _is_key(a) else None for a in leaves]
            paths = jax.tree.leaves_with_path(state)
            self.state_fields = [jax.tree_util.keystr(path).lstrip(".") for path, _ in paths]
            return _plain(state), getattr(state, "potential_energy", jnp.zeros(())), has_gradient

        keys = jax.vmap(partial(random.fold_in, random.key(seed)))(chains)
        self._prototype = jax.tree.map(
            lambda a: np.zeros(a.shape if self._together else a.shape[1:], a.dtype), params
        )
        return self._per_chain(first)(keys, params)

    def block(self, state: list[Any], count: Any, arrays: list[Any]) -> Any:
        """Make `count` iterations, and give the new state and the records."""
        return self._per_chain(lambda own: self._loop(self._restored(own), count, arrays))(state)

    def densities(self, state: list[Any], arrays: list[Any]) -> Any:
        """Give the log densities that a state holds, and those that the model computes for it."""
        kernel: Any = self._setup.kernel

        def both(leaves: list[Any]) -> Any:
            own = self._restored(leaves)
            if isinstance(kernel, Kernel):
                held = kernel.current_point(own)
                return jnp.stack(held[1:]), jnp.stack(
                    kernel.evaluate(self._target(arrays), held[0])[1:]
                )
            if not isinstance(kernel, HMC):
                return jnp.zeros(1), jnp.zeros(1)
            # Started at this position, the kernel computes the energy in its own way.
            energy = self._begin(random.key(0), own.z, arrays)[1].potential_energy
            return own.potential_energy[None], energy[None]

        return self._per_chain(both)(state)

    def _restored(self, leaves: list[Any]) -> Any:
        parts = zip(leaves, self._key_kinds, strict=True)
        restored = [random.wrap_key_data(a, impl=kind) if kind else a for a, kind in parts]
        return jax.tree.unflatten(self._structure, restored)

    def _target(self, arrays: list[Any]) -> Any:
        return make_target(kernel_model(self._setup.kernel), *self._setup.arguments.join(arrays))

    def _loop(self, state: Any, count: Any, arrays: list[Any]) -> Any:
        kernel: Any = self._setup.kernel
        args, kwargs = self._setup.arguments.join(arrays)
        if not isinstance(kernel, Kernel):
            # NumPyro's kernels capture the data in init, so run it again here. XLA drops the work.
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
        return state._replace(z=None) if isinstance(self._setup.kernel, Kernel) else state

    def _begin(self, key: Any, params: Any, arrays: list[Any]) -> tuple[Any, Any]:
        kernel, num_warmup = fresh_copy(self._setup.kernel), self._setup.schedule.num_warmup
        args, kwargs = self._setup.arguments.join(arrays)
        if isinstance(kernel, Kernel):
            return kernel, kernel.first_state(self._target(arrays), num_warmup, key, params)
        return kernel, kernel.init(key, num_warmup, params, model_args=args, model_kwargs=kwargs)

    def _stepper(self, kernel: Any, state: Any, args: Any, kwargs: Any) -> Callable:
        if not isinstance(kernel, Kernel):
            return lambda current, k: kernel.sample(current, args, kwargs)
        # Random numbers for a whole block cost a fraction of what they cost one step at a time.
        target = make_target(kernel.model, args, kwargs)
        iterations = state.i + jnp.arange(self.capacity)
        noise = jax.vmap(partial(kernel.noise_at, target, state.rng_key))(iterations)

        def at(k: Any, values: Any) -> Any:
            return lax.dynamic_index_in_dim(values, k, keepdims=False, allow_negative_indices=False)

        return lambda current, k: kernel.step(target, current, jax.tree.map(partial(at, k), noise))

    def _reader(self, kernel: Any, state: Any, args: Any, kwargs: Any) -> Callable:
        usual = [] if self._together else [name for name in _USUAL_FIELDS if _has(state, name)]
        prefix = f"~{kernel.sample_field}."
        extra = [name for name in self._setup.extra_fields if not name.startswith(prefix)]
        dropped = {name.removeprefix(prefix) for name in set(self._setup.extra_fields) - set(extra)}
        names = {kernel.sample_field, *kernel.default_fields, *usual, *extra}
        postprocess = kernel.postprocess_fn(args, kwargs)
        postprocess = jax.vmap(postprocess) if self._together else postprocess

        def read(current: Any) -> dict[str, Any]:
            fields = {name: nested_attrgetter(name)(current) for name in names}
            sites = postprocess(fields[kernel.sample_field])
            if dropped and not dropped < set(sites):
                raise ValueError(
                    f"extra_fields drops the sites {sorted(dropped)}. Drop some, but not all, of "
                    f"{list(sites)}."
                )
            kept = {k: v for k, v in sites.items() if k not in dropped} if dropped else sites
            return fields | {kernel.sample_field: kept}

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
