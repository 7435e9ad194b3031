"""A few steps of each classic, against a plain computation from the same weights and batches."""

import runpy

import keras
import numpy as np
import pytest
import tensorflow as tf
from samples import get_cells, write_topic_texts
from scipy import ndimage
from traindeck.trainers.learner import TrainingContext
from traindeck.trainers.neural import fourier
from traindeck.trainers.neural.augmentation import augment_images
from traindeck.trainers.neural.batches import get_batch_indices
from traindeck.trainers.neural.learner import NeuralLearner
from traindeck.trainers.neural.losses import TENSOR_OBJECTIVES

from traindeck.datasets.loading import load_dataset
from traindeck.datasets.split import Split
from traindeck.io.inputs import Inputs
from traindeck.modalities.schema import Schema
from traindeck.recipes.plan import TrainingPlan
from traindeck.recipes.recipe import load_recipe
from traindeck.runs.record import Runtime

pytestmark = pytest.mark.slow

STEPS = 4


def make_learner(recipe, inputs, labels, class_count=10, xla=False, source=None, **changes):
    runtime = Runtime(device="", threads=1, precision="float32", xla=xla)
    inputs = inputs if isinstance(inputs, Inputs) else Inputs(inputs)
    modality, ids = "texts" if inputs.strings else "pictures", np.arange(len(labels), dtype=np.uint64)
    schema = Schema(modality=modality, classes=tuple(map(str, range(class_count))), shape=inputs.array.shape[1:])
    settings = load_recipe(recipe).with_changes(changes).settings
    return NeuralLearner(TrainingContext(settings, schema, Split(inputs, labels, ids, ids * 0, ids), runtime, source))


def get_weights(learner):
    return [weight.numpy().astype(np.float64) for weight in learner.network.model.trainable_weights]


def load_digits(count=250):
    split = load_dataset("mnist").load_split("train")
    return np.array(split.inputs.array[:count]), split.labels[:count]


def apply_dense_model(x, weights):
    x = tf.reshape(x, [len(x), -1])
    for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = tf.nn.relu(x @ kernel + bias)
    return x @ weights[-2] + weights[-1]


def apply_conv_model(x, weights):
    for kernel, bias in (weights[0:2], weights[2:4]):
        x = tf.nn.max_pool2d(
            tf.nn.relu(
                tf.nn.conv2d(tf.cast(x, tf.float32), tf.cast(kernel, tf.float32), 1, "SAME") + tf.cast(bias, tf.float32)
            ),
            2,
            2,
            "SAME",
        )
    return apply_dense_model(tf.cast(x, tf.float64), weights[4:])


def compute_cross_entropy(logits, labels):
    return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)


def compute_summed_binary_cross_entropy(logits, labels):
    p, y = tf.clip_by_value(tf.nn.softmax(logits), 1e-10, 0.9999999), np.eye(10)[labels]
    return -tf.reduce_sum(y * tf.math.log(p) + (1 - y) * tf.math.log(1 - p), axis=1)


def train_reference(learner, x, labels, forward, loss, rate, adam):
    """One step at a time, in float64, on just the real examples of each batch."""
    weights, losses = get_weights(learner), []
    means, squares = [0] * len(weights), [0] * len(weights)
    for count, rows in enumerate(get_batch_indices(learner.plan, np.arange(STEPS)), 1):
        tensors, rows = list(map(tf.constant, weights)), rows[rows >= 0]
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            losses.append(tf.reduce_mean(loss(forward(tf.constant(x[rows]), tensors), labels[rows])))
        for index, gradient in enumerate(map(np.asarray, tape.gradient(losses[-1], tensors))):
            means[index], squares[index] = (
                0.9 * means[index] + 0.1 * gradient,
                0.999 * squares[index] + 0.001 * gradient**2,
            )
            moved = np.sqrt(1 - 0.999**count) / (1 - 0.9**count) * means[index] / (np.sqrt(squares[index]) + 1e-8)
            weights[index] = weights[index] - rate * (moved if adam else gradient)
    return np.array(losses), weights


def assert_matches(learner, expected):
    (losses, weights), before = expected, get_weights(learner)
    assert learner.advance(0, STEPS)["loss"] == pytest.approx(losses, rel=2e-3)
    for actual, reference_values, start in zip(get_weights(learner), weights, before, strict=True):
        # Adam turns a gradient that is only rounding error into a full step, so a few weights may differ.
        assert (
            np.isclose(
                actual, reference_values, rtol=0, atol=0.02 * np.abs(reference_values - start).max() + 1e-7
            ).mean()
            > 0.98
        )


