"""Full disks, interrupts, kills and permissions."""

import errno
import os
import signal
import stat
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import output_of, python

import bnn_ppl as bnn
from bnn_ppl.files import writer
from bnn_ppl.runtime import process as _runtime

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and modes")


@pytest.fixture
def path(tmp_path):
    bnn.save({"old": np.arange(3)}, tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.fixture(params=["nameless", "named", "no links"])
def any_file_system(request, monkeypatch):
    def refuse(*args, **options):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    elif request.param == "no links":
        monkeypatch.setattr(os, "link", refuse)


def is_untouched(path):
    return list(bnn.load(path)) == ["old"] and list(path.parent.iterdir()) == [path]


def test_a_full_disk_raises_and_the_process_lives(path):
    code = f"""
import atexit, gc, os, resource, numpy as np, bnn_ppl as bnn
draws, spare = {{f"w{{k}}": np.ones(9000) for k in range(4)}}, {str(path) + "2"!r}
bnn.save(draws, spare)
size = os.path.getsize(spare)
before = resource.getrlimit(resource.RLIMIT_FSIZE)
for limit in (0, 100, 3000, size // 2, size - 100, size - 1):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        bnn.save(draws, {str(path)!r})
    except OSError as error:
        print(error)
    gc.collect()
resource.setrlimit(resource.RLIMIT_FSIZE, before)
os.remove(spare)
atexit.register(bnn.save, draws, spare)
"""
    assert output_of(python("-c", code)).count("(File too large); any earlier file is") == 6
    rescued = Path(f"{path}2")
    assert bnn.load(rescued)["w3"].sum() == 9000
    rescued.unlink()
    assert is_untouched(path)


def test_ctrl_c_stops_a_save_within_a_few_blocks(path, monkeypatch):
    write, sizes = writer._ForgivingFile.write, []

    def interrupt(file, buffer):
        sizes.append(len(buffer))
        if sizes.count(2**17) == 3 and not file.failure:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            for _ in range(500):
                if not file.failure:
                    threading.Event().wait(0.01)
        return write(file, buffer)

    monkeypatch.setattr(writer, "_BLOCK_BYTES", 2**17)
    monkeypatch.setattr(writer._ForgivingFile, "write", interrupt)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            bnn.save({"w": np.ones(2**20)}, path)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert sum(sizes) < 2**20 and is_untouched(path)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400, 0o666])
def test_permissions_are_kept(path, mode, any_file_system):
    path.chmod(mode)
    with _runtime.replacing(path) as temporary:
        temporary.write_text("new")
        assert not temporary.stat().st_mode & 0o077
    assert stat.S_IMODE(path.stat().st_mode) == mode and path.read_text() == "new"
    assert list(path.parent.iterdir()) == [path]


def test_a_new_file_has_the_usual_permissions(tmp_path, any_file_system):
    (tmp_path / "plain").touch()
    bnn.save({"a": np.ones(1)}, tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize("setup", ["", "vars(os).pop('O_TMPFILE', None)"])
def test_a_killed_write_leaves_nothing_and_a_live_one_is_spared(path, setup):
    code = f"""
import os, pathlib, runpy, time
{setup}
with runpy.run_path({_runtime.__file__!r})["replacing"](pathlib.Path({str(path)!r})) as temporary:
    temporary.write_text("half")
    print(temporary, flush=True)
    time.sleep(60)
"""
    with python("-c", code) as child:
        try:
            temporary = Path(child.stdout.readline().strip())
            bnn.save({"old": np.ones(1)}, path)
            assert len(list(path.parent.iterdir())) == 1 + (temporary.suffix == ".tmp")
        finally:
            child.kill()
    bnn.save({"old": np.ones(1)}, path)
    assert is_untouched(path)


def test_a_read_only_folder_is_reported_by_the_given_path(path, monkeypatch):
    def refuse(name, *args, **options):  # a folder's mode does not stop the root user
        raise PermissionError(errno.EACCES, "Permission denied", str(name))

    monkeypatch.setattr(os, "open", refuse)
    with pytest.raises(PermissionError, match=r"fit\.nc cannot be written \(Permission") as caught:
        bnn.save({"a": np.ones(1)}, path)
    assert ".tmp" not in f"{caught.value} {caught.value.__cause__}"
