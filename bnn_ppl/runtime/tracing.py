"""The conditions under which a model is run: one thread at a time, and never after a fork."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import psutil
from numpyro.primitives import Messenger

# NumPyro keeps its effect handlers on one global stack, so only one thread may run a model.
_MODEL_LOCK = threading.RLock()


def _jax_has_started() -> bool:
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bool(getattr(bridge, "backends_are_initialized", bool)())


# JAX starts threads and a fork drops them, so a lone thread means a fork before this import.
_forked = [_jax_has_started() and psutil.Process().num_threads() == 1]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forked.append(_jax_has_started()))


class _PlainObservations(Messenger):
    """Turn an observed column of a data frame into an array, and refuse a mask."""

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["is_observed"]:
            refuse_mask(f"The observed site {msg['name']!r}", msg["value"])
            if hasattr(msg["value"], "to_numpy"):
                msg["value"] = np.asarray(msg["value"])


def refuse_fork() -> None:
    """Raise where JAX would hang."""
    if any(_forked):
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX would hang in it. Start "
            "processes with multiprocessing.get_context('spawn')."
        )


def refuse_mask(what: str, value: Any) -> None:
    """Refuse a masked array, because JAX would use the values under its mask."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(
            f"{what} is a masked array with {np.ma.count_masked(value)} masked value(s), and JAX "
            "ignores masks. Drop those entries (.compressed()), or pass .filled(0) and the mask "
            "apart and use numpyro.handlers.mask in the model."
        )


@contextmanager
def running_models() -> Iterator[None]:
    """Enter this around any code that calls a model."""
    refuse_fork()
    with _MODEL_LOCK, _PlainObservations():
        yield
