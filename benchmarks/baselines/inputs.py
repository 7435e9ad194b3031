"""Loads the baselines' data before their timers start, and prints their results."""

import gzip
import json
import sys
import tarfile
from pathlib import Path

import numpy as np

MNIST_DIRECTORY = Path(__file__).parents[2] / "traindeck" / "datasets" / "mnist_files"
NEWSGROUPS = ["comp.graphics", "rec.sport.baseball", "sci.space"]


def load_mnist():
    """Return (pixels, labels) for train, validation and test. Pixels have shape (n, 784) and lie in [0, 1]."""

    def read_split(name):
        images = np.frombuffer(
            gzip.decompress((MNIST_DIRECTORY / f"{name}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16
        )
        labels = np.frombuffer(
            gzip.decompress((MNIST_DIRECTORY / f"{name}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8
        )
        return images.reshape(-1, 784).astype(np.float32) / 255, labels.astype(np.int64)

    x, y = read_split("train")
    return (x[5000:], y[5000:]), (x[:5000], y[:5000]), read_split("t10k")


def load_newsgroups(path):
    """Return (texts, labels) for the train and test splits of the 20 Newsgroups archive at `path`."""
    splits = {"20news-bydate-train": ([], []), "20news-bydate-test": ([], [])}
    with tarfile.open(path) as archive:
        for member in archive:
            parts = member.name.split("/")
            if member.isfile() and parts[1] in NEWSGROUPS:
                splits[parts[0]][0].append(archive.extractfile(member).read().decode("latin-1"))
                splits[parts[0]][1].append(NEWSGROUPS.index(parts[1]))
    return [(texts, np.array(labels)) for texts, labels in splits.values()]


def print_training_result(train_seconds, accuracy):
    print(json.dumps({"train_seconds": train_seconds, "accuracy": float(accuracy)}))


def load_examples():
    """Load the JSON file from own_data.py that argv[1] names. If given, argv[2] caps each split's size."""
    examples = json.loads(Path(sys.argv[1]).read_text())
    for name in ("train", "test") if sys.argv[2:] else ():
        examples[name] = examples[name][:: len(examples[name]) // int(sys.argv[2]) + 1]
    return examples


def allow_torchvision():
    """Define the two operators that torchvision expects, but cannot load with a CPU-only PyTorch."""
    import torch

    if torch.version.cuda is None:
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