@pytest.mark.parametrize(
    ("recipe", "changes", "forward", "loss", "rate"),
    [
        ("logistic", {}, apply_dense_model, compute_cross_entropy, 0.5),
        ("softmax", {}, apply_dense_model, compute_cross_entropy, 0.5),
        ("mlp", {}, apply_dense_model, compute_summed_binary_cross_entropy, 0.5),
        ("mlp", {"xla": True}, apply_dense_model, compute_summed_binary_cross_entropy, 0.5),
        ("cnn", {"dropout": 0}, apply_conv_model, compute_cross_entropy, 0.01),
    ],
)
def test_classic_recipe_matches_reference(recipe, changes, forward, loss, rate):
    pixels, labels = load_digits()
    learner = make_learner(recipe, pixels, labels, **changes)
    assert_matches(learner, train_reference(learner, pixels / 255, labels, forward, loss, rate, adam=recipe == "cnn"))


@pytest.mark.parametrize(("height", "width", "size"), [(14, 14, 5), (9, 32, 5), (8, 11, 7)])
def test_fourier_convolution_matches_direct(height, width, size):
    x, kernel = (tf.random.stateless_normal(shape, [0, 0]) for shape in ([3, height, width, 4], [size, size, 4, 6]))
    assert fourier.convolve(x, kernel).numpy() == pytest.approx(tf.nn.conv2d(x, kernel, 1, "SAME").numpy(), abs=1e-4)


def test_hardest_selects_highest_losses_once_errors_are_few():
    pixels, labels = load_digits(250)
    learner = make_learner("softmax", pixels, labels, init="glorot", hardest=0.7)
    weights, losses, used_highest = get_weights(learner), [], []
    for rows in get_batch_indices(learner.plan, np.arange(STEPS)):
        tensors, rows = list(map(tf.constant, weights)), rows[rows >= 0]
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            logits = apply_dense_model(tf.constant(pixels[rows] / 255), tensors)
            example_losses, count = compute_cross_entropy(logits, labels[rows]), min(70, len(rows))
            used_highest.append((np.argmax(logits, axis=1) != labels[rows]).sum() < 70)
            selected_loss = tf.reduce_mean(
                tf.math.top_k(example_losses, count).values if used_highest[-1] else example_losses[:count]
            )
        weights = [
            weight - 0.5 * gradient.numpy()
            for weight, gradient in zip(weights, tape.gradient(selected_loss, tensors), strict=True)
        ]
        losses.append(np.mean(example_losses))
    assert_matches(learner, (losses, weights))
    assert (used_highest[0], used_highest[-1]) == (False, True)


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [("quick", {"seed": 1}), ("quick", {"seed": 2}), ("mlp", {"seed": 1, "classes": "4,9", "steps": 200})],
)
def test_recipe_does_not_collapse_on_two_digits(recipe, changes):
    """Without `classes`, quick keeps its settings for all of MNIST, as it does in a fold."""
    pixels, labels = load_digits(None)
    pixels, labels = pixels[np.isin(labels, [4, 9])], (labels[np.isin(labels, [4, 9])] == 9).astype(np.int64)
    learner = make_learner(recipe, pixels, labels, 2, **changes)
    assert learner.advance(0, learner.plan.total_steps)["accuracy"][-10:].mean() > 0.85


def test_text_recipe_matches_dense_reference(tmp_path):
    split = load_dataset(write_topic_texts(tmp_path)).load_split("train")
    learner = make_learner("text", split.inputs, split.labels, 2, batch_size=10, learning_rate=0.01)
    counts = np.array(
        [
            [text.lower().split(" ").count(word) for word in learner.preprocessor.vocabulary]
            for text in get_cells(split)
        ],
        float,
    )
    assert counts.sum() == 13 * len(counts)
    assert_matches(
        learner,
        train_reference(learner, counts, split.labels, apply_dense_model, compute_cross_entropy, 0.01, adam=True),
    )


def test_classic_initializations_match_tutorials():
    logistic, softmax, mlp, cnn = (
        get_weights(make_learner(name, *load_digits())) for name in ("logistic", "softmax", "mlp", "cnn")
    )
    assert (
        np.abs(logistic[0]).max() <= 2 and logistic[0].std() == pytest.approx(0.88, abs=0.03) and not logistic[1].any()
    )
    assert not any(weights.any() for weights in softmax)
    assert (mlp[0].std(), mlp[1].std()) == pytest.approx((0.03, 1), rel=0.15)
    assert [weights.shape for weights in cnn[::2]] == [(5, 5, 1, 32), (5, 5, 32, 64), (3136, 1024), (1024, 10)]
    assert [weights.std() for weights in cnn[:7]] == pytest.approx([1] * 7, rel=0.35)


