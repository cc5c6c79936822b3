"""The inputs for a column of categories."""

import numbers
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bnn_ppl.tables.cells import distinct_cells
from bnn_ppl.tables.spelling import BLANKS, MISSING, clean, fold, only_match, spellings
from bnn_ppl.tables.warn import warn

ABSENT, UNSEEN = -1, -2
_MAX_LEVELS = 30  # with the pool and the missing indicator, 32 inputs


@dataclass
class Categories:
    """How a column of categories is read and encoded: centred indicators, rare levels pooled."""

    levels: list[str]
    shares: list[float]  # of each level and then the pool, among the rows that have a value
    missing: float = 0.0  # the share of training rows
    # Checksums of the pooled levels. They tell rare from unseen, and rare texts stay unsaved.
    pooled: str = ""

    @classmethod
    def fit(cls, totals: dict[str, float], rows: float, missing: float, order: list[str]) -> Self:
        """Learn from each level's count; `order` is that of an ordered column's levels."""
        enough = max(min(5, rows / 50), rows / 500)
        by_count = sorted(totals, key=lambda level: (-totals[level], level))
        kept = [level for level in by_count[:_MAX_LEVELS] if totals[level] >= enough]
        if len(kept) == len(totals) - 1:  # a pool of one saves nothing
            kept = by_count
        rare = by_count[len(kept) :]
        kept.sort(key=lambda level: (order.index(level) if level in order else 0, level))
        counts = [totals[level] for level in kept] + [sum(map(totals.__getitem__, rare))] * bool(
            rare
        )
        shares = (np.array(counts) / sum(counts)).tolist()
        return cls(kept, shares, missing / rows, " ".join(sorted(set(map(_checksum, rare)))))

    def suffixes(self) -> list[str]:
        """Give what each input's name adds to the column's."""
        names = [f"={level}" for level in self.levels] + ["=(other)"] * bool(self.pooled)
        return names[len(names) <= 2 :] + [" (missing)"] * (self.missing > 0)

    def read(self, column: pd.Series, name: str) -> np.ndarray:
        """Give each row's index among the levels and the pool, or `ABSENT` or `UNSEEN`."""
        codes, cells = distinct_cells(column)
        slots = [self._slot(cell) for cell in cells]
        if UNSEEN in slots:
            unseen = {level_of(c) for c, slot in zip(cells, slots, strict=True) if slot == UNSEEN}
            warn(
                f"{name} has categories unseen in training: {sorted(unseen)[:5]}. They are "
                f"predicted as unknown. Map them to known ones, such as {self.levels[:10]}, or "
                "fit again with them."
            )
        return np.array(slots)[codes]

    def inputs(self, slots: np.ndarray) -> list[np.ndarray]:
        """Give the inputs."""
        return list(self._encoded[slots].T)

    def grid(self, num_points: int) -> tuple[np.ndarray, np.ndarray]:
        """Give all the levels, by name and as `read` would give them."""
        return np.array(self.levels, dtype=object), np.arange(len(self.levels))

    def _slot(self, cell: Any) -> int:
        if cell is None:
            return ABSENT
        text = level_of(cell)
        if text in self._positions or (text := clean(text)) in self._positions:
            return self._positions[text]
        if text.lower() in MISSING:
            return ABSENT
        if _checksum(text) in self._pool:
            return len(self.levels)
        if (match := only_match(text, self._spellings)) is not None:
            return self._positions[match]
        return ABSENT if text.lower() in BLANKS - {"none", "unknown"} else UNSEEN

    @cached_property
    def _encoded(self) -> np.ndarray:
        """The inputs of each slot. The last two rows are those of `UNSEEN` and `ABSENT`."""
        size = len(self.shares)
        # Of two indicators, the second says it all.
        table = (np.eye(size) - self.shares)[:, int(size <= 2) :]
        table = np.vstack([table, np.zeros((2, table.shape[1]))])
        indicator = [-self.missing] * size + [0.0, 1 - self.missing]
        return np.column_stack([table, indicator]) if self.missing else table

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {level: k for k, level in enumerate(self.levels)}

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        return spellings(self.levels)

    @cached_property
    def _pool(self) -> set[str]:
        return set(self.pooled.split())


def count_levels(column: pd.Series, counts: np.ndarray) -> tuple[dict[str, float], float]:
    """Give the count of each level, and that of the missing values."""
    codes, cells = distinct_cells(column)
    totals: dict[str, Any] = Counter()
    cell_counts = np.bincount(codes % len(cells), counts, len(cells)).tolist()
    for cell, count in zip(cells, cell_counts, strict=True):
        text = "" if cell is None else clean(level_of(cell))
        totals["" if text.lower() in MISSING else text] += count
    return totals, totals.pop("", 0.0)


def level_of(cell: Any) -> str:
    """Give a cell as text. A code is the same category whether pandas read it as 1 or as 1.0."""
    if isinstance(cell, str | bool) or not isinstance(cell, numbers.Real):
        return str(cell)
    return str(int(cell) if float(cell).is_integer() else cell)  # type: ignore[call-overload]


def _checksum(text: str) -> str:
    return f"{zlib.crc32(fold(text).encode(errors='replace')):x}"
