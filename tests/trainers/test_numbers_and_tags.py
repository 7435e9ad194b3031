"""What each learner does for regression and multilabel targets, beyond the contract that all of them share."""

import numpy as np
import pandas as pd
import pytest
import tiny_encoders
from sklearn import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import traindeck
from traindeck import UserError
from traindeck.runs.run_snapshot import RunSnapshot

CUSTOM_MODELS = """
import keras

def linear(shape, count, last=None):
    return keras.Sequential([keras.Input(shape), keras.layers.Dense(16, "relu"), keras.layers.Dense(count, last)])

def sigmoid(shape, count):
    return linear(shape, count, "sigmoid")

def softmax(shape, count):
    return linear(shape, count, "softmax")
"""


def make_rows(row_count, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).uniform(-1, 1, (row_count, 3)), columns=list("abc"))


def make_prices(row_count, seed=0):
    """Return a table whose skewed label depends on `a`, and is five times as noisy where `b` is positive."""
    rows = make_rows(row_count, seed)
    noise = np.random.default_rng(seed + 100).normal(0, np.where(rows.b > 0, 0.15, 0.03))
    return rows.assign(label=100_000 * np.exp(1.5 * rows.a + noise))


def make_tagged_rows(row_count):
    """Return a table with the independent tags `high` and `wide`, and the rare tag `corner`."""
    rows = make_rows(row_count)
    flags = pd.DataFrame({"high": rows.a > 0, "wide": rows.b > -0.3, "corner": rows.c > 0.8}).astype(int)
    return pd.concat([rows, flags], axis=1)


TAG_SETTINGS = {"label_columns": "high,wide,corner"}


def load_test_split(run):
    snapshot = RunSnapshot.read(run.path)
    return snapshot.load_dataset().load_split("test").inputs, snapshot.load_predictions("test")


@pytest.fixture(scope="module")
def price_trees(train):
    return train("auto", data=make_prices(1_200))


@pytest.fixture
def custom_model_file(tmp_path):
    (tmp_path / "mine.py").write_text(CUSTOM_MODELS)
    return tmp_path / "mine.py"


def test_tree_intervals_cover_new_rows_and_widen_with_the_noise(price_trees):
    rows = make_prices(2_000, seed=1)
    predictions = price_trees.predict(rows)
    is_covered = rows.label.between(predictions.lower, predictions.upper)
    relative_widths = (predictions.upper - predictions.lower) / predictions.predicted
    assert 0.87 < is_covered.mean() < 0.94
    assert is_covered[rows.b > 0].mean() > 0.8
    assert relative_widths[rows.b > 0].median() > 2 * relative_widths[rows.b < 0].median()


def test_tree_attributions_are_in_the_unit_of_the_label(price_trees):
    inputs, predictions = load_test_split(price_trees)
    first, second = inputs.array[:, 0].argmin(), inputs.array[:, 0].argmax()
    low, high = (price_trees.explain(int(index)).influence for index in (first, second))
    assert abs(high).argmax() == 0
    assert high.sum() - low.sum() == pytest.approx(
        predictions.predicted[second] - predictions.predicted[first], rel=1e-3
    )


def test_regression_logs_rmse_in_the_unit_of_the_label(price_trees):
    trained, held_out = (EventAccumulator(str(price_trees.path / part)).Reload() for part in ("train", "validation"))
    assert set(held_out.Tags()["scalars"]) == {"loss", "rmse", "mae", "r2"}
    final_rmse = price_trees.metrics["validation"]["rmse"]
    assert held_out.Scalars("rmse")[-1].value == pytest.approx(final_rmse, rel=1e-4)
    assert 0.3 * final_rmse < trained.Scalars("rmse")[-1].value < 1.5 * final_rmse


def test_trees_predict_negative_numbers_with_a_large_offset(train):
    rows = make_rows(200)
    run = train("trees", data=rows.assign(label=-1e9 + rows.a), target_type="regression")
    assert run.metrics["test"]["r2"] > 0.95


