"""Every data row of a delimited file is imported or reported."""

import bz2
import csv
import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import get_examples_by_name, write_table
from tabular import import_columns, import_file, make_numbers, parse_inputs

from traindeck import UserError
from traindeck.core import limits
from traindeck.io.tables.table_files import read_table_file


def make_texts(first=None, last=None):
    texts = [f"some words about item {index}" for index in range(200)]
    if first is not None:
        texts[first], texts[last] = f'"{texts[first]}', f'{texts[last]}"'
    return texts


@pytest.mark.parametrize(("first", "last"), [(50, 150), (7, 8), (0, 199)])
@pytest.mark.parametrize("header", ["text,label", "label,text", "id,text,label"])
def test_stray_quotes_merge_no_rows(tmp_path, header, first, last):
    columns = {"id": range(200), "text": make_texts(first, last), "label": ["a"] * 100 + ["b"] * 100}
    path = write_table(tmp_path / "t.csv", zip(*map(columns.get, header.split(",")), strict=True), header)
    with pytest.raises(UserError, match=rf"quote on line {first + 2} .* line {last + 2}\."):
        import_file(path)
    (tmp_path / "t.tsv").write_text(path.read_text().replace(",", "\t"))
    assert sorted(text for _, text in get_examples_by_name(import_file(tmp_path / "t.tsv")).values()) == sorted(
        columns["text"]
    )


def test_stray_quotes_in_one_column_are_reported_at_prediction(tmp_path):
    dataset, warnings = import_columns(tmp_path, {"text": make_texts()}), []
    with pytest.raises(UserError, match="quote on line 52"):
        parse_inputs(dataset, write_table(tmp_path / "new.csv", zip(make_texts(50, 150)), "text"))
    parse_inputs(dataset, write_table(tmp_path / "new.csv", zip(make_texts(50, 52)), "text"), warnings)
    assert "lines 52 to 54" in warnings[0]


def test_multiline_text_with_commas_is_one_cell(tmp_path):
    texts = make_texts()
    texts[9] = "Dear all,\n" + "".join(f"first, second and {index} more\n" for index in range(15)) + "Regards, me"
    dataset = import_columns(tmp_path, {"text": texts})
    assert (get_examples_by_name(dataset)["row 11"][1], dataset.skipped) == (texts[9], ())


@pytest.mark.parametrize(
    ("header", "make_row"),
    [
        ("age,default", lambda index: (20 + index * 7 % 40, ["default", "paid"][index % 2])),
        ("region,sex,smoker", lambda index: ("NESW"[index % 4], "mf"[index % 3 > 0], ["smoker", "never"][index % 2])),
        ("comment,toxic", lambda index: (f"some words about item {index}", ["toxic", "clean"][index % 2])),
    ],
)
def test_header_whose_name_is_among_its_values(tmp_path, header, make_row):
    sheet = read_table_file(write_table(tmp_path / "t.csv", map(make_row, range(40)), header))
    assert (list(sheet.columns), len(sheet)) == (header.split(","), 40)


def test_first_row_with_a_label_like_value_is_data(tmp_path):
    rows = [(["spam", "ham"][index % 2], f"some words about item {index}") for index in range(40)]
    assert len(read_table_file(write_table(tmp_path / "t.csv", rows[1:], ",".join(rows[0])))) == 40


@pytest.mark.parametrize(
    "extra_rows",
    [
        [("Progress", "How old are you?", "Would you buy it?"), [f'{{"ImportId":"QID{n}"}}' for n in range(3)]],
        [("percent", "years", "")],
    ],
)
def test_further_header_rows_are_reported_and_first_gives_names(tmp_path, extra_rows):
    rows = [(index * 7 % 100, 20 + index % 40, ["yes", "no"][index % 2]) for index in range(40)]
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("Progress", "Q1", "Q2"), *extra_rows, *rows])
    dataset = import_file(tmp_path / "t.csv", label_column="Q2")
    assert [(column.name, column.kind) for column in dataset.info.inputs] == [("Progress", "number"), ("Q1", "number")]
    assert (len(get_examples_by_name(dataset)), len(dataset.skipped)) == (40, len(extra_rows))


