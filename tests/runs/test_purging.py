import pytest
from samples import make_measurements, write_table

from traindeck.core.cache import ensure_private_parent, get_cache_path
from traindeck.datasets.loading import load_dataset
from traindeck.jobs import launch
from traindeck.recipes.recipe import load_recipe
from traindeck.runs import editing
from traindeck.runs.record import Outcome
from traindeck.runs.run_snapshot import RunSnapshot


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def upload():
    return write_table(
        ensure_private_parent(ensure_private_parent(get_cache_path("uploads", "content")) / "t.csv"),
        make_measurements(),
    )


def create_stopped_run(logdir, source, **settings):
    run_directory, lock = launch.create_run(
        logdir, launch.prepare_request(load_recipe("softmax").with_changes(settings, data=source))
    )
    with lock:
        run_directory.record_outcome(lock, Outcome(status="stopped"))
    return RunSnapshot.read(run_directory.path)


def test_purge_removes_the_upload_and_its_imports_with_the_last_run_that_used_them(tmp_path, upload):
    logs, previewed = tmp_path / "logs", load_dataset(upload).directory
    first, second = (create_stopped_run(logs, upload, split_seed=7) for _ in range(2))
    unrelated = load_dataset(write_table(tmp_path / "other.csv", make_measurements(60))).directory
    in_trash = editing.delete_run(logs, second)
    editing.purge_run(logs, first)
    assert upload.exists() and len(list(unrelated.parent.iterdir())) == 3
    editing.purge_run(logs, in_trash)
    assert not upload.parent.exists() and not previewed.exists() and list(unrelated.parent.iterdir()) == [unrelated]


def test_purge_leaves_what_another_log_directory_uses(tmp_path, upload):
    local_run, _ = (create_stopped_run(tmp_path / logs, upload) for logs in ("ours", "theirs"))
    editing.purge_run(tmp_path / "ours", local_run)
    assert upload.exists() and list(get_cache_path("datasets").parent.iterdir())


def test_purge_never_removes_the_users_own_file(tmp_path):
    table = write_table(tmp_path / "mine.csv", make_measurements())
    editing.purge_run(tmp_path / "logs", create_stopped_run(tmp_path / "logs", table))
    assert table.exists() and not list(get_cache_path("datasets").parent.iterdir())
