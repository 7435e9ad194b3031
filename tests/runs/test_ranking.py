"""Any run, ranked by any metric; and hidden or renamed, whoever made it."""

import math

import pytest
from samples import make_scalar_event, run_cli, run_cli_json, write_events

import traindeck
from traindeck.evaluation.comparison import compare_runs
from traindeck.rendering.tables import build_comparison_table
from traindeck.runs.overview import list_runs


def write_external_run(logdir, name, *values, tag="eval/wer"):
    write_events(
        logdir / name / "events.out.tfevents.1", [make_scalar_event(*point, tag) for point in enumerate(values)]
    )


@pytest.fixture
def logdir(tmp_path):
    write_external_run(tmp_path, "steady", 0.75, 0.5, 0.375)
    write_external_run(tmp_path, "relapsed", 0.5, 0.25, math.nan, 1)
    write_external_run(tmp_path, "other", 3, tag="reward")
    return tmp_path


def test_runs_ranks_external_logs_by_best_value(logdir):
    ranked = run_cli_json("runs", "--goal", "min:eval/wer", "--logdir", logdir)
    assert [(run["id"], run["score"]) for run in ranked] == [("relapsed", 0.25), ("steady", 0.375), ("other", None)]
    assert ranked[0]["summary"] == {"eval/wer": 1} and ranked[0]["source"] is None


def test_list_runs_ranks_either_way_and_has_a_column_for_each_metric(logdir):
    runs = traindeck.list_runs(logdir, goal="max:eval/wer")
    assert runs.score.tolist()[:2] == [1, 0.75] and runs["eval/wer"].tolist()[:2] == [1, 0.375]


def test_a_goal_that_no_run_logged_is_refused(logdir):
    with pytest.raises(traindeck.UserError, match="Did you mean 'eval/wer'"):
        traindeck.list_runs(logdir, goal="min:eval/wr")


def test_a_listing_follows_a_file_that_grows(logdir):
    assert traindeck.list_runs(logdir, goal="min:eval/wer").id[0] == "relapsed"
    write_events(logdir / "steady" / "events.out.tfevents.1", [make_scalar_event(3, 0.125, "eval/wer")])
    assert traindeck.list_runs(logdir, goal="min:eval/wer").id[0] == "steady"


def test_run_reports_its_goal_and_final_values(tmp_path):
    for name, best in (("a", 0.25), ("b", 0.125)):
        with traindeck.start_run(name, {"hidden": 3}, goal="min:validation/wer", logdir=tmp_path) as run:
            for step, wer in enumerate((0.5, best, 0.375)):
                run.log({"wer": 0}, step)
                run.log({"wer": wer}, step, split="validation")
            run.log_summary({"test_wer": 0.12})
    saved = traindeck.open_run("a", tmp_path)
    assert (saved.goal, saved.score) == ("min:validation/wer", 0.25)
    assert saved.summary == {"test_wer": 0.12, "train/wer": 0, "validation/wer": 0.375}
    assert traindeck.list_runs(tmp_path).hidden.tolist() == [3, 3]
    assert build_comparison_table(compare_runs(list_runs(tmp_path))).rows[0] == [
        "lowest validation/wer",
        "0.125",
        "0.25",
    ]
    with pytest.raises(traindeck.UserError, match="could be any of"):
        traindeck.list_runs(tmp_path, goal="min:wer")


def test_external_runs_are_renamed_and_hidden_without_changing_their_directory(logdir):
    before = sorted(logdir.rglob("*"))
    run = traindeck.open_run("steady", logdir)
    run.rename("baseline")
    run_cli("hide", "other", "relapsed", "--logdir", logdir)
    assert run.name == "baseline" and traindeck.list_runs(logdir).name.tolist() == ["baseline"]
    assert traindeck.list_runs(logdir / "steady").name.tolist() == ["baseline"]
    traindeck.open_run("other", logdir).unhide()
    assert sorted(traindeck.list_runs(logdir).id) == ["other", "steady"]
    assert len(traindeck.list_runs(logdir, include_hidden=True)) == 3
    assert sorted(logdir.rglob("*")) == before


def test_hidden_run_stays_hidden_after_a_rename(tmp_path):
    traindeck.start_run(logdir=tmp_path).finish()
    run = traindeck.open_run("latest", tmp_path)
    run.hide()
    run.rename("gone")
    assert traindeck.list_runs(tmp_path).empty