def test_small_regression_is_scored_by_cross_validation(train):
    with pytest.warns(UserWarning, match="cross-validation"):
        run = train("trees", data=make_prices(60))
    assert run.metrics["cross_validation"]["r2"] > 0.6


@pytest.mark.parametrize("function_name", [None, "linear"])
def test_saved_keras_model_gives_the_number(train, custom_model_file, function_name):
    import keras

    model_settings = {"model": f"{custom_model_file}:{function_name}", "learning_rate": 0.02} if function_name else {}
    run = train("mlp", data=make_prices(300), steps=200, **model_settings)
    inputs, predictions = load_test_split(run)
    features = RunSnapshot.read(run.path).load_preprocessor().encode(inputs)
    assert metrics.r2_score(predictions.labels, predictions.predicted) > 0.8
    assert np.ravel(keras.saving.load_model(run.path / "model.keras")(features)) == pytest.approx(
        predictions.predicted, rel=1e-3
    )
    assert run.predict(inputs.array)[["predicted", "lower", "upper"]].to_numpy() == pytest.approx(
        predictions.scores, abs=1
    )
    assert abs(run.explain(int(inputs.array[:, 0].argmax())).influence).argmax() == 0


@pytest.mark.parametrize("function_name", [None, "sigmoid"])
def test_saved_keras_model_gives_calibrated_independent_probabilities(train, custom_model_file, function_name):
    import keras

    model_settings = {"model": f"{custom_model_file}:{function_name}", "learning_rate": 0.02} if function_name else {}
    run = train("mlp", data=make_tagged_rows(300), steps=200, calibrate=True, **TAG_SETTINGS, **model_settings)
    inputs, predictions = load_test_split(run)
    features = RunSnapshot.read(run.path).load_preprocessor().encode(inputs)
    assert run.metrics["test"]["micro_f1"] > 0.9
    assert predictions.scores.sum(axis=1).max() > 1.5
    assert np.asarray(keras.saving.load_model(run.path / "model.keras")(features)) == pytest.approx(
        predictions.scores, abs=1e-3
    )


@pytest.mark.parametrize(
    ("function_name", "table", "settings", "message"),
    [
        ("sigmoid", make_prices(120), {}, "no activation"),
        ("softmax", make_tagged_rows(120), TAG_SETTINGS, "cannot end in Softmax"),
    ],
)
def test_custom_model_with_an_unsuitable_activation_is_rejected(
    train, custom_model_file, function_name, table, settings, message
):
    with pytest.raises(UserError, match=message):
        train("auto", data=table, model=f"{custom_model_file}:{function_name}", **settings)


@pytest.mark.parametrize(
    ("recipe", "table", "settings", "message"),
    [
        (
            "softmax",
            make_prices(120),
            {},
            r"cannot predict a number, which needs loss=squared_error\. These do: trees, mlp",
        ),
        ("logistic", make_tagged_rows(120), TAG_SETTINGS, "needs loss=binary_cross_entropy"),
        ("trees", make_prices(120), {"class_weight": "balanced"}, "class_weight does not apply"),
        ("trees", make_prices(120), {"metric": "accuracy"}, "no regression metric 'accuracy'"),
    ],
)
def test_recipe_that_cannot_serve_the_target_says_so(tmp_path, recipe, table, settings, message):
    with pytest.raises(UserError, match=message):
        traindeck.train(recipe, data=table, logdir=tmp_path, **settings)


def test_sweep_uses_the_defaults_of_the_target(logs):
    runs = traindeck.sweep("mlp", data=make_prices(200), grid={"hidden": [16, 32]}, steps=150, logdir=logs)
    assert [traindeck.open_run(path).metrics["validation"]["r2"] > 0.6 for path in runs.path] == [True, True]


