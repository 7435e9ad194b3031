import json
import shutil
from contextlib import closing

import pandas as pd
import pytest
from samples import AWKWARD_NAMES, make_scalar_event, run_cli, run_cli_json, write_events
from tensorboard.backend.event_processing.io_wrapper import GetLogdirSubdirectories

import traindeck
from traindeck import UserError
from traindeck.events.writer import EventWriter


def track_run(logdir, name="run"):
    with traindeck.start_run(name, logdir=logdir) as run:
        run.log({"loss": 1.0})
    return run


def list_all_files(directory):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in [directory, *directory.rglob("*")]}


def test_awkward_names_make_separate_runs_inside_the_directory(tmp_path):
    runs = [track_run(tmp_path / "logs", name) for name in AWKWARD_NAMES]
    assert sorted((tmp_path / "logs").iterdir()) == sorted(run.path for run in runs)
    assert [run["name"] for run in run_cli_json("runs", "--logdir", tmp_path / "logs")] == AWKWARD_NAMES[::-1]
    output = run_cli("runs", "--logdir", tmp_path / "logs").stdout
    assert all(name in output for name in AWKWARD_NAMES)


def test_formulas_stay_text_in_csv_and_stay_exact_in_parquet(tmp_path):
    write_events(tmp_path / "=1+1" / "tfevents", [make_scalar_event(0, -1, "@tag")])
    for name in ("out.csv", "out.parquet"):
        traindeck.export(output=tmp_path / name, logdir=tmp_path)
    assert pd.read_csv(tmp_path / "out.csv").iloc[0].tolist() == ["'=1+1", "'@tag", 0, 1000, -1]
    assert pd.read_parquet(tmp_path / "out.parquet").iloc[0].tolist() == ["=1+1", "@tag", 0, 1000, -1]


def test_a_run_is_found_by_id_name_prefix_path_or_latest(tmp_path):
    alpha, beta, _ = (track_run(tmp_path, name) for name in ("Alpha one", "Beta", "Betamax"))
    for reference in (alpha.id, "Alpha one", "Al", "alpha-", alpha.path):
        assert traindeck.open_run(reference, tmp_path).id == alpha.id
    assert traindeck.open_run("Beta", tmp_path).id == beta.id
    assert traindeck.open_run("latest", tmp_path).name == "Betamax"
    assert traindeck.open_run(alpha.path, tmp_path / "elsewhere").name == "Alpha one"
    with pytest.raises(UserError, match=f"could be any of .*{beta.id}"):
        traindeck.open_run("Bet", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("content", ["", "[1]", '{"format": 1}', '{"format": 99}', None])
def test_a_damaged_or_newer_run_affects_only_its_own_row(tmp_path, content):
    broken, _ = track_run(tmp_path), track_run(tmp_path)
    (broken.path / "run.json").unlink() if content is None else (broken.path / "run.json").write_text(content)
    assert sorted(run["status"] for run in run_cli_json("runs", "--logdir", tmp_path)) == ["damaged", "finished"]
    assert "run.json" in run_cli_json("show", broken.id, "--logdir", tmp_path)["error"]
    run_cli("delete", broken.id, "--logdir", tmp_path)


def test_a_stored_status_or_process_id_does_not_make_a_run_live(tmp_path):
    run = track_run(tmp_path)
    record = json.loads((run.path / "run.json").read_text()) | {"status": "running", "pid": 1}
    (run.path / "run.json").write_text(json.dumps(record))
    assert run_cli_json("stop", run.id, "--logdir", tmp_path)["status"] == "interrupted"
    assert not (run.path / "stop").exists()


def test_a_deleted_run_leaves_tensorboard_and_comes_back_whole(tmp_path):
    run = track_run(tmp_path)
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    run_cli("delete", run.id, "--logdir", tmp_path)
    assert not list(GetLogdirSubdirectories(str(tmp_path))) and traindeck.list_runs(tmp_path).empty
    run_cli("restore", "run", "--logdir", tmp_path)
    assert before == {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    run_cli("delete", run.id, "--logdir", tmp_path)
    run_cli("delete", "--purge", run.id, "--logdir", tmp_path)
    assert not list(tmp_path.rglob("run.json"))


def test_live_and_external_runs_are_not_deleted(tmp_path):
    write_events(tmp_path / "theirs" / "tfevents", [make_scalar_event(0, 1)])
    (tmp_path / "theirs" / "run.json").write_text("{}")
    with traindeck.start_run("live", logdir=tmp_path):
        assert "Stop it first" in run_cli("delete", "live", "--logdir", tmp_path, code=2).stderr
        assert run_cli_json("rename", "live", "=new", "--logdir", tmp_path)["name"] == "=new"
    assert "did not make" in run_cli("delete", "--purge", "theirs", "--logdir", tmp_path, code=2).stderr
    assert sorted(traindeck.list_runs(tmp_path).name) == ["=new", "theirs"]


def test_discovery_finds_what_tensorboard_finds_and_writes_nothing(tmp_path):
    logdir = tmp_path / "logs"
    for directory in (".", "a/train", "a/validation", "deep/er/est", ".hidden", "b", "b/nested", "alone/test"):
        write_events(
            logdir / directory / "my.tfevents.x", [make_scalar_event(0, 1), make_scalar_event(0, 0.5, "accuracy")]
        )
    with closing(EventWriter(logdir / "b" / "1771595857.3236299")) as writer:
        writer.write_hparams("b", {"rate": 0.1, "layers": 2})
    (logdir / "deep/er/est/hparams.yaml").write_text("net:\n  width: 8\nkind: !!python/name:os.system ''\n")
    before = list_all_files(logdir)

    runs = {run["id"]: run for run in run_cli_json("runs", "--logdir", logdir)}
    assert runs.keys() == {"logs", "a", "deep/er/est", ".hidden", "b", "b/nested", "alone/test"}
    assert runs["b"]["config"] == {"layers": 2, "rate": 0.1}
    assert runs["deep/er/est"]["config"] == {"net/width": 8, "kind": ""}
    assert runs["a"]["metrics"]["validation"].items() >= {"accuracy": 0.5, "loss": 1, "auc": None}.items()
    traindeck.export(output=tmp_path / "all.csv", logdir=logdir)
    expected = {str(logdir / name) for name in [*pd.read_csv(tmp_path / "all.csv").run, "b/1771595857.3236299"]}
    assert expected == set(GetLogdirSubdirectories(str(logdir)))
    assert "log_predictions" in run_cli("mistakes", "a", "--logdir", logdir, code=2).stderr
    assert run_cli_json("compare", "a", "b", "--logdir", logdir)["p_value"] is None
    run_cli("report", "a", "b", "--logdir", logdir, "--output", tmp_path / "report.html")
    assert list_all_files(logdir) == before


def test_symbolic_links_are_followed_without_cycles(tmp_path):
    write_events(tmp_path / "far" / "tfevents", [make_scalar_event(0, 1)])
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "near").symlink_to(tmp_path / "far")
    (tmp_path / "far" / "back").symlink_to(tmp_path / "logs")
    assert traindeck.list_runs(tmp_path / "logs").id.tolist() == ["near"]


def test_a_copied_run_keeps_its_examples_without_the_data_or_the_cache(topics, tmp_path, monkeypatch):
    copy = shutil.copytree(topics.path, tmp_path / "copy")
    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "empty"))
    run_cli("report", copy, "--output", tmp_path / "report.html")
    assert run_cli_json("suspects", copy, "--top", 1)[0]["name"].endswith(".txt")


