"""The multivariate initial sequence estimator (Dai and Jones 2017), on one chain's array."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg

from bnn_ppl.runtime.checks import fits_in_memory

# Lags come in windows, whose cross-spectra hold at most this many values.
_WINDOW_VALUES = 2**21
_LONGEST_WINDOW = 512
# On the scale of correlations, anything smaller is rounding error.
_SINGULAR = 1e-11


class DegenerateChainError(ValueError):
    """A chain has no estimate of its covariance."""


class Whitened(NamedTuple):
    """A chain as ``mean + draws @ factor.T``, where `draws` have unit sample covariance."""

    draws: np.ndarray
    factor: np.ndarray


def require_room(draws: int, dim: int, matrices: int, workers: int) -> None:
    """Refuse a dimension whose working arrays and `matrices` results cannot be held."""
    fits_in_memory(
        f"MINSE of {draws:,} draws in {dim:,} dimensions",
        8 * (workers * (8 * draws * dim + 16 * dim**2) + matrices * dim**2),
        "Select fewer coordinates (var_names=), or thin the draws.",
    )


def whiten(chain: np.ndarray, label: str) -> Whitened:
    """Remove a chain's scale and correlations, which no result may depend on."""
    chain = np.asarray(chain, dtype=np.float64)
    size, dim = chain.shape
    if size <= max(dim, 3):
        raise DegenerateChainError(
            f"{label} has too few draws: {size} in {dim} dimensions. The covariance needs many "
            "more draws than dimensions: sample longer, or select fewer coordinates."
        )
    if not np.isfinite(chain).all():
        draw, coordinate = np.argwhere(~np.isfinite(chain))[0]
        raise DegenerateChainError(
            f"{label} has a NaN or infinite value at draw {draw}, coordinate {coordinate}. "
            "Drop that chain or coordinate, and check the model."
        )
    moves = np.count_nonzero((chain[1:] != chain[:-1]).any(axis=1))
    if moves < dim:
        raise DegenerateChainError(
            f"{label} is stuck: it moved {moves} times in {size} draws, so it is constant in some "
            "directions. Rerun it with a smaller step or from another start, or drop it."
        )
    span = np.ptp(chain, axis=0)
    if not span.all():
        raise DegenerateChainError(
            f"{label} is constant in coordinate {np.flatnonzero(span == 0)[0]}. "
            "Drop that coordinate (var_names= selects sites)."
        )
    centred = (chain - chain.mean(axis=0)) / span
    covariance = centred.T @ centred / (size - 1)
    deviation = np.sqrt(np.diag(covariance))
    if not _positive_definite(covariance / np.outer(deviation, deviation)):
        raise DegenerateChainError(
            f"{label} has coordinates that are linear combinations of others, as in a simplex or "
            "a deterministic site. Drop one of them (var_names= selects sites)."
        )
    factor = np.linalg.cholesky(covariance)
    white = linalg.solve_triangular(factor, centred.T, lower=True, check_finite=False).T
    return Whitened(white, span[:, None] * factor)


def initial_sequence(chain: Whitened, label: str, adjust: bool = False) -> np.ndarray:
    """Estimate the Monte Carlo covariance of the whitened draws."""
    size, dim = chain.draws.shape
    pairs = _pair_sums(chain.draws)
    total = -np.eye(dim) * (size - 1) / size
    for pair in pairs:
        total = total + 2 * pair
        if _positive_definite(total):
            break
    else:
        raise DegenerateChainError(
            f"{label} is too short: no partial sum of the autocovariances of its {size} draws in "
            f"{dim} dimensions is positive definite. Sample longer, or select fewer coordinates."
        )
    log_det = np.linalg.slogdet(total).logabsdet
    correction = np.zeros_like(total)
    for pair in pairs:
        candidate = total + 2 * pair
        sign, candidate_log_det = np.linalg.slogdet(candidate)
        if sign <= 0 or candidate_log_det <= log_det:
            break
        total, log_det = candidate, candidate_log_det
        if adjust:
            correction -= 2 * _negative_part(pair, chain.factor)
    return total + correction


def _pair_sums(centred: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the symmetrized ``G[2i] + G[2i + 1]`` for i = 0, 1, ...

    The chain is cut into blocks of one window's length. One batched matrix product of their
    spectra gives a whole window of lags, and windows past the truncation are never computed.
    """
    size, dim = centred.shape
    window = 2 ** int(np.log2(np.clip(_WINDOW_VALUES // dim**2, 2, min(_LONGEST_WINDOW, size))))
    count = -(-size // window)
    blocks = np.zeros(((count + 1) * window, dim))
    blocks[:size] = centred
    spectra = fft.rfft(blocks.reshape(-1, window, dim).swapaxes(0, 1), 2 * window, axis=0)
    # The spectrum of a block followed by the next: shifting by half the length alternates signs.
    joined = spectra[:, 1:] * (-1.0) ** np.arange(window + 1)[:, None, None]
    joined += spectra[:, :-1]
    earlier = np.conjugate(spectra, out=spectra).swapaxes(1, 2)
    for shift in range(count):
        lags = fft.irfft(earlier[:, :, : count - shift] @ joined[:, shift:], axis=0)
        for k in range(0, min(window, size - shift * window - 1), 2):
            pair = lags[k] + lags[k + 1]
            yield (pair + pair.T) / (2 * size)


def _positive_definite(matrix: np.ndarray) -> bool:
    try:
        np.linalg.cholesky(matrix - _SINGULAR * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        return False
    return True


def _negative_part(pair: np.ndarray, factor: np.ndarray) -> np.ndarray:
    # Eigenvalues depend on the scale, and the definition takes them on the original one.
    values, vectors = np.linalg.eigh(factor @ pair @ factor.T)
    vectors = linalg.solve_triangular(factor, vectors, lower=True)
    return (vectors * np.minimum(values, 0)) @ vectors.T
