import numpy as np
import pandas as pd
import pytest
from samples import (
    get_column_kinds,
    get_example_names,
    get_examples_by_name,
    make_customers,
    write_color_images,
    write_table,
)

from traindeck import UserError
from traindeck.datasets import summary
from traindeck.datasets.in_memory import resolve_source
from traindeck.datasets.loading import load_dataset
from traindeck.modalities.options import DataOptions


def import_data(data, **options):
    return load_dataset(resolve_source(data), DataOptions.parse(options))


def get_row_indices(dataset):
    """The positions in the table of each split's rows."""
    return {
        split: [int(name.split()[-1]) - 1 for name in get_example_names(dataset.load_split(split))]
        for split in dataset.info.splits
    }


def count_splits_per_value(dataset, values):
    split_indices = pd.Series(
        {row: split for split, rows in get_row_indices(dataset).items() for row in rows}
    ).sort_index()
    return split_indices.groupby(np.asarray(values)).nunique()


def test_duplicates_stay_in_one_split_and_fold():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc")).assign(label=rng.integers(0, 2, 200))
    dataset = import_data(pd.concat([frame] * 4))
    assert count_splits_per_value(dataset, np.arange(800) % 200).max() == 1 and not dataset.duplicates
    assert dataset.info.splits["test"].count == pytest.approx(120, abs=8)
    train = dataset.load_split("train")
    assert pd.Series(train.folds).groupby(train.digests).nunique().max() == 1
    assert len(set(train.keys.tolist())) == len(train)


def test_rows_equal_by_chance_are_split_independently():
    frame = pd.DataFrame(np.random.default_rng(0).choice(["yes", "no"], (400, 3)), columns=list("abc"))
    dataset = import_data(frame.assign(label=frame.a))
    assert not dataset.duplicates and dataset.info.splits["test"].count == pytest.approx(60, abs=1)
    assert count_splits_per_value(dataset, frame.sum(axis=1)).min() > 1


def test_person_id_is_group_and_store_id_is_category():
    rng, patients = np.random.default_rng(0), np.arange(900) // 3
    frame = pd.DataFrame(
        {
            "patient_id": patients,
            "store_id": patients % 6,
            "size": rng.normal(size=900),
            "label": rng.integers(0, 2, 900),
        }
    )
    dataset = import_data(frame)
    assert get_column_kinds(dataset) == {
        "patient_id": "group",
        "store_id": "category",
        "size": "number",
        "label": "label",
    }
    assert (
        count_splits_per_value(dataset, patients).max() == 1
        and "group_column=none" in summary.list_import_warnings(dataset)[0]
    )
    apart = import_data(frame, group_column="None")
    assert get_column_kinds(apart)["patient_id"] == "category" and count_splits_per_value(apart, patients).max() > 1
    assert count_splits_per_value(import_data(frame, group_column="store_id"), frame.store_id).max() == 1


def test_time_column_holds_out_latest_rows_and_random_split_warns():
    frame = make_customers()
    assert any("time_column=joined" in line for line in summary.list_import_warnings(import_data(frame)))
    days = pd.to_datetime(frame.joined, dayfirst=True).to_numpy()
    train, validation, test = (
        days[rows] for rows in get_row_indices(import_data(frame, time_column="Joined")).values()
    )
    assert train.max() < validation.min() and validation.max() < test.min() and len(test) == pytest.approx(18, abs=2)


def test_editing_few_examples_barely_changes_splits():
    frame = make_customers(600)
    before = set(import_data(frame).load_split("test").keys.tolist())
    frame.loc[:4, "Churn"] = "left"
    after = set(import_data(frame.drop(range(10, 20)).sample(frac=1, random_state=0)).load_split("test").keys.tolist())
    assert len(before) == 90 and len(before - after) <= 6
    assert len(before & set(import_data(frame, split_seed=1).load_split("test").keys.tolist())) < 30


def test_image_id_is_independent_of_name_class_and_size(tmp_path):
    def ids(dataset):
        return {
            split.get_id(index) for split in map(dataset.load_split, dataset.info.splits) for index in range(len(split))
        }

    before = ids(load_dataset(write_color_images(tmp_path, 5)))
    (tmp_path / "red/red1.png").rename(tmp_path / "blue/moved.png")
    assert ids(load_dataset(tmp_path, DataOptions(image_size=9))) == before and len(before) == 15


def test_test_labels_are_matched_to_train_spellings(tmp_path):
    write_table(
        tmp_path / "train.csv", [(index * 1.5, ["<=50K", ">50K"][index % 2]) for index in range(20)], "size,label"
    )
    write_table(
        tmp_path / "test.csv", [(index * 0.7, ["<=50k.", ">50k."][index % 2]) for index in range(6)], "size,label"
    )
    dataset = load_dataset(tmp_path)
    assert (dataset.info.classes, get_examples_by_name(dataset)["test.csv row 3"][0]) == (("<=50K", ">50K"), ">50K")
    write_table(tmp_path / "test.csv", [(index * 0.7, index % 2) for index in range(6)], "size,label")
    with pytest.raises(UserError, match="test split has the labels 0, 1, and train has <=50K, >50K"):
        load_dataset(tmp_path)
