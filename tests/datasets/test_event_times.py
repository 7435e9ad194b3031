import numpy as np
import pandas as pd
import pytest
from tabular import fit_train_preprocessor, get_column, get_rows, import_columns, make_numbers, parse_inputs

from traindeck.modalities.tabular.preprocessor import TabularPreprocessor

TIMES = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(0, 180 * 86_400, 120), "s")
SECONDS = TIMES.as_unit("s").astype("int64").to_numpy()
TEXTS = [f"some words about item {index}" for index in range(120)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, True) for name in ("date", "OrderDate", "created_at", "timestamp", "visit date", "dteday", "Datum")),
        *((name, False) for name in ("birth_date", "DOB", "expiry", "joindate", "last_order_date", "Dt_Customer")),
    ],
)
def test_name_tells_event_time_from_attribute(tmp_path, name, expected):
    column = get_column(import_columns(tmp_path, {name: TIMES.date, "size": make_numbers()}), name)
    assert (column.kind, column.is_event_time) == ("date", expected)


def test_values_decide_where_name_does_not(tmp_path):
    columns = {
        "milestone": TIMES[::-1],
        "order_date": TIMES,
        "shipped": TIMES + pd.Timedelta(days=2),
        "cancelled": TIMES.where(np.arange(120) % 4 == 0),
    }
    dataset = import_columns(tmp_path, columns)
    assert [column.name for column in dataset.info.columns if column.is_event_time] == ["order_date", "shipped"]
    lifetimes = pd.Timestamp("1940-01-01") + pd.to_timedelta(np.arange(120) * 200, "D")
    assert not get_column(import_columns(tmp_path, {"fecha": lifetimes}), "fecha").is_event_time


@pytest.mark.parametrize(
    "options", [{"input_columns": "-date"}, {"column_kinds": "date:ignored"}, {"modality": "texts"}]
)
def test_ignored_column_is_still_event_time(tmp_path, options):
    column = get_column(import_columns(tmp_path, {"date": TIMES, "text": TEXTS}, **options), "date")
    assert (column.kind, column.is_event_time) == ("ignored", True)


def test_time_column_is_event_time_and_its_number_is_no_input(tmp_path):
    dataset = import_columns(tmp_path, {"size": make_numbers(), "year": np.arange(120) // 6 + 2000}, time_column="year")
    assert get_column(dataset, "year").is_event_time
    assert [column.name for column in dataset.info.inputs] == ["size"]


@pytest.mark.parametrize(("name", "ticks"), [("timestamp", 1), ("time", 10**3), ("created", 10**6), ("t", 10**9)])
def test_unix_timestamps_are_dates(tmp_path, name, ticks):
    dataset = import_columns(tmp_path, {"size": make_numbers(), name: SECONDS * ticks})
    assert (get_column(dataset, name).kind, get_column(dataset, name).is_event_time) == ("date", True)
    assert [cells[1] for _, cells in sorted(get_rows(dataset).items())] == SECONDS.tolist()


def test_birth_dates_in_milliseconds_keep_their_unit_near_1970(tmp_path):
    seconds = np.arange(-60, 60) * 86_400 * 100
    dataset = import_columns(tmp_path, {"birth_date": seconds * 1000})
    assert parse_inputs(dataset, [{"birth_date": 864_000_000}]).array.tolist() == [[864_000]]


@pytest.mark.parametrize("name", ["population", "account_id", "phone", "year_to_date", "elapsed_time"])
def test_large_quantities_are_not_dates(tmp_path, name):
    assert get_column(import_columns(tmp_path, {"size": make_numbers(), name: SECONDS}), name).kind != "date"


def test_event_time_gives_only_cyclic_features(tmp_path):
    dataset = import_columns(tmp_path, {"date": TIMES, "birth_date": TIMES})
    monday = pd.Timestamp("2024-02-05 09:00")

    def encode(**shifts):
        row = {name: monday + pd.Timedelta(days=shifts.get(name, 0)) for name in ("date", "birth_date")}
        return fit_train_preprocessor(dataset).encode(parse_inputs(dataset, [row])).tolist()

    assert encode(date=7) == encode(date=70) == encode()
    assert encode(date=1) != encode()
    assert encode(date=0.25) != encode()
    assert encode(birth_date=70) != encode()


def test_encoder_stored_without_new_fields_keeps_all_date_parts_and_blanks(tmp_path):
    dataset = import_columns(tmp_path, {"date": TIMES, "size": make_numbers()})
    preprocessor = TabularPreprocessor(kinds=["date", "number"], mean=[0] * 10, scale=[1] * 10)
    numbers, dates = preprocessor.split_numbers_and_dates(
        parse_inputs(dataset, [{"date": "1970-02-03 06:00", "size": None}])
    )
    assert dates.tolist() == [[[33 * 86_400 + 6 * 3_600, 1, 2, 1, 6]]]
    assert np.isnan(numbers).all()


def test_spreadsheet_serials_are_dates_only_under_a_date_name(tmp_path):
    serials = SECONDS // 86_400 + 25_569
    dataset = import_columns(tmp_path, {"order_date": serials, "income": serials})
    assert [column.kind for column in dataset.info.inputs] == ["date", "number"]
    assert get_rows(dataset)[2] == [TIMES[0].normalize().timestamp(), serials[0]]


def test_columns_that_repeat_the_day_of_an_event_time_are_no_inputs(tmp_path):
    columns = {"date": TIMES, "month": TIMES.month, "day": TIMES.day, "hour": TIMES.hour, "size": make_numbers()}
    assert [column.name for column in import_columns(tmp_path, columns).info.inputs] == ["date", "hour", "size"]
