import keras
import numpy as np
import pytest
import tensorflow as tf

import traindeck

pytestmark = pytest.mark.slow

X, Y = np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32), np.arange(8) % 2


def build_compiled_model():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, activation="softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    return model


def fit_model(model, callback, **options):
    model.fit(X, Y, batch_size=4, callbacks=[callback], verbose=0, **options)


def get_epoch_end_steps(run):
    return run.scalars().query("tag == 'learning_rate'").step.tolist()


def test_fit_with_initial_epoch_continues_same_run(tmp_path):
    model, callback = build_compiled_model(), traindeck.KerasCallback(validation=(X, Y), logdir=tmp_path)
    fit_model(model, callback, epochs=3)
    fit_model(model, callback, initial_epoch=3, epochs=5)
    (row,) = traindeck.list_runs(tmp_path).itertuples()
    assert (row.status, row.step, row.total_steps, row.epochs) == ("finished", 10, 10, 5)
    assert get_epoch_end_steps(traindeck.open_run(row.path)) == [2, 4, 6, 8, 10]

    fit_model(build_compiled_model(), callback, initial_epoch=3, epochs=4)
    assert len(traindeck.list_runs(tmp_path)) == 2
    assert get_epoch_end_steps(traindeck.open_run("latest", tmp_path)) == [8]


def test_infinite_dataset_warns(tmp_path):
    endless = tf.data.Dataset.from_tensors((X, Y)).repeat().filter(lambda x, y: True)
    with pytest.warns(UserWarning, match="did not end"):
        fit_model(build_compiled_model(), traindeck.KerasCallback(validation=endless, logdir=tmp_path))
