import os

import pytest

from codemode.system.locks import is_locked, locked, try_lock


def test_a_lock_keeps_others_out_until_it_is_left(tmp_path):
    path = tmp_path / "new" / "a.lock"
    with locked(path):
        assert try_lock(path) is None
        assert is_locked(path)
        with pytest.raises(TimeoutError, match=r"a\.lock"), locked(path, timeout_s=0):
            pass
    os.close(try_lock(path))


def test_a_lock_is_an_flock_as_in_the_first_release(tmp_path):
    import fcntl

    with (tmp_path / "a.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert try_lock(tmp_path / "a.lock") is None


def test_a_file_that_its_holder_removed_does_not_count_as_locked(tmp_path, monkeypatch):
    import fcntl

    monkeypatch.setattr(fcntl, "flock", lambda *_: (tmp_path / "a.lock").unlink())
    assert try_lock(tmp_path / "a.lock") is None
