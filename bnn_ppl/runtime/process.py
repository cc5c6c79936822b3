"""What the process asks of the operating system: cores, memory and atomic file writes."""

import ctypes
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def num_cores() -> int:
    """Count the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def release_memory() -> None:
    """Hand freed memory back to the system, which glibc is slow to do for worker threads."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def file_path(path: str | os.PathLike[str]) -> Path:
    """Refuse a path that `replacing` could not write, before any work is done for it."""
    path = Path(path)
    if (path.exists() and not path.is_file()) or not path.parent.is_dir():
        raise FileNotFoundError(
            f"path {path} is a folder or a device, or lies in a folder that does not exist. Name "
            "a file in an existing folder."
        )
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path`, with its mode, if the block finishes."""
    target = path.resolve()
    # In a private folder the new file can have the usual mode, and still be hidden from others.
    with tempfile.TemporaryDirectory(prefix=".bnn_ppl-", dir=target.parent) as folder:
        temporary = Path(folder) / target.name
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # there is no earlier file, or the file system has no modes
            shutil.copymode(target, temporary)
        temporary.replace(target)