@pytest.mark.parametrize(
    ("name", "reference_values"),
    [
        ("momentum", lambda: keras.optimizers.SGD(0.01, momentum=0.9)),
        ("adamw", lambda: keras.optimizers.AdamW(0.01, weight_decay=0.5, epsilon=1e-8)),
        ("rmsprop", lambda: keras.optimizers.RMSprop(0.01, rho=0.999, epsilon=1e-8)),
        ("adagrad", lambda: keras.optimizers.Adagrad(0.01, initial_accumulator_value=0, epsilon=1e-16)),
    ],
)
def test_optimizers_match_keras(name, reference_values):
    learner = make_learner(
        "softmax",
        *load_digits(),
        optimizer=name,
        learning_rate=0.01,
        init="glorot",
        weight_decay=0.5 if name == "adamw" else 0,
    )
    copies, optimizer = (
        [keras.Variable(weights, dtype="float32") for weights in get_weights(learner)],
        reference_values(),
    )
    optimizer.exclude_from_weight_decay(copies[1:])
    for step in range(STEPS):
        learner.advance(step, 1)
        optimizer.apply(learner.gradients, copies)
    for actual, copy in zip(get_weights(learner), copies, strict=True):
        assert actual == pytest.approx(copy.numpy(), abs=1e-4)  # each adds its epsilon in another place


@pytest.mark.parametrize(
    ("recipe", "changes"), [("mlp", {"xla": True}), ("accurate", {"filters": "8,8", "mirror": True})]
)
def test_step_grouping_does_not_change_weights(recipe, changes):
    together, apart = (make_learner(recipe, *load_digits(), dropout=0.3, **changes) for _ in range(2))
    together.advance(0, 7)
    for first, count in ((0, 1), (1, 4), (5, 2)):
        apart.advance(first, count)
    assert all((a == b).all() for a, b in zip(get_weights(together), get_weights(apart), strict=True))


@pytest.mark.parametrize("recipe", ["quick", "accurate", "cnn"])
@pytest.mark.parametrize("shape", [(4, 4, 1), (17, 40, 3), (96, 96, 3)])
def test_conv_recipes_accept_any_image_shape_and_match_keras(recipe, shape):
    pixels, labels = np.random.default_rng(0).integers(0, 256, (6, *shape), np.uint8), np.arange(6) % 3
    learner = make_learner(recipe, pixels, labels, 3, hidden=8, init="glorot")
    learner.advance(0, 2)
    expected = learner.network.model(pixels / 255).numpy()
    assert learner.evaluate(pixels, labels).outputs == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "reference_values"),
    [
        ("cross_entropy", lambda y, z: keras.losses.categorical_crossentropy(y, z, from_logits=True)),
        ("binary_cross_entropy", lambda y, z: 4 * keras.losses.binary_crossentropy(y, tf.nn.softmax(z))),
        ("squared_error", lambda y, z: 4 * keras.losses.mean_squared_error(y, tf.nn.softmax(z))),
        ("hinge", lambda y, z: 4 * keras.losses.squared_hinge(2 * y - 1, z / 4)),
    ],
)
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_losses_match_keras(name, reference_values, smoothing):
    logits, labels = tf.random.stateless_normal([12, 4], [0, 0]) * 2, np.arange(12) % 4
    targets = (np.eye(4)[labels] * (1 - smoothing) + smoothing / 4).astype(np.float32)
    actual = TENSOR_OBJECTIVES["softmax"].compute_losses(logits, labels, name, smoothing)
    assert actual.numpy() == pytest.approx(reference_values(targets, logits).numpy(), rel=1e-3)


@pytest.mark.parametrize(
    ("objective", "name", "compute_expected"),
    [
        ("sigmoid", "binary_cross_entropy", lambda y, z: keras.losses.binary_crossentropy(y, z, from_logits=True)),
        ("sigmoid", "squared_error", lambda y, z: 4 * keras.losses.mean_squared_error(y, tf.nn.sigmoid(z))),
        ("sigmoid", "hinge", lambda y, z: 4 * keras.losses.squared_hinge(2 * y - 1, z / 4)),
        ("squared_error", "squared_error", lambda y, z: 4 * keras.losses.mean_squared_error(y, z)),
    ],
)
def test_losses_of_tags_and_numbers_use_no_softmax(objective, name, compute_expected):
    outputs = tf.random.stateless_normal([12, 4], [0, 0]) * 2
    labels = np.random.default_rng(0).integers(0, 2, (12, 4)).astype(np.float32)
    actual = TENSOR_OBJECTIVES[objective].compute_losses(outputs, labels, name)
    assert actual.numpy() == pytest.approx(compute_expected(labels, outputs).numpy(), rel=1e-3)


