import csv
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import (
    get_column_kinds,
    get_contents,
    get_examples_by_name,
    make_measurements,
    write_color_images,
    write_table,
)

from traindeck import UserError
from traindeck.datasets import summary
from traindeck.datasets.loading import load_dataset
from traindeck.io.tables.number_parser import parse_numbers
from traindeck.modalities.options import DataOptions

DIALECTS = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "tabs": lambda text: text.replace(",", "\t").encode(),
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "header case": lambda text: text.replace("length,width,label", " LENGTH , Width,Label ").encode(),
    "blank rows": lambda text: text.replace("\n", "\n,,\n\n").encode(),
    "a title": lambda text: ("Flowers, 2026\nMeasured in May,,\n\n" + text).encode(),
    "a separator hint": lambda text: ("sep=|\n" + text.replace(",", "|")).encode(),
    "trailing separators": lambda text: text.replace("\n", ",\n").encode(),
    "an index": lambda text: "".join(f"{at or ''},{row}\n" for at, row in enumerate(text.splitlines())).encode(),
}


def test_labels_keep_spelling_and_rows_keep_numbers(table):
    expected = {
        f"row {index}": (label, [length, width])
        for index, (length, width, label) in enumerate(make_measurements(120), 2)
    }
    assert get_examples_by_name(load_dataset(table)) == expected
    assert load_dataset(table).info.classes == ("café", "NA", "setosa")


@pytest.mark.parametrize("habit", DIALECTS)
def test_csv_dialects_give_equal_dataset(table, tmp_path, habit):
    (tmp_path / "saved.csv").write_bytes(DIALECTS[habit](table.read_text(encoding="utf-8")))
    assert get_contents(load_dataset(tmp_path / "saved.csv")) == get_contents(load_dataset(table))


def test_excel_and_parquet_equal_csv(table, tmp_path):
    frame = pd.DataFrame(make_measurements(120), columns=["length", "width", "label"])
    frame.to_excel(tmp_path / "saved.xlsx", startrow=2, startcol=1, index=False)
    frame.set_axis(frame.index.to_numpy() * 7 % 90).to_parquet(tmp_path / "saved.parquet")
    for name in ("saved.xlsx", "saved.parquet"):
        assert get_contents(load_dataset(tmp_path / name)) == get_contents(load_dataset(table))


def test_ambiguous_number_requires_decimal_setting(tmp_path):
    path = write_table(tmp_path / "t.csv", [(f'"{index},250"', index % 2) for index in range(1, 21)], "size,label")
    with pytest.raises(UserError, match=r"row 2, '1,250' .* could be 1250 or 1\.25\. .*decimal="):
        load_dataset(path)
    assert get_examples_by_name(load_dataset(path, DataOptions(decimal="comma")))["row 2"] == ("1", [1.25])


def test_three_decimals_in_comma_separated_file_are_decimals(tmp_path):
    path = write_table(tmp_path / "t.csv", [(f"{index}.250", index % 2) for index in range(1, 21)], "size,label")
    assert get_examples_by_name(load_dataset(path))["row 2"] == ("1", [1.25])


def test_ambiguous_label_column_and_invalid_number_are_reported(tmp_path):
    path = write_table(tmp_path / "t.csv", [(index * 3, index * 2, index % 2) for index in range(20)], "a,b,c")
    with pytest.raises(UserError, match="label_column, from: a, b, c"):
        load_dataset(path)
    assert load_dataset(path, DataOptions(label_column="C")).info.label_column == "c"
    with pytest.raises(UserError, match="'label' is empty"):
        load_dataset(write_table(tmp_path / "e.csv", [(index, index, "") for index in range(9)]))
    with pytest.raises(UserError, match=r"u\.csv, row 92, 'tall' in the column 'length'"):
        load_dataset(write_table(tmp_path / "u.csv", [*make_measurements(), ("tall", 1, "NA")]))


def test_unlabeled_rows_and_id_columns_are_reported(tmp_path):
    rows = [(index, *row) for index, row in enumerate([*make_measurements(), (1, 2, "")])]
    dataset = load_dataset(write_table(tmp_path / "t.csv", rows, "Id,length,width,label"))
    assert [item.item for item in summary.list_skipped_items(dataset)] == ["row 92", "column 'Id'"]
    assert get_column_kinds(dataset) == {"Id": "ignored", "length": "number", "width": "number", "label": "label"}


def test_kaggle_digit_tables_are_images(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 784))
    header = ",".join(f"pixel{index}" for index in range(784))
    write_table(tmp_path / "train.csv", [(index % 2, *row) for index, row in enumerate(pixels)], f"label,{header}")
    write_table(tmp_path / "test.csv", pixels, header)
    dataset = load_dataset(tmp_path)
    assert get_examples_by_name(dataset)["train.csv row 3"] == ("1", pixels[1].reshape(28, 28, 1).tolist())
    assert [item.item for item in dataset.skipped] == ["test.csv"]


