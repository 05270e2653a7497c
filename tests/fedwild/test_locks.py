import fcntl
import subprocess
import sys

import pytest

from fedwild import locks


@pytest.fixture(params=["unix", "elsewhere"])
def system(request, monkeypatch):
    if request.param == "elsewhere":
        monkeypatch.setattr(locks, "fcntl", None)
    return request.param


def test_a_plain_flock_is_seen_until_it_is_dropped(system, tmp_path):
    path = tmp_path / ".lock"
    assert not locks.is_locked(path)
    assert not path.exists()
    with path.open("wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert locks.is_locked(path)
    assert not locks.is_locked(path)


def test_a_shared_lock_bars_an_exclusive_one_until_its_process_dies(system, tmp_path):
    (path := tmp_path / "cache.lock").touch()
    own = locks.numbered_locks(path)
    script = (
        f"import sys, pathlib; from fedwild.locks import {type(own).__name__} as Locks\n"
        "held = Locks(pathlib.Path(sys.argv[1])); held.share(7); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def is_free(number):
        try:
            with own.exclusive(number):
                return True
        except OSError:
            return False

    own.share(7)
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as other:
        other.stdout.readline()
        assert (is_free(7), is_free(70)) == (False, True)
        other.kill()
    assert is_free(7)
