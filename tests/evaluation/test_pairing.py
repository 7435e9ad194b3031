import numpy as np
import pandas as pd
import pytest
from samples import get_example_names, make_customers

import traindeck
from traindeck.runs.run_snapshot import RunSnapshot

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    make_customers(300).to_csv(path := tmp_path_factory.mktemp("customers") / "customers.csv", index=False)
    return path


@pytest.fixture(scope="module")
def recipe_run(train, source):
    return train("trees", data=source, steps=10)


def track_rows(logdir, rows, columns):
    """Log a model that is wrong on exactly the rows whose customerID ends in 0."""
    is_left = (rows.Churn == "left") ^ rows.customerID.str.endswith("0")
    with traindeck.start_run(logdir=logdir, classes=["left", "stayed"]) as tracked:
        tracked.log_predictions("validation", rows[columns], rows.Churn, np.column_stack([is_left, ~is_left]) * 1.0)
    return tracked.path


def read_split_rows(source, run, split):
    row_numbers = [
        int(name.split()[-1]) for name in get_example_names(RunSnapshot.read(run.path).load_dataset().load_split(split))
    ]
    return pd.read_csv(source, keep_default_na=False, na_values=[""]).iloc[np.array(row_numbers) - 2]


@pytest.mark.parametrize("dropped", [[], ["country"], ["customerID", "country"]])
def test_a_scripts_predictions_for_the_same_rows_are_paired(recipe_run, source, tmp_path, dropped):
    rows = read_split_rows(source, recipe_run, "validation")
    logged = track_rows(tmp_path, rows.sample(frac=1, random_state=0), rows.columns.drop(["Churn", *dropped]))
    result = traindeck.compare(logged, recipe_run)
    assert result["shared"] == len(rows)
    is_script_wrong = rows.customerID.str.endswith("0").to_numpy()
    is_recipe_right = recipe_run.probabilities("validation").idxmax(axis=1).to_numpy() == rows.Churn.to_numpy()
    assert result["fixed"] == (is_script_wrong & is_recipe_right).sum()


def test_other_rows_are_not_paired(recipe_run, source, tmp_path):
    rows = read_split_rows(source, recipe_run, "test")
    assert traindeck.compare(track_rows(tmp_path, rows, ["plan", "paperless"]), recipe_run)["shared"] == 0
