import json
import re
import subprocess
import sys

import pandas as pd
import pytest
from samples import ROOT, make_customers, run_cli, run_cli_json, write_color_images

import traindeck
from traindeck import UserError

WITHOUT_TRAINDECK = """
import runpy, sys
from importlib import metadata
directory = sys.argv[1]
required, allowed = [line for line in open(f"{directory}/requirements.txt")], set()
while required:  # only what the requirements bring can be imported
    name = __import__("re").split(r"[^\\w.-]", required.pop())[0].lower().replace("_", "-")
    if name not in allowed:
        allowed.add(name)
        try:
            required += [line for line in metadata.requires(name) or () if "extra" not in line]
        except metadata.PackageNotFoundError:
            pass
for top, names in metadata.packages_distributions().items():
    is_allowed = any(name.lower().replace("_", "-") in allowed for name in names)
    if not is_allowed and top not in (*sys.stdlib_module_names, "traindeck"):
        sys.modules[top] = None
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
sys.path.insert(0, directory)
sys.argv[:2] = [f"{directory}/predict.py"]
runpy.run_path(sys.argv[0], run_name="__main__")
assert all(module.__file__.startswith(directory) for key, module in sys.modules.items() if key.startswith("traindeck"))
"""


def assert_bundle_agrees(run, directory, files):
    done = subprocess.run(
        [sys.executable, "-Pc", WITHOUT_TRAINDECK, run.bundle(directory), *files], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    expected_values, actual = json.loads(done.stdout), run.predict(files).to_dict("records")
    assert [(row["input"], row["predicted"]) for row in expected_values] == [
        (row["input"], row["predicted"]) for row in actual
    ]
    assert [row["probabilities"] for row in expected_values] == [
        pytest.approx(row["probabilities"], abs=1e-4) for row in actual
    ]
    return set(re.findall(r"^[\w-]+", (directory / "requirements.txt").read_text(), re.MULTILINE))


@pytest.fixture(scope="module")
def churn(train):
    return train("trees", data=make_customers(200))


@pytest.fixture
def new_customers(tmp_path):
    rows = make_customers(30, seed=1).drop(columns="Churn")
    rows.loc[0, "customerID"] = "=1+1"
    rows.to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "new.csv"


@pytest.mark.slow
def test_trees_bundle_needs_no_tensorflow_and_copies_source(churn, new_customers, tmp_path):
    needed = assert_bundle_agrees(churn, tmp_path / "bundle", [new_customers])
    assert "lightgbm" in needed and not needed & {"tensorflow", "keras", "pillow", "streamlit", "scikit-learn"}
    module_path = "traindeck/modalities/tabular/modality.py"
    assert (tmp_path / "bundle" / module_path).read_bytes() == (ROOT / module_path).read_bytes()
    with pytest.raises(UserError, match="exists already"):
        churn.bundle(tmp_path / "bundle")


@pytest.mark.slow
def test_network_bundle_preprocesses_images_identically(train, tmp_path):
    run = train("softmax", data=write_color_images(tmp_path / "paints", 5), image_size=8, steps=10, learning_rate=0.01)
    needed = assert_bundle_agrees(run, tmp_path / "bundle", [tmp_path / "paints"])
    assert (tmp_path / "bundle/model.keras").exists() and "tensorflow" in needed and "lightgbm" not in needed


def test_run_without_model_cannot_be_bundled(tmp_path):
    with traindeck.start_run(logdir=tmp_path) as run:
        run.log_predictions("test", None, [0, 1], [0.2, 0.9])
    assert "no model" in run_cli("bundle", "latest", "--output", tmp_path / "b", "--logdir", tmp_path, code=2).stderr
    assert not (tmp_path / "b").exists()


def test_output_file_has_id_columns_across_batches(churn, new_customers, tmp_path, monkeypatch, logs):
    expected = churn.predict(new_customers)
    written = run_cli_json("predict", churn.id, new_customers, "--output", tmp_path / "a.csv", "--logdir", logs)
    monkeypatch.setattr("traindeck.inference.input_reader._ROWS_PER_BATCH", 7)
    assert written["rows"] == churn.predict(new_customers, output=tmp_path / "a.parquet") == 30
    for table, first in ((pd.read_csv(tmp_path / "a.csv"), "'=1+1"), (pd.read_parquet(tmp_path / "a.parquet"), "=1+1")):
        assert table.customerID.tolist() == [first, *make_customers(30, seed=1).customerID[1:]]
        assert table.predicted.tolist() == expected.predicted.tolist()
        assert table.probability_left.tolist() == pytest.approx(
            [row["left"] for row in expected.probabilities], abs=1e-6
        )
    with pytest.raises(UserError, match="one of the inputs"):
        churn.predict(new_customers, output=new_customers)


def test_directory_prediction_reports_unreadable_files(topics, tmp_path):
    (tmp_path / "below").mkdir()
    for name, content in {"a.txt": b"moon rocket", "below/b.txt": b"a goal", "c.txt": b"\0\1"}.items():
        (tmp_path / name).write_bytes(content)
    with pytest.warns(UserWarning, match=r"c\.txt cannot be used"):
        assert topics.predict(tmp_path).predicted.tolist() == ["space", "sport"]
