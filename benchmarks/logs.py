"""Generates log directories as other writers do, with one event for each point."""

import os
import random
import struct

from tensorboard.compat.proto import event_pb2

from traindeck.events.framing import frame_record

TAGS = ("loss", "accuracy", "learning_rate", "grad_norm", "system/seconds_per_step")


def encode_scalar_event(step, tag, value, as_tensor):
    """Return a framed event record for one scalar, in TensorFlow 2's format if `as_tensor`, else in PyTorch's."""
    tensor = {"dtype": "DT_FLOAT", "tensor_shape": {}, "tensor_content": struct.pack("<f", value)}
    content = (
        {"tensor": tensor, "metadata": {"plugin_data": {"plugin_name": "scalars"}}}
        if as_tensor
        else {"simple_value": value}
    )
    event = event_pb2.Event(wall_time=1.7e9 + step, step=step, summary={"value": [{"tag": tag, **content}]})
    return frame_record(event.SerializeToString())


def write_logs(logdir, run_count, points_per_run, *, image_bytes=0):
    """Write `run_count` runs to `logdir`, half in each scalar format, and return `logdir`.

    Two event files are generated, and the rest are copies of them. With `image_bytes`, an image of that size follows
    each point.
    """
    rng, contents = random.Random(0), []
    image = {"tag": "sample", "image": {"encoded_image_string": os.urandom(image_bytes)}}
    image_record = frame_record(event_pb2.Event(summary={"value": [image]}).SerializeToString()) if image_bytes else b""
    for as_tensor in (False, True):
        steps = range(points_per_run // len(TAGS))
        records = (
            encode_scalar_event(step, tag, rng.random() / (1 + step / 999), as_tensor) + image_record
            for step in steps
            for tag in TAGS
        )
        contents.append(b"".join(records))
    for index in range(run_count):
        (logdir / f"run-{index}").mkdir(parents=True)
        (logdir / f"run-{index}" / f"events.out.tfevents.{1700000000 + index}.host").write_bytes(contents[index % 2])
    return logdir
