"""The `graph` recipe, a = (b + c) * (c + 2), which teaches how to read a TensorBoard graph."""

import time
from contextlib import closing

import tensorflow as tf
from traindeck.events.writer import EventWriter
from traindeck.runs.record import RunRecord, Status
from traindeck.runs.run_directory import RunDirectory


def run_arithmetic(run_directory: RunDirectory, record: RunRecord, versions: dict[str, str]) -> None:
    """Evaluate the expression for each step's `b`, log its graph and values, and finish the run."""
    start_time, step_count = time.monotonic(), record.total_steps or 1
    with tf.Graph().as_default() as graph:
        b = tf.compat.v1.placeholder(tf.float32, [None], name="b")
        c = tf.constant(1.0, name="c")
        a = tf.multiply(tf.add(b, c, name="d"), tf.add(c, tf.constant(2.0, name="two"), name="e"), name="a")
    with tf.compat.v1.Session(graph=graph) as session:
        values = session.run(a, {b: range(step_count)}).tolist()
    with closing(EventWriter(run_directory.path / "train", first_step=0)) as writer:
        writer.write_graph(graph.as_graph_def().SerializeToString())
        writer.write_series(range(step_count), [time.time()] * step_count, {"a": values})
    run_directory.update_record(
        status=Status.FINISHED, step=step_count, train_seconds=time.monotonic() - start_time, versions=versions
    )
