import os

import numpy as np
import pandas as pd
import pytest
from samples import get_example_names

from traindeck.datasets import summary
from traindeck.datasets.in_memory import resolve_source
from traindeck.datasets.loading import load_dataset
from traindeck.modalities.options import DataOptions


def make_visits(row_count=600, **columns):
    rng = np.random.default_rng(0)
    dates = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 180, row_count), "D")
    table = {"visit_date": dates, "dose": rng.random(row_count), "label": rng.choice(["no", "yes"], row_count)}
    return pd.DataFrame(table | columns)


def import_table(table, **options):
    """Return the dataset, and `table` with each row's `home` split and `fold`."""
    dataset, table = load_dataset(resolve_source(table), DataOptions.parse(options)), table.assign(home="", fold=-1)
    for name in dataset.info.splits:
        rows = [int(row_name.split()[-1]) - 1 for row_name in get_example_names(dataset.load_split(name))]
        table.loc[rows, "home"] = name
        table.loc[rows, "fold"] = getattr(dataset.load_split(name), "folds", None) if name == "train" else -1
    return dataset, table


def is_split_by_time(table, column="visit_date"):
    bounds = table.groupby("home")[column].agg(["min", "max"]).loc[["train", "validation", "test"]]
    return bool((bounds["max"].to_numpy()[:-1] < bounds["min"].to_numpy()[1:]).all())


@pytest.mark.parametrize("options", [{}, {"input_columns": "dose"}])
def test_an_event_time_gives_a_time_split_by_default(options):
    dataset, table = import_table(make_visits(), **options)
    assert is_split_by_time(table)
    assert "time_column=none" in summary.list_import_warnings(dataset)[-1]


def test_a_unix_timestamp_gives_a_time_split():
    table = make_visits().drop(columns="visit_date").assign(timestamp=1_700_000_000 + 3600 * np.arange(600)[::-1])
    assert is_split_by_time(import_table(table)[1], "timestamp")


def test_the_folds_of_a_time_split_are_consecutive_periods():
    table = import_table(make_visits())[1].query("home == 'train'")
    bounds = table.groupby("fold").visit_date.agg(["min", "max", "size"])
    assert (bounds["max"].to_numpy()[:-1] < bounds["min"].to_numpy()[1:]).all()
    assert bounds["size"].to_numpy() == pytest.approx([len(table) / 5] * 5, rel=0.15)


@pytest.mark.parametrize("value", ["none", None])
def test_the_time_split_can_be_turned_off(value):
    assert not is_split_by_time(import_table(make_visits(), time_column=value)[1])


def test_a_birth_date_gives_no_time_split():
    table = make_visits().rename(columns={"visit_date": "birth_date"})
    assert not is_split_by_time(import_table(table)[1], "birth_date")


def test_classes_that_were_collected_one_after_another_are_split_at_random():
    table = make_visits()
    dataset, table = import_table(table.assign(label=np.where(table.visit_date < "2025-04-01", "no", "yes")))
    assert table.groupby("home").label.nunique().min() == 2
    assert "would then lack classes" in summary.list_import_warnings(dataset)[-1]


def test_patients_with_one_diagnosis_each_stay_together_despite_an_event_time():
    patients = np.arange(600) // 4
    table = import_table(make_visits(patient_id=patients, label=patients % 2))[1]
    assert table.groupby("patient_id").home.nunique().max() == 1


@pytest.mark.parametrize("source_of_split", ["time_column", "split column"])
def test_groups_that_span_splits_are_counted_and_audited(train, source_of_split):
    table, options = make_visits(patient_id=np.arange(600) % 100), {"group_column": "patient_id"}
    if source_of_split == "time_column":
        options["time_column"] = "visit_date"
    else:
        table["split"] = np.repeat(["train", "validation", "test"], [540, 30, 30])
    dataset, assigned = import_table(table, **options)
    spanning_count = (assigned.groupby("patient_id").home.nunique() > 1).sum()
    assert summary.list_import_warnings(dataset)[0].startswith(f"{spanning_count} of the 100 values of 'patient_id'")
    with pytest.warns(UserWarning):
        leaks = train("trees", data=table, steps=2, **options).audit().query("kind == 'leak'")
    assert leaks.evidence.str.contains("rows of patient_id").sum() == spanning_count


def test_a_repeated_text_stays_in_one_split_beside_columns_that_differ():
    texts = [f"the parcel number {index // 3} came late and wet" for index in range(600)]
    table = import_table(make_visits(text=texts).drop(columns="visit_date"))[1]
    assert table.groupby("text").home.nunique().max() == 1


@pytest.mark.parametrize(
    ("row_count", "options", "expected"),
    [
        (99, {}, {"train"}),
        (100, {}, {"train", "validation", "test"}),
        (40, {"validation_fraction": 0.2}, {"train", "validation", "test"}),
    ],
)
def test_nothing_is_held_out_of_small_data_unless_requested(row_count, options, expected):
    assert set(import_table(make_visits(row_count), **options)[1].home) == expected


def test_new_content_with_the_old_size_and_modification_time_is_imported_again(tmp_path):
    source = tmp_path / "rows.csv"
    make_visits(20, label=["a", "b"] * 10).to_csv(source, index=False)
    assert load_dataset(source).info.classes == ("a", "b")
    status = source.stat()
    make_visits(20, label=["c", "d"] * 10).to_csv(source, index=False)
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert source.stat().st_size == status.st_size
    assert load_dataset(source).info.classes == ("c", "d")
