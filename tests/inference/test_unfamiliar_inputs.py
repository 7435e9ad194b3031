"""What a trained model answers to rows that differ from its training data."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from samples import run_cli, run_cli_json

from traindeck import UserError

pytestmark = pytest.mark.slow


def make_patients(count, seed=1):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(count) + 10**17,
            "age": rng.normal(50, 10, count).round(1),
            "sex": rng.choice(["male", "female"], count),
            "smoker": rng.random(count) < 0.5,
        }
    )


@pytest.fixture(scope="module")
def run(train):
    patients = make_patients(300, seed=0)
    is_ill = (patients.age < 40) | (patients.smoker & (patients.sex == "male"))
    return train("trees", data=patients.assign(label=np.where(is_ill, "ill", "well")), steps=60)


def test_booleans_as_digits_get_equal_predictions(run):
    patients = make_patients(30)
    expected = run.predict(patients).probabilities.tolist()
    assert run.predict(patients.assign(smoker=patients.smoker.astype(int))).probabilities.tolist() == expected
    assert [run.predict(patients.iloc[index]).probabilities[0] for index in range(3)] == expected[:3]


def test_blank_number_acts_as_typical_value_with_warning(run):
    patients = make_patients(30).assign(smoker=False, age=np.nan)
    with pytest.warns(UserWarning, match="typical value: 30 rows of 'age'"):
        assert set(run.predict(patients).predicted) == {"well"}


def test_some_unknown_categories_give_one_warning_with_counts(run):
    patients = make_patients(30)
    patients.loc[:3, "sex"] = "M"
    patients.loc[4, "age"] = 18_250
    with warnings.catch_warnings(record=True, action="always") as caught:
        run.predict(patients)
    (message,) = (str(warning.message) for warning in caught)
    assert "4 rows of 'sex' ('M')" in message
    assert "1 row of 'age' ('18250')" in message


def test_wholly_unknown_column_is_an_error_unless_allowed(run, logs, tmp_path):
    patients = make_patients(20).assign(sex=["M", "F"] * 10)
    with pytest.raises(UserError, match=r"column 'sex' .* allow_unknown=True"):
        run.predict(patients)
    with pytest.warns(UserWarning, match="19 rows of 'sex'"):
        run.predict(patients[:19])
    with pytest.warns(UserWarning, match="20 rows of 'sex'"):
        expected = run.predict(patients, allow_unknown=True).predicted.tolist()

    (tmp_path / "new").mkdir()
    patients.to_csv(path := tmp_path / "new/rows.csv", index=False)
    assert "--allow-unknown" in run_cli("predict", run.id, path.parent, "--logdir", logs, code=2).stderr
    assert [
        row["predicted"] for row in run_cli_json("predict", run.id, path, "--allow-unknown", "--logdir", logs)
    ] == expected

    command = [sys.executable, run.bundle(tmp_path / "bundle") / "predict.py", path]
    assert "column 'sex'" in subprocess.run(command, capture_output=True, text=True).stderr
    rows = json.loads(subprocess.run([*command, "--allow-unknown"], capture_output=True, check=True).stdout)
    assert [row["predicted"] for row in rows] == expected


def test_result_has_the_index_of_its_input(run):
    patients = make_patients(30)
    shuffled = patients.sample(frac=1, random_state=0)
    shuffled["p"] = run.predict(shuffled).predicted
    assert shuffled.sort_index().p.tolist() == run.predict(patients).predicted.tolist()


def test_ids_keep_their_type_and_value_in_the_output(run, tmp_path):
    patients = make_patients(30)
    run.predict(patients, output=tmp_path / "out.parquet")
    run.predict(patients, output=tmp_path / "out.csv")
    assert pd.read_parquet(tmp_path / "out.parquet").id.equals(patients.id)
    assert pd.read_csv(tmp_path / "out.csv").id.equals(patients.id)
