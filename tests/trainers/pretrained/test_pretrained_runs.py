"""Whole runs of `pretrained`, on tiny encoders with random weights."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
import tiny_encoders
from PIL import Image
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import traindeck
from traindeck.core.errors import UserError
from traindeck.evaluation.prediction import predict
from traindeck.evaluation.suspects import evaluate_for_suspects
from traindeck.jobs import control, model_requests
from traindeck.runs.run_snapshot import RunSnapshot

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def train(train):
    """Gives this module's small datasets validation and test splits."""
    return partial(train, **samples.HOLDOUT)


@pytest.fixture(scope="module")
def image_encoder_settings(tmp_path_factory):
    return {"encoder": str(tiny_encoders.write_image_encoder(tmp_path_factory.mktemp("dino"))), "encoder_size": 84}


@pytest.fixture(scope="module")
def text_encoder_settings(tmp_path_factory):
    return {"encoder": str(tiny_encoders.write_text_encoder(tmp_path_factory.mktemp("bert")))}


@pytest.fixture(scope="module")
def color_directory(tmp_path_factory):
    return samples.write_color_images(tmp_path_factory.mktemp("colours"), count_per_class=14)


@pytest.fixture(scope="module")
def posts(tmp_path_factory):
    return samples.write_topic_texts(tmp_path_factory.mktemp("posts"))


@pytest.fixture(scope="module")
def photos(train, color_directory, image_encoder_settings):
    return train("pretrained", data=color_directory, **image_encoder_settings)


@pytest.fixture(scope="module")
def texts(train, posts, text_encoder_settings):
    return train("pretrained", data=posts, **text_encoder_settings)


@pytest.fixture(scope="module")
def tuned(train, posts, text_encoder_settings):
    return train("pretrained", data=posts, unfreeze=2, unfreeze_learning_rate=0.01, **text_encoder_settings)


def read_run(run):
    return RunSnapshot.read(run.path)


def list_split_files(run, split):
    return [
        f"{read_run(run).record.data.source}/{name}"
        for name in samples.get_example_names(read_run(run).load_dataset().load_split(split))
    ]


def predict_probabilities(run, files):
    return np.array(
        [list(row["probabilities"].values()) for row in predict(read_run(run), list(map(Path, files)), print)]
    )


@pytest.mark.parametrize("kind", ["photos", "texts", "tuned"])
def test_predictions_match_stored_and_are_batch_independent(kind, request):
    run = request.getfixturevalue(kind)
    files, expected = list_split_files(run, "test"), read_run(run).load_predictions("test").scores
    assert read_run(run).record.metrics["test"].accuracy == 1
    assert np.log(predict_probabilities(run, files[::-1])[::-1]) == pytest.approx(np.log(expected), abs=2e-3)
    assert np.log(predict_probabilities(run, files[2:3])) == pytest.approx(np.log(expected[2:3]), abs=2e-3)


def test_wrong_label_is_top_suspect_without_extra_training(train, color_directory, image_encoder_settings, tmp_path):
    shutil.copytree(color_directory, tmp_path / "split" / "train")
    samples.write_color_images(tmp_path / "split" / "val", count_per_class=3, seed=1)
    (tmp_path / "split/train/red/red3.png").rename(tmp_path / "split/train/blue/red3.png")
    run = read_run(train("pretrained", data=tmp_path / "split", test_fraction=0, **image_encoder_settings))
    first = evaluate_for_suspects([run], "train").list_suspects(tmp_path, 1)[0]
    assert (first["name"], first["predicted"]) == ("train/blue/red3.png", "red")
    in_sample = run.load_predictions("train")
    assert first["label_probability"] < in_sample.scores[first["index"], in_sample.labels[first["index"]]]


def test_explicit_folds_are_supported(texts):
    predictions = evaluate_for_suspects([read_run(texts)], folds=2).predictions
    assert (predictions.predicted == predictions.labels).mean() > 0.9


def test_run_works_without_original_files(train, image_encoder_settings, tmp_path, monkeypatch):
    data = samples.write_color_images(tmp_path / "colours", seed=2)
    run = train("pretrained", data=data, **image_encoder_settings)
    original = (
        read_run(run)
        .get_input_modality()
        .read_file((data / read_run(run).load_dataset().load_split("test").get_name(0)).read_bytes())
    )
    shutil.rmtree(data)
    close_up = read_run(run).load_model_input("test", 0).array
    assert close_up.shape == (1, 84, 84, 3)
    assert np.abs(close_up.astype(int) - original.array).mean() < 12
    explained, labels = run.explain(0), read_run(run).load_dataset().load_split("train").labels
    assert explained.influence.size == close_up.size
    assert set(labels[explained.similar]) == {read_run(run).load_dataset().load_split("test").labels[0]}
    assert control.wait_for_run(control.resume_run(read_run(run), {"epochs": 2})).status == "finished"
    failed = control.wait_for_run(control.resume_run(read_run(run), {"unfreeze": 1}))
    assert "needs the original of" in failed.record.error


