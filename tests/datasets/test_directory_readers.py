import gzip
import io
import shutil
import struct
import tarfile
import zipfile
from urllib.error import URLError

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import (
    COLORS,
    HOLDOUT,
    get_cells,
    get_contents,
    get_example_names,
    get_public_data,
    run_cli_json,
    write_color_images,
    write_topic_texts,
)

from traindeck import UserError
from traindeck.core import limits
from traindeck.datasets.loading import load_dataset
from traindeck.io import image_files
from traindeck.io.images import decode_image
from traindeck.modalities.options import DataOptions


def count_examples(dataset):
    return {name: split.count for name, split in dataset.info.splits.items()}


def encode_image(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def test_mnist_has_expected_values():
    train = run_cli_json("data", "mnist")["splits"]["train"]
    assert (train["count"], train["min"], train["max"]) == (55_000, 0, 1)
    assert (train["mean"], train["std"]) == pytest.approx((0.13070, 0.30816), abs=1e-5)
    assert load_dataset("mnist").load_split("train").labels[[1, 10]].tolist() == [3, 0]
    assert count_examples(load_dataset("mnist")) == {"train": 55_000, "validation": 5_000, "test": 10_000}


def test_splits_are_stratified_and_images_keep_name_and_color(tmp_path):
    dataset = load_dataset(write_color_images(tmp_path, 20, noise=0), DataOptions(**HOLDOUT))
    assert (dataset.info.classes, dataset.info.shape) == (tuple(COLORS), (64, 64, 3))
    for name, per_class_count in {"train": 14, "validation": 3, "test": 3}.items():
        split = dataset.load_split(name)
        assert np.bincount(split.labels).tolist() == [per_class_count] * 3
        for image, label, file in zip(split.inputs.array, split.labels, get_example_names(split), strict=True):
            assert file.startswith(dataset.info.classes[label] + "/")
            assert image[30:34, 30:34].mean(axis=(0, 1)) == pytest.approx(COLORS[file.split("/")[0]], abs=20)


def test_hidden_files_are_ignored_and_unreadable_files_are_reported(tmp_path):
    root = write_color_images(tmp_path, 6)
    for clutter in (".ipynb_checkpoints/a.png", "__MACOSX/red/._a.jpg", "red/._a.jpg", "red/Thumbs.db"):
        (root / clutter).parent.mkdir(exist_ok=True, parents=True)
        (root / clutter).write_bytes(b"junk")
    jpeg = encode_image(Image.effect_noise((200, 200), 60), "JPEG")
    (root / "red/zeros.jpg").write_bytes(bytes(500))
    (root / "red/half.jpg").write_bytes(jpeg[: len(jpeg) // 2])
    (root / "red/really a png.JPG").write_bytes(encode_image(Image.new("RGB", (9, 9), "red")))
    summary = run_cli_json("data", root)
    assert summary["classes"] == list(COLORS)
    assert {item["item"] for item in summary["skipped"]} == {"red/zeros.jpg", "red/half.jpg"}
    assert sum(split["count"] for split in summary["splits"].values()) == 19


@pytest.mark.parametrize("pack", [None, "zip", "gztar"])
def test_split_directories_and_archives_give_classes_in_natural_order(tmp_path, pack):
    for number, offset in enumerate(
        ["Train/1", "Train/2", "Train/10", "valid/1", "valid/10", "seg_test/2", "seg_test/10"]
    ):
        (tmp_path / "set/wrapper" / offset).mkdir(parents=True)
        Image.new("L", (8, 8), number).save(tmp_path / "set/wrapper" / offset / "a.png")
    dataset = load_dataset(shutil.make_archive(tmp_path / "set", pack, tmp_path / "set") if pack else tmp_path / "set")
    assert (dataset.info.classes, dataset.info.shape) == (("1", "2", "10"), (8, 8, 1))
    assert (count_examples(dataset), dataset.load_split("test").labels.tolist()) == (
        {"train": 3, "validation": 2, "test": 2},
        [1, 2],
    )


def test_identical_examples_in_two_splits_are_reported(tmp_path):
    write_color_images(tmp_path / "train", 6)
    write_color_images(tmp_path / "test", 2, seed=1)
    shutil.copy(tmp_path / "train/red/red1.png", tmp_path / "test/red/copy.png")
    (duplicate,) = load_dataset(tmp_path).duplicates
    assert (duplicate.item, duplicate.same_as) == ("test/red/copy.png", "train/red/red1.png")


def test_cache_is_used_until_source_changes(tmp_path):
    first = load_dataset(root := write_topic_texts(tmp_path))
    written = [file.stat().st_mtime_ns for file in first.list_files()]
    assert [file.stat().st_mtime_ns for file in load_dataset(root).list_files()] == written
    (root / "space/0.txt").write_bytes("naïve café\r\n".encode("cp1252"))
    again = load_dataset(root)
    assert "naïve café\n" in [text for name in again.info.splits for text in get_cells(again.load_split(name))]
    assert again.info != first.info


def test_image_is_decoded_as_viewer_shows_it():
    def seen(image, *arguments, **options):
        return np.asarray(decode_image(encode_image(image, *arguments, **options), image_size=64))

    black_digit, white_digit = Image.new("RGBA", (8, 8)), Image.new("LA", (8, 8))
    black_digit.putpixel((1, 1), (0, 0, 0, 255))
    white_digit.putpixel((1, 1), (255, 255))
    assert (seen(black_digit)[1, 1, 0], seen(black_digit)[0, 0, 0]) == (0, 255)
    assert (seen(white_digit)[1, 1, 0], seen(white_digit)[0, 0, 0]) == (255, 0)
    assert seen(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG")[0, 0] == pytest.approx([255, 0, 0], abs=3)
    assert seen(Image.new("RGB", (8, 8), "blue").convert("P"), "GIF")[0, 0].tolist() == [0, 0, 255]
    turned = Image.Exif()
    turned[274] = 6
    assert seen(Image.new("L", (20, 10)), "JPEG", exif=turned).shape == (20, 10)


@given(st.sampled_from(["PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP"]), st.integers(0, 120), st.integers(1, 255))
@pytest.mark.filterwarnings("ignore")
def test_corrupted_image_loads_or_raises_user_error(kind, offset, bits):
    data = bytearray(encode_image(Image.linear_gradient("L").resize((16, 16)), kind))
    data[offset % len(data)] ^= bits
    try:
        assert decode_image(bytes(data), image_size=16).mode in ("L", "RGB", "I", "F", "I;16")
    except UserError as error:
        assert "image" in str(error) or "pixels" in str(error)


@pytest.mark.parametrize("name", ["../escaped.txt", "/escaped.txt", "a\\..\\..\\escaped.txt", "C:/escaped.txt"])
def test_archive_entry_outside_target_is_refused(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr(name, "x")
    with pytest.raises(UserError, match="points outside its directory"):
        load_dataset(tmp_path / "set.zip")


def test_archive_link_is_reported_and_not_followed(tmp_path):
    root = write_topic_texts(tmp_path / "set")
    (tmp_path / "private.txt").write_text("private")
    (root / "space/link.txt").symlink_to(tmp_path / "private.txt")
    with tarfile.open(tmp_path / "set.tar", "w") as archive:
        archive.add(root, "set")
    assert [item.item for item in load_dataset(tmp_path / "set.tar").skipped] == ["set/space/link.txt"]


@pytest.mark.parametrize("limit", ["EXAMPLES", "CLASSES", "PREPARED_BYTES", "UNPACKED_BYTES", "PREDICTIONS"])
def test_data_over_limit_is_refused(tmp_path, monkeypatch, limit):
    archive = shutil.make_archive(tmp_path / "set", "zip", write_color_images(tmp_path / "set", 4))
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(UserError, match="the limit is 2"):
        load_dataset(archive)


def test_array_layouts_give_equal_images(tmp_path):
    x, y = np.random.default_rng(0).integers(0, 256, (30, 14, 14), np.uint8), np.arange(30) % 3
    np.savez(tmp_path / "keras.npz", x_train=x[:20], y_train=y[:20], x_test=x[20:], y_test=y[20:])
    flat, hot = x.reshape(30, -1) / 255, np.eye(3)[y]
    np.savez(tmp_path / "flat.npz", train_images=flat[:20], train_labels=hot[:20], X_test=flat[20:], Y_test=hot[20:])
    (tmp_path / "idx").mkdir()
    for split, part in {"train": slice(20), "t10k": slice(20, 30)}.items():
        for name, values in {"images-idx3": x[part], "labels-idx1": y[part].astype(np.uint8)}.items():
            header = struct.pack(f">HBB{values.ndim}I", 0, 8, values.ndim, *values.shape)
            (tmp_path / "idx" / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(header + values.tobytes()))
    first, *other_layouts = (load_dataset(tmp_path / name) for name in ("keras.npz", "flat.npz", "idx"))
    assert (first.load_split("test").inputs.array[..., 0] == x[20:]).all()
    assert all(get_contents(other) == get_contents(first) for other in other_layouts)
    assert load_dataset(tmp_path / "idx", DataOptions(image_size=8)).info.shape == (8, 8, 1)


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "set.npz", x=np.array([{}, {}]), y=[0, 1])
    with pytest.raises(UserError, match="plain NumPy arrays"):
        load_dataset(tmp_path / "set.npz")


def test_offline_news_error_explains_how_to_supply_archive(monkeypatch):
    def offline(**_):
        raise URLError("no route")

    monkeypatch.setattr("sklearn.datasets.fetch_20newsgroups", offline)
    with pytest.raises(UserError, match=r"--data PATH/20news-bydate\.tar\.gz"):
        load_dataset("news")


@pytest.mark.slow
def test_news_archive_equals_scikit_learn_download(tmp_path, monkeypatch):
    archive = get_public_data("20news-bydate.tar.gz")
    from_archive = load_dataset(archive)
    assert count_examples(from_archive) == {"train": 1597, "validation": 177, "test": 1180}
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path))
    monkeypatch.setenv("TRAINDECK_CACHE", str(tmp_path / "cache"))
    stand_in = lambda remote, dirname, **_: shutil.copy(archive, dirname)  # noqa: E731
    monkeypatch.setattr("sklearn.datasets._twenty_newsgroups._fetch_remote", stand_in)
    assert load_dataset("news").info.splits == from_archive.info.splits


def test_readme_beside_wrapper_directory_does_not_hide_classes(tmp_path):
    write_color_images(tmp_path / "images", 4)
    (tmp_path / "README.md").write_text("Three colours.")
    dataset = load_dataset(tmp_path)
    assert (dataset.info.classes, [item.item for item in dataset.skipped]) == (tuple(COLORS), ["README.md"])


def test_split_directories_are_not_classes(tmp_path):
    for split in ("train", "test"):
        write_color_images(tmp_path / "nested" / f"{split.title()}_Data" / split, 4)
        shutil.copytree(tmp_path / "nested" / "Train_Data" / "train" / "red", tmp_path / "flat" / split)
    assert load_dataset(tmp_path / "nested").info.classes == tuple(COLORS)
    with pytest.raises(UserError, match="test, train are splits, and the files in them have no labels"):
        load_dataset(tmp_path / "flat")


def test_unlabeled_split_is_reported_and_replaced(tmp_path):
    shutil.copytree(write_color_images(tmp_path / "train", 7) / "red", tmp_path / "test" / "unknown")
    dataset = load_dataset(tmp_path, DataOptions(**HOLDOUT))
    assert (dataset.info.classes, count_examples(dataset)) == (tuple(COLORS), {"train": 15, "validation": 3, "test": 3})
    assert [item.item for item in dataset.skipped] == ["the test split"]


def test_broken_metadata_and_wide_integer_images_are_decoded():
    broken = encode_image(Image.new("RGB", (8, 8), "red"), "WEBP", exif=b"Exif\0\0II*\0", lossless=True)
    assert decode_image(broken, image_size=8).getpixel((0, 0)) == (255, 0, 0)
    assert decode_image(encode_image(Image.new("I", (8, 8), 200), "TIFF"), image_size=8).getpixel((0, 0)) == 200


@pytest.mark.slow
def test_worker_processes_decode_images_identically(tmp_path, monkeypatch):
    files = sorted(write_color_images(tmp_path, 10).rglob("*.*"))
    files[3].write_bytes(b"none")
    Image.new("RGB", (9, 9), "grey").save(files[4])
    paths = list(map(str, files)) * 200
    monkeypatch.setattr(image_files, "count_cores", lambda: 1)
    alone = image_files.read_image_files(paths[:30], 16, np.ones(30, bool))
    monkeypatch.setattr(image_files, "count_cores", lambda: 3)
    monkeypatch.setattr(image_files, "_MIN_SECONDS_PER_PROCESS", 1e-6)
    shared = image_files.read_image_files(paths, 16, np.ones(len(paths), bool))
    assert (shared.images == np.tile(alone.images, (200, 1, 1, 1))).all() and len(alone.images) == 29
    assert (shared.digests.tolist(), len(shared.reasons)) == (alone.digests.tolist() * 200, 200)


def test_class_directories_take_precedence_over_table(tmp_path):
    for directory in list(write_color_images(tmp_path, 4).iterdir()):
        directory.rename(f"{directory}_images")
    (tmp_path / "credits.csv").write_text("author,licence\n" + "a b,CC0\nc d,CC-BY\n" * 6)
    assert load_dataset(tmp_path).info.classes == ("blue_images", "green_images", "red_images")
