"""Disks whose locks fail, always succeed, or hold on one machine only."""

import errno
import fcntl
from types import SimpleNamespace

import portalocker
import psutil
import pytest

import traindeck
from traindeck.core.errors import describe_error
from traindeck.runs import editing
from traindeck.runs.run_directory import create_run_directory, make_record
from traindeck.runs.run_snapshot import RunSnapshot


def refuse_lock(*arguments):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.fixture
def live(tmp_path):
    run_directory, lock = create_run_directory(tmp_path, "live")
    with lock:
        run_directory.save_record(make_record(kind="tracked", status="running"))
        yield run_directory.path, lock


@pytest.fixture
def use_flock(monkeypatch):
    def use(flock):
        monkeypatch.setattr(fcntl, "flock", flock)
        monkeypatch.setattr(portalocker.portalocker, "LOCKER", flock)

    return use


def test_unsupported_locks_error_names_the_directory_and_the_remedy(tmp_path, use_flock):
    use_flock(refuse_lock)
    with pytest.raises(traindeck.UserError) as raised:
        create_run_directory(tmp_path, "new")
    assert not list(tmp_path.iterdir())
    assert str(tmp_path) in describe_error(raised.value) and "--logdir" in describe_error(raised.value)


@pytest.mark.parametrize("flock", [refuse_lock, lambda *arguments: None])
def test_a_live_run_is_not_purged_where_locks_do_not_work(tmp_path, live, use_flock, flock):
    use_flock(flock)
    with pytest.raises(traindeck.UserError, match="locks"):
        editing.purge_run(tmp_path, RunSnapshot.read(live[0]))
    assert (live[0] / "run.json").exists()


@pytest.mark.parametrize(
    ("options", "is_kept"), [("rw,nolock", True), ("local_lock=all", True), ("local_lock=none", False)]
)
def test_a_run_that_may_be_live_on_another_machine_is_not_purged(tmp_path, live, monkeypatch, options, is_kept):
    mounts = [SimpleNamespace(mountpoint="/", opts="rw"), SimpleNamespace(mountpoint=str(tmp_path), opts=options)]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    live[1].close()  # as another machine's lock looks from here
    if is_kept:
        with pytest.raises(traindeck.UserError, match="another machine"):
            editing.purge_run(tmp_path, RunSnapshot.read(live[0]))
    else:
        editing.purge_run(tmp_path, RunSnapshot.read(live[0]))
    assert live[0].exists() == is_kept
