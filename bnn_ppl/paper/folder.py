"""The output folder, which also holds each finished experiment so that a run can continue."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bnn_ppl.runtime.process import replacing

_VERSION = 1


class Folder:
    """A writable folder whose stored results all come from one seed and size."""

    def __init__(self, path: Path, seed: int, quick: bool) -> None:
        self.path = path
        self._results = path / "results"
        try:
            self._results.mkdir(parents=True, exist_ok=True)
            for folder in (path, self._results):
                tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise OSError(
                f"--out {path} cannot be written ({error.strerror}). Name a writable folder."
            ) from None
        wanted = {"format": _VERSION, "seed": seed, "quick": quick}
        record = self._results / "settings.json"
        if record.exists() and any(self._results.glob("*.npz")):
            stored = json.loads(record.read_text())
            changes = [
                f"{k} {stored.get(k)}, not {v}" for k, v in wanted.items() if stored.get(k) != v
            ]
            if changes:
                raise ValueError(
                    f"--out {path} holds a run with {'; '.join(changes)}. Repeat its settings to "
                    "continue it, or name another folder."
                )
        self.write_text("results/settings.json", json.dumps(wanted))

    def read(self, name: str) -> dict[str, Any] | None:
        """Give a finished experiment's arrays, or None."""
        file = self._results / f"{name}.npz"
        if not file.exists():
            return None
        with np.load(file) as arrays:
            return dict(arrays)

    def write(self, name: str, result: Mapping[str, Any]) -> None:
        """Store an experiment, whole or not at all."""
        with replacing(self._results / f"{name}.npz") as temporary, temporary.open("wb") as file:
            np.savez(file, **result)

    def write_text(self, name: str, text: str) -> None:
        """Write a text file, whole or not at all."""
        with replacing(self.path / name) as temporary:
            temporary.write_text(text, encoding="utf-8")
