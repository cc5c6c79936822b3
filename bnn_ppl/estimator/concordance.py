"""Harrell's concordance, in n log n time."""

import numpy as np


def concordance(
    times: np.ndarray, events: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> float:
    """Give the share of comparable pairs in which the later row is predicted to last longer.

    A pair is comparable if one row's event came before the other's time, or at the time at which
    the other was censored. Equal predictions count half.
    """
    places = 2 * np.unique(times, return_inverse=True)[1] + (events == 0)
    order = np.argsort(-places, kind="stable")
    places, weights, seen = -places[order], weights[order], events[order] > 0
    ranks = np.unique(predicted, return_inverse=True)[1][order]
    # With the latest first, the rows that outlast an event are the first so many.
    outlasting = np.searchsorted(places, places[seen])
    pairs = np.append(0, weights.cumsum())[outlasting] @ weights[seen]
    if not pairs:
        raise ValueError("y has no event before another row's time, so no pair can be compared.")
    wrong, size = np.zeros(len(outlasting)), len(ranks)
    # Those rows split into blocks by the binary digits of their count, as in a Fenwick tree.
    for digit in range(size.bit_length()):
        keys = (np.arange(size) >> digit) * size + ranks
        by_key = np.argsort(keys)
        keys, below = keys[by_key], np.append(0, weights[by_key].cumsum())
        start = ((outlasting >> digit) - 1) * size
        first, lower, upto = (
            below[np.searchsorted(keys, start + offset)]
            for offset in (0, ranks[seen], ranks[seen] + 1)
        )
        wrong += (outlasting >> digit) % 2 * ((lower + upto) / 2 - first)
    return float(1 - wrong @ weights[seen] / pairs)