def make_scored_texts(row_count):
    """Return texts, and how often each contains `rocket` and `goal`."""
    words = np.random.default_rng(0).choice(["rocket", "goal", "the", "a", "of", "and"], (row_count, 5))
    return [" ".join(row) for row in words], (words == "rocket").sum(axis=1), (words == "goal").sum(axis=1)


def test_tfidf_learns_a_number_and_tags(train):
    texts, rocket_counts, goal_counts = make_scored_texts(300)
    numbers = pd.DataFrame({"text": texts, "label": 50.5 + 10 * rocket_counts - 3 * goal_counts})
    tags = pd.DataFrame({"text": texts, "space": np.sign(rocket_counts), "sport": np.sign(goal_counts)})
    assert train("tfidf", data=numbers, target_type="regression").metrics["test"]["r2"] > 0.6
    assert train("tfidf", data=tags, label_columns="space,sport").metrics["test"]["f1"] > 0.9


@pytest.mark.parametrize(("recipe", "settings"), [("quick", {}), ("accurate", {"filters": "8,16"})])
def test_convolutional_recipe_learns_a_number_and_tags(train, recipe, settings):
    rng = np.random.default_rng(0)
    colors = rng.uniform(0, 200, (300, 3))
    images = (colors[:, None, None] + rng.uniform(0, 50, (300, 8, 8, 3))).astype(np.uint8)
    numbers = train(recipe, data=(images, colors[:, 0]), steps=120, **settings)
    tags = train(recipe, data=(images, colors > 100), target_type="multilabel", steps=120, **settings)
    assert numbers.metrics["test"]["r2"] > 0.8
    assert tags.metrics["test"]["f1"] > 0.85


def test_fine_tuning_learns_a_number(train, tmp_path):
    texts, rocket_counts, goal_counts = make_scored_texts(200)
    table = pd.DataFrame({"text": texts, "label": 50.5 + 10 * rocket_counts - 3 * goal_counts})
    encoder = str(tiny_encoders.write_text_encoder(tmp_path))
    run = train("pretrained", data=table, target_type="regression", encoder=encoder, unfreeze=1, unfreeze_epochs=1)
    assert run.metrics["test"]["r2"] > 0.7
    assert np.diff(run.predict(["goal goal the a of", "rocket rocket the a of"]).predicted).item() > 15


def test_fine_tuning_learns_tags(train, tmp_path):
    texts, rocket_counts, goal_counts = make_scored_texts(200)
    table = pd.DataFrame({"text": texts, "space": np.sign(rocket_counts), "sport": np.sign(goal_counts)})
    encoder = str(tiny_encoders.write_text_encoder(tmp_path))
    run = train("pretrained", data=table, label_columns="space,sport", encoder=encoder, unfreeze=1, unfreeze_epochs=1)
    assert run.predict(["rocket goal the rocket goal", "the a of and the"]).predicted.tolist() == [
        ["space", "sport"],
        [],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("target_type", ["regression", "multilabel"])
def test_callback_records_the_outputs_of_the_model(tmp_path, target_type):
    import keras

    rows = make_rows(60).to_numpy(np.float32)
    labels = {"regression": 500 + 100 * rows[:, 0], "multilabel": (rows > 0).astype(np.float32)}[target_type]
    last_layer = keras.layers.Dense(1) if target_type == "regression" else keras.layers.Dense(3, "sigmoid")
    model = keras.Sequential([keras.Input((3,)), last_layer])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(
        rows,
        labels,
        verbose=0,
        callbacks=[traindeck.KerasCallback((rows, labels), target_type=target_type, logdir=tmp_path)],
    )
    predictions = traindeck.open_run("latest", tmp_path).predict(rows)
    actual = (
        predictions.predicted
        if target_type == "regression"
        else [list(row.values()) for row in predictions.probabilities]
    )
    assert np.ravel(actual) == pytest.approx(np.ravel(model(rows)), rel=1e-4)
