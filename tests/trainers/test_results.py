import json

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from samples import get_public_data, make_measurements, run_cli, run_cli_json, write_color_images, write_table
from sklearn import metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import traindeck
from traindeck import UserError
from traindeck.datasets.loading import load_dataset

pytestmark = pytest.mark.slow


def get_curve(run, tag, split):
    points = run.scalars()
    return points[(points.tag == tag) & (points.run == f"{run.id}/{split}")].set_index("step").value


def test_recipes_reach_documented_accuracy(softmax, mlp, quick):
    assert softmax.evaluate("test")["accuracy"] == pytest.approx(0.92, abs=0.006)
    assert mlp.evaluate("test")["accuracy"] == pytest.approx(0.976, abs=0.004)
    assert quick.evaluate("test")["accuracy"] >= 0.989  # other processors round otherwise
    assert quick.evaluate("test")["calibration_error"] < 0.01
    epochs = get_curve(mlp, "loss", "train").to_numpy().reshape(10, 550).mean(axis=1)
    assert (epochs[0], epochs[-1]) == pytest.approx((0.61, 0.05), rel=0.4)


def test_text_recipes_learn_newsgroups(train):
    news = get_public_data("20news-bydate.tar.gz")
    assert train("tfidf", data=news).evaluate()["accuracy"] >= 0.97
    assert train("text", data=news).evaluate()["accuracy"] >= 0.75


def test_saved_results_match_keras_and_scikit_learn(quick, logs):
    saved, summary = np.load(quick.path / "predictions/test.npz"), run_cli_json("show", quick.id, "--logdir", logs)
    digits = load_dataset("mnist").load_split("test")
    reloaded = keras.saving.load_model(quick.path / "model.keras").predict(
        digits.inputs.array / 255, batch_size=500, verbose=0
    )
    assert np.abs(reloaded - saved["probabilities"]).max() < 1e-4
    assert (saved["label"] == digits.labels).all() and (saved["index"] == np.arange(10_000)).all()
    assert summary["confusion"] == metrics.confusion_matrix(digits.labels, saved["probabilities"].argmax(1)).tolist()
    assert summary["metrics"]["test"]["loss"] == pytest.approx(metrics.log_loss(digits.labels, saved["probabilities"]))
    mistakes = run_cli_json("mistakes", quick.id, "--logdir", logs)
    assert (
        sorted(row["index"] for row in mistakes)
        == np.flatnonzero(saved["probabilities"].argmax(1) != digits.labels).tolist()
    )
    assert [row["confidence"] for row in mistakes] == sorted((row["confidence"] for row in mistakes), reverse=True)


def test_result_is_determined_by_seed(train):
    digits = load_dataset("mnist").load_split("test")
    data = np.array(digits.inputs.array[:400]), digits.labels[:400]
    first, same, other = (
        train("quick", data=data, hardest=0.5, steps=20, seed=seed).probabilities() for seed in (0, 0, 1)
    )
    assert same.equals(first)
    assert not other.equals(first)


def test_event_files_contain_expected_tags(mlp):
    root, trained, held_out = (EventAccumulator(str(mlp.path / part)).Reload() for part in ("", "train", "validation"))
    assert set(trained.Tags()["scalars"]) == {
        "loss",
        "accuracy",
        "learning_rate",
        "examples_per_second",
        "gradient_norm",
    }
    assert {"loss", "accuracy"} <= set(held_out.Tags()["scalars"])
    tags = {
        f"{layer}/{kind}{end}"
        for layer in ("Hidden1", "Output")
        for kind in ("weights", "biases")
        for end in ("", "_gradient")
    }
    assert set(trained.Tags()["histograms"]) == tags
    assert {trained.CompressedHistograms(tag)[0].step for tag in tags} == {0}
    assert {"confusion_matrix/test", "worst_mistakes/test"} <= set(root.Tags()["images"])
    assert "final/test_accuracy" in root.Tags()["scalars"] and root.PluginTagToContent("hparams")


@pytest.mark.parametrize(
    ("run", "layers"), [("mlp", {"Hidden1"}), ("quick", {"Hardest", "Conv1", "Conv2", "Hidden1"}), ("topics", set())]
)
def test_graph_has_expected_top_level_scopes(request, run, layers):
    nodes = EventAccumulator(str(request.getfixturevalue(run).path / "train")).Reload().Graph().node
    names = [node.name for node in nodes]
    assert {name.split("/")[0] for name in names} == {
        "Input",
        "Labels",
        "Output",
        "Loss",
        "Optimizer",
        "Accuracy",
    } | layers
    assert {"Output/weights", "Output/biases"} <= set(names) and len(set(names)) == len(names)
    assert {source.split(":")[0] for node in nodes for source in node.input} <= set(names)