def test_table_of_image_paths_tracks_its_files(tmp_path):
    files = sorted(write_color_images(tmp_path / "images", 6).rglob("*.*"))
    rows = [(f"{file.parent.name}\\{file.name}", file.parent.name) for file in files]
    path = write_table(tmp_path / "labels.csv", [*rows, ("red/gone.png", "red")], "file,label")
    dataset = load_dataset(path)
    assert (len(get_examples_by_name(dataset)), [item.item for item in dataset.skipped]) == (18, ["red/gone.png"])
    files[0].unlink()
    assert len(get_examples_by_name(load_dataset(path))) == 17


CELLS = st.text("ab ,;\t\"'\n=é", max_size=12).map(lambda text: f"x{text}y")


@pytest.mark.slow
@given(st.lists(CELLS, min_size=8, max_size=8), st.sampled_from(",;\t"))
def test_csv_writer_output_round_trips(tmp_path_factory, texts, separator):
    path = tmp_path_factory.mktemp("texts") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows(
            [("Text", "Label"), *((f"{t} {index}", "ab"[index % 2]) for index, t in enumerate(texts))]
        )
    assert get_examples_by_name(load_dataset(path)) == {
        f"row {index + 2}": ("ab"[index % 2], f"{text} {index}") for index, text in enumerate(texts)
    }


