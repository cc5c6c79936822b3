"""Picking a few rows or draws to stand for all of them."""

import numpy as np


def evenly_spaced(count: int, at_most: int) -> np.ndarray:
    """Give up to `at_most` indices from 0 to ``count - 1``, with both ends."""
    return np.linspace(0, count - 1, min(count, at_most)).round().astype(int)
