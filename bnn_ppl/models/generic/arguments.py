"""A model's arguments, in the form that compiled code takes."""

from typing import Any, NamedTuple

import jax
import numpy as np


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


def _is_numeric_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | jax.Array) and value.dtype.kind in "biufc"
