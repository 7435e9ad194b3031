"""Trains a classic recipe as a tf.compat.v1 script, with one Session.run for each batch.

python tf1_script.py RECIPE LOGDIR [STEPS or NEWS_ARCHIVE]
"""

import sys
import time

import numpy as np
import tensorflow.compat.v1 as tf
from inputs import load_mnist, load_newsgroups, print_training_result

tf.disable_eager_execution()
recipe, logdir, *extra_arguments = sys.argv[1:]
if recipe == "text":
    (x_train, y_train), (x_test, y_test) = load_newsgroups(extra_arguments[0])
else:
    (x_train, y_train), (x_validation, y_validation), (x_test, y_test) = load_mnist()
started = time.perf_counter()


def create_variables(name, shape, weight_initializer, bias_initializer):
    with tf.name_scope(name):
        pair = (
            tf.Variable(weight_initializer(shape), name="weights"),
            tf.Variable(bias_initializer(shape[-1:]), name="biases"),
        )
        for variable in pair:
            tf.summary.histogram(variable.op.name, variable, collections=["histograms"])
    return pair


def add_dense_layer(name, x, units, weight_initializer=tf.random.normal, bias_initializer=tf.random.normal):
    w, b = create_variables(name, [x.shape[1], units], weight_initializer, bias_initializer)
    return tf.matmul(x, w) + b


def add_conv_layer(name, x, filters):
    w, b = create_variables(name, [5, 5, x.shape[3], filters], tf.random.normal, tf.random.normal)
    return tf.nn.max_pool2d(tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, w, 1, "SAME"), b)), 2, 2, "SAME")


def count_words(texts, vocabulary):
    """Return a bag-of-words matrix of shape (len(texts), len(vocabulary))."""
    counts = np.zeros((len(texts), len(vocabulary)), np.float32)
    for row, text in enumerate(texts):
        np.add.at(counts[row], [vocabulary[word] for word in text.lower().split(" ") if word in vocabulary], 1)
    return counts


if recipe == "text":
    word_indices = {
        word: index for index, word in enumerate({word for text in x_train for word in text.lower().split(" ")})
    }
    x_train = count_words(x_train, word_indices)

x, y = tf.placeholder(tf.float32, [None, x_train.shape[1]]), tf.placeholder(tf.int64, [None])
dropout = tf.placeholder_with_default(0.0, [])
sgd = tf.train.GradientDescentOptimizer(0.5)
if recipe == "logistic":
    logits = add_dense_layer("Output", x, 10, tf.random.truncated_normal, tf.zeros)
    optimizer, batch, steps, summary_every = sgd, len(x_train), 10, 1
elif recipe == "softmax":
    logits = add_dense_layer("Output", x, 10, tf.zeros, tf.zeros)
    optimizer, batch, steps, summary_every = sgd, 100, 1000, 50
elif recipe == "mlp":

    def sample_small_weights(shape):
        return tf.random.normal(shape, stddev=0.03)

    logits = add_dense_layer(
        "Output", tf.nn.relu(add_dense_layer("Hidden", x, 300, sample_small_weights)), 10, sample_small_weights
    )
    optimizer, batch, steps, summary_every = sgd, 100, 5500, 550
elif recipe == "cnn":
    features = tf.reshape(
        add_conv_layer("Conv2", add_conv_layer("Conv1", tf.reshape(x, [-1, 28, 28, 1]), 32), 64), [-1, 7 * 7 * 64]
    )
    logits = add_dense_layer(
        "Output", tf.nn.dropout(tf.nn.relu(add_dense_layer("Hidden", features, 1024)), rate=dropout), 10
    )
    optimizer, batch, steps, summary_every = tf.train.AdamOptimizer(0.01), 100, int(extra_arguments[0]), 1
else:
    logits = add_dense_layer(
        "Output", tf.nn.relu(add_dense_layer("Hidden2", tf.nn.relu(add_dense_layer("Hidden1", x, 100)), 100)), 3
    )
    optimizer, batch, steps, summary_every = tf.train.AdamOptimizer(0.1), 1000, 200, 20

if recipe == "mlp":
    clipped, targets = tf.clip_by_value(tf.nn.softmax(logits), 1e-10, 0.9999999), tf.one_hot(y, 10)
    loss = -tf.reduce_mean(tf.reduce_sum(targets * tf.log(clipped) + (1 - targets) * tf.log(1 - clipped), axis=1))
else:
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=logits))
accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), y), tf.float32))
update = optimizer.minimize(loss)
scalars = [tf.summary.scalar("loss", loss), tf.summary.scalar("accuracy", accuracy)]
summary = tf.summary.merge(scalars + (tf.get_collection("histograms") if recipe in ("softmax", "cnn") else []))

with tf.Session() as session, tf.summary.FileWriter(logdir, session.graph) as writer:
    session.run(tf.global_variables_initializer())
    batches = []
    for step in range(steps):
        if not batches:
            batches = np.split(np.random.permutation(len(x_train)), range(batch, len(x_train), batch))
        rows = slice(None) if recipe == "logistic" else batches.pop(0)
        feed = {x: x_train[rows], y: y_train[rows], dropout: 0.25}
        if step % summary_every:
            session.run(update, feed)
        else:
            writer.add_summary(session.run([update, summary], feed)[1], step)
        if recipe == "logistic":
            session.run([loss, accuracy], {x: x_validation, y: y_validation})
    writer.flush()
    seconds = time.perf_counter() - started
    print_training_result(
        seconds,
        session.run(accuracy, {x: count_words(x_test, word_indices) if recipe == "text" else x_test, y: y_test}),
    )