def test_normalization_dropout_and_augmentation_are_scoped(train):
    nodes = (
        EventAccumulator(str(train("accurate", filters=4, steps=1, classes="4,9", image_size=8).path / "train"))
        .Reload()
        .Graph()
        .node
    )
    assert {node.name.split("/")[0] for node in nodes} == {
        "Input",
        "Labels",
        "Conv1",
        "Output",
        "Loss",
        "Optimizer",
        "Accuracy",
    }


def test_graph_recipe_logs_graph_and_values(train, logs):
    run = train("graph")
    nodes = {node.name: list(node.input) for node in EventAccumulator(str(run.path / "train")).Reload().Graph().node}
    assert (nodes["a"], nodes["d"]) == (["d", "e"], ["b", "c"])
    assert get_curve(run, "a", "train").to_dict() == {b: (b + 1) * 3 for b in range(10)}
    assert run_cli_json("show", run.id, "--logdir", logs)["classes"] == []


def test_diverged_run_reports_step_and_keeps_curves(logs, train):
    arguments = "mlp", "--set", "learning_rate=1e20", "--set", "histogram_interval=1", "--logdir", logs
    run = run_cli_json("train", *arguments, code=1)
    losses = get_curve(traindeck.open_run(run["path"]), "loss", "train")
    assert run["status"] == "diverged" and f"step {run['step']}" in run["error"]
    assert list(losses.index) == list(range(1, run["step"] + 1)) and np.isfinite(losses.iloc[0])


def test_early_stopping_saves_results_of_best_step(train, table):
    run = train("mlp", data=table, loss="cross_entropy", learning_rate=0.3, batch_size=8, epochs=500, patience=4)
    losses = get_curve(run, "loss", "validation")
    assert (run.status, run.step, losses.index[-5]) == ("finished", losses.idxmin(), run.step)
    assert run.evaluate("validation")["loss"] == pytest.approx(losses.min(), abs=1e-4)
    assert run.confusion(step=run.step).equals(run.confusion("validation"))
    rows = load_dataset(table).load_split("test").inputs.array
    assert run.predict(rows).confidence.to_numpy() == pytest.approx(run.probabilities().max(axis=1), abs=1e-5)


def test_incompatible_recipe_error_lists_alternatives(train, table, logs):
    before = set(logs.iterdir())
    with pytest.raises(UserError, match=r"needs images\. These do: trees, softmax, mlp"):
        train("quick", data=table)
    assert set(logs.iterdir()) == before


def test_photo_of_digit_is_normalized_like_mnist(quick, logs, tmp_path):
    digits, rng, files = load_dataset("mnist").load_split("test"), np.random.default_rng(0), []
    for index in range(20):
        ink = np.zeros((200, 200))
        ink[20:104, 105:189] = Image.fromarray(digits.inputs.array[index, ..., 0]).resize(
            (84, 84), Image.Resampling.BICUBIC
        )
        paper = 170 + np.linspace(-20, 20, 200) + rng.normal(0, 12, (200, 200)) - ink * 0.5
        Image.fromarray(paper.clip(0, 255).astype(np.uint8)).save(file := tmp_path / f"{index}.jpg")
        files.append(file)
    thin = Image.new("RGBA", (600, 400))
    ImageDraw.Draw(thin).line([(100, 50), (260, 50), (160, 330)], "black", 3)
    thin.save(tmp_path / "seven.png")
    predictions = run_cli_json("predict", quick.id, *files, tmp_path / "seven.png", "--logdir", logs)
    assert (
        sum(row["predicted"] == str(label) for row, label in zip(predictions, digits.labels[:20], strict=False)) >= 19
    )
    assert predictions[-1]["predicted"] == "7" and sum(predictions[-1]["probabilities"].values()) == pytest.approx(1)
    Image.new("L", (50, 50), 200).save(tmp_path / "blank.png")
    with pytest.raises(UserError, match=r"blank\.png.*no digit"):
        quick.predict(tmp_path / "blank.png")


