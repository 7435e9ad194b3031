"""A sweep's status, ranking and deletion. The trials here are records only: nothing trains."""

import pytest
from samples import run_cli, run_cli_json

from traindeck import UserError
from traindeck.jobs import launch
from traindeck.recipes.recipe import load_recipe
from traindeck.runs.record import Progress, Status, Trial
from traindeck.sweeps import control
from traindeck.sweeps.plan import plan_sweep
from traindeck.sweeps.ranking import rank_runs, rank_trials
from traindeck.sweeps.search import suggest_next_point
from traindeck.sweeps.sweep import Sweep
from traindeck.targets.metric_values import Metrics


@pytest.fixture
def recipe(table):
    return load_recipe("softmax").with_changes({}, data=table)


@pytest.fixture
def create_ended_sweep(tmp_path, recipe):
    def sweep_with(*statuses):
        sweep = Sweep(tmp_path, "rates-000000")
        plan = plan_sweep(recipe, grid={"learning_rate": [0.1, 0.2]}, search={}, name="rates")
        sweep.save_plan(plan.model_copy(update={"trials_to_come": len(statuses) < 2}))
        for number, status in enumerate(statuses):
            run_directory, lock = launch.create_run(tmp_path, launch.prepare_request(recipe))
            with lock:
                run_directory.update_record(status=Status(status), trial=Trial(sweep=sweep.id, number=number, repeat=0))
                run_directory.save_progress(Progress(validation=Metrics(accuracy=0.9 if status == "diverged" else 0.5)))
        return sweep

    return sweep_with


@pytest.mark.parametrize(
    ("trials", "status"),
    [
        (["finished"], "interrupted"),
        (["finished", "stopped"], "stopped"),
        (["finished", "failed"], "failed"),
        (["finished", "diverged"], "finished"),
    ],
)
def test_a_sweep_is_finished_only_when_nothing_is_left_to_resume(create_ended_sweep, trials, status):
    sweep = create_ended_sweep(*trials)
    assert sweep.determine_status(sweep.list_runs()) == status


def test_waiting_for_a_killed_driver_raises(create_ended_sweep):
    with pytest.raises(UserError, match="traindeck resume rates-000000"):
        control.wait_for_sweep(create_ended_sweep("finished"))


def test_a_diverged_trial_is_never_best(create_ended_sweep):
    sweep = create_ended_sweep("diverged", "stopped")
    scores = rank_trials(sweep.read_plan(), sweep.list_runs())
    assert [(score.number, score.value) for score in scores] == [(1, None), (0, None)]
    assert [run.status for run in rank_runs(sweep.list_runs())] == ["stopped", "diverged"]


def test_a_narrow_range_gives_different_values(recipe):
    plan = plan_sweep(recipe, grid={}, search={"beta2": "0.999:0.9999"}, trials=8)
    for _ in range(8):
        plan = plan.model_copy(update={"points": [*plan.points, suggest_next_point(plan, [])]})
    assert len({point["beta2"] for point in plan.points if 0.999 <= point["beta2"] <= 0.9999}) == 8


def test_a_search_makes_no_more_trials_than_there_are_values(recipe):
    assert plan_sweep(recipe, grid={"optimizer": ["sgd", "adam"]}, search={"batch_size": "4:6"}).trials == 6


@pytest.mark.slow
def test_a_sweep_is_deleted_restored_and_purged_with_its_trials(create_ended_sweep, tmp_path):
    sweep, logdir = create_ended_sweep("finished", "finished"), ("--logdir", tmp_path)
    assert len(run_cli_json("delete", "rates", *logdir)) == 2
    assert run_cli_json("sweeps", *logdir) == sweep.list_runs() == []
    run_cli("restore", "rates", *logdir)
    assert (sweep.read_plan().name, len(sweep.list_runs())) == ("rates", 2)
    run_cli("delete", *(run.id for run in sweep.list_runs()), *logdir)
    run_cli("delete", "--purge", sweep.id, *logdir)
    assert [file.name for file in tmp_path.rglob("*.json")] == ["datasets.json"]
    assert not list(tmp_path.rglob("rates*"))
