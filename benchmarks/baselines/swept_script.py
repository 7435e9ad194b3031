"""A user's script to sweep: a small network in NumPy, which logs with TensorBoard's own writer.

python swept_script.py DIRECTORY SEED RATE WIDTH DECAY
"""

import os
import sys
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

EPOCHS, TRAIN_SIZE, BATCH_SIZE = 40, 9_000, 50

inputs, labels = (np.load(f"{sys.argv[1]}/{name}.npy", mmap_mode="r").view(np.ndarray) for name in ("inputs", "labels"))
random, rate, width, decay = np.random.default_rng(int(sys.argv[2])), *map(float, sys.argv[3:])
shapes = (784, int(width)), (int(width), 10)
hidden_weights, output_weights = (random.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for shape in shapes)


def forward(rows):
    """Return the hidden activations and the class probabilities of the examples at `rows`."""
    hidden = np.maximum(inputs[rows] @ hidden_weights, 0)
    logits = hidden @ output_weights
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return hidden, exponentials / exponentials.sum(axis=1, keepdims=True)


with Path(os.environ["TENSORBOARD_LOGDIR"], "events.out.tfevents.1").open("wb", buffering=0) as file:
    for epoch in range(EPOCHS):
        for rows in random.permutation(TRAIN_SIZE).reshape(-1, BATCH_SIZE):
            hidden, error = forward(rows)
            error[np.arange(BATCH_SIZE), labels[rows]] -= 1
            error /= BATCH_SIZE
            hidden_weights -= rate * (
                inputs[rows].T @ ((error @ output_weights.T) * (hidden > 0)) + decay * hidden_weights
            )
            output_weights -= rate * (hidden.T @ error + decay * output_weights)
        probabilities = forward(slice(TRAIN_SIZE, None))[1]
        loss = -np.log(probabilities[np.arange(len(probabilities)), labels[TRAIN_SIZE:]] + 1e-9).mean()
        event = Event(step=epoch, summary={"value": [{"tag": "val_loss", "simple_value": loss}]})
        RecordWriter(file).write(event.SerializeToString())
