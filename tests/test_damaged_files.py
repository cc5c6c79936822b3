"""Damage gives a ValueError: never other values, a hang or a crash."""

import re
import time

import h5py
import pytest
from helpers import REFERENCE, output_of, python

import bnn_ppl as bnn
from bnn_ppl.files import checksum, netcdf, trial_read

VERSION_1 = (REFERENCE / "formats" / "estimator-v1-arviz0.nc").read_bytes()


def test_every_flip_and_cut_is_refused(tmp_path):
    code = f"""
import pathlib, psutil, random, signal, bnn_ppl as bnn
from bnn_ppl.files import netcdf
path = pathlib.Path({str(tmp_path / "fit.nc")!r})
netcdf.write(path, *netcdf.read({str(REFERENCE / "formats" / "result-v2.nc")!r}))
whole, rng, process = path.read_bytes(), random.Random(0), psutil.Process()
signal.alarm(120)
if hasattr(process, "rlimit"):
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**30,) * 2)
cases = [whole[:-1], whole[:-48], whole[: rng.randrange(len(whole))], whole + b"0"]
for place in [*rng.sample(range(len(whole) - 48), 400), -1, -40]:
    cases.append(bytearray(whole))
    cases[-1][place] ^= 1 << rng.randrange(8)
for damaged in cases:
    path.write_bytes(damaged)
    try:
        bnn.load(path)
    except ValueError as error:
        print(error)
"""
    assert output_of(python("-c", code)).count("is truncated or damaged") == 406


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"44.775", b"44.375"),
        (b"[5.24", b"[5.26"),
        (b'"Dream"', b'"Dreal"'),
        (b'"Gentoo"', b'"Fentoo"'),
        (b'"fan_in": true, "hierarchical": true}}', b'"fan_in": true, "hierarchical":    0}}'),
        (b'"b2": {}', b'"b3": {}'),
    ],
)
def test_version_1_text_is_checked_against_its_copies(before, after, tmp_path, monkeypatch):
    monkeypatch.setattr(trial_read, "check", lambda *args: None)  # for speed
    (tmp_path / "fit.nc").write_bytes(VERSION_1.replace(before, after))
    with pytest.raises(ValueError, match=r"damaged \(its"):
        netcdf.read(tmp_path / "fit.nc")


def test_version_1_survives_damage_that_hangs_hdf5(tmp_path, monkeypatch):
    monkeypatch.setattr(trial_read, "_PATIENCE_SECONDS", 0.5)
    damaged, heap = bytearray(VERSION_1), VERSION_1.index(b"GCOL")
    damaged[heap + 16 : heap + 32] = bytes(16)  # an entry of no length in the heap of strings
    (tmp_path / "fit.nc").write_bytes(damaged)
    with pytest.raises(ValueError, match="truncated or damaged"):
        bnn.load(tmp_path / "fit.nc")


def test_version_1_notices_a_lost_chunk(tmp_path):
    damaged = bytearray(VERSION_1)
    damaged[re.search(b"TREE\x01", VERSION_1).start() + 6] ^= 1  # the count of an index's chunks
    (tmp_path / "fit.nc").write_bytes(damaged)
    with pytest.raises(ValueError, match="truncated or damaged"):
        bnn.load(tmp_path / "fit.nc")


@pytest.mark.parametrize("version", [1, 2])
def test_a_small_file_that_declares_a_huge_array_is_refused(version, tmp_path):
    with h5py.File(tmp_path / "fit.nc", "w") as file:
        file.attrs["bnn_ppl_format"] = version
        file.create_dataset("posterior/draw", (10**7, 10**7), "f4", chunks=(10, 10))
    if version == 2:
        checksum.append(tmp_path / "fit.nc")
    began = time.process_time()
    with pytest.raises(MemoryError, match=r"fit\.nc would take 400,000\.0 GB"):
        bnn.load(tmp_path / "fit.nc")
    assert time.process_time() - began < 2
