"""Prediction parses each row by the stored schema, whatever else is in its batch."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import write_table
from tabular import fit_train_preprocessor, import_columns, make_numbers, parse_inputs, to_seconds

from traindeck import UserError
from traindeck.modalities.registry import create_modality

DAYS = pd.date_range("2023-01-01", periods=120, freq="5D")
SIZES = np.random.default_rng(0).uniform(1, 9, 120).round(3)
PLANS = ["Free", "Paid", "1.5"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Imported with a decimal comma and the month first."""
    columns = {
        "size": [f"{size:g}".replace(".", ",") for size in SIZES],
        "rate": [f"{index % 30}%" for index in range(120)],
        "joined": DAYS.strftime("%m.%d.%Y"),
        "active": [True, False, False] * 40,
        "plan": PLANS * 40,
    }
    return import_columns(tmp_path_factory.mktemp("schema"), columns, ";", date_order="month_first")


def make_rows(**columns):
    defaults = {"size": 2.5, "rate": 0.1, "joined": "2024-01-01", "active": True, "plan": "Free"}
    return pd.DataFrame(defaults | columns)


def test_stored_date_order_wins(dataset):
    for cells in (["01.02.2024"], ["01.02.2024", "12.25.2024"], ["01.02.2024", "25.12.2024"]):
        assert [parse_inputs(dataset, make_rows(joined=cells)).array[0, 2]] == to_seconds("2024-01-02")


def test_stored_decimal_mark_wins(dataset):
    for cells in (["1,234"], ["1,234", "2,5"], ["1,234", "2.5"]):
        assert parse_inputs(dataset, make_rows(size=cells)).array[0, 0] == 1.234


@pytest.mark.parametrize(("name", "cells"), [("joined", ["01.02.2024", "25.12.2024"]), ("size", ["1.234", "2.5"])])
def test_other_convention_is_a_warning_in_few_rows_and_an_error_in_many(dataset, name, cells):
    parse_inputs(dataset, make_rows(**{name: cells}), warnings := [])
    assert f"'{cells[1]}' in the column '{name}' contradicts" in warnings[0]
    with pytest.raises(UserError, match=f"'{cells[0]}' in row 1 would be misread"):
        parse_inputs(dataset, make_rows(**{name: cells * 10}))


def test_order_is_not_inferred_where_training_had_none(tmp_path):
    dataset = import_columns(tmp_path, {"joined": DAYS})
    with pytest.raises(UserError, match=r"row 1, '01/02/2024' .* YYYY-MM-DD"):
        parse_inputs(dataset, pd.DataFrame({"joined": ["01/02/2024", "25/12/2024"]}))


@pytest.mark.parametrize("cell", ["Nov 5", "10:30", "12", "tomorrow", "02.30.2024"])
def test_incomplete_date_is_an_error_that_names_the_cell(dataset, cell):
    with pytest.raises(UserError, match=f"row 2, '{cell}' in the column 'joined'"):
        parse_inputs(dataset, make_rows(joined=["01.02.2024", cell]))


SPELLINGS = {
    "size": [lambda size: size, lambda size: f"{size:g}".replace(".", ","), lambda size: f" {size:.4f}"],
    "rate": [lambda percent: percent / 100, "{}%".format, "{} %".format],
    "joined": [
        lambda day: day,
        lambda day: day.date(),
        lambda day: day.tz_localize("UTC").tz_convert("Asia/Tokyo").isoformat(),
        lambda day: int(day.timestamp()),
        lambda day: int(day.timestamp()) * 1000,
        lambda day: (day - pd.Timestamp("1899-12-30")).days,
        *(lambda day, form=form: day.strftime(form) for form in ("%m/%d/%y", "%d %b %Y", "%Y%m%d", "%Y/%m/%d 00:00")),
    ],
    "active": [
        bool,
        int,
        float,
        lambda flag: str(flag).upper(),
        lambda flag: "NY"[flag],
        lambda flag: ["no", "yes"][flag],
    ],
    "plan": [
        str,
        str.upper,
        " {} ".format,
        lambda plan: 1.5 if plan == "1.5" else plan,
        lambda plan: plan.replace(".5", ".50"),
    ],
}
VALUES = {"size": SIZES.tolist(), "rate": range(30), "joined": list(DAYS), "active": [False, True], "plan": PLANS}
CELLS = {name: st.tuples(st.sampled_from(VALUES[name]), st.sampled_from(SPELLINGS[name])) for name in VALUES}


@pytest.mark.slow
@settings(max_examples=40)
@given(rows=st.lists(st.fixed_dictionaries(CELLS), min_size=1, max_size=5), as_frame=st.booleans())
def test_row_has_same_features_alone_in_any_batch_and_in_any_spelling(dataset, rows, as_frame):
    preprocessor = fit_train_preprocessor(dataset)

    def encode(records):
        return preprocessor.encode(parse_inputs(dataset, pd.DataFrame(records) if as_frame else records)).tolist()

    plain_rows = [{name: SPELLINGS[name][0](value) for name, (value, _) in row.items()} for row in rows]
    spelled_rows = [{name: spell(value) for name, (value, spell) in row.items()} for row in rows]
    assert encode(spelled_rows) == [encode([row])[0] for row in spelled_rows] == encode(plain_rows)


def test_preview_is_written_as_in_the_file_and_form_keeps_its_values(dataset):
    modality, inputs = create_modality(dataset.info), parse_inputs(dataset, make_rows(size=[2007.125], rate=[0.07]))
    assert modality.build_preview(inputs, 0, 200).text.splitlines()[:3] == [
        "size: 2007,125",
        "rate: 7%",
        "joined: 01.01.2024",
    ]
    inputs = parse_inputs(dataset, make_rows(size=[1.125]))
    form = {
        field.name: field.initial_value for field in modality.build_form_fields(fit_train_preprocessor(dataset), inputs)
    }
    assert modality.read_form(form).array.tolist() == inputs.array.tolist()


def test_blank_rows_and_unread_files_are_reported(tmp_path):
    dataset, warnings = import_columns(tmp_path, {"size": make_numbers()}), []
    (tmp_path / "new").mkdir()
    write_table(tmp_path / "new/a.csv", [[1], ['""'], [3]], "size")
    write_table(tmp_path / "new/b.data", [[1]], "size")
    assert len(parse_inputs(dataset, tmp_path / "new", warnings)) == 2
    assert warnings[0].endswith("b.data.")
    assert warnings[1].endswith("a.csv: 3.")


def test_first_text_of_a_file_without_header_is_predicted(tmp_path):
    dataset = import_columns(tmp_path, {"text": [f"some words about item {index}" for index in range(120)]})
    (tmp_path / "new.csv").write_text("what a fine day it is\nand what a night\n")
    assert len(parse_inputs(dataset, tmp_path / "new.csv")) == 2


def test_texts_are_the_same_in_any_container(tmp_path):
    dataset = import_columns(tmp_path, {"text": [f"some words about item {index}" for index in range(120)]})
    texts = ["some words", None]
    for inputs in (texts, pd.Series(texts), pd.DataFrame({"text": texts}), [{"text": text} for text in texts]):
        assert parse_inputs(dataset, inputs).strings[0].to_pylist() == ["some words", ""]
