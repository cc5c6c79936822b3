"""Process-wide resources: the tracing lock, cores, memory and atomic file writes."""

import ctypes
import os
import platform
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# NumPyro keeps its effect handlers on one global stack, so only one thread may run a model.
MODEL_LOCK = threading.RLock()


def num_cores() -> int:
    """Count the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def release_memory() -> None:
    """Hand freed memory back to the system, which glibc is slow to do for worker threads."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which replaces `path` only if the block finishes."""
    path = path.resolve()
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
