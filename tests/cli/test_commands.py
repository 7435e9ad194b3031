import re

import pytest
from samples import run_cli, run_cli_json

import traindeck

SUMMARY = {"id", "name", "path", "status", "recipe", "config", "step", "train_seconds", "metrics"}


@pytest.mark.slow
def test_json_output_has_the_documented_keys(softmax, quick, logs, monkeypatch):
    monkeypatch.setenv("TRAINDECK_LOGDIR", str(logs))
    assert all(run.keys() >= SUMMARY for run in run_cli_json("runs"))
    details = run_cli_json("show", softmax.id, "--split", "validation")
    assert (
        details.keys() >= SUMMARY | {"classes", "confusion", "per_class"}
        and sum(map(sum, details["confusion"])) == 5000
    )
    cell = run_cli_json("mistakes", softmax.id, "--split", "validation", "--label", 4, "--predicted", 9)
    assert [(row["label"], row["predicted"]) for row in cell] == [("4", "9")] * details["confusion"][4][9]
    assert len(run_cli_json("suspects", softmax.id, quick.id, "--top", 7)) == 7
    compared = run_cli_json("compare", softmax.id, quick.id)
    assert compared["fixed"] - compared["broke"] == len(softmax.mistakes("validation")) - len(
        quick.mistakes("validation")
    )
    assert compared == traindeck.compare(softmax, quick) and compared["p_value"] < 1e-9
    assert {recipe["name"] for recipe in run_cli_json("recipes")} >= {"quick", "graph"}


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        (["runs"], r"first lesson +finished +1,000 +9\d\.\d\d%"),
        (["recipes"], r"softmax +One layer"),
        (["recipes", "mlp"], r"hidden +300 +Sizes"),
        (["data", "mnist"], r"(?s)70,000 grey images of 28x28.*image_size.*train +55,000"),
        (["queue"], r"Runs at once: \d+\. .* Waiting: none"),
        (["sweeps"], r"id +name +status +runs"),
        (["restore"], r"id +name +status"),
        (["show", "first lesson"], r"(?s)test +9\d\.\d\d%.*label . predicted +0 +1 +2"),
        (["mistakes", "first lesson", "--near"], r"\n *\d+ +(\d) +\1 +\d\d\.\d\d%"),
        (["suspects", "first lesson"], r"\n *\d+ +(\d) +(?!\1)\d +\d+\.\d\d% +0\.00%"),
        (["compare", "first lesson", "tuned net"], r"tuned net is better than first lesson"),
    ],
)
def test_commands_print_readable_text(softmax, quick, logs, arguments, pattern):
    assert re.search(pattern, run_cli(*arguments, "--logdir", logs).stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "mlpp"], "Did you mean 'mlp'"),
        (["train", "mlp", "--set", "batch_size=0"], "batch_size"),
        (["train", "mlp", "--set", "oops"], "KEY=VALUE"),
        (["train", "mlp", "--data", "nowhere"], "no dataset at nowhere"),
        (["train", "mlp", "--name", " "], "A name needs"),
        (["train", "mlp", "--set", "model=gone.py:build"], "gone.py does not exist"),
        (["train", "--bogus"], "--bogus"),
        (["show", "latest"], "no runs"),
        (["launch", "--", "no-such-program"], "no program"),
    ],
)
def test_user_error_exits_2_with_its_cause_and_creates_nothing(tmp_path, arguments, message):
    done = run_cli(*arguments, code=2, cwd=tmp_path)
    assert message in done.stderr and not done.stdout and not list(tmp_path.iterdir())


def test_runs_on_different_data_are_compared_on_curves_only(softmax, topics):
    compared = traindeck.compare(softmax, topics)
    assert compared["fixed"] is None and "different data" in compared["reason"]


def test_a_run_saved_as_a_recipe_repeats(train, logs, tmp_path):
    run = train("mlp", steps=30, hidden="16,8", activation="tanh", seed=5)
    (tmp_path / "again.toml").write_text(run_cli("show", run.id, "--toml", "--logdir", logs).stdout)
    run.save_recipe(tmp_path / "same.toml")
    assert (tmp_path / "same.toml").read_text().strip() == (tmp_path / "again.toml").read_text().strip()
    assert train(tmp_path / "again.toml").probabilities().equals(run.probabilities())


@pytest.mark.slow
def test_files_in_the_working_directory_do_not_shadow_libraries(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('shadowed')")
    assert run_cli_json("train", "graph", cwd=tmp_path)["status"] == "finished"
