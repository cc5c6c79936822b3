"""Compiled programs kept on disk between processes. docs/long-runs.md describes the settings."""

import hashlib
import os
import platform
import stat
import sys
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

_MOST_BYTES = 2**28
_SUFFIX = ".program"
_DIGEST_BYTES = 32
# A program that compiles faster than this is not stored.
_WORTH_SECONDS = 0.05


def compile_or_load(
    key: str, lowered: Any, options: dict[str, Any] | None, device: Any
) -> Callable:
    """Load the program that `key` identifies, or compile and store it."""
    if jax.config.values["jax_compilation_cache_dir"]:  # JAX's own cache does this job
        return lowered.compile(options)
    key += f" {device.device_kind} {device.client.platform_version}"
    key += f" {jax.local_device_count()} {os.environ.get('XLA_FLAGS')}"
    # The cache only saves time, so no failure of it may stop a fit.
    with suppress(Exception):
        if payload := read(key):
            trees = (lowered.in_tree, lowered.out_tree)
            return serialize_executable.deserialize_and_load(
                payload, *trees, backend=device.client, execution_devices=[device]
            )
    began = time.perf_counter()
    compiled = lowered.compile(options)
    if _folder() and time.perf_counter() - began > _WORTH_SECONDS:
        with suppress(Exception):
            store(key, serialize_executable.serialize(compiled)[0])
    return compiled


def read(key: str) -> bytes | None:
    """Give the machine code that is stored under `key`, unless it is missing or damaged."""
    if (path := _path(key)) is None:
        return None
    with suppress(OSError):
        content = path.read_bytes()
        if content[:_DIGEST_BYTES] == _checksum(path, payload := content[_DIGEST_BYTES:]):
            with suppress(OSError):
                path.touch()  # eviction takes the least recently used files
            return payload
    return None


def store(key: str, payload: bytes) -> None:
    """Keep machine code under `key`, if the cache is on and can be written."""
    if path := _path(key):
        with suppress(OSError):
            _store(path, payload)


def is_off(setting: str) -> bool:
    """Tell whether an environment variable's value turns its feature off."""
    return setting.lower() in ("off", "0", "false")


def _path(identity: str) -> Path | None:
    name = hashlib.sha256(f"{identity} {_machine()}".encode()).hexdigest()
    return (folder := _folder()) and folder / f"{name}{_SUFFIX}"


def _folder() -> Path | None:
    """Find the cache, unless it is off or another user could write to it."""
    chosen = os.environ.get("BNN_PPL_CACHE", "")
    if is_off(chosen):
        return None
    try:
        base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
        folder = Path(chosen) if chosen else Path(base or Path.home() / ".cache") / "bnn_ppl"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    # A stored program is executed, so whoever can write here could run code as this user.
    shared = sys.platform != "win32" and (
        status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    )
    return None if shared else folder


def _store(path: Path, payload: bytes) -> None:
    # The rename is atomic. The temporary name has our suffix, so eviction also removes strays.
    temporary = path.with_name(f"{uuid.uuid4().hex}{_SUFFIX}")
    try:
        temporary.touch(0o600)
        temporary.write_bytes(_checksum(path, payload) + payload)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    files = [(file.stat(), file) for file in path.parent.glob(f"{'[0-9a-f]' * 32}*{_SUFFIX}")]
    total = 0
    for status, file in sorted(files, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            file.unlink(missing_ok=True)


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.stem.encode() + payload).digest()


@cache
def _machine() -> str:
    """Describe what compiled code depends on. A home folder may be shared by unlike machines."""
    features = getattr(np._core._multiarray_umath, "__cpu_features__", {})  # type: ignore[attr-defined]
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        features = sorted({line for line in lines if line.startswith(("flags", "Features"))})
    return f"{jax.__version__} {jaxlib.__version__} {sys.version} {platform.machine()} {features}"
