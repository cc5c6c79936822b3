"""Argument checks that several parts of the package share."""

import math
import numbers
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import psutil

_CONTAINER_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as a Python integer, which NumPyro insists on."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {value}.")
    return int(value)


def seed_number(value: Any, name: str = "seed") -> int:
    """Return a seed that JAX does not silently wrap around."""
    seed = whole_number(name, value, minimum=0)
    if seed >= 2**32:
        raise ValueError(f"{name} must be below 2**32, got {seed}. Use {seed % 2**32} instead.")
    return seed


def number_between(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    """Return `value` as a float strictly between `low` and `high`."""
    wanted = f"above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
    if isinstance(value, bool) or np.ndim(value) or np.asarray(value).dtype.kind not in "iuf":
        raise TypeError(f"{name} must be one number {wanted}, got {value!r}.")
    if not low < float(value) < high:
        raise ValueError(f"{name} must be a finite number {wanted}, got {value}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    """Refuse a `value` that is not among `choices`, and list them."""
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def fits_in_memory(what: str, num_bytes: float, remedy: str) -> None:
    """Refuse work that would exhaust the machine, before any of it is done."""
    available = psutil.virtual_memory().available
    if _CONTAINER_MEMORY_LIMIT.exists():
        limit = _CONTAINER_MEMORY_LIMIT.read_text().strip()
        available = min(available, int(limit)) if limit.isdigit() else available
    if num_bytes > available:
        raise MemoryError(
            f"{what} would take {num_bytes / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB of "
            f"memory is available. {remedy}"
        )
