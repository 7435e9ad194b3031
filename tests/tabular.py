"""Helpers that import a table, and parse later inputs by its schema, without training."""

import numpy as np
import pandas as pd
from samples import get_examples_by_name

from traindeck.datasets.loading import load_dataset
from traindeck.inference.input_reader import iter_input_batches
from traindeck.modalities.options import DataOptions
from traindeck.modalities.registry import create_modality


def import_file(path, **options):
    return load_dataset(path, DataOptions.parse(options))


def import_columns(directory, columns, separator=",", **options):
    """Import a CSV of `columns`, with two alternating classes unless there is a `label` column."""
    frame = pd.DataFrame(columns)
    if "label" not in frame:
        frame["label"] = np.resize(["a", "b"], len(frame))
    frame.to_csv(directory / "train.csv", index=False, sep=separator)
    return import_file(directory / "train.csv", **options)


def get_column(dataset, name):
    return next(column for column in dataset.info.columns if column.name == name)


def get_rows(dataset):
    """Return each example's cells by its row number in the file."""
    return {int(name.split()[-1]): cells for name, (_, cells) in get_examples_by_name(dataset).items()}


def fit_train_preprocessor(dataset):
    return create_modality(dataset.info).fit_preprocessor(dataset.load_split("train").inputs, "tfidf")[0]


def parse_inputs(dataset, inputs, warnings=None):
    """Return the `Inputs` that prediction gives the model, and append its warnings to `warnings`."""
    warn = (lambda message: None) if warnings is None else warnings.append
    (batch,) = iter_input_batches(create_modality(dataset.info), inputs, warn)
    return batch.inputs


def to_seconds(*dates):
    return [pd.Timestamp(date).timestamp() for date in dates]


def make_numbers(row_count=120):
    return np.random.default_rng(0).normal(50, 10, row_count).round(2)
