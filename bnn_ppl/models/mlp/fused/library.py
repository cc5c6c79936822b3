"""Building gradient.c for this processor, and making it known to XLA."""

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

import jax

from bnn_ppl.runtime.cache import built_or_loaded, is_off

# No -ffast-math: loading such a library changes how the whole process treats tiny numbers.
_FLAGS = (
    "-O3 -march=native -mtune=generic -ffp-contract=fast -fno-trapping-math -ffinite-math-only "
    "-fno-signed-zeros -shared -fPIC"
).split()
_MOST_SECONDS = 60

_lock = threading.Lock()


def target_name() -> str | None:
    """Give the name by which XLA calls the gradient, or None where JAX must compute it."""
    compiler = os.environ.get("BNN_PPL_CC") or "cc"
    is_suited = sys.platform == "linux" and jax.default_backend() == "cpu"
    with _lock:  # XLA refuses a name that is registered twice
        return _registered(compiler) if is_suited and not is_off(compiler) else None


@cache
def _registered(compiler: str) -> str | None:
    if (command := shutil.which(compiler)) is None:
        return None
    source = files(__package__).joinpath("gradient.c").read_bytes()
    # A compiled program holds this name, so one that is stored never calls other code.
    name = f"bnn_ppl_{hashlib.sha256(source + f'{compiler}{_FLAGS}'.encode()).hexdigest()[:16]}"
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "gradient.so"
            path.write_bytes(built_or_loaded(name, partial(_build, command, source, path)))
            handler = jax.ffi.pycapsule(ctypes.CDLL(str(path)).gradient)
        jax.ffi.register_ffi_target(name, handler, platform="cpu")
    except (OSError, subprocess.SubprocessError, jax.errors.JaxRuntimeError):
        return None  # it only saves time
    return name


def _build(command: str, source: bytes, path: Path) -> bytes:
    subprocess.run(
        [command, *_FLAGS, f"-I{jax.ffi.include_dir()}", "-xc", "-", "-lm", "-o", path],
        input=source,
        capture_output=True,
        check=True,
        timeout=_MOST_SECONDS,
    )
    return path.read_bytes()
