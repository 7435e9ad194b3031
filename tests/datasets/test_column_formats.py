"""Import infers each column's kind and format."""

import numpy as np
import pandas as pd
import pytest
from tabular import (
    fit_train_preprocessor,
    get_column,
    get_rows,
    import_columns,
    import_file,
    make_numbers,
    parse_inputs,
    to_seconds,
)

from traindeck import UserError

EVERY_SEVENTH = np.arange(120) % 7 == 3


@pytest.mark.parametrize("word", ["None", "NA", "-"])
def test_na_word_beside_blanks_is_its_own_category(tmp_path, word):
    dataset = import_columns(tmp_path, {"garage": ["attached", word, ""] * 40, "size": make_numbers()})
    assert {cells[1] for cells in get_rows(dataset).values()} == {"attached", word, ""}
    rows = [{"garage": cell, "size": 1} for cell in (word, word.lower(), "", None, "NaN")]
    (codes,) = fit_train_preprocessor(dataset).encode_categories(parse_inputs(dataset, rows))
    assert codes[0] == codes[1] != codes[2] == codes[3] == codes[4]
    assert codes.min() >= 0


@pytest.mark.parametrize("placeholder", [".", "--", "*", "n.a.", "Unknown", "refused"])
def test_placeholder_in_numbers_or_dates_is_missing(tmp_path, placeholder):
    days = pd.date_range("2024-01-01", periods=120).strftime("%d/%m/%Y")
    columns = {"size": make_numbers().astype(str), "joined": days}
    dataset = import_columns(tmp_path, {name: np.where(EVERY_SEVENTH, placeholder, columns[name]) for name in columns})
    assert [column.kind for column in dataset.info.inputs] == ["number", "date"]
    assert [row - 2 for row, cells in sorted(get_rows(dataset).items()) if cells == [None, None]] == [*range(3, 120, 7)]
    assert np.isnan(parse_inputs(dataset, [{"size": placeholder, "joined": placeholder}]).array).all()


@pytest.mark.parametrize("levels", [["2", "4", "more"], ["<30", ">30", "<30"], ["<18", "18-65", ">65"]])
def test_levels_of_a_scale_stay_categories(tmp_path, levels):
    assert (
        get_column(import_columns(tmp_path, {"level": levels * 40, "size": make_numbers()}), "level").kind == "category"
    )


def test_censored_values_are_numbers_just_beyond_their_bound(tmp_path):
    dataset = import_columns(tmp_path, {"dose": np.where(EVERY_SEVENTH, "<0.5", make_numbers().astype(str))})
    assert get_column(dataset, "dose").kind == "number"
    below, exact, above = parse_inputs(dataset, [{"dose": cell} for cell in ("< 0.5", "≤0.5", ">0.5")]).array[:, 0]
    assert below < exact == 0.5 < above
    assert get_rows(dataset)[5] == [below] == pytest.approx([0.5])


def test_two_digit_birth_years_are_in_the_past(tmp_path):
    dataset = import_columns(tmp_path, {"birth_date": ["25/12/55", "14/02/80", "30/06/01"] * 40})
    assert [get_rows(dataset)[row][0] for row in (2, 3, 4)] == to_seconds("1955-12-25", "1980-02-14", "2001-06-30")
    assert parse_inputs(dataset, [{"birth_date": "01-Mar-45"}]).array[0].tolist() == to_seconds("1945-03-01")


@pytest.mark.parametrize(
    ("start", "step_days", "date_format"),
    [
        ("2023-01-01", 5, "%y-%m-%d"),
        ("2023-01-01", 5, "%d-%m-%y"),
        ("1995-01-01", 40, "%y/%m/%d"),
        ("1950-01-01", 150, "%m/%d/%y"),
        ("2024-01-01", 45, "%d.%m.%y"),
        ("1950-01-01", 100, "%d-%b-%y"),
        ("2023-01-01", 5, "%Y%m%d"),
    ],
)
def test_short_dates_get_their_order_and_century(tmp_path, start, step_days, date_format):
    days = pd.date_range(start, periods=120, freq=f"{step_days}D")
    dataset = import_columns(tmp_path, {"size": make_numbers(), "member_date": days.strftime(date_format)})
    assert [cells[1] for _, cells in sorted(get_rows(dataset).items())] == to_seconds(*days)


def test_unclear_year_position_is_a_question(tmp_path):
    columns = {"joined": pd.date_range("2001-01-01", periods=120, freq="75D").strftime("%y-%m-%d")}
    with pytest.raises(UserError, match="date_order=day_first or date_order=year_first"):
        import_columns(tmp_path, columns)
    assert get_rows(import_columns(tmp_path, columns, date_order="year_first"))[3] == to_seconds("2001-03-17")


def test_long_ids_stay_exact_and_group_rows(tmp_path):
    customers = 123_456_789_012_345_600 + np.arange(120) // 3
    columns = {"customer_id": customers, "card": 9 * 10**17 + np.arange(120), "size": make_numbers()}
    dataset = import_columns(tmp_path, columns)
    assert [column.kind for column in dataset.info.columns] == ["group", "ignored", "number", "label"]
    assert sum(len(set(dataset.load_split(name).units)) for name in dataset.info.splits) == 40


def test_label_studio_bookkeeping_is_no_input(tmp_path):
    times = pd.date_range("2024-01-01", periods=120, freq="h").strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    columns = {
        "text": [f"some words about item {index}" for index in range(120)],
        "annotator": np.arange(120) % 3,
        "annotation_id": np.arange(120) * 2,
        "created_at": times,
        "updated_at": times,
        "lead_time": make_numbers(),
    }
    info = import_columns(tmp_path, columns).info
    assert (info.modality, [column.name for column in info.inputs]) == ("texts", ["text"])
    assert not any(column.is_event_time for column in info.columns)
    bookings = import_columns(tmp_path, {name: columns[name] for name in ("created_at", "lead_time")})
    assert len(bookings.info.inputs) == 2


@pytest.mark.parametrize("order", ["sqft type latitude price", "type sqft latitude rings", "sqft price latitude type"])
def test_numeric_column_that_could_be_the_label_is_a_question(tmp_path, order):
    frame = pd.DataFrame({name: ["flat", "house"] * 60 if name == "type" else make_numbers() for name in order.split()})
    frame.to_csv(tmp_path / "houses.csv", index=False)
    with pytest.raises(UserError, match=r"label_column, from: .*(price|rings)"):
        import_file(tmp_path / "houses.csv")


def test_decimal_comma_in_another_column_does_not_rescale_silently(tmp_path):
    with pytest.raises(UserError, match=r"could be 9\.647 or 9647"):
        import_columns(tmp_path, {"size": ["9.647", "8.125"] * 60, "code": ["7,1", "7,2", "8,5"] * 40})
