"""Caching, reuse and validation when a run's examples are encoded."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import samples
import tiny_encoders
from traindeck.trainers.learner import TrainingContext
from traindeck.trainers.phases import StopRequested
from traindeck.trainers.pretrained.dataset_encoding import encode_run
from traindeck.trainers.pretrained.encoder_inputs import EncoderInputs

from traindeck.core import cache
from traindeck.core.errors import UserError
from traindeck.jobs.launch import prepare_request
from traindeck.recipes.recipe import load_recipe
from traindeck.runs.encoder_outputs import load_stored_vectors
from traindeck.runs.record import Runtime

pytestmark = pytest.mark.slow


@pytest.fixture
def make_context(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "cache"))
    encoder = str(tiny_encoders.write_image_encoder(tmp_path / "dino"))

    def make(data, **changes):
        request = prepare_request(
            load_recipe("pretrained").with_changes(
                {"encoder": encoder, "encoder_size": 56} | samples.HOLDOUT | changes, data=data
            )
        )
        (directory := tmp_path / f"run{len(list(tmp_path.glob('run*')))}").mkdir()
        dataset, runtime = request.dataset, Runtime(device="CPU", threads=2, precision="float32", xla=False)
        dataset.link_into(directory / "data")
        dataset = replace(dataset, directory=directory / "data")
        parts = request.recipe.settings, dataset.info, dataset.load_split("train"), runtime
        return TrainingContext(*parts, dataset=dataset, run_directory=directory, encoders=request.encoders)

    return make


@pytest.fixture
def color_directory(tmp_path):
    return samples.write_color_images(tmp_path / "colours")


def encode_and_count(context, stop_after=None):
    """Encode the run's examples, and return how many were not cached."""
    totals = [0]

    def report(phase, completed, total):
        totals.append(total if phase == "Encoding pictures" else 0)
        if stop_after and totals[-1] and completed >= stop_after:
            raise StopRequested(completed)

    encode_run(context := replace(context, on_progress=report), EncoderInputs(context))
    return max(totals)


def load_vectors(context):
    return load_stored_vectors(
        context.dataset, context.run_directory / "data", context.encoders, "float32", context.train
    )


def test_stop_keeps_cached_vectors_and_leaves_no_partial_file(make_context, color_directory):
    context = make_context(color_directory)
    with pytest.raises(StopRequested) as stopped:
        encode_and_count(context, stop_after=5)
    assert {file.suffix for file in (context.run_directory / "data").iterdir()} == {".npy", ".npz", ".arrow"}
    assert encode_and_count(context) == 36 - stopped.value.args[0]
    cache.measure_cache_usage(clear=True)
    assert encode_and_count(uninterrupted := make_context(color_directory)) == 36
    assert load_vectors(context) == pytest.approx(load_vectors(uninterrupted), abs=1e-5)


def test_only_new_images_are_encoded(make_context, color_directory, tmp_path):
    encode_and_count(make_context(color_directory))
    (color_directory / "red" / "red1.png").rename(color_directory / "blue" / "moved.png")
    shutil.copy(
        samples.write_color_images(tmp_path / "more", count_per_class=1, seed=5) / "red" / "red0.jpg",
        color_directory / "red/new.jpg",
    )
    assert encode_and_count(make_context(color_directory, split_seed=1)) == 1


def test_cache_is_keyed_by_size_and_weights(make_context, color_directory, tmp_path):
    encode_and_count(make_context(color_directory))
    assert encode_and_count(make_context(color_directory, encoder_size=42)) == 36
    tiny_encoders.write_image_encoder(tmp_path / "dino", seed=1)
    assert encode_and_count(make_context(color_directory)) == 36


def test_second_run_reads_no_original_files(make_context, color_directory):
    encode_and_count(make_context(color_directory))
    second = make_context(color_directory)
    shutil.rmtree(color_directory)
    assert encode_and_count(second) == 0
    assert len(list((second.run_directory / "data").glob("*.thumbnails"))) == 3


def test_modified_original_is_rejected(make_context, color_directory):
    context = make_context(color_directory)
    shutil.copy(color_directory / "blue" / "blue1.png", color_directory / "red" / "red1.png")
    with pytest.raises(UserError, match=r"red1\.png, but it has changed"):
        encode_and_count(context)


def test_archive_is_unpacked_again_after_cache_clear(make_context, color_directory, tmp_path):
    context = make_context(shutil.make_archive(tmp_path / "colours", "zip", color_directory))
    cache.measure_cache_usage(clear=True)
    assert not cache.DATASETS.list_entries()
    assert encode_and_count(context) == 36
    assert np.isfinite(load_vectors(context)).all()
