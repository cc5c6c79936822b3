import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import REFERENCE, arviz_data, assert_same, output_of, python

import bnn_ppl as bnn

FORMATS = REFERENCE / "formats"


@pytest.fixture
def path(walked, tmp_path):
    bnn.save(walked, tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_a_result_comes_back_whole_and_arviz_opens_it(walked, path, xor_model):
    loaded = bnn.load(path)
    assert_same(loaded, walked)
    assert list(loaded.posterior.data_vars) == ["W1", "b1", "W2", "b2"]
    assert bnn.get_model(loaded) == xor_model
    bnn.save(loaded, path)  # over the file just loaded
    assert_same(bnn.load(path), walked)
    assert az.from_netcdf(path).posterior["W1"].equals(walked.posterior["W1"])


def test_a_new_process_predicts_identically(walked, path, xor_model):
    code = f"""
import bnn_ppl as bnn
idata = bnn.load({str(path)!r})
print(bnn.predict_proba(bnn.get_model(idata), idata, [[0.3, 0.9]]).tolist())
"""
    expected = bnn.predict_proba(xor_model, walked, [[0.3, 0.9]]).tolist()
    assert output_of(python("-c", code)).strip() == str(expected)


def test_awkward_names_attributes_and_plain_draws(tmp_path, xor_model):
    idata = arviz_data(
        posterior={"θ%2F": np.ones((2, 3, 4))}, sample_stats={"ok": np.eye(2, 3) > 0}
    )
    idata.posterior.attrs.update(none=None, flag=True, nested={"a": [1, 2]})
    bnn.save(idata, tmp_path / "a.nc")
    assert_same(bnn.load(tmp_path / "a.nc"), idata)
    draws = xor_model.sample_prior(3) | {"scope/site": np.arange(3)}
    bnn.save(draws, tmp_path / "b.nc")
    np.testing.assert_equal(bnn.load(tmp_path / "b.nc"), draws)


def test_a_failed_write_keeps_the_old_file(walked, path, monkeypatch):
    def fill_the_disk(tree, temporary, **options):
        temporary.write_bytes(b"half a file")
        raise OSError(28, "No space left on device")

    content = path.read_bytes()
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fill_the_disk)
    with pytest.raises(OSError, match=r"No space left.*unchanged"):
        bnn.save(walked, path)
    assert path.read_bytes() == content and list(path.parent.iterdir()) == [path]


def test_damaged_files_are_refused(path):
    content = path.read_bytes()
    flipped = bytearray(content)
    flipped[len(content) // 2] ^= 1
    for damaged in (b"", content[:100], content[:-100], flipped):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated or damaged"):
            bnn.load(path)


def test_newer_and_foreign_files_are_refused(path):
    with h5py.File(path, "r+") as file:
        file.attrs["bnn_ppl_format"] = 2
    with pytest.raises(ValueError, match=r"version 2, newer.*Upgrade"):
        bnn.load(path)
    xr.Dataset({"a": 1}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not written by bnn_ppl"):
        bnn.load(path)
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="not a netCDF"):
        bnn.load(path)


@pytest.mark.parametrize("writer", ["arviz0", "arviz1"])
def test_version_1_files_open(writer):
    classifier = bnn.load(FORMATS / f"estimator-v1-{writer}.nc")
    known = pd.read_csv(FORMATS / f"estimator-v1-{writer}.csv")
    rows, probs = known[classifier.feature_names_in_], known[classifier.classes_]
    np.testing.assert_allclose(classifier.predict_proba(rows), probs, atol=1e-6)
    assert classifier.model_.hierarchical and np.isfinite(bnn.log_evidence(classifier.idata_)).all()
