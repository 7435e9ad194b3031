import csv
import io
import subprocess

import numpy as np
import pytest
from samples import build_command, run_cli, run_cli_json

import traindeck


def track_two_examples(logdir, name="example"):
    with traindeck.start_run(logdir=logdir) as run:
        run.log_predictions("test", ["a", "b"], [0, 0], np.eye(2), names=["first", name])
    return run


def test_a_mark_goes_to_the_log_directory_of_its_run(tmp_path):
    run = track_two_examples(tmp_path / "elsewhere")
    run_cli("mark", run.path, 1, "wrong", cwd=tmp_path)
    assert not (tmp_path / "logs").exists()
    assert run_cli_json("suspects", run.path, cwd=tmp_path)[0]["mark"] == "wrong"
    assert traindeck.suspects(run.path, logdir=tmp_path / "logs").mark[0] == "wrong"


@pytest.mark.parametrize(("name", "cell"), [("a\r=1+1", "a\r=1+1"), ("=a;=1\n\x1b[2J", "'=a;=1\n\\x1b[2J")])
def test_a_marked_example_is_one_row_of_text(tmp_path, name, cell):
    run_cli("mark", track_two_examples(tmp_path, name).id, 1, "wrong", "--logdir", tmp_path)
    printed = subprocess.run(
        build_command("marks", "--logdir", tmp_path), capture_output=True, check=True
    ).stdout.decode()
    (row,) = csv.DictReader(io.StringIO(printed, newline=""))
    assert row["name"] == cell


def test_a_mark_on_an_example_without_inputs_stays_in_its_split(tmp_path):
    with traindeck.start_run(logdir=tmp_path) as tracked:
        for split in ("validation", "test"):
            tracked.log_predictions(split, None, [0, 1] * 3, np.eye(2)[[0, 1] * 3])
    traindeck.open_run(tracked.path).mark(3, "wrong", split="validation")
    marked = {
        split: traindeck.suspects(tracked.path, split=split).dropna(subset="mark") for split in ("validation", "test")
    }
    assert {split: rows["index"].tolist() for split, rows in marked.items()} == {"validation": [3], "test": []}


@pytest.mark.parametrize(("classes", "respelled"), [(["False", "True"], ["FALSE", "TRUE"]), (["01", "02"], ["1", "2"])])
def test_marks_apply_after_a_spreadsheet_respells_their_labels(tmp_path, classes, respelled):
    with traindeck.start_run(logdir=tmp_path, classes=classes) as tracked:
        tracked.log_predictions("test", ["a", "b"], classes, np.eye(2))
    example_id = traindeck.suspects(tracked.path).set_index("index").id[1]
    (file := tmp_path / "marks.csv").write_text(
        f"verdict,id,label,correction\nwrong,{example_id},{respelled[1]},{respelled[0]}"
    )
    traindeck.marks(file, logdir=tmp_path)
    assert traindeck.suspects(tracked.path).set_index("index").correction[1] == classes[0]


def test_an_imported_mark_with_an_unknown_label_is_refused_by_row(tmp_path):
    example_id = traindeck.suspects(track_two_examples(tmp_path).path).id[0]
    (file := tmp_path / "marks.csv").write_text(f"verdict,id,label\nfine,{example_id},0\ndrop,{example_id},zero")
    with pytest.raises(traindeck.UserError, match=r"row 3.*'zero'"):
        traindeck.marks(file, logdir=tmp_path)
    assert traindeck.marks(logdir=tmp_path).empty