def test_heatmap_highlights_discriminative_region(photos, tmp_path):
    pixels = np.full((84, 84, 3), samples.COLORS["red"], np.uint8)
    pixels[:, 56:] = samples.COLORS["blue"]
    modality = read_run(photos).get_input_modality()
    heat = modality.build_heatmap(
        model_requests.explain_example(read_run(photos), modality.read_values(Image.fromarray(pixels))).influence
    )
    assert heat[:, :49].mean() > 0 > heat[:, 63:].mean()


def test_topic_words_have_largest_attribution(texts):
    example = read_run(texts).get_input_modality().read_values("the Rocket and the moon of a goal")
    explained = model_requests.explain_example(read_run(texts), example)
    by_word = dict(zip(explained.words, explained.influence, strict=True))
    assert max(by_word, key=by_word.get) in ("rocket", "moon")
    assert min(by_word, key=by_word.get) == "goal"


def test_redundant_words_share_the_credit(texts):
    modality = read_run(texts).get_input_modality()
    explained = model_requests.explain_example(read_run(texts), modality.read_values("rocket, moon, orbit, launch"))
    rows = texts.predict(["rocket, moon, orbit, launch", ", , , "]).probabilities
    margins = [np.log(row["space"] / row["sport"]) / 2 for row in rows]
    assert (explained.influence > 0).all()
    assert explained.influence.sum() == pytest.approx(margins[0] - margins[1], abs=1e-3)


def make_topic_table(row_count, is_flipped):
    """Return texts with two topic words and four rare words, by which a head can memorise a wrong label."""
    rng, topics = np.random.default_rng(0), np.arange(row_count) % 2
    topic_words = np.array([["orbit", "rocket", "moon"], ["goal", "match", "pitch"]])
    rare_words = ["".join(rng.choice(list("bcdfghklmnprst"), 5)) for _ in range(row_count)]
    texts = [" ".join([*rng.choice(topic_words[topic], 2), *rng.choice(rare_words, 4)]) for topic in topics]
    return pd.DataFrame({"text": texts, "label": topics ^ is_flipped})


def get_peak_learning_rate(run):
    return run.scalars().query("tag == 'learning_rate'").value.max()


@pytest.mark.parametrize(("flipped_fraction", "is_regularized"), [(0, False), (0.25, True)])
def test_head_is_regularized_only_for_noisy_labels(train, text_encoder_settings, flipped_fraction, is_regularized):
    table = make_topic_table(300, np.random.default_rng(1).random(300) < flipped_fraction)
    run = train("pretrained", data=table, steps=6, learning_rate=4, **text_encoder_settings)
    assert (get_peak_learning_rate(run) < 0.3) == is_regularized


def test_suspects_are_the_flipped_labels_among_noisy_messages(train):
    lines = samples.get_public_data("texts/sms.tsv").read_text(encoding="utf-8").splitlines()
    table = pd.DataFrame([line.split("\t", 1) for line in lines], columns=["label", "text"]).drop_duplicates("text")[
        :620
    ]
    is_flipped = np.arange(620) % 5 == 0
    table = table.assign(label=(table.label == "spam") ^ is_flipped, split=["train"] * 600 + ["validation"] * 20)
    run = train("pretrained", data=table, encoder="all-MiniLM-L6-v2", test_fraction=0)
    row_indices = [int(name.split()[1]) - 1 for name in traindeck.suspects(run, split="train", top=100).name]
    assert is_flipped[row_indices].sum() >= 90


def test_time_split_chooses_the_regularization_on_validation(train, text_encoder_settings):
    """The train labels are clean, so its folds would choose no regularisation. The later labels are reversed."""
    table = make_topic_table(400, np.arange(400) >= 280).assign(day=np.arange(400))
    run = train("pretrained", data=table, time_column="day", input_columns="text", steps=4, **text_encoder_settings)
    assert get_peak_learning_rate(run) < 0.1


def test_fine_tuning_updates_only_last_blocks_and_is_logged(tuned, text_encoder_settings):
    trained, before = (
        load_file(tuned.path / "model.safetensors"),
        load_file(f"{text_encoder_settings['encoder']}/model.safetensors"),
    )
    assert {name.split("/")[1] for name in trained if name.startswith("tuned/")} == {
        "Block_2",
        "Block_3",
        "Tuned_output",
    }
    weight_change = trained["tuned/Block_2/expand/weights"] - before["encoder.layer.1.intermediate.dense.weight"].T
    assert 0.005 < np.abs(weight_change).max() < 0.1
    events = EventAccumulator(str(tuned.path / "train")).Reload()
    assert {"loss", "Output/weights", "Ngrams/weights", "Block_3/query/weights"} <= set(events.Tags()["tensors"])
    scopes = {node.name.partition("/")[0] for node in events.Graph().node}
    assert {"Encoder", "Hidden", "Output", "Loss", "Optimizer", "Block_2", "Block_3"} <= scopes
    assert len(scopes) < 20


