"""Reading a file that has no checksum in a child process first, where a crash does no harm.

The child runs this file as a script. It imports nothing from the package, so that it starts fast.
"""

import faulthandler
import math
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any, BinaryIO

import h5py
import psutil

_STARTED = "started"
# Reading one object is given up as an endless loop after this long, plus a second per 5 MB.
_PATIENCE_SECONDS = 5.0
_STRING_BYTES = 64  # about what Python needs for a short string


def declared_bytes(file: h5py.File) -> int:
    """Add up the memory that a file's arrays would take, without reading them."""
    return sum(_size(item) for item in _contents(file) if isinstance(item, h5py.Dataset))


def check(file: BinaryIO, memory: int) -> None:
    """Raise `ValueError` if HDF5 fails, hangs or crashes on the file.

    Arrays are left unread if they declare more than `memory` bytes.
    """
    if not sys.executable or getattr(sys, "frozen", False):
        return  # a bundled program has no interpreter to start
    command = [sys.executable, "-P", __file__, str(memory), str(_PATIENCE_SECONDS)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with suppress(OSError):  # a child that cannot start says nothing about the file
        child = subprocess.run(
            command, stdin=file, env=environment, capture_output=True, errors="replace"
        )
        file.seek(0, os.SEEK_END)  # the child moved the position, so drop what Python buffered
        _, started, reason = child.stdout.partition(_STARTED)
        if started and child.returncode:
            raise ValueError(reason.strip() or "HDF5 hangs or crashes on it")


def _contents(file: h5py.File) -> list[Any]:
    names: list[str] = []
    file.visit(names.append)
    return [file, *(file[name] for name in names)]


def _size(array: h5py.Dataset) -> int:
    count = max(math.prod(array.shape or ()), math.prod(array.chunks or ()))
    return count * (_STRING_BYTES if array.dtype.kind == "O" else array.dtype.itemsize)


def _read_array(array: h5py.Dataset) -> None:
    if not (array.fletcher32 and array.size):
        array[()]
        return
    # The index of chunks has no checksum, and HDF5 fills in a chunk that it cannot find.
    stored_bytes = math.prod(array.chunks) * array.dtype.itemsize + 4  # with its Fletcher-32
    for region in array.iter_chunks():
        corner = tuple(part.start for part in region)
        skipped_filters, stored = array.id.read_direct_chunk(corner)
        if skipped_filters or (len(stored) != stored_bytes and not array.compression):
            raise ValueError(f"the index of {array.name} is wrong")
        array[region]
    chunks: list[Any] = []
    array.id.chunk_iter(chunks.append)
    addresses = {chunk.byte_offset for chunk in chunks}
    if len(addresses) != len(chunks):
        raise ValueError(f"the index of {array.name} is wrong")


def _limit_memory(num_bytes: int) -> None:
    """Make a damaged length fail to allocate, where the system allows such a limit."""
    with suppress(AttributeError, OSError, ValueError, psutil.Error):
        process = psutil.Process()
        limit = process.memory_info().vms + num_bytes
        process.rlimit(psutil.RLIMIT_AS, (limit, limit))
        process.rlimit(psutil.RLIMIT_CORE, (0, 0))


def _read_everything(disk: BinaryIO, memory: int, patience: float) -> None:
    length = disk.seek(0, os.SEEK_END)
    faulthandler.dump_traceback_later(patience + length / 5e6, exit=True)
    with h5py.File(disk) as file:
        declared = declared_bytes(file)
        fits = declared <= memory
        _limit_memory(2**28 + 4 * length + 2 * declared * fits)
        for item in _contents(file):
            faulthandler.dump_traceback_later(patience + length / 5e6, exit=True)
            dict(item.attrs)
            if fits and isinstance(item, h5py.Dataset):
                _read_array(item)


if __name__ == "__main__":
    print(_STARTED, flush=True)
    try:
        _read_everything(sys.stdin.buffer, int(sys.argv[1]), float(sys.argv[2]))
    except Exception as error:
        print(error)
        sys.exit(1)
