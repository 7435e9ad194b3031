"""Measures the time of one call of tf.summary.scalar."""

import json
import sys
import time

import tensorflow as tf

with tf.summary.create_file_writer(sys.argv[1]).as_default():
    tf.summary.scalar("loss", 0.0, 0)
    started = time.perf_counter()
    for step in range(10_000):
        tf.summary.scalar("loss", 0.3, step)
    print(json.dumps({"microseconds": (time.perf_counter() - started) * 100}))