@pytest.mark.parametrize("header", ["a,b,,,kind", "a,b,c,,"])
def test_header_with_unnamed_columns_keeps_its_names(tmp_path, header):
    rows = [(*np.random.default_rng(index).integers(0, 99, 4), "xy"[index % 2]) for index in range(40)]
    sheet = read_table_file(write_table(tmp_path / "t.csv", rows, header))
    assert (list(sheet.columns)[:2], len(sheet.columns), len(sheet)) == (["a", "b"], 5, 40)


@pytest.mark.parametrize(
    "content",
    ['a, b, label\n1, "x, y", p\n2, z, q\n', 'a  b label\n 1 "x y"  p \n2 z q\n', "sep=§\na§b§label\n1§x, y§p\n2§z§q"],
)
def test_padding_and_unusual_separators(tmp_path, content):
    (tmp_path / "t.csv.bz2").write_bytes(bz2.compress(content.encode()))
    columns = read_table_file(tmp_path / "t.csv.bz2").columns
    assert {name: cells.to_pylist() for name, cells in columns.items()} == {
        "a": ["1", "2"],
        "b": ["x, y" if "," in content else "x y", "z"],
        "label": ["p", "q"],
    }


ROW_EDITS = {
    "short": lambda row: row[:2],
    "long": lambda row: [*row, "extra"],
    "no label": lambda row: [*row[:2], ""],
    "no number": lambda row: ["", *row[1:]],
    "no text": lambda row: [row[0], "", row[2]],
    "only label": lambda row: ["", "", row[2]],
    "line break": lambda row: [row[0], f"two\nlines, {row[1]}", row[2]],
    "quotes": lambda row: [row[0], f'"{row[1]}', row[2]],
    "header": lambda row: ["size", "text", "label"],
}


@pytest.mark.slow
@settings(max_examples=40)
@given(
    edits=st.dictionaries(st.integers(0, 39), st.sampled_from(list(ROW_EDITS)), max_size=3),
    separator=st.sampled_from(",;\t|"),
    has_header=st.booleans(),
)
def test_every_row_is_imported_or_reported(tmp_path_factory, edits, separator, has_header):
    rows = [
        [str(size), f"some words about item {index}", "ab"[index % 2]] for index, size in enumerate(make_numbers(40))
    ]
    for index, edit in edits.items():
        if has_header or edit != "header":
            rows[index] = ROW_EDITS[edit](rows[index])
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([["size", "text", "label"]] * has_header + rows)
    (path := tmp_path_factory.mktemp("rows") / "t.csv").write_text(text.getvalue())
    dataset = import_file(path, label_column="label" if has_header else "3")
    reported = [*get_examples_by_name(dataset), *(skipped.item for skipped in dataset.skipped)]
    assert sorted(reported) == sorted(f"row {index + 1 + has_header}" for index in range(40))


def test_too_many_rows_are_refused_before_the_file_is_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXAMPLES", 1_000)
    (tmp_path / "t.csv").write_text("text,label\n" + f"{'word ' * 40},a\n" * 100_000)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="the limit is 1,000"):
            read_table_file(tmp_path / "t.csv")
        assert tracemalloc.get_traced_memory()[1] < (tmp_path / "t.csv").stat().st_size / 2
    finally:
        tracemalloc.stop()
    (tmp_path / "t.csv").write_text("text,label\n" + '"one\ntwo\nthree",a\n\n' * 900)
    assert len(read_table_file(tmp_path / "t.csv")) == 900


def test_too_many_columns_are_refused(tmp_path):
    (tmp_path / "t.csv").write_text(("1," * 70_000 + "a\n") * 3)
    with pytest.raises(UserError, match="70,001 columns, and the limit is 60,000"):
        read_table_file(tmp_path / "t.csv")


def test_table_that_is_no_split_is_reported(tmp_path):
    for name in ("train", "test", "extra"):
        write_table(tmp_path / f"{name}.csv", zip(make_numbers(20), "ab" * 10, strict=True), "size,label")
    assert [skipped.item for skipped in import_file(tmp_path).skipped] == ["extra.csv"]
