import json

import pytest
import samples
from hypothesis import given
from hypothesis import strategies as st
from samples import run_cli, run_cli_json

import traindeck
from traindeck import UserError
from traindeck.core.csv_output import escape_formula, unescape_formula
from traindeck.jobs import launch
from traindeck.recipes.recipe import load_recipe
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.sweeps.input_snapshot import InputSnapshot
from traindeck.sweeps.plan import plan_sweep

RECIPE = "trees"


@pytest.fixture(scope="module")
def logdir(tmp_path_factory):
    return tmp_path_factory.mktemp("corrections")


@pytest.fixture(scope="module")
def _first(logdir, table):
    return traindeck.train(RECIPE, data=table, logdir=logdir, name="first")


@pytest.fixture
def first(_first, logdir):
    """With no marks."""
    (logdir / ".traindeck" / "marks.json").unlink(missing_ok=True)
    return _first


def get_labels_by_name(run, split):
    saved = RunSnapshot.read(run.path)
    examples = saved.load_dataset().load_split(split)
    return {examples.get_name(index): saved.record.data.classes[label] for index, label in enumerate(examples.labels)}


def relabel(run, index, split):
    name, label = list(get_labels_by_name(run, split).items())[index]
    other = next(entry for entry in run.classes if entry != label)
    run.mark(index, "wrong", label=other, split=split)
    return name, other


def create_corrected_run(logdir, table, **settings):
    """A run's directory with its data, which is not trained."""
    run_directory, lock = launch.create_run(
        logdir, launch.prepare_request(load_recipe(RECIPE).with_changes(settings, data=str(table)))
    )
    lock.close()
    return run_directory


@pytest.mark.slow
def test_a_retrain_changes_only_what_was_corrected_and_compare_says_so(first, logdir, table):
    content, expected = table.read_bytes(), {split: get_labels_by_name(first, split) for split in first.metrics}
    for split in ("train", "validation"):
        expected[split].update([relabel(first, 1, split)])
        first.mark(0, "drop", split=split)
        del expected[split][next(iter(expected[split]))]
    first.mark(2, "wrong")
    assert "4 corrections" in first.findings()[-1].evidence

    done = run_cli(
        "train", RECIPE, "--data", table, "--set", "corrections=true", "--name", "second", "--logdir", logdir
    )
    second = traindeck.open_run("second", logdir)
    assert "2 examples relabelled and 2 examples dropped" in done.stderr
    assert {split: get_labels_by_name(second, split) for split in expected} == expected
    assert table.read_bytes() == content
    assert len(json.loads((second.path / "corrections.json").read_text())) == 4
    assert "unused_corrections" not in [entry.kind for entry in second.findings()]

    result = traindeck.compare(second, first)
    truth = list(expected["validation"].values())
    assert result["accuracy"][1] == (first.probabilities("validation").idxmax(axis=1)[1:] == truth).mean()
    assert (result["corrected"], result["dropped"]) == (1, 1)
    assert "after seeing a model's answers" in result["verdict"]

    # On the corrected run, keeping the label keeps the correction, and the source's own label takes it back.
    second.mark(0, "fine", split="train")
    mark = traindeck.marks(logdir=logdir).iloc[-1]
    assert (mark.verdict, mark.correction) == ("wrong", next(iter(expected["train"].values())))
    second.mark(0, "wrong", label=mark.label, split="train")
    assert traindeck.marks(logdir=logdir).iloc[-1][["verdict", "correction"]].tolist() == ["fine", ""]


def test_unused_corrections_are_reported(first, logdir, table):
    relabel(first, 0, "train")
    with pytest.warns(UserWarning, match="1 correction that this run does not use"):
        run = traindeck.train(RECIPE, data=table, logdir=logdir)
    assert get_labels_by_name(run, "train") == get_labels_by_name(first, "train")


def test_a_sweeps_trials_have_the_corrections_of_its_launch(first, logdir, table, tmp_path):
    from traindeck.runs import marks

    name, label = relabel(first, 0, "train")
    recipe = load_recipe(RECIPE).with_changes({"corrections": True}, data=str(table))
    plan = plan_sweep(recipe, grid={"seed": [1, 2]}, search={})
    InputSnapshot(tmp_path / "inputs", logdir).capture(plan, marks.read_corrections(logdir))
    first.mark(0, "drop", split="train")
    run_directory, lock = launch.create_run(
        logdir, InputSnapshot(tmp_path / "inputs", logdir).prepare_request(plan.build_recipe({"seed": 2}))
    )
    lock.close()
    assert get_labels_by_name(run_directory, "train")[name] == label


def test_a_correction_lapses_once_the_source_has_another_label(first, logdir, tmp_path):
    name, _ = relabel(first, 0, "train")
    rows, row = samples.make_measurements(), int(name.split()[-1]) - 2
    rows[row] = (*rows[row][:2], next(entry for entry in first.classes if entry != rows[row][2]))
    assert not create_corrected_run(
        logdir, samples.write_table(tmp_path / "mended.csv", rows), corrections=True
    ).corrections_file.exists()


def test_dropping_a_whole_split_is_refused(first, logdir, table):
    for index in range(len(first.probabilities("validation"))):
        first.mark(index, "drop", split="validation")
    with pytest.raises(UserError, match="drop the whole validation split"):
        create_corrected_run(logdir, table, corrections=True)


@pytest.mark.parametrize(
    ("verdict", "label", "message"),
    [
        ("wrong", "daisy", "no class 'daisy'"),
        ("drop", "setosa", "only with the verdict wrong"),
        ("bad", None, "verdict"),
    ],
)
def test_invalid_mark_is_refused(first, verdict, label, message):
    with pytest.raises(UserError, match=message):
        first.mark(0, verdict, label=label)


@pytest.mark.slow
def test_marks_round_trip_through_csv(tmp_path):
    with traindeck.start_run(logdir=tmp_path) as run:
        run.log_predictions("test", ["a", "b"], [0, 1], [[0.9, 0.1]] * 2, classes=["=1;x", "-é"], names=["@a,b", "b"])
    run_cli("mark", "latest", 0, "wrong", "--label", "-é", "--logdir", tmp_path)
    traindeck.open_run("latest", tmp_path).mark(1, "drop")
    (file := tmp_path / "marks.csv").write_bytes(traindeck.runs.marks.format_marks_csv(tmp_path).encode("utf-8-sig"))
    imported = run_cli_json("marks", "--import", file, "--logdir", tmp_path / "other")
    assert imported == traindeck.marks(logdir=tmp_path).to_dict("records")
    assert [(mark["verdict"], mark["correction"]) for mark in imported] == [("wrong", "-é"), ("drop", "")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("maybe;0123456789abcdef-0;a;", "row 3: the verdict cannot be 'maybe'"),
        ("drop;0123456789abcdef-0;;", "the label is empty"),
        ("drop;12;a;", "'12' is not an example's id"),
        ("fine;0123456789abcdef-0;a;b", "a correction goes with the verdict wrong"),
    ],
)
def test_one_bad_row_imports_nothing(tmp_path, row, message):
    (file := tmp_path / "marks.csv").write_text(f"Verdict;ID;Label;Correction\nwrong;0123456789abcdef-1;a;b\n{row}\n")
    with pytest.raises(UserError, match=message):
        traindeck.marks(file, logdir=tmp_path)
    assert traindeck.marks(logdir=tmp_path).empty


@given(st.text("=+-@1. \ta"))
def test_spreadsheet_cell_escaping_round_trips(text):
    assert unescape_formula(escape_formula(text)) == text
