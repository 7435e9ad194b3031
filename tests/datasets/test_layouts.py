"""Datasets as other tools hand them out."""

import io
import json
import zipfile

import numpy as np
import pillow_heif
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from samples import COLORS, get_cells, get_examples_by_name, write_color_images, write_table

from traindeck.datasets.in_memory import resolve_source
from traindeck.datasets.loading import load_dataset
from traindeck.modalities.options import DataOptions
from traindeck.recipes.recipe import load_recipe


def encode_image(shade, kind="PNG"):
    Image.new("RGB", (8, 8), (shade, 0, 0)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def count_examples(dataset):
    return [split.count for split in dataset.info.splits.values()]


def test_hugging_face_shards_give_images_and_class_names(tmp_path):
    about = {"info": {"features": {"image": {"_type": "Image"}, "label": {"names": ["wren", "owl"]}}}}
    (tmp_path / "data").mkdir()
    (tmp_path / "README.md").write_text("Birds.")
    for start, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]):
        images = [{"bytes": encode_image(start * 10 + index), "path": None} for index in range(6)]
        table = pa.table({"image": images, "label": [0, 1] * 3}, metadata={"huggingface": json.dumps(about)})
        pq.write_table(table, tmp_path / "data" / f"{name}.parquet")
    dataset = load_dataset(tmp_path)
    label, pixels = get_examples_by_name(dataset)["test-00000-of-00001.parquet row 2"]
    assert (dataset.info.modality, count_examples(dataset), label, pixels[0][0]) == (
        "pictures",
        [10, 2, 6],
        "owl",
        [21, 0, 0],
    )


def test_roboflow_export_gives_classes_and_three_splits(tmp_path):
    for start, split in enumerate(["train", "valid", "test"]):
        (tmp_path / split).mkdir()
        for index in range(4):
            (tmp_path / split / f"{index}.png").write_bytes(encode_image(10 * start + index + 1))
        rows = [(f"{index}.png", f" {index % 2}", f" {1 - index % 2}") for index in range(4)]
        write_table(tmp_path / split / "_classes.csv", rows, "filename, owl, wren")
    (tmp_path / "README.roboflow.txt").write_text("Exported.")
    dataset = load_dataset(tmp_path)
    label, pixels = get_examples_by_name(dataset)["valid/1.png"]
    assert (dataset.info.classes, count_examples(dataset), label, pixels[0][0][0]) == (
        ("owl", "wren"),
        [4, 4, 4],
        "owl",
        12,
    )


def test_file_name_prefixes_give_classes(tmp_path):
    for directory in ("train", "test1"):
        (tmp_path / directory).mkdir()
    for index in range(7):
        for number, name in enumerate([f"train/owl.{index}.jpg", f"train/wren.{index}.jpg", f"test1/{index}.jpg"]):
            (tmp_path / name).write_bytes(encode_image(number * 80 + index * 10, "JPEG"))
    write_table(tmp_path / "sampleSubmission.csv", [(1, 0), (2, 0)], "id,label")
    dataset = load_dataset(tmp_path)
    assert (dataset.info.classes, sum(count_examples(dataset))) == (("owl", "wren"), 14)
    assert ("test1", "7 files with no labels") in [(item.item, item.reason) for item in dataset.skipped]


def test_heic_is_read_and_damaged_avif_is_reported(tmp_path):
    write_color_images(tmp_path, 4)
    pillow_heif.from_pillow(Image.new("RGB", (64, 64), COLORS["red"])).save(tmp_path / "red/phone.HEIC")
    Image.effect_noise((64, 64), 60).convert("RGB").save(content := io.BytesIO(), "AVIF")
    (tmp_path / "red/half.avif").write_bytes(content.getvalue()[:-400] + bytes(400))
    (tmp_path / "red/cut.avif").write_bytes(content.getvalue()[:300])
    dataset = load_dataset(tmp_path)
    assert get_examples_by_name(dataset)["red/phone.HEIC"][1][30][30] == pytest.approx(COLORS["red"], abs=6)
    assert "red/cut.avif" in [item.item for item in dataset.skipped]


def test_macos_zip_keeps_non_ascii_class_names(tmp_path):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for index in range(8):
            archive.writestr(f"{['cafXX', 'YYYZZZ'][index % 2]}/{index}.png", encode_image(index))
    unflagged = file.getvalue().replace(b"cafXX", "café".encode()).replace(b"YYYZZZ", "猫咪".encode())
    (tmp_path / "set.zip").write_bytes(unflagged)
    assert load_dataset(tmp_path / "set.zip").info.classes == ("café", "猫咪")


@pytest.mark.parametrize(
    ("dtype", "low", "high", "suffix"),
    [
        (np.uint16, 0, 1023, "png"),
        (np.uint16, 0, 4095, "tif"),
        (np.float32, 0, 0.02, "tif"),
        (np.int32, -1024, 3000, "tif"),
    ],
)
def test_high_bit_depth_images_are_scaled_by_dataset_range(tmp_path, dtype, low, high, suffix):
    for index, fraction in enumerate(np.linspace(0, 1, 6)):
        (tmp_path / "ab"[index % 2]).mkdir(exist_ok=True)
        Image.fromarray(np.full((4, 4), low + fraction * (high - low), dtype)).save(
            tmp_path / "ab"[index % 2] / f"{index}.{suffix}"
        )
    dataset = load_dataset(tmp_path)
    assert dataset.info.pixel_range == pytest.approx((low, high))
    assert sorted(pixels[0][0][0] for _, pixels in get_examples_by_name(dataset).values()) == [
        0,
        51,
        102,
        153,
        204,
        255,
    ]
    wider = load_dataset(tmp_path, DataOptions.parse({"pixel_range": f"{low},{2 * high - low}"}))
    assert max(pixels[0][0][0] for _, pixels in get_examples_by_name(wider).values()) in (127, 128)


@pytest.mark.parametrize(
    ("shape", "scale", "modality"),
    [
        ((20, 2), 1, "rows"),
        ((128, 9), 1, "rows"),
        ((1024,), 1, "rows"),
        ((16, 16), 1, "pictures"),
        ((1024,), 255, "pictures"),
    ],
)
def test_time_series_and_embeddings_are_rows(shape, scale, modality):
    values = np.random.default_rng(0).random((30, *shape))
    source = resolve_source((np.round(values * scale) if scale > 1 else values, np.arange(30) % 2))
    assert load_dataset(source).info.modality == modality
    assert load_dataset(source, DataOptions(modality="rows")).load_split("train").inputs.array.shape[1] == np.prod(
        shape
    )


def test_numbered_columns_of_floats_are_numbers(tmp_path):
    rows = [(*row, index % 2) for index, row in enumerate(np.random.default_rng(0).random((12, 1024)).round(5))]
    dataset = load_dataset(write_table(tmp_path / "t.csv", rows, ",".join([*map(str, range(1024)), "label"])))
    assert (dataset.info.modality, len(get_cells(dataset.load_split("train"))[0])) == ("rows", 1024)


@pytest.mark.parametrize("name", ["mnist", "news"])
def test_path_named_like_built_in_dataset_is_read_from_disk(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    directory = write_color_images(tmp_path / name, 4).relative_to(tmp_path)
    (tmp_path / "mine.toml").write_text(f'data = "./{name}"')
    recipes = [load_recipe("quick").with_changes({}, data=source_path) for source_path in (f"./{name}", directory)]
    for recipe in (*recipes, load_recipe("mine.toml")):
        assert load_dataset(recipe.data).info.classes == tuple(COLORS)