def test_pixel_formats_give_stored_predictions(softmax):
    pixels, expected = (
        load_dataset("mnist").load_split("test").inputs.array[:5],
        softmax.probabilities().max(axis=1)[:5],
    )
    for inputs in (
        pixels,
        pixels[..., 0],
        pixels.reshape(5, -1) / 255,
        [Image.fromarray(image[..., 0]) for image in pixels],
    ):
        assert softmax.predict(inputs).confidence.to_numpy() == pytest.approx(expected, abs=1e-5)


def test_linear_attribution_equals_weights_times_input(softmax):
    kernel = keras.saving.load_model(softmax.path / "model.keras").get_weights()[0]
    dataset, explanation = load_dataset("mnist"), softmax.explain(0)
    expected = dataset.load_split("test").inputs.array[0].ravel() / 255 * (kernel[:, 7] - kernel.mean(axis=1))
    assert explanation.influence == pytest.approx(expected, abs=1e-4)
    assert set(dataset.load_split("train").labels[explanation.similar]) == {7}


def test_text_is_attributed_to_words(topics):
    explanation = topics.explain(0)
    assert explanation.words[explanation.influence.argmax()] in ("orbit", "rocket", "moon", "launch")
    assert topics.predict(["the rocket", "a goal"]).predicted.tolist() == ["space", "sport"]


def test_train_suspects_are_out_of_fold_and_marks_follow_content(train, logs, tmp_path):
    root = write_color_images(tmp_path / "train", 20, noise=10)
    write_color_images(tmp_path / "val", 3, seed=1)
    (root / "red/red3.png").rename(root / "blue/stray.png")
    run = train("softmax", data=tmp_path, test_fraction=0, image_size=4, steps=200, learning_rate=0.05)
    assert "--folds 5" in run_cli("suspects", run.id, "--split", "train", "--logdir", logs, code=2).stderr
    first = run_cli_json("suspects", run.id, "--folds", 3, "--logdir", logs)[0]
    assert (first["name"], first["label"], first["predicted"]) == ("train/blue/stray.png", "blue", "red")
    run_cli("mark", run.id, first["index"], "wrong", "--split", "train", "--logdir", logs)

    (root / "blue/stray.png").rename(root / "blue/a new name.png")
    again = train("softmax", data=tmp_path, test_fraction=0, image_size=6, steps=200, learning_rate=0.05)
    marked = traindeck.suspects(again, folds=2).dropna(subset="mark")
    assert marked[["name", "mark"]].to_numpy().tolist() == [["train/blue/a new name.png", "wrong"]]
    assert ",train/blue/stray.png,blue,red," in run_cli("marks", "--logdir", logs).stdout


def test_rows_are_standardized_on_train_and_missing_values_are_imputed(train, tmp_path):
    rows = [
        (length * 1000, "" if index == 5 else width, label)
        for index, (length, width, label) in enumerate(make_measurements(120))
    ]
    run = train("softmax", data=write_table(tmp_path / "wide.csv", rows))
    trained_on = load_dataset(tmp_path / "wide.csv").load_split("train").inputs.array
    filled = np.where(np.isnan(trained_on), np.nanmedian(trained_on, axis=0), trained_on)
    assert json.loads((run.path / "encoder.json").read_text())["mean"] == pytest.approx(filled.mean(axis=0))
    assert run.evaluate("train")["accuracy"] > 0.85
    assert len(run.predict(tmp_path / "wide.csv")) == 120


def test_table_is_predicted_per_row_for_every_modality(train, topics, softmax, tmp_path):
    texts = write_table(tmp_path / "posts.csv", [["moon rocket"], ["a match"]], "text")
    assert topics.predict(texts).predicted.tolist() == ["space", "sport"]
    assert topics.predict(pd.read_csv(texts)).predicted.tolist() == ["space", "sport"]
    digits = load_dataset("mnist").load_split("test").inputs.array[:3].reshape(3, -1)
    pixels = write_table(tmp_path / "digits.csv", digits, ",".join(f"pixel{index}" for index in range(784)))
    assert softmax.predict(pixels).predicted.tolist() == ["7", "2", "1"]
    sizes = write_table(
        tmp_path / "sizes.csv", [(f'"{index},250"', index > 10) for index in range(1, 21)], "size,label"
    )
    predicted = train("softmax", data=sizes, decimal="comma", steps=50).predict(sizes).predicted.tolist()
    assert predicted[:5] + predicted[-5:] == ["False"] * 5 + ["True"] * 5
