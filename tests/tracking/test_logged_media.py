"""Logged images, texts and files."""

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

import traindeck

GRAY_IMAGE = np.array([[0, 51], [204, 255]], np.uint8)
COLOR_IMAGE = np.random.default_rng(0).integers(0, 256, (5, 6, 3)).astype(np.uint8)


@pytest.fixture
def run(tmp_path):
    with traindeck.start_run("run", {"api_key": "abc123xyz"}, logdir=tmp_path / "logs") as started:
        yield started


def open_saved_run(run):
    return traindeck.open_run(run.path, run.path.parent)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (GRAY_IMAGE, GRAY_IMAGE),
        (GRAY_IMAGE / 255, GRAY_IMAGE),
        (GRAY_IMAGE / 127.5 - 1, GRAY_IMAGE),
        (GRAY_IMAGE.astype(float).tolist(), GRAY_IMAGE),
        (GRAY_IMAGE[None], GRAY_IMAGE),
        (COLOR_IMAGE.transpose(2, 0, 1)[None] / 255, COLOR_IMAGE),
        (Image.fromarray(COLOR_IMAGE), COLOR_IMAGE),
    ],
)
def test_logged_image_round_trips(run, image, expected):
    run.log_image("samples", image, 7)
    (stored_image,) = open_saved_run(run).media("samples")[7]
    assert np.array_equal(stored_image, expected)


@pytest.mark.parametrize("image", [np.zeros((8, 3, 5, 5)), np.zeros(4), np.zeros((0, 0)), None, "missing.png"])
def test_non_image_is_rejected(run, image):
    with pytest.raises(traindeck.UserError, match="image"):
        run.log_image("samples", image)


@pytest.mark.slow
def test_both_tensorboard_loaders_show_media_logged_before_first_scalar(run):
    run.log_image("samples", GRAY_IMAGE, 0)
    run.log_text("decoded", "héllo", 0)
    run.log({"loss": 1}, 0)
    old = event_accumulator.EventAccumulator(str(run.path / "train")).Reload()
    assert [(image.width, image.step) for image in old.Images("samples")] == [(2, 0)]
    new = plugin_event_accumulator.EventAccumulator(str(run.path / "train")).Reload()
    assert list(new.PluginTagToContent("text")) == ["decoded"]
    assert new.Tensors("decoded")[0].tensor_proto.string_val == ["héllo".encode()]


def test_tag_shared_by_several_kinds_loses_no_data(run):
    run.log_text("sample", "a cat, by abc123xyz")
    run.log_image("sample", GRAY_IMAGE)
    run.log({"sample": 2})
    assert open_saved_run(run).media("sample") == {0: ["a cat, by [hidden]"]}
    assert list(open_saved_run(run).media("sample/image")) == [0] and open_saved_run(run).summary == {
        "train/sample/scalar": 2
    }


def test_logged_file_is_copied_at_log_time(run, tmp_path):
    (tmp_path / "best").mkdir()
    (file := tmp_path / "best" / "model.pt").write_text("first")
    run.log_file(file)
    file.write_text("second")
    run.log_file(tmp_path / "best")
    assert {name: open_saved_run(run).file(name).read_text() for name in open_saved_run(run).files} == {
        "model.pt": "first",
        "best/model.pt": "second",
    }


@pytest.mark.parametrize("name", ["../run.json", "a/../../x", "{outside}/x", "..\\x", "C:x", "", ".", "link/x", "a\0"])
def test_file_name_cannot_escape_run_directory(run, tmp_path, name):
    (file := tmp_path / "model.pt").write_text("weights")
    (outside := tmp_path / "outside").mkdir()
    run.log_file(file)
    (run.path / "files" / "link").symlink_to(outside)
    with pytest.raises(traindeck.UserError, match="within the run"):
        run.log_file(file, name.format(outside=outside))
    assert not list(outside.iterdir()) and open_saved_run(run).files == ["model.pt"]


def test_symlink_is_not_listed_as_logged_file(run, tmp_path):
    (file := tmp_path / "private").write_text("mine")
    (run.path / "files").mkdir()
    (run.path / "files" / "model.pt").symlink_to(file)
    with pytest.raises(traindeck.UserError, match="no files"):
        open_saved_run(run).file("model.pt")
