"""Writing datasets through HDF5 in a way that survives a full disk and Ctrl-C.

Once a write has failed inside HDF5, the library can crash the interpreter. So it writes to a file
object that never reports a failure, and we stop it ourselves, between two blocks of data.
"""

import io
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import xarray as xr

_BLOCK_BYTES = 2**24
# Ctrl-C cannot interrupt a flush to disk, so no flush is left much to do.
_FLUSH_BYTES = 2**27


def write_groups(path: Path, groups: Mapping[str, xr.Dataset]) -> None:
    """Write datasets, by the name of their group, to an empty file."""
    with path.open("rb+", buffering=0) as disk, ThreadPoolExecutor(1) as pool:
        file = _ForgivingFile(disk)
        try:
            # Python raises KeyboardInterrupt only in the main thread, so never inside HDF5.
            try:
                work = pool.submit(_write, file, groups)
            except RuntimeError:  # no thread can start while the interpreter exits
                _write(file, groups)
            else:
                work.result()
        except BaseException:
            file.failure = file.failure or InterruptedError()
            raise


def _write(file: "_ForgivingFile", groups: Mapping[str, xr.Dataset]) -> None:
    with h5netcdf.File(file, "w") as root:
        for name, data in groups.items():
            store = xr.backends.H5NetCDFStore(root if name == "/" else root.create_group(name))
            data.dump_to_store(store, writer=_BlockWriter(file))
    file.raise_failure()


class _BlockWriter:
    """Copies each array that xarray hands over, a block at a time."""

    def __init__(self, file: "_ForgivingFile") -> None:
        self.file = file

    def add(self, source: np.ndarray, target: Any, region: tuple[int, ...] = ()) -> None:
        self.file.raise_failure()
        if source.nbytes <= _BLOCK_BYTES or source.ndim == 0:
            target[(*region, ...)] = source
        elif step := _BLOCK_BYTES * len(source) // source.nbytes:
            for start in range(0, len(source), step):
                self.file.raise_failure()
                target[(*region, slice(start, start + step))] = source[start : start + step]
        else:
            for index, part in enumerate(source):
                self.add(part, target, (*region, index))


class _ForgivingFile(io.RawIOBase):
    """A file that notes its first failure, and from then on keeps what is written in memory."""

    def __init__(self, disk: io.FileIO) -> None:
        self.failure: Exception | None = None
        self._disk = disk
        self._unwritten: list[tuple[int, bytes]] = []
        self._position = self._length = self._unflushed = 0

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._length)[whence]
        return self._position

    def write(self, buffer: Any) -> int:
        data = memoryview(buffer).cast("B")
        if not self.failure:
            try:
                self._write_to_disk(data)
            except (OSError, ValueError) as error:
                self.failure = error.with_traceback(None)  # it would outlive HDF5's buffer
        if self.failure:
            self._unwritten.append((self._position, bytes(data)))
        self._position += len(data)
        self._length = max(self._length, self._position)
        return len(data)

    def _write_to_disk(self, data: memoryview) -> None:
        self._disk.seek(self._position)
        self._unflushed += len(data)
        while data:  # the system may take only a part
            data = data[self._disk.write(data) :]
        if self._unflushed > _FLUSH_BYTES:
            os.fsync(self._disk.fileno())
            self._unflushed = 0

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        start, end = self._position, self._position + len(out)
        out[:] = bytes(len(out))
        try:
            self._disk.seek(start)
            self._disk.readinto(out)
        except (OSError, ValueError) as error:
            self.failure = self.failure or error.with_traceback(None)
        for offset, data in self._unwritten:
            low, high = max(start, offset), min(end, offset + len(data))
            if low < high:
                out[low - start : high - start] = data[low - offset : high - offset]
        self._position = end
        return len(out)

    def truncate(self, size: int | None = None) -> int:
        self._length = self._position if size is None else size
        try:
            self._disk.truncate(self._length)
        except (OSError, ValueError) as error:
            self.failure = self.failure or error
        return self._length
