"""Process-wide resources: the tracing lock, cores, memory and atomic file writes."""

import ctypes
import hashlib
import os
import platform
import re
import shutil
import stat
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

# NumPyro keeps its effect handlers on one global stack, so only one thread may run a model.
MODEL_LOCK = threading.RLock()

_TEMPORARY_NAME = re.compile(r"\.bnn_ppl-(?P<machine>\w+)-(?P<pid>\d+)-\w+\.tmp")
_ABANDONED_AFTER_SECONDS = 24 * 3600
_ACCESS_LIST = "system.posix_acl_access"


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
    """Yield the path of an empty file, which replaces `path` only if the block finishes.

    The new file takes over the old one's permissions. An `OSError` about it names `path`.
    """
    target = path.resolve()
    named = target.with_name(f".bnn_ppl-{_machine()}-{os.getpid()}-{uuid.uuid4().hex}.tmp")
    temporary = named
    try:
        _remove_abandoned(target.parent)
        mode = 0o600 if target.exists() else 0o666  # private until it has the old permissions
        with _nameless_file(target.parent, mode) as nameless:
            if nameless is None:
                named.touch(mode, exist_ok=False)
            temporary = nameless or named
            yield temporary
            if nameless is not None:
                _give_name(nameless, named, mode)
        _flush(named)
        _copy_permissions(target, named)
        named.replace(target)
    except OSError as error:
        if str(error.filename) in (str(named), str(temporary)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        with suppress(OSError):
            named.unlink()


@contextmanager
def _nameless_file(folder: Path, mode: int) -> Iterator[Path | None]:
    """Yield a path to an O_TMPFILE, which vanishes with a killed process; None if unsupported."""
    try:
        descriptor = os.open(folder, os.O_TMPFILE | os.O_RDWR, mode)
    except (AttributeError, OSError):
        descriptor = None
    try:
        handle = Path(f"/proc/self/fd/{descriptor}")
        yield handle if descriptor is not None and os.access(handle, os.W_OK) else None
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _give_name(nameless: Path, named: Path, mode: int) -> None:
    _flush(nameless)  # the slow step, taken while a kill still leaves nothing behind
    try:
        # Only with a `src_dir_fd`, which an absolute path ignores, does Python follow /proc's link.
        os.link(nameless, named, src_dir_fd=int(nameless.name))
    except OSError:  # a file system without hard links
        named.touch(mode, exist_ok=False)
        shutil.copyfile(nameless, named)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _copy_permissions(old: Path, new: Path) -> None:
    try:
        status = old.stat()
    except FileNotFoundError:
        return
    mode = stat.S_IMODE(status.st_mode)
    with suppress(AttributeError, OSError):
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
        os.setxattr(new, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
    if new.stat().st_gid != status.st_gid:  # another group gets only what everyone had
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):  # some file systems have no permissions
        new.chmod(mode)


def _machine() -> str:
    """Identify the machine or container, within which a process ID means one process."""
    identity = platform.node()
    with suppress(OSError):
        identity += os.readlink("/proc/self/ns/pid")
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


def _remove_abandoned(folder: Path) -> None:
    """Delete the temporary files of killed writers. Locks are unreliable on shared disks."""
    for file in folder.glob(".bnn_ppl-*.tmp"):
        if writer := _TEMPORARY_NAME.fullmatch(file.name):
            dead = writer["machine"] == _machine() and not psutil.pid_exists(int(writer["pid"]))
            with suppress(OSError):
                if dead or time.time() - file.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    file.unlink()