@pytest.mark.slow
@given(st.text('label,;"\n\t01.x ', max_size=80))
def test_arbitrary_text_is_read_or_raises_user_error(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("any") / "t.csv"
    path.write_text("a,label\n" * (len(text) % 2) + text)
    try:
        dataset = load_dataset(path)
    except UserError as error:
        assert re.search(r"t\.csv|column|class", str(error))
    else:
        assert sum(split.count for split in dataset.info.splits.values()) <= text.count("\n") + 1
        assert all(name.replace('"', "") in path.read_text().replace('"', "") for name in dataset.info.classes)


@given(st.floats(-1e9, 1e9))
def test_number_parses_equally_under_either_decimal_mark(value):
    english = f"{value:,.4f}"
    german = english.translate(str.maketrans(",.", ".,"))
    for text, decimal in (english, "point"), (german, "comma"), (german.replace(".", "\u202f"), "comma"):
        values, sound = parse_numbers(pa.array([text, "N/A", "(1 €)", "+2E3", "tall"]), decimal)
        assert np.array_equal(values[:4], [float(f"{value:.4f}"), np.nan, -1, 2000], equal_nan=True)
        assert sound.tolist() == [True] * 4 + [False]


def test_each_split_reads_images_from_its_directory(tmp_path):
    for split, shade in {"train": 10, "test": 200}.items():
        (tmp_path / split).mkdir()
        for number in range(8):
            Image.new("L", (4, 4), shade + number).save(tmp_path / split / f"{number}.png")
        write_table(tmp_path / f"{split}.csv", [(f"{number}.png", number % 2) for number in range(8)], "image,label")
    dataset = load_dataset(tmp_path)
    assert dataset.load_split("train").inputs.array.max() < 20 and dataset.load_split("test").inputs.array.min() == 200


def test_single_text_column_is_texts_and_mixed_columns_are_rows(tmp_path):
    rows = [(f"2026-01-{index + 1:02}", index * 7 % 5, f"words {index}", index % 2) for index in range(12)]
    path = write_table(tmp_path / "t.csv", rows, "date,likes,Text,label")
    assert get_examples_by_name(load_dataset(path))["row 2"] == ("0", [1767225600, 0, "words 0"])
    for options in ({"input_columns": "text"}, {"modality": "texts"}):
        dataset = load_dataset(path, DataOptions.parse(options))
        assert (dataset.info.modality, get_examples_by_name(dataset)["row 2"]) == ("texts", ("0", "words 0"))


def test_text_column_can_be_excluded_and_similar_labels_are_reported(tmp_path):
    rows = [
        (*row, f"remark {index}")
        for index, row in enumerate([*make_measurements(), (1, 2, "Setosa"), (1, 2, "cafe\u0301")])
    ]
    path = write_table(tmp_path / "t.csv", rows, "length,width,label,remarks")
    assert get_column_kinds(load_dataset(path))["remarks"] == "text"
    dataset = load_dataset(path, DataOptions(input_columns="-remarks"))
    assert (get_column_kinds(dataset)["remarks"], dataset.info.classes) == (
        "ignored",
        ("café", "NA", "Setosa", "setosa"),
    )
    assert "'Setosa', 'setosa' are kept apart" in summary.list_import_warnings(dataset)[0]


def test_headerless_table_keeps_first_row(tmp_path):
    (tmp_path / "sms.tsv").write_text(
        "".join(f'{["ham", "spam"][index % 2]}\t"Hello" number {index}\n' for index in range(12))
    )
    assert get_examples_by_name(load_dataset(tmp_path / "sms.tsv"))["row 1"] == ("ham", '"Hello" number 0')


def test_word_column_beside_binary_column_is_ambiguous_label(tmp_path):
    rows = [(index + 1, index % 2, ["female", "male"][index % 3 > 0], 20 + index * 7 % 40) for index in range(40)]
    path = write_table(tmp_path / "t.csv", rows, "PassengerId,Won,Sex,Age")
    with pytest.raises(UserError, match=r"label_column, from: Won, Sex\."):
        load_dataset(path)
    info = load_dataset(path, DataOptions(label_column="won", input_columns="-Sex")).info
    assert [column.name for column in info.inputs] == ["Age"] and "from the column 'Won'" in summary.describe_dataset(
        info
    )


@pytest.mark.parametrize("name", ["PassengerId", "RowNumber", "S.No", "Unnamed: 0.1", "specimen"])
def test_row_counter_is_ignored_under_any_name(tmp_path, name):
    rows = [(index + 1, index * 7 % 5, index // 20) for index in range(40)]
    assert (
        load_dataset(write_table(tmp_path / "t.csv", rows, f"{name},grid,target")).info.get_columns("ignored")[0].name
        == name
    )


@pytest.mark.parametrize(
    ("header", "row"), [("Survey, March 2024\ncomment,label", "fine {1},{0}"), ("2019,2020,2021,kind", "1.5,{1},2,{0}")]
)
def test_header_is_not_imported_as_example(tmp_path, header, row):
    path = write_table(tmp_path / "t.csv", [[row.format("ab"[index % 2], index)] for index in range(30)], header)
    dataset = load_dataset(path)
    assert (dataset.info.classes, len(get_examples_by_name(dataset))) == (("a", "b"), 30)


def test_integer_and_float_spellings_are_one_class(tmp_path):
    write_table(tmp_path / "train.csv", [(index * 0.3, index % 2 * 1.0) for index in range(20)], "size,label")
    write_table(tmp_path / "test.csv", [(index * 0.7, index % 2) for index in range(8)], "size,label")
    info = load_dataset(tmp_path).info
    assert (info.classes, info.splits["test"].count) == (("0", "1"), 8)


def test_ids_without_suffix_resolve_to_images(tmp_path):
    for directory in ("train_images", "masks"):
        (tmp_path / directory).mkdir()
    for number in range(8):
        Image.new("L", (4, 4), number).save(tmp_path / "train_images" / f"f{number}.png")
        Image.new("L", (4, 4)).save(tmp_path / "masks" / f"mask{number}.png")
    write_table(tmp_path / "train.csv", [(f"f{number}", number % 2) for number in range(8)], "id_code,diagnosis")
    assert get_examples_by_name(load_dataset(tmp_path))["f5.png"] == ("1", [[[5]] * 4] * 4)


def test_pixel_cell_is_image_and_gene_counts_are_rows(tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (12, 400))
    spelled = [(index % 2, " ".join(map(str, row))) for index, row in enumerate(values)]
    faces = load_dataset(write_table(tmp_path / "faces.csv", spelled, "label,pixels"))
    assert get_examples_by_name(faces)["row 2"] == ("0", values[0].reshape(20, 20, 1).tolist())
    header = ",".join(f"gene{index}" for index in range(400))
    counts = write_table(
        tmp_path / "genes.csv", [(index % 2, *row) for index, row in enumerate(values)], f"label,{header}"
    )
    assert load_dataset(counts).info.modality == "rows"


def test_false_positives_of_id_title_and_file_name_are_kept(tmp_path):
    gases = write_table(
        tmp_path / "gases.csv", [(index + 0.5, index % 7, index % 2) for index in range(30)], "NO,CO,label"
    )
    assert get_column_kinds(load_dataset(gases)) == {"NO": "number", "CO": "number", "label": "label"}
    rows = np.random.default_rng(0).integers(0, 256, (12, 196))
    header = ",".join(f"pixel.{index}" for index in range(196))
    signs = write_table(
        tmp_path / "signs.csv", [(*row, index % 2) for index, row in enumerate(rows)], f"{header},ClassId"
    )
    assert (load_dataset(signs).info.label_column, load_dataset(signs).info.modality) == ("ClassId", "pictures")
    words = [("target", "noun"), *((f"word{index}", ["noun", "verb"][index % 2]) for index in range(20))]
    assert len(get_examples_by_name(load_dataset(write_table(tmp_path / "words.csv", words, "word,pos")))) == 21
    for rating in range(5):
        Image.new("L", (4, 4)).save(tmp_path / f"{rating}.png")
    ratings = write_table(tmp_path / "ratings.csv", [(index % 5, index % 2) for index in range(30)], "rating,label")
    assert load_dataset(ratings).info.modality == "rows"


def test_class_limit_error_states_limit(tmp_path):
    (file := tmp_path / "many.csv").write_text(
        "x,label\n0,\n" + "".join(f"{index},c{index % 1001}\n" for index in range(3003))
    )
    with pytest.raises(UserError, match="1,001 classes, and the limit is 1,000"):
        load_dataset(file)
