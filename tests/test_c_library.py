"""Building, storing and loading the library behind the C gradient."""

import os
import shutil
import sys

import jax
import pytest

from bnn_ppl.models.mlp.fused import library
from bnn_ppl.runtime import cache

# This asks the machine and not the library, so that a broken gradient.c fails instead of skipping.
needs_compiler = pytest.mark.skipif(
    sys.platform != "linux" or jax.default_backend() != "cpu" or not shutil.which("cc"),
    reason="needs Linux, a CPU and a C compiler",
)


@pytest.fixture(autouse=True)
def usual_compiler(monkeypatch):
    monkeypatch.delenv("BNN_PPL_CC", raising=False)


@pytest.fixture
def new_process(tmp_path, monkeypatch):
    """Give a function that asks for the library as a new process would, with its own cache."""
    monkeypatch.setenv("BNN_PPL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(jax.ffi, "register_ffi_target", lambda *args, **options: None)
    monkeypatch.setattr(library, "_registered", library._registered.__wrapped__)
    builds, build = [], library._build
    monkeypatch.setattr(library, "_build", lambda *a: (builds.append(a), build(*a))[1])
    return lambda: (library.target_name(), len(builds))


@needs_compiler
def test_the_source_compiles_and_loads():
    assert library.refusal() is None
    assert library.target_name().startswith("bnn_ppl_")


@needs_compiler
def test_a_stored_library_is_used_and_a_broken_one_is_rebuilt(new_process, tmp_path):
    name, builds = new_process()
    assert name and builds == 1
    assert new_process() == (name, 1)
    cache.store(name, b"whole, but not a library that this system can load")
    assert new_process() == new_process() == (name, 2)
    (file,) = (tmp_path / "cache").iterdir()
    os.truncate(file, 1000)
    assert new_process() == new_process() == (name, 3)


@needs_compiler
def test_a_source_that_does_not_compile_gives_the_compilers_error(
    new_process, tmp_path, monkeypatch
):
    (tmp_path / "gradient.c").write_text("#error no good\n")
    monkeypatch.setattr(library, "files", lambda package: tmp_path)
    assert new_process() == (None, 1)
    assert "no good" in library.refusal()
    assert not list((tmp_path / "cache").iterdir())


@needs_compiler
@pytest.mark.parametrize(
    ("compiler", "reason"),
    [
        ("off", "turned off by BNN_PPL_CC=off"),
        ("no-such-compiler", "no C compiler 'no-such-compiler'"),
        ("false", "turned off"),
        ("/bin/false", "exit status 1"),
        ("/bin/true", "could not be built"),
    ],
)
def test_the_refusal_names_the_compiler_or_the_setting(compiler, reason, monkeypatch):
    monkeypatch.setenv("BNN_PPL_CC", compiler)
    assert library.target_name() is None and reason in library.refusal()


def test_the_refusal_names_the_system_or_the_device(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert library.target_name() is None and "needs Linux" in library.refusal()
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert library.target_name() is None and "runs on a GPU" in library.refusal()
