"""Files and directories that a user names as outputs."""

import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import traindeck
from traindeck import UserError
from traindeck.core.files import write_atomic
from traindeck.core.outputs import create_output_directory, open_output, require_distinct_output, write_output

WRITERS = {
    "csv": lambda run, output: traindeck.export(run, output=output, logdir=run.path.parent),
    "parquet": lambda run, output: traindeck.export(run, output=output, logdir=run.path.parent),
}


@pytest.fixture(scope="module")
def tracked_run(tmp_path_factory):
    with traindeck.start_run(logdir=tmp_path_factory.mktemp("logs")) as run:
        run.log({"loss": 1.0})
    return traindeck.open_run(run.path)


@pytest.mark.parametrize("link_type", ["symlink_to", "hardlink_to"])
@pytest.mark.parametrize("suffix", WRITERS)
def test_replaced_output_keeps_mode_and_links(tracked_run, tmp_path, suffix, link_type):
    original, link = tmp_path / f"original.{suffix}", tmp_path / f"link.{suffix}"
    original.write_text("outdated" * 10_000)
    original.chmod(0o640)
    getattr(link, link_type)(original)
    WRITERS[suffix](tracked_run, link)
    assert link.samefile(original)
    assert stat.S_IMODE(original.stat().st_mode) == 0o640
    assert b"loss" in original.read_bytes()
    assert b"outdated" not in original.read_bytes()


def test_internal_file_replaces_a_link_without_following_it(tmp_path):
    (tmp_path / "unrelated").write_text("unchanged")
    (tmp_path / "notes.json").symlink_to(tmp_path / "unrelated")
    write_atomic(tmp_path / "notes.json", "new")
    assert (tmp_path / "unrelated").read_text() == "unchanged"


def test_named_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    with ThreadPoolExecutor() as executor:
        received = executor.submit(pipe.read_text)
        write_output(pipe, "rows")
    assert received.result() == "rows"
    assert pipe.is_fifo()


def test_failure_keeps_the_previous_output(tmp_path):
    (output := tmp_path / "out.csv").write_text("previous")
    with pytest.raises(RuntimeError), open_output(output) as stream:
        stream.write(b"incomplete")
        raise RuntimeError
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"out.csv": "previous"}


@pytest.mark.parametrize("link_type", ["symlink_to", "hardlink_to"])
def test_output_that_links_to_an_input_is_refused(tmp_path, link_type):
    (tmp_path / "input.csv").touch()
    getattr(tmp_path / "output.csv", link_type)(tmp_path / "input.csv")
    require_distinct_output(tmp_path / "output.csv", ["a text, not a path\0", "x" * 5_000, tmp_path / "missing.csv"])
    with pytest.raises(UserError, match="one of the inputs"):
        require_distinct_output(tmp_path / "output.csv", [tmp_path / "input.csv"])


def run_until_signal(code, directory, signal_number):
    """Run `code`, which calls `send_signal()`, and return the names that it leaves in `directory`."""
    prelude = (
        "import shutil, signal, pathlib\nfrom traindeck.core.outputs import *\n"
        f"send_signal = lambda: signal.raise_signal({signal_number})\n"
    )
    process = subprocess.run([sys.executable, "-c", prelude + code], cwd=directory, capture_output=True)
    assert process.returncode == -signal_number, process.stderr
    return [entry.name for entry in directory.iterdir()]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_signal_during_a_write_leaves_no_file(tmp_path, signal_number):
    code = "with open_output(pathlib.Path('out.csv')) as stream: stream.write(b'row'); send_signal()"
    assert run_until_signal(code, tmp_path, signal_number) == []


def test_signal_during_the_final_copy_waits_for_it(tmp_path):
    code = (
        "copy = shutil.copyfileobj\nshutil.copyfileobj = lambda *files: (send_signal(), copy(*files))\n"
        "write_output(pathlib.Path('out.csv'), 'row')"
    )
    assert run_until_signal(code, tmp_path, signal.SIGTERM) == ["out.csv"]
    assert (tmp_path / "out.csv").read_text() == "row"


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_signal_leaves_no_output_directory(tmp_path, signal_number):
    code = "with create_output_directory(pathlib.Path('bundle')) as staging: (staging / 'a').touch(); send_signal()"
    assert run_until_signal(code, tmp_path, signal_number) == []


def test_existing_output_directory_keeps_its_mode_and_link(tmp_path):
    (tmp_path / "empty").mkdir(0o700)
    (tmp_path / "link").symlink_to(tmp_path / "empty")
    with create_output_directory(tmp_path / "link") as staging_directory:
        (staging_directory / "model").touch()
    assert [entry.name for entry in (tmp_path / "empty").iterdir()] == ["model"]
    assert stat.S_IMODE((tmp_path / "empty").stat().st_mode) == 0o700
