import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from samples import get_examples_by_name
from tabular import import_file, parse_inputs


@pytest.fixture
def root(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    return tmp_path


def fill_classes(root, write_image, suffix):
    for index in range(8):
        write_image(root / "ab"[index % 2] / f"{index}{suffix}", index)


def write_deep_tiff(path, values, is_compressed):
    """Pillow cannot write 16-bit colour."""
    height, width, _ = values.shape
    data = values.astype("<u2").tobytes()
    data = zlib.compress(data) if is_compressed else data
    tags = {256: width, 257: height, 258: 16, 259: 8 if is_compressed else 1, 262: 2, 273: 8, 277: 3, 279: len(data)}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    path.write_bytes(
        b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)
    )


def test_rotated_jpeg_with_mistyped_exif_tag_is_read_upright(root):
    fill_classes(root, lambda path, index: Image.new("L", (8, 16), index * 9).save(path), ".jpg")
    entries = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack(
        "<HHI4s", 282, 2, 3, b"72\0\0"
    )  # XResolution as text
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    Image.new("L", (16, 8), 200).save(root / "a/rotated.jpg", exif=exif)
    dataset = import_file(root)
    assert (dataset.info.shape, dataset.skipped) == ((16, 8, 1), ())


@pytest.mark.parametrize("is_compressed", [False, True])
def test_ten_bit_color_is_scaled_by_data_range(root, is_compressed):
    values = np.random.default_rng(0).integers(0, 1024, (8, 4, 4, 3))
    values[:, 0, 0] = 0, 1023, 0
    fill_classes(root, lambda path, index: write_deep_tiff(path, values[index], is_compressed), ".tif")
    dataset, expected = import_file(root), np.rint(values[1] * 255 / 1023).tolist()
    assert get_examples_by_name(dataset)["b/1.tif"][1] == expected
    assert parse_inputs(dataset, root / "b/1.tif").array[0].tolist() == expected
    assert parse_inputs(dataset, np.array([expected], np.uint8)).array[0].tolist() == expected


@pytest.mark.parametrize("suffix", [".tif", ".gif"])
def test_later_pages_are_reported_at_import_and_prediction(root, suffix):
    fill_classes(root, lambda path, index: Image.new("L", (4, 4), index * 9).save(path), suffix)
    first, *later_pages = (Image.new("L", (4, 4), shade) for shade in (100, 150, 200))
    first.save(root / f"a/stack{suffix}", save_all=True, append_images=later_pages)
    dataset, warnings = import_file(root), []
    assert [skipped.item for skipped in dataset.skipped] == [f"pages 2 to 3 of a/stack{suffix}"]
    assert len(parse_inputs(dataset, root, warnings)) == len(get_examples_by_name(dataset)) == 9
    assert "pages 2 to 3" in warnings[0]
