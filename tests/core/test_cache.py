import os
import time

from samples import make_measurements, run_cli_json, write_table
from traindeck.app.server.access_token import load_user_token

import traindeck
from traindeck.core import cache
from traindeck.datasets.loading import load_dataset
from traindeck.runs.run_directory import RunDirectory
from traindeck.runs.run_snapshot import open_run_dataset


def test_trim_removes_old_and_excess_entries_unless_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "cache"))
    tables = {days: write_table(tmp_path / f"{days}.csv", make_measurements()) for days in (0, 2, 40, 50)}
    entries = {days: load_dataset(table).directory for days, table in tables.items()}
    for days, entry in entries.items():
        os.utime(entry, (time.time() - days * 86_400,) * 2)
    (unrelated_file := entries[0].with_name("photos")).mkdir()
    os.utime(unrelated_file, (0, 0))
    load_dataset(tables[50])
    cache.trim_cache()
    assert [days for days, entry in entries.items() if entry.exists()] == [0, 2, 50]
    monkeypatch.setattr(cache, "MAX_BYTES", 1)
    cache.trim_cache()
    assert [days for days, entry in entries.items() if entry.exists()] == [0, 50] and unrelated_file.exists()


def test_an_edited_source_replaces_its_entry(tmp_path):
    for count in (60, 90):
        dataset = load_dataset(write_table(tmp_path / "t.csv", make_measurements(count)))
    assert {*dataset.directory.iterdir()} == {
        *dataset.list_files(),
        *(dataset.directory / name for name in ("dataset.json", "import.lock")),
    }


def test_clear_removes_recomputable_entries_and_keeps_private_state(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TRAINDECK_TOKEN", "")
    entry, token = load_dataset(write_table(tmp_path / "t.csv", make_measurements())).directory, load_user_token()
    size = sum(file.stat().st_size for file in entry.iterdir())
    (grant := cache.ensure_private_parent(cache.get_cache_path("permits", "a queued run"))).write_text("{}")
    (unrelated_file := entry.with_name("photos")).mkdir()
    output = traindeck.cache().set_index("topic")
    assert output.loc["datasets", ["entries", "bytes", "freed"]].tolist() == [1, size, 0]
    cleared = {row["topic"]: (row["entries"], row["bytes"], row["freed"]) for row in run_cli_json("cache", "--clear")}
    assert (cleared["datasets"], cleared["permits"]) == ((0, 0, size), (1, 2, 0))
    assert not entry.exists() and grant.exists() and unrelated_file.exists() and load_user_token() == token


def test_clear_keeps_an_import_in_progress(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "cache"))
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: (traindeck.cache(clear=True), replace(*paths)))
    dataset = load_dataset(write_table(tmp_path / "t.csv", make_measurements()))
    assert sum(len(dataset.load_split(name).labels) for name in dataset.info.splits) == 90


def test_clear_leaves_the_bundled_data_that_a_run_is_reading(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "cache"))
    dataset = open_run_dataset(RunDirectory(tmp_path), load_dataset("mnist").info)
    traindeck.cache(clear=True)
    assert len(dataset.load_split("test").labels) == 10_000