@pytest.mark.parametrize(
    ("tag", "directory"), [("Loss", "Loss_{}"), ("epoch/Loss", "epoch_Loss_{}"), ("Loss", "Loss/{}")]
)
def test_add_scalars_directories_are_curves_of_one_run(tmp_path, tag, directory):
    """The last layout is tensorboardX's."""
    write_events(tmp_path / "run" / "tfevents", [])
    for key, value in ("train", 1), ("val", 2):
        write_events(tmp_path / "run" / directory.format(key) / "tfevents", [make_scalar_event(0, value, tag)])
    write_events(tmp_path / "run" / "F1_macro" / "tfevents", [make_scalar_event(0, 1, "F1")])
    write_events(tmp_path / "run" / "resnet_train" / "tfevents", [make_scalar_event(0, 1, tag)])
    runs = traindeck.list_runs(tmp_path).set_index("id")
    assert sorted(runs.index) == ["run", "run/resnet_train"]
    assert (runs.train_loss["run"], runs.validation_loss["run"]) == (1, 2)


def test_escape_codes_are_shown_as_text(tmp_path):
    write_events(tmp_path / "a\x1b[2J" / "tfevents", [make_scalar_event(0, 1, "tag\x1b[2J")])
    with traindeck.start_run("ours", logdir=tmp_path) as run:
        run.log_predictions("test", None, [0, 1], [0.1, 0.9], classes=["class\x1b[2J", "other"])
    output = "".join(run_cli("show", name, "--logdir", tmp_path).stdout for name in ("a", "ours"))
    assert "\x1b" not in output and all(f"{name}\\x1b[2J" in output for name in ("a", "tag", "class"))


def test_secrets_in_external_settings_are_hidden(tmp_path):
    write_events(tmp_path / "run" / "tfevents", [make_scalar_event(0, 1)])
    (tmp_path / "run" / "hparams.yaml").write_text("wandb:\n  api_key: swordfish\n")
    assert traindeck.open_run("run", tmp_path).config == {"wandb/api_key": "[hidden]"}
