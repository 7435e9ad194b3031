"""Cells as people really write them."""

import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import (
    get_column_kinds,
    get_contents,
    get_examples_by_name,
    get_public_data,
    make_customers,
    run_cli_json,
    write_table,
)

from traindeck import UserError
from traindeck.core import limits
from traindeck.datasets import summary
from traindeck.datasets.loading import load_dataset
from traindeck.io.tables.number_parser import parse_numbers
from traindeck.io.tables.raw_table import RawTable
from traindeck.io.text_decoding import decode_text
from traindeck.modalities.options import DataOptions
from traindeck.modalities.tabular.date_parser import read_dates


def import_frame(frame, directory, **options):
    frame.to_csv(directory / "t.csv", index=False)
    return load_dataset(directory / "t.csv", DataOptions.parse(options))


@pytest.mark.parametrize("odd", ["✓", "−", "£", "é"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_round_trips(odd, encoding):
    text = "plain words, and more of them\n" * 50 + f"one {odd}\n"
    assert decode_text(text.encode(encoding)) == text


def test_line_in_other_encoding_is_reported(tmp_path):
    lines = [f"café {index},{index % 2}\n".encode("cp1252" if index == 7 else "utf-8") for index in range(20)]
    (tmp_path / "t.csv").write_bytes(b"text,label\n" + b"".join(lines))
    with pytest.raises(UserError, match=r"t\.csv cannot be read: line 9 is not in UTF-8"):
        load_dataset(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("cell", "value"),
    [("$1,234.50", 1234.5), ("-$5", -5), ("$-5", -5), ("(1,200.00)", -1200), ("12.5%", 0.125), ("3 €", 3),
     ("USD 7", 7), ("−2.5e-1", -0.25), ("1,23,456", 123456), ("1'000", 1000), ("\uff11\uff0e\uff15", 1.5)],
)  # fmt: skip
def test_money_and_percentages_are_numbers(cell, value):
    assert parse_numbers(pa.array([cell]), "point")[0].tolist() == [value]


FORMS = ["%Y-%m-%d", "%Y/%m/%d %H:%M", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y", "%m/%d/%Y %I:%M %p"]


@given(st.lists(st.dates(pd.Timestamp("1900").date(), pd.Timestamp("2100").date()), max_size=4), st.sampled_from(FORMS))
def test_date_formats_parse_equally(days, form):
    days = pd.DatetimeIndex([*days, "2020-03-25"]).as_unit("s")
    sheet = RawTable("t", {"day": pa.array([*days.strftime(form), "N/A"])}, np.arange(len(days) + 1))
    np.testing.assert_array_equal(read_dates(sheet, "day", None)[0], [*days.astype("int64"), np.nan])


def test_ambiguous_or_invalid_date_is_reported(tmp_path):
    frame = pd.DataFrame(
        {"day": [f"0{index % 9 + 1}/02/2026" for index in range(30)], "size": np.arange(30) % 7, "label": [0, 1] * 15}
    )
    with pytest.raises(UserError, match=r"row 2, '01/02/2026' .* date_order=day_first"):
        import_frame(frame, tmp_path)
    assert (
        get_examples_by_name(import_frame(frame, tmp_path, date_order="month_first"))["row 2"][1][0]
        == pd.Timestamp("2026-01-02").timestamp()
    )
    frame.loc[[3, 4, 5], "day"] = "25/02/2026", "26/02/2026", "02/27/2026"
    with pytest.raises(UserError, match=r"row 7, '02/27/2026' .* is not a date like the others"):
        import_frame(frame, tmp_path)


def test_each_column_gets_kind_or_ignore_reason(tmp_path):
    make_customers().to_csv(tmp_path / "t.csv", index=False)
    result = run_cli_json("data", tmp_path / "t.csv")
    assert result["modality"] == "rows"
    assert [column["kind"] for column in result["columns"]] == [
        *("ignored", "category", "number", "number", "number", "date", "category", "text", "ignored", "label")
    ]
    assert [column["reason"] for column in result["columns"] if "reason" in column] == [
        "a row id, which says nothing about the label",
        "the same in every row",
    ]


def test_mixed_table_is_equal_in_every_format_and_column_order(tmp_path):
    typed = make_customers()
    clean = import_frame(typed, tmp_path)
    plain = typed.assign(
        age=pd.to_numeric(typed.age),
        spent=typed.spent.str.replace("[$,]", "", regex=True).astype(float),
        discount=(typed.discount.str.rstrip("%").astype(float) / 100).round(4),
        joined=pd.to_datetime(typed.joined, dayfirst=True),
    )
    plain.to_parquet(tmp_path / "a.parquet")
    plain.to_excel(tmp_path / "a.xlsx", index=False)
    plain.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    plain.to_csv(tmp_path / "a.data", sep=";", decimal=",", index=False, na_rep="n/a", date_format="%d.%m.%Y")
    for name in ("a.parquet", "a.xlsx", "a.jsonl", "a.data"):
        assert get_contents(load_dataset(tmp_path / name)) == get_contents(clean), name
    reordered = import_frame(typed[typed.columns[::-1]].rename(columns=str.upper), tmp_path)
    assert (reordered.load_split("test").keys == clean.load_split("test").keys).all()


def test_column_settings_do_not_change_ids(tmp_path):
    before = import_frame(make_customers(), tmp_path)
    after = import_frame(
        make_customers(), tmp_path, column_kinds="age:category, Remark:Ignored", input_columns="-spent"
    )
    assert [get_column_kinds(after)[name] for name in ("age", "remark", "spent")] == ["category", "ignored", "ignored"]
    assert (after.load_split("test").keys == before.load_split("test").keys).all()
    with pytest.raises(UserError, match=r"column_kinds cannot be 'age:word'\. It allows NAME:KIND"):
        import_frame(make_customers(), tmp_path, column_kinds="age:word")


def test_uncomputed_formula_is_reported_with_remedy(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["length", "area", "label"])
    for index in range(20):
        book.active.append([index * 7 % 11, f"=A{index + 2}*2", index % 2])
    book.save(tmp_path / "t.xlsx")
    assert (
        "column 'area': formulas whose results are not stored. Open"
        in summary.list_import_warnings(load_dataset(tmp_path / "t.xlsx"))[0]
    )
    with pytest.raises(UserError, match="'area' is formulas"):
        load_dataset(tmp_path / "t.xlsx", DataOptions(label_column="area"))


def test_nan_label_is_not_class(tmp_path):
    pq.write_table(pa.table({"size": np.arange(21) * 1.5, "label": [0.0, 1.0] * 10 + [np.nan]}), tmp_path / "t.parquet")
    dataset = load_dataset(tmp_path / "t.parquet")
    assert (dataset.info.classes, [(item.item, item.reason) for item in dataset.skipped]) == (
        ("0", "1"),
        [("row 21", "no label")],
    )


def test_footer_rows_are_skipped(tmp_path):
    rows = [("ab"[index % 2], index * 7 % 11, index * 3 % 5) for index in range(20)]
    dataset = load_dataset(
        write_table(tmp_path / "t.csv", [*rows, ("Total", 99, 40), (), ("Source: us",)], "label,a,b")
    )
    assert (dataset.info.classes, [item.item for item in dataset.skipped]) == (("a", "b"), ["row 22", "row 24"])


def test_unmatched_quote_error_names_line(tmp_path):
    rows = [(index % 2, '"oops' if index in (100, 150) else f"text {index}") for index in range(200)]
    with pytest.raises(UserError, match="unmatched quote at or before line 152"):
        load_dataset(write_table(tmp_path / "t.csv", rows, "label,text"))


def test_json_lines_splits_and_invalid_line(tmp_path):
    for split, count in (("train", 20), ("test", 6)):
        lines = [json.dumps({"text": f"{split} words {index}", "label": "ab"[index % 2]}) for index in range(count)]
        (tmp_path / f"{split}.jsonl").write_text("\n".join(lines))
    assert get_examples_by_name(load_dataset(tmp_path))["test.jsonl row 2"] == ("b", "test words 1")
    (tmp_path / "test.jsonl").write_text("\n".join([*lines, "{oops"]))
    with pytest.raises(UserError, match=r"test\.jsonl, line 7"):
        load_dataset(tmp_path)


def test_memory_limits_are_checked_before_loading(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_BYTES", 10**6)
    monkeypatch.setattr(limits, "PREPARED_BYTES", 10**6)
    pq.write_table(pa.table({"text": ["word " * 200] * 5000, "label": [0, 1] * 2500}), tmp_path / "t.parquet")
    with pytest.raises(UserError, match="bytes of text or more, and the limit is 1,000,000"):
        load_dataset(tmp_path / "t.parquet")
    np.savez(file := io.BytesIO(), x=np.zeros((1000, 200), np.int8), y=np.arange(1000) % 2)
    (tmp_path / "t.npz").write_bytes(file.getvalue())
    monkeypatch.setattr(np, "load", None)
    with pytest.raises(UserError, match="1,600,000 bytes of numbers"):
        load_dataset(tmp_path / "t.npz")


@pytest.mark.parametrize(
    ("source", "label", "inputs", "examples"),
    [
        ("tables/titanic", "Survived", 10, 891),
        ("tables/telco-churn.csv", "Churn", 19, 7_043),
        ("tables/penguins.csv", "species", 7, 344),
        ("tables/adult", "target", 14, 48_842),
        ("texts/sst2", "label", 1, 9_613),
        ("texts/banking77", "category", 1, 13_083),
        ("texts/hotel-reviews-zh.csv", "label", 1, 7_765),
    ],
)
def test_public_tables_need_no_option(source, label, inputs, examples):
    info = load_dataset(get_public_data(source)).info
    assert (info.label_column, len(info.inputs), sum(split.count for split in info.splits.values())) == (
        label,
        inputs,
        examples,
    )
    assert len(info.classes) in (2, 3, 77)
