"""What earlier releases wrote must open, and resume to the draws that they would have made."""

import shutil
import struct
import zlib

import jax
import numpy as np
import pytest
import released
from helpers import REFERENCE
from hypothesis import given
from hypothesis import strategies as st

import bnn_ppl as bnn

pytestmark = [
    pytest.mark.usefixtures("no_search"),
    pytest.mark.filterwarnings("ignore:.*other software"),
    pytest.mark.filterwarnings("ignore::bnn_ppl.ConvergenceWarning"),
]

FORMATS = REFERENCE / "formats"
WRITER = "jax0.10" if jax.__version__.startswith("0.10") else "jax0.12"


def cut_checkpoint(name, folder):
    return shutil.copy(FORMATS / "checkpoints-v1" / f"{name}-{WRITER}.ckpt", folder)


@pytest.mark.parametrize("name", released.RUNS)
@pytest.mark.slow
def test_a_cut_checkpoint_resumes_to_the_uninterrupted_draws(name, tmp_path):
    # Each file ends within a record, after 6 of the 12 draws.
    draws = bnn.get_samples(released.run(name, checkpoint=cut_checkpoint(name, tmp_path)), True)
    known = np.load(FORMATS / "checkpoints-v1" / f"draws-{WRITER}.npz")
    assert {f"{name}/{site}" for site in draws} == {k for k in known if k.startswith(f"{name}/")}
    for site, values in draws.items():
        np.testing.assert_array_equal(values[:, :6], known[f"{name}/{site}"][:, :6])
        # Another processor rounds otherwise, and a few iterations amplify that.
        np.testing.assert_allclose(values, known[f"{name}/{site}"], rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("name", ["tempering", "hmc"])
def test_an_old_checkpoint_notices_a_changed_global(name, tmp_path, monkeypatch):
    monkeypatch.setattr(released, "OFFSETS", released.OFFSETS + 1)
    with pytest.raises(ValueError, match="another log density"):
        released.run(name, checkpoint=cut_checkpoint(name, tmp_path))


@pytest.mark.parametrize("writer", ["jax0.10", "jax0.12"])
@pytest.mark.parametrize("name", ["bare_model", "hierarchical"])
def test_old_results_open(name, writer):
    idata = bnn.load(FORMATS / f"{name}-v1-{writer}.nc")
    known = np.load(FORMATS / "checkpoints-v1" / f"draws-{writer}.npz")
    for site, values in bnn.get_samples(idata, True).items():
        np.testing.assert_array_equal(values, known[f"{name}/{site}"])
    assert bnn.get_model(idata) == released.RUNS[name][0]()
    assert "predictions" in bnn.convergence_report(idata).decisive


@pytest.mark.slow
def test_a_regressor_from_before_steps_opens_and_resumes(tmp_path, quick_compiles):
    known = np.loadtxt(FORMATS / "regressor-0.2.0.csv")
    saved = bnn.load(FORMATS / "regressor-0.2.0.nc")
    resumed = released.regressor(checkpoint=shutil.copy(FORMATS / "regressor-0.2.0.ckpt", tmp_path))
    for regressor in (saved, resumed):
        np.testing.assert_allclose(regressor.predict(released.DOORS), known, atol=1e-4)
    assert (resumed.model_.layers[0], released.regressor().model_.layers[0]) == (2, 5)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "run.ckpt"
    return path, released.run("metropolis", checkpoint=path), path.read_bytes()


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.booleans())
def test_a_damaged_checkpoint_is_refused_or_redone(whole, place, bit, is_resealed):
    path, idata, content = whole
    damaged, start = bytearray(content), len(b"bnn_ppl checkpoint\n")
    damaged[int(place * len(content))] ^= 1 << bit
    while is_resealed and start < len(content):  # a right checksum lets the damage reach the parser
        length = struct.unpack_from("<Q", content, start)[0]
        struct.pack_into("<I", damaged, start + 8, zlib.crc32(damaged[start + 12 :][:length]))
        start += 12 + length
    path.write_bytes(damaged)
    try:
        resumed = released.run("metropolis", checkpoint=path)
    except ValueError as error:
        assert "checkpoint" in str(error)
    else:
        np.testing.assert_array_equal(resumed.posterior["W1"], idata.posterior["W1"])
