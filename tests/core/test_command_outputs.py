"""What the commands leave on disk: their outputs, and a run's copy of private data."""

import stat
import subprocess

import psutil
import pytest
import samples
from samples import run_cli

import traindeck

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def private_run(train, tmp_path_factory):
    source = samples.write_table(tmp_path_factory.mktemp("private") / "flowers.csv", samples.make_measurements(120))
    source.chmod(0o600)
    return train("trees", data=source, steps=5)


def list_shared_paths(directory):
    """`load.jsonl` holds no data, and only its directory protects it."""
    paths = [directory, *directory.rglob("*")]
    return [path for path in paths if path.stat().st_mode & 0o077 and path.name != "load.jsonl"]


def test_run_and_bundle_of_a_private_table_are_private(private_run, tmp_path):
    assert list_shared_paths(private_run.path) == []
    assert list_shared_paths(private_run.resume(steps=1).path) == []
    private_run.bundle(tmp_path / "bundle")
    assert [path for path in list_shared_paths(tmp_path / "bundle") if path != tmp_path / "bundle"] == []


def test_run_follows_a_later_change_of_its_sources_mode(train, tmp_path):
    source = samples.write_table(tmp_path / "flowers.csv", samples.make_measurements(120))
    for mode, is_shared in ((0o644, True), (0o600, False)):
        source.chmod(mode)
        assert bool(list_shared_paths(train("trees", data=source, steps=1).path)) == is_shared


def test_output_that_is_in_an_input_folder_is_refused(private_run, tmp_path):
    input_file = samples.write_table(tmp_path / "new.csv", [(1, 2)], "length,width")
    assert "one of the inputs" in run_cli("predict", private_run.path, tmp_path, "--output", input_file, code=2).stderr
    assert input_file.read_text() == "length,width\n1,2\n"


@pytest.mark.parametrize("name", ["answers.csv", "report.html", "recipe.toml"])
def test_every_output_keeps_its_mode_and_link(private_run, tmp_path, name):
    (original := tmp_path / "original").touch(0o600)
    (link := tmp_path / name).symlink_to(original)
    writers = {
        "answers.csv": lambda: private_run.predict([1.0, 2.0], output=link),
        "report.html": lambda: traindeck.report(private_run, output=link, logdir=private_run.path.parent),
        "recipe.toml": lambda: private_run.save_recipe(link),
    }
    writers[name]()
    assert link.is_symlink()
    assert original.stat().st_size > 0
    assert stat.S_IMODE(original.stat().st_mode) == 0o600


def test_terminated_predict_leaves_no_file(private_run, table, tmp_path):
    with subprocess.Popen(
        samples.build_command("predict", private_run.path, table, "--output", tmp_path / "a.csv")
    ) as process:
        samples.wait_until(psutil.Process(process.pid).children)  # the output is opened before the trainer starts
        process.terminate()
    assert list(tmp_path.iterdir()) == []
