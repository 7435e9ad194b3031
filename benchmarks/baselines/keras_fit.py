"""Trains a classic recipe with Keras's fit and the TensorBoard callback, with histograms and validation each epoch.

python keras_fit.py mlp|cnn|grid plain|tuned LOGDIR [STEPS]
"""

import itertools
import sys
import time

import keras
from inputs import load_mnist, print_training_result
from keras import layers

recipe, tuning, logdir, *extra_arguments = sys.argv[1:]
(x_train, y_train), validation, test = load_mnist()


def make_initializers(standard_deviation):
    normal = keras.initializers.RandomNormal
    return {"kernel_initializer": normal(stddev=standard_deviation), "bias_initializer": normal(stddev=1.0)}


def compute_summed_binary_cross_entropy(labels, probabilities):
    targets = keras.ops.one_hot(keras.ops.cast(keras.ops.reshape(labels, [-1]), "int32"), 10)
    clipped = keras.ops.clip(probabilities, 1e-10, 0.9999999)
    return -keras.ops.sum(targets * keras.ops.log(clipped) + (1 - targets) * keras.ops.log(1 - clipped), axis=1)


def fit_model(model_layers, optimizer, loss, steps, name):
    model, steps_per_epoch = keras.Sequential([keras.Input((784,)), *model_layers]), min(steps, 550)
    steps_per_execution = steps_per_epoch if tuning == "tuned" else 1
    model.compile(optimizer, loss, metrics=["sparse_categorical_accuracy"], steps_per_execution=steps_per_execution)
    tensorboard_callback = keras.callbacks.TensorBoard(f"{logdir}/{name}", histogram_freq=1)
    options = {
        "validation_data": validation,
        "validation_batch_size": 500,
        "callbacks": [tensorboard_callback],
        "verbose": 0,
    }
    model.fit(
        x_train[: steps_per_epoch * 100],
        y_train[: steps_per_epoch * 100],
        100,
        epochs=steps // steps_per_epoch,
        **options,
    )
    return model


def train_mlp(rate=0.5, hidden=300, steps=5500):
    model_layers = [
        layers.Dense(hidden, "relu", **make_initializers(0.03)),
        layers.Dense(10, "softmax", **make_initializers(0.03)),
    ]
    return fit_model(
        model_layers, keras.optimizers.SGD(rate), compute_summed_binary_cross_entropy, steps, f"{rate}-{hidden}"
    )


def train_cnn(steps):
    model_layers = [layers.Reshape((28, 28, 1))]
    for filters in (32, 64):
        model_layers += [
            layers.Conv2D(filters, 5, padding="same", activation="relu", **make_initializers(1.0)),
            layers.MaxPool2D(),
        ]
    model_layers += [layers.Flatten(), layers.Dense(1024, "relu", **make_initializers(1.0)), layers.Dropout(0.25)]
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return fit_model(
        [*model_layers, layers.Dense(10, **make_initializers(1.0))], keras.optimizers.Adam(0.01), loss, steps, "cnn"
    )


started = time.perf_counter()
if recipe == "grid":
    for rate, hidden in itertools.product((0.02, 0.05, 0.1, 0.2, 0.3, 0.5), (50, 100, 200, 300)):
        model = train_mlp(rate, hidden, steps=550)
else:
    model = train_mlp() if recipe == "mlp" else train_cnn(int(extra_arguments[0]))
seconds = time.perf_counter() - started
print_training_result(seconds, model.evaluate(*test, batch_size=500, verbose=0)[1])
