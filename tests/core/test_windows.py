"""What Windows does differently, played by stand-ins for its system calls."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from samples import make_measurements, write_table

import traindeck
from traindeck.core import files, processes
from traindeck.datasets.loading import load_dataset
from traindeck.datasets.split import read_split
from traindeck.runs import editing
from traindeck.runs.run_snapshot import RunSnapshot


@pytest.fixture
def open_elsewhere(monkeypatch):
    """The first attempts to replace, rename or remove each file meet a reader."""

    def busy_at_first(call):
        attempts = []

        def attempt(path, *arguments, **options):
            attempts.append(path)
            if attempts.count(path) == 1:
                raise PermissionError(13, "The file is being used by another process")
            return call(path, *arguments, **options)

        return attempt

    return lambda *names: [monkeypatch.setattr(os, name, busy_at_first(getattr(os, name))) for name in names]


def test_a_file_that_is_being_read_is_replaced_once_it_is_closed(tmp_path, open_elsewhere):
    open_elsewhere("replace")
    files.write_atomic(tmp_path / "progress.json", "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


def test_a_run_whose_files_are_being_read_is_deleted_restored_and_purged(tmp_path, open_elsewhere):
    with traindeck.start_run(logdir=tmp_path) as tracked:
        tracked.log({"loss": 1})
    run = RunSnapshot.read(traindeck.open_run(logdir=tmp_path).path)
    open_elsewhere("rename", "unlink")
    editing.purge_run(tmp_path, editing.restore_deleted_run(tmp_path, editing.delete_run(tmp_path, run)))
    assert not list(tmp_path.rglob("run.json"))


@pytest.mark.parametrize(("system", "is_mapped"), [("linux", True), ("win32", False)])
def test_a_split_keeps_its_files_mapped_only_where_they_can_still_be_removed(tmp_path, monkeypatch, system, is_mapped):
    dataset = load_dataset(write_table(tmp_path / "rows.csv", make_measurements(120)))
    shutil.copytree(dataset.directory, tmp_path / "copy")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        split = read_split(tmp_path / "copy", dataset.info.splits["train"].fingerprint)
    suffixes = {Path(region.path).suffix for region in psutil.Process().memory_maps() if str(tmp_path) in region.path}
    assert suffixes == ({".npy", ".arrow"} if is_mapped else set())
    assert split.inputs.array.tolist() == dataset.load_split("train").inputs.array.tolist()


def test_a_background_process_runs_outside_the_terminals_session_and_console(tmp_path, monkeypatch):
    create_new_process_group, create_no_window = 0x200, 0x8000000  # from Microsoft's documentation of CreateProcess
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", create_new_process_group, raising=False)
    monkeypatch.setattr(subprocess, "CREATE_NO_WINDOW", create_no_window, raising=False)
    popen, flags = subprocess.Popen, []

    def start_without_windows_flags(*arguments, creationflags, **options):
        flags.append(creationflags)
        return popen(*arguments, **options)

    monkeypatch.setattr(subprocess, "Popen", start_without_windows_flags)
    (tmp_path / "print_session.py").write_text("import os; print(os.getsid(0))")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    process = processes.start_module("print_session", stdout=True, environment=environment)
    assert int(process.stdout.read()) == process.pid
    assert flags == [create_new_process_group | create_no_window]