def test_each_epoch_is_a_new_permutation():
    plan = TrainingPlan(load_recipe("softmax").with_changes({"batch_size": 32}).settings, 100)
    first, second = (rows[rows >= 0] for rows in get_batch_indices(plan, np.arange(8)).reshape(2, -1))
    assert sorted(first) == sorted(second) == list(range(100))
    assert max(abs(np.corrcoef(pair)[0, 1]) for pair in ((first, second), (first, np.arange(100)))) < 0.3


def test_batch_normalization_matches_keras():
    pixels, labels = load_digits(32)
    learner = make_learner("accurate", pixels, labels, filters="4,4", dropout=0, augmentation=0, batch_size=32)
    model = learner.network.model
    (copy := keras.models.clone_model(model)).set_weights(model.get_weights())
    expected = keras.losses.categorical_crossentropy(
        np.eye(10)[labels], copy(pixels / 255, training=True), from_logits=True, label_smoothing=0.1
    )
    assert learner.advance(0, 1)["loss"][0] == pytest.approx(np.mean(expected), rel=1e-4)
    for actual, reference_values in zip(model.non_trainable_weights, copy.non_trainable_weights, strict=True):
        assert actual.numpy() == pytest.approx(reference_values.numpy(), rel=1e-3, abs=1e-5)


def test_augmentation_is_bounded_and_mirrors_half():
    images = np.zeros((400, 41, 41, 1), np.float32)
    images[:, 19:22, 19:22], images[:, 20, 35] = 1, 0.25
    plan = TrainingPlan(load_recipe("accurate").settings, 1000)
    moved = augment_images(tf.constant(images * (images == 1)), tf.constant(0), plan).numpy()[..., 0]
    shifts = np.array([ndimage.center_of_mass(image) for image in moved]) - 20
    assert 0.07 * 41 < np.abs(shifts).max() < 0.08 * 41 * 1.4 and np.abs(shifts.mean(axis=0)).max() < 0.3
    assert (augment_images(tf.constant(images), tf.constant(plan.total_steps), plan).numpy() == images).all()
    plan = TrainingPlan(plan.settings.with_changes({"augmentation": 0, "mirror": True}), 1000)
    flipped = augment_images(tf.constant(images), tf.constant(0), plan).numpy()[:, 20, [5, 35], 0]
    assert (flipped.sum(axis=1) == 0.25).all() and 160 < np.count_nonzero(flipped[:, 0]) < 240


DEMANDING = """
import keras
from keras import layers

class Charged(layers.Layer):
    def call(self, x):
        self.add_loss(0.1 * keras.ops.mean(x * x))
        return x

def build(input_shape, num_classes):
    inputs, shared = keras.Input(input_shape), layers.Dense(6, "tanh", activity_regularizer="l1")
    x = layers.Dense(6, trainable=False)(layers.Flatten()(inputs))
    x = layers.BatchNormalization(trainable=False)(layers.BatchNormalization(momentum=0.5)(x))
    x = Charged()(shared(x) + shared(-x / 2))
    x = layers.Dense(6, kernel_constraint=keras.constraints.NonNeg(), kernel_regularizer="l2")(x)
    return keras.Model(inputs, layers.Dense(num_classes, LAST, bias_constraint=keras.constraints.MaxNorm(0.01))(x))
"""


@pytest.mark.parametrize("last", [None, "softmax"])
def test_custom_model_matches_keras_fit(tmp_path, monkeypatch, last):
    (source := tmp_path / "mine.py").write_text(DEMANDING.replace("LAST", repr(last)))
    monkeypatch.chdir(tmp_path)
    pixels, labels = load_digits(50)
    learner = make_learner(
        "softmax",
        pixels,
        labels,
        source=source,
        model=f"{source}:build",
        batch_size=16,
        optimizer="momentum",
        learning_rate=0.05,
    )
    reference_values = runpy.run_path(source)["build"]((28, 28, 1), 10)
    reference_values.set_weights(before := learner.network.model.get_weights())
    reference_values.compile(keras.optimizers.SGD(0.05, 0.9), keras.losses.SparseCategoricalCrossentropy(last is None))
    batches = (rows[rows >= 0] for rows in get_batch_indices(learner.plan, np.arange(9)))
    reference_values.fit(
        ((pixels[rows] / np.float32(255), labels[rows]) for rows in batches),
        steps_per_epoch=9,
        verbose=0,
        shuffle=False,
    )
    learner.advance(0, 9)
    for actual, expected in zip(learner.network.model.get_weights(), reference_values.get_weights(), strict=True):
        assert actual == pytest.approx(expected, abs=2e-5)
    assert np.abs(reference_values.get_weights()[-2] - before[-2]).max() > 0.01
