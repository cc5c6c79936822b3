"""Building gradient.c for this processor, and making it known to XLA."""

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import jax

from bnn_ppl.runtime.cache import is_off, read, store

# No -ffast-math: loading such a library changes how the whole process treats tiny numbers.
_FLAGS = (
    "-O3 -march=native -mtune=generic -ffp-contract=fast -fno-trapping-math -ffinite-math-only "
    "-fno-signed-zeros -shared -fPIC"
).split()
_MOST_SECONDS = 60

_lock = threading.Lock()


def target_name() -> str | None:
    """Give the name by which XLA calls the gradient, or None where JAX must compute it."""
    return _status()[0]


def refusal() -> str | None:
    """Say why this machine cannot use the C gradient, or give None if it can."""
    return _status()[1]


def _status() -> tuple[str | None, str | None]:
    """Give the name for XLA, or else the reason that there is none."""
    compiler = os.environ.get("BNN_PPL_CC") or "cc"
    if is_off(compiler):
        return None, f"The C gradient is turned off by BNN_PPL_CC={compiler}."
    if sys.platform != "linux":
        return None, f"The C gradient needs Linux, and this is {sys.platform}."
    if (backend := jax.default_backend()) != "cpu":
        return None, f"The C gradient needs a CPU, and JAX runs on a {backend.upper()}."
    with _lock:  # XLA refuses a name that is registered twice
        return _registered(compiler)


@cache
def _registered(compiler: str) -> tuple[str | None, str | None]:
    if (command := shutil.which(compiler)) is None:
        return None, f"There is no C compiler {compiler!r}. Install one, or name it in BNN_PPL_CC."
    source = files(__package__).joinpath("gradient.c").read_bytes()
    # Cached XLA programs call the gradient by this name, so it must change with the source.
    name = f"bnn_ppl_{hashlib.sha256(source + f'{compiler}{_FLAGS}'.encode()).hexdigest()[:16]}"
    try:
        jax.ffi.register_ffi_target(name, _handler(name, command, source), platform="cpu")
    except subprocess.CalledProcessError as error:
        lines = error.stderr.decode(errors="replace").splitlines()
        cause = next((line for line in lines if "error" in line), f"exit status {error.returncode}")
    except (
        OSError,
        AttributeError,
        subprocess.TimeoutExpired,
        jax.errors.JaxRuntimeError,
    ) as error:
        cause = str(error)
    else:
        return name, None
    return None, f"The C gradient could not be built with {compiler!r} and loaded ({cause})."


def _handler(name: str, command: str, source: bytes) -> Any:
    """Load the stored library; or build one, and store it once it has loaded."""
    if stored := read(name):
        with suppress(OSError, AttributeError):  # such as after a change of the system's libraries
            return _load(stored)
    handler = _load(built := _build(command, source))
    store(name, built)
    return handler


def _load(library: bytes) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "gradient.so").write_bytes(library)
        return jax.ffi.pycapsule(ctypes.CDLL(str(path)).gradient)


def _build(command: str, source: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "gradient.so"
        subprocess.run(
            [command, *_FLAGS, f"-I{jax.ffi.include_dir()}", "-xc", "-", "-lm", "-o", path],
            input=source,
            capture_output=True,
            check=True,
            timeout=_MOST_SECONDS,
        )
        return path.read_bytes()
