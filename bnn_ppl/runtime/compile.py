"""Compiling functions, and reusing a compiled program only where it is proved to be the same.

The same function can compute something else once a global that it reads has changed. So it is
traced again, and identified by a hash of the traced program and of every array that it captured.
"""

import hashlib
import operator
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax
import numpy as np

from bnn_ppl.runtime.cache import compile_or_load
from bnn_ppl.runtime.tracing import refuse_fork, running_models

# The settings that change what a trace gives. JAX keeps them per thread.
_SETTINGS = (
    "enable_x64",
    "default_matmul_precision",
    "default_prng_impl",
    "threefry_partitionable",
)
_MOST_OWNERS = 8  # sets of captured arrays that one token keeps alive and checks


class Recent:
    """A least-recently-used (LRU) cache that threads may share."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._items: OrderedDict[Hashable, Any] = OrderedDict()

    def get(self, key: Hashable) -> Any:
        """Give the value, or None."""
        with self._lock:
            if key in self._items:
                self._items.move_to_end(key)
            return self._items.get(key)

    def put(self, key: Hashable, value: Any) -> Any:
        """Store the value, and return it."""
        with self._lock:
            self._items[key] = value
            if len(self._items) > self._size:
                self._items.popitem(last=False)
        return value


_executables, _by_signature, _tokens = Recent(96), Recent(64), Recent(16)


def current_settings() -> tuple[Any, ...]:
    """Read this thread's settings of JAX."""
    return tuple(getattr(jax.config, f"jax_{name}") for name in _SETTINGS)


@contextmanager
def with_settings(settings: tuple[Any, ...]) -> Iterator[None]:
    """Apply another thread's `current_settings`."""
    with ExitStack() as stack:
        for name, value in zip(_SETTINGS, settings, strict=True):
            stack.enter_context(getattr(jax, name)(value))
        yield


def default_device() -> Any:
    """Give the device that ``jax.default_device`` chose, or None."""
    device = jax.default_device.value
    return jax.local_devices(backend=device)[0] if isinstance(device, str) else device


class Traced:
    """A function traced for some arguments, on one device.

    Attributes
    ----------
    digest : str or None
        Identifies what the function computes. None if it calls back into Python.
    outputs : tree
        The shapes and dtypes of what it returns.
    """

    def __init__(self, function: Callable, *args: Any, device: Any = None) -> None:
        with running_models():
            self._device = device or default_device() or jax.local_devices()[0]
            sharding = jax.sharding.make_single_device_sharding(self._device)
            # JAX caches traces by function, so wrap it in a new one to force a new trace.
            traced = jax.jit(lambda *a: function(*a), out_shardings=sharding).trace(*args)
            self._lowered = traced.lower()
        self.outputs = self._lowered.out_info
        self._captured = list(_captured(traced.jaxpr))
        self._values = _hash_arrays(self._captured)
        # The printed program omits unused arguments, but the compiled one checks their shapes.
        signature = f"{traced.jaxpr.in_avals}{self._lowered.in_tree}{self._lowered.out_tree}"
        text = self._lowered.as_text() + signature
        provable = self._values is not None and "_callback" not in text
        self.digest = (
            hashlib.sha256(f"{text}{self._values}".encode()).hexdigest() if provable else None
        )

    def token(self) -> str | None:
        """Give a key under which to keep other programs that are made from the same model.

        A compiled program may alias the NumPy arrays that it captured, so the key is replaced
        once any array that was traced under it has been changed in place.
        """
        if self.digest is None:
            return None
        token, owners = _tokens.get(self.digest) or (None, [])
        if token is None or any(_hash_arrays(arrays) != self._values for arrays in owners):
            token, owners = uuid.uuid4().hex, []
        if not any(all(map(operator.is_, self._captured, arrays)) for arrays in owners):
            owners = [*owners, self._captured]
        _tokens.put(self.digest, (token, owners) if len(owners) < _MOST_OWNERS else None)
        return token

    def compile(self, options: dict[str, Any] | None = None) -> Callable:
        """Compile the function, unless this process or an earlier one has."""
        options = _quicker_compiling(self._device) | (options or {})
        if self.digest is None:
            return self._lowered.compile(options)
        key = f"{self.digest} {options} {self._device!r} {sorted(jax.config.values.items())}"
        compiled, captured = _executables.get(key) or (None, [])
        # As in `token`, the arrays that an earlier program captured may have changed since.
        if compiled is None or _hash_arrays(captured) != self._values:
            compiled = compile_or_load(key, self._lowered, options, self._device)
            _executables.put(key, (compiled, self._captured))
        return compiled


class Compiled:
    """Like ``jax.jit``, but each instance traces its function afresh.

    Instances with the same `key` do share their traces. Equal keys must mean identical
    computations.
    """

    def __init__(self, function: Callable, key: Hashable = None) -> None:
        self._function, self._key = function, key
        self._programs = Recent(16) if key is None else _by_signature

    def __call__(self, *args: Any) -> Any:
        """Call the function, and compile it first for arguments of a new shape."""
        refuse_fork()
        leaves, structure = jax.tree.flatten(args)
        shapes = tuple((np.shape(leaf), str(getattr(leaf, "dtype", type(leaf)))) for leaf in leaves)
        signature = (self._key, structure, shapes, current_settings(), default_device())
        program = self._programs.get(signature)
        if program is None:
            program = self._programs.put(signature, Traced(self._function, *args).compile())
        return program(*args)


def _quicker_compiling(device: Any) -> dict[str, Any]:
    """Ask for XLA's older code generator where it still exists: it takes half the time."""
    options: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
    return options if device.platform == "cpu" and jax.__version_info__ < (0, 11) else {}


def _captured(value: Any) -> Iterator[Any]:
    """Find the constants of a jaxpr. The printed program leaves out the large ones."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from _captured(item)
        return
    yield from getattr(value, "consts", ())
    jaxpr = getattr(value, "jaxpr", value)
    for equation in getattr(jaxpr, "eqns", ()):
        yield from _literals(equation.invars)
        yield from _captured(list(equation.params.values()))
    yield from _literals(getattr(jaxpr, "outvars", ()))


def _literals(variables: Any) -> list[Any]:
    return [v.val for v in variables if hasattr(v, "val") and v.aval.shape]


def _hash_arrays(arrays: list[Any]) -> str | None:
    digest = hashlib.sha256()
    for array in arrays:
        if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        try:
            values = np.ascontiguousarray(array)
        except (TypeError, ValueError):
            return None
        if values.dtype == object:
            return None
        digest.update(values.tobytes())
    return digest.hexdigest()