def test_killed_run_resumes_to_the_uninterrupted_result(posts, text_encoder_settings, train):
    settings = {
        "unfreeze": 1,
        "unfreeze_epochs": 30,
        "histogram_interval": 0,
        "dropout": 0.1,
        "checkpoint_seconds": 0.01,
        **text_encoder_settings,
    }
    uninterrupted = train("pretrained", data=posts, **settings)
    run = train("pretrained", data=posts, detach=True, **settings)
    samples.wait_until(lambda: read_run(run).directory.checkpoint_file.exists() and read_run(run).step > 20)
    samples.kill_trainer(run)
    assert control.wait_for_run(read_run(run)).status == "interrupted"
    resumed = control.wait_for_run(control.resume_run(read_run(run)))
    assert resumed.status == "finished"
    assert (resumed.path / "model.safetensors").read_bytes() == (uninterrupted.path / "model.safetensors").read_bytes()


def test_changed_encoder_weights_are_rejected(train, posts, tmp_path):
    directory = tiny_encoders.write_text_encoder(tmp_path / "bert", seed=1)
    run = train("pretrained", data=posts, encoder=str(directory))
    tiny_encoders.write_text_encoder(directory, seed=2)
    with pytest.raises(UserError, match="does not hold the weights that this run used"):
        run.predict("moon")


def test_tiny_classes_are_learned(train, image_encoder_settings, tmp_path):
    data = samples.write_color_images(tmp_path, count_per_class=5, seed=3)
    (data / "grey").mkdir()
    Image.new("RGB", (90, 70), "grey").save(data / "grey" / "only.png")
    run = train("pretrained", data=data, **image_encoder_settings)
    assert read_run(run).record.metrics["test"].accuracy == 1
    assert predict_probabilities(run, [data / "grey" / "only.png"]).argmax() == 2


def test_thousand_classes_and_very_long_text_are_supported(train, text_encoder_settings, tmp_path):
    names = ["".join(np.random.default_rng(index).choice(list("abcdefghijklmnop"), 8)) for index in range(1000)]
    rows = [(f"{filler} {name}", name) for name in names for filler in ("the", "of a", "a")]
    rows[0] = (f"{names[0]} moon " * 100_000, names[0])
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / "many.csv", index=False)
    run = train(
        "pretrained",
        data=tmp_path / "many.csv",
        epochs=1,
        hidden=64,
        batch_size=500,
        histogram_interval=0,
        validation_interval=100,
        test_fraction=0,
        **text_encoder_settings,
    )
    assert read_run(run).record.metrics["validation"].accuracy > 0.9


@pytest.mark.parametrize("class_weight", ["none", "balanced"])
def test_one_percent_class_is_detected(class_weight, train, text_encoder_settings, tmp_path):
    rng, words = np.random.default_rng(0), ["the", "a", "of", "and", "goal", "match", "pitch"]
    rows = [
        (" ".join(rng.choice(words, 6)) + " rocket" * (index % 100 == 0), index % 100 == 0) for index in range(1500)
    ]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / "rare.csv", index=False)
    run = train(
        "pretrained",
        data=tmp_path / "rare.csv",
        class_weight=class_weight,
        hidden=256,
        epochs=2,
        **text_encoder_settings,
    )
    assert read_run(run).record.metrics["test"].balanced_accuracy > 0.99


def test_sweep_trials_share_encoder_vectors(color_directory, image_encoder_settings, photos, logs):
    grid = {"learning_rate": [1e-4, 1e6]}
    traindeck.sweep(
        "pretrained", data=color_directory, grid=grid, logdir=logs, **image_encoder_settings, **samples.HOLDOUT
    )
    trials = list(map(RunSnapshot.read, logs.glob("pretrained-learning-rate*")))
    assert [run.status for run in trials] == ["finished"] * 2
    split = read_run(photos).load_dataset().load_split("train")
    assert all(
        np.array_equal(run.load_encoder_vectors(split), read_run(photos).load_encoder_vectors(split)) for run in trials
    )


def test_bundle_includes_encoder_and_matches_predictions(photos, tmp_path):
    photos.bundle(tmp_path / "bundle")
    files = list_split_files(photos, "test")
    assert len(list(tmp_path.glob("bundle/encoders/*/model.safetensors"))) == 1
    assert "huggingface" not in (tmp_path / "bundle" / "requirements.txt").read_text()
    process = subprocess.run(
        [sys.executable, tmp_path / "bundle" / "predict.py", *files], capture_output=True, check=True
    )
    actual = np.array([list(row["probabilities"].values()) for row in json.loads(process.stdout)])
    assert np.log(actual) == pytest.approx(np.log(read_run(photos).load_predictions("test").scores), abs=2e-3)
