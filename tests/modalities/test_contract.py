"""The contract of every modality, checked with a real run of each."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import (
    HOLDOUT,
    get_example_names,
    make_customers,
    run_cli_json,
    write_color_images,
    write_topic_texts,
)

from traindeck import UserError
from traindeck.modalities.registry import MODALITY_NAMES
from traindeck.runs.run_snapshot import RunSnapshot


@pytest.fixture(scope="module", params=MODALITY_NAMES)
def case(request, train, tmp_path_factory):
    """A run, and a function that returns some of its test examples as files or rows."""
    directory = tmp_path_factory.mktemp(request.param)
    if request.param == "rows":
        make_customers().to_csv(directory / "all.csv", index=False)
        run = train("mlp", data=directory / "all.csv", hidden=8, steps=150)
    else:
        {"pictures": write_color_images, "texts": write_topic_texts}[request.param](directory)
        run = train("softmax", data=directory, image_size=6, steps=20, learning_rate=0.02, **HOLDOUT)
    saved = RunSnapshot.read(run.path)
    assert saved.record.data.modality == request.param
    files = get_example_names(saved.load_dataset().load_split("test"))

    def get_raw_inputs(indices, as_file=False):
        if request.param != "rows":
            return [directory / files[index] for index in indices]
        rows = pd.read_csv(directory / "all.csv").iloc[[int(files[index].split()[1]) - 2 for index in indices]]
        rows.drop(columns="Churn").to_csv(directory / "some.csv", index=False)
        return [directory / "some.csv"] if as_file else rows

    return run, saved, get_raw_inputs


def to_matrix(predictions):
    return np.array([list(row.values()) for row in predictions])


@pytest.mark.slow
@settings(max_examples=15)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=8), st.booleans())
def test_prediction_equals_stored_one_alone_and_in_any_batch(case, indices, as_file):
    run, _, get_raw_inputs = case
    expected = run.probabilities("test").to_numpy()[indices]
    assert to_matrix(run.predict(get_raw_inputs(indices, as_file)).probabilities) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_predict_command_equals_stored_predictions(case, logs):
    run, _, get_raw_inputs = case
    predictions = run_cli_json("predict", run.id, *get_raw_inputs([4, 0, 2], as_file=True), "--logdir", logs)
    expected = run.probabilities("test").to_numpy()[[4, 0, 2]]
    assert to_matrix(row["probabilities"] for row in predictions) == pytest.approx(expected, abs=1e-5)


def test_preview_explanation_and_form_are_consistent(case):
    run, saved, get_raw_inputs = case
    modality, example, explanation = (
        saved.get_modality(),
        saved.load_dataset().load_split("test").inputs[:1],
        run.explain(0),
    )
    assert (
        len(modality.list_input_names(explanation.words)) == len(explanation.influence) and explanation.influence.any()
    )
    preview = modality.build_preview(example, 0, 2000, explanation.influence)
    assert preview.text or preview.image.shape[:2] == modality.build_heatmap(explanation.influence).shape
    by_kind = {"picture": lambda: get_raw_inputs([0])[0].read_bytes(), "passage": lambda: preview.text}
    filled = {
        field.name: by_kind[field.kind]() if field.kind in by_kind else field.initial_value
        for field in modality.build_form_fields(saved.load_preprocessor(), example)
    }
    parsed = modality.read_form(filled)
    np.testing.assert_array_equal(parsed.array, example.array)
    assert parsed.strings == example.strings


def test_empty_inputs_are_refused(case):
    with pytest.raises(UserError, match="no inputs"):
        case[0].predict([])
