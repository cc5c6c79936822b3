"""An append-only log of segments. docs/long-runs.md describes the format."""

import io
import json
import os
import struct
import sys
import time
import warnings
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bnn_ppl.sampling.segment import Group, Segment

_MAGIC = b"bnn_ppl checkpoint\n"
_VERSION = 1
_FRAME = struct.Struct("<QI")  # a record's length and CRC-32
_SYNC_SECONDS = 5.0


class Checkpoint:
    """One run's file. A record that a kill or a full disk cut short is dropped on reading."""

    def __init__(self, path: Any, run: Mapping[str, Any], environment: Mapping[str, Any]) -> None:
        self._path = Path(path)
        self._header = json.loads(
            json.dumps({"version": _VERSION, "run": run, "environment": environment})
        )
        self._synced = time.monotonic()
        try:
            self._file = self._path.open("a+b", buffering=0)
        except OSError as error:
            raise OSError(
                error.errno,
                f"checkpoint cannot be opened ({error.strerror}). Name a file in a folder that "
                "exists and is writable",
                str(path),
            ) from None
        try:
            self._lock()
            self._check_or_write_header()
        except BaseException:
            self.close()
            raise

    def replay(self) -> Iterator[Segment]:
        """Yield the stored segments, and cut off whatever follows the last whole one."""
        while (payload := self._read()) is not None:
            with np.load(io.BytesIO(payload), allow_pickle=False) as record:
                first, stop, number, iteration, num_state, num_draws = record["index"].tolist()
                state = [record[f"state{k}"] for k in range(num_state)]
                draws = [record[f"draws{k}"] for k in range(num_draws)]
            yield Segment(Group(range(first, stop), number, iteration, state), draws)
        self._file.truncate(self._file.tell())

    def append(self, segment: Segment) -> None:
        """Add a segment, at a cost that depends on that segment alone."""
        group, state = segment.group, segment.group.state or []
        index = [group.chains.start, group.chains.stop, group.number, group.iteration]
        arrays: dict[str, Any] = {"index": [*index, len(state), len(segment.draws)]}
        arrays |= {f"state{k}": values for k, values in enumerate(state)}
        arrays |= {f"draws{k}": values for k, values in enumerate(segment.draws)}
        payload = io.BytesIO()
        np.savez(payload, **arrays)
        self._write(_framed(payload.getvalue()))

    def close(self) -> None:
        """Release the file."""
        self._file.close()

    def _lock(self) -> None:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RuntimeError(
                    f"checkpoint {self._path} is in use by another run. Wait for that run, or "
                    "name another file."
                ) from None

    def _check_or_write_header(self) -> None:
        self._file.seek(0)
        if not _MAGIC.startswith(self._file.read(len(_MAGIC))):
            raise ValueError(
                f"checkpoint {self._path} is not a bnn_ppl checkpoint. Name a new file; this one "
                "was left as it is."
            )
        payload = self._read()
        if payload is not None:
            self._compare(json.loads(payload))
            return
        opening = _MAGIC + _framed(json.dumps(self._header).encode())
        if self._size() >= len(opening):
            raise ValueError(
                f"checkpoint {self._path} has a damaged header. Delete it to start again."
            )
        self._file.truncate(0)
        self._write(opening)

    def _compare(self, stored: dict[str, Any]) -> None:
        if stored["version"] > _VERSION:
            raise ValueError(
                f"checkpoint {self._path} has format version {stored['version']}, and this "
                f"release reads up to {_VERSION}. Upgrade bnn_ppl."
            )
        old, new = stored["run"], dict(self._header["run"])
        upgrades = list(_differences(stored["environment"], self._header["environment"], ""))
        if upgrades:
            new["model code"] = old["model code"]  # its hash is not stable across versions
        if changes := list(_differences(old, new, "")):
            raise ValueError(
                f"checkpoint {self._path} belongs to a different run: {'; '.join(changes)}. "
                "Repeat the original call, or name a new file."
            )
        if upgrades:
            warnings.warn(
                f"checkpoint {self._path} comes from other software: {'; '.join(upgrades)}. The "
                "run continues, but rounding may differ from an uninterrupted run's, and a change "
                "to the model's code goes unnoticed.",
                stacklevel=5,
            )

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _read(self) -> bytes | None:
        start = self._file.tell()
        frame = self._file.read(_FRAME.size)
        if len(frame) == _FRAME.size:
            length, checksum = _FRAME.unpack(frame)
            if 0 < length <= self._size() - self._file.tell():
                payload = self._file.read(length)
                if zlib.crc32(payload) == checksum:
                    return payload
        self._file.seek(start)
        return None

    def _write(self, data: bytes) -> None:
        remaining = memoryview(data)
        try:
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()
        except OSError as error:
            raise OSError(
                error.errno,
                f"checkpoint cannot be written ({error.strerror}). What it holds is safe: make "
                "room, then repeat the call to continue",
                str(self._path),
            ) from None


def _framed(payload: bytes) -> bytes:
    return _FRAME.pack(len(payload), zlib.crc32(payload)) + payload


def _differences(old: Any, new: Any, name: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), f"{name} {key}".strip())
    elif json.dumps(old) != json.dumps(new):  # NaN equals itself as text
        yield f"{name} was {old} and is now {new}"
