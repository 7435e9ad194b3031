"""The predictions and the model that `KerasCallback` logs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from samples import COLORS

import traindeck
from traindeck import UserError
from traindeck.evaluation.split_evaluation import evaluate_split
from traindeck.runs.run_snapshot import RunSnapshot

pytestmark = pytest.mark.slow


def test_callback_keeps_shuffled_batches_paired(tmp_path):
    labels = np.arange(30) % 3
    images = np.array(list(COLORS.values()), np.float32)[labels][:, None, None, :] * np.ones((1, 4, 4, 1), np.float32)
    batches = tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(30).batch(7)
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((4, 4, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(3)]
    )
    model.compile(keras.optimizers.SGD(0.001), keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    callback = traindeck.KerasCallback(validation=batches, classes=list(COLORS), logdir=tmp_path)
    history = model.fit(batches, validation_data=batches, epochs=2, callbacks=[callback], verbose=0).history

    run = traindeck.open_run("latest", tmp_path)
    matrix = run.confusion().to_numpy()
    assert (run.status, run.step, matrix.sum()) == ("finished", 10, 30)
    assert matrix.trace() / 30 == pytest.approx(history["val_accuracy"][-1]) == run.evaluate()["accuracy"]
    mistakes = evaluate_split(RunSnapshot.read(run.path))
    for row in mistakes.describe_examples(np.arange(30)):
        assert tuple(mistakes.examples.inputs.array[row["index"], 0, 0]) == COLORS[row["label"]]
    expected = keras.ops.softmax(model(images[:1])).numpy().max()
    assert run.predict(Image.new("RGB", (9, 9), COLORS["blue"])).confidence[0] == pytest.approx(expected, abs=1e-5)
    assert len(run.explain(0).influence) == 48


def fit_with_callback(layers, x, y, logdir, *after, rate=0.03, model=None):
    keras.utils.set_random_seed(0)
    model = model or keras.Sequential([*layers, keras.layers.Dense(3)])
    model.compile(keras.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(True))
    callbacks = [traindeck.KerasCallback(validation=(x, y), logdir=logdir), *after]
    model.fit(tf.constant(x) if isinstance(x, np.ndarray) else x, y, epochs=5, callbacks=callbacks, verbose=0)
    return model, traindeck.open_run("latest", logdir)


@pytest.mark.parametrize("shape", [(3, 8, 8), (20, 3)])
def test_callback_model_predicts_arrays_in_its_input_shape(tmp_path, shape):
    x, y = np.random.default_rng(0).integers(0, 256, (30, *shape)).astype(np.float32), np.arange(30) % 3
    model, run = fit_with_callback(
        [keras.Input(shape), keras.layers.Rescaling(1 / 255), keras.layers.Flatten()], x, y, tmp_path
    )
    assert run.predict(x).confidence.tolist() == pytest.approx(keras.ops.softmax(model(x)).numpy().max(1), abs=1e-4)


def test_images_are_rejected_after_per_channel_normalization(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (30, 4, 4, 3)) - np.array([104, 117, 124], np.float32)
    run = fit_with_callback([keras.Input((4, 4, 3)), keras.layers.Flatten()], x, np.arange(30) % 3, tmp_path)[1]
    with pytest.raises(UserError, match="cannot tell how"):
        run.predict(Image.new("RGB", (4, 4)))
    x = (x + np.array([104, 117, 124]) - 90) / 60
    run = fit_with_callback([keras.Input((4, 4, 3)), keras.layers.Flatten()], x, np.arange(30) % 3, tmp_path)[1]
    assert len(run.predict(Image.new("RGB", (4, 4)))) == 1


def test_callback_saves_weights_restored_by_early_stopping(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32), np.arange(30) % 3
    stopping = keras.callbacks.EarlyStopping("loss", mode="max", patience=2, restore_best_weights=True)
    model, run = fit_with_callback([keras.Input((4,))], x, y, tmp_path, stopping)
    assert stopping.stopped_epoch == 2
    assert run.probabilities().to_numpy() == pytest.approx(keras.ops.softmax(model(x)).numpy(), abs=1e-5)


def test_each_callback_saves_model_restored_after_divergence(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32), (np.arange(30) % 3).tolist()
    other_callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 if epoch < 2 else np.inf),
        keras.callbacks.EarlyStopping("loss", mode="max", patience=4, restore_best_weights=True),
        traindeck.KerasCallback(validation=(x, tuple(y)), logdir=tmp_path),
        traindeck.KerasCallback(validation=[(x[:20], y[:20]), (x[20:], y[20:])], logdir=tmp_path),
    ]
    run = fit_with_callback([keras.Input((4,))], x, np.array(y), tmp_path, *other_callbacks)[1]
    runs = traindeck.list_runs(tmp_path)
    assert np.isnan(run.scalars().query("tag == 'loss'").value.iloc[-1])
    assert runs.status.tolist() == ["finished"] * 3 and runs.validation_loss.nunique(dropna=False) == 1


def test_callback_accepts_texts_and_multiple_inputs_and_detects_divergence(tmp_path):
    texts, x, y = np.array(["a b", "c", "d a"] * 10), np.ones((30, 2), np.float32), np.arange(30) % 3
    words = keras.layers.TextVectorization(output_mode="count", vocabulary=list("abcd"))
    pair = [keras.Input((2,)), keras.Input((2,))]
    joined = keras.Model(pair, keras.layers.Dense(3)(keras.layers.Concatenate()(pair)))
    for _, run in (
        fit_with_callback([words], texts, y, tmp_path),
        fit_with_callback([], [x, x], y, tmp_path, model=joined),
    ):
        assert run.status == "finished" and run.confusion().to_numpy().sum() == 30
    assert fit_with_callback([], x * np.nan, y, tmp_path)[1].status == "diverged"
