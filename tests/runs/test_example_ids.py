"""Ids, splits and marks follow an example through every edit that does not change it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import get_example_names, get_ids_by_split, make_customers, write_color_images

import traindeck
from traindeck.datasets.in_memory import resolve_source
from traindeck.evaluation.corrections import get_launch_messages
from traindeck.jobs import launch
from traindeck.recipes.recipe import load_recipe
from traindeck.runs.run_snapshot import RunSnapshot

TABLE = make_customers(150)
INPUT_COLUMNS = ["plan", "age", "spent", "discount", "joined", "paperless", "remark"]


def create_run(logdir, data, **changes):
    """Create a run with its data, without training it."""
    run_directory, lock = launch.create_run(
        logdir, launch.prepare_request(load_recipe("softmax").with_changes(changes, data=resolve_source(data)))
    )
    lock.close()
    return RunSnapshot.read(run_directory.path)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    return create_run(tmp_path_factory.mktemp("ids"), TABLE)


@settings(max_examples=12)
@given(
    added=st.sets(st.sampled_from(["constant", "notes", "score", "checked"])),
    inputs=st.sets(st.sampled_from(INPUT_COLUMNS), max_size=2),
    seed=st.integers(0, 99),
)
def test_ids_and_splits_survive_added_reordered_and_ignored_columns(first_run, added, inputs, seed):
    rng = np.random.default_rng(seed)
    additions = {
        "constant": 1,
        "notes": rng.choice(["", "call this customer back next week"], len(TABLE)),
        "score": rng.random(len(TABLE)),
        "checked": rng.random(len(TABLE)) < 0.5,
    }
    table = TABLE.assign(**{name: additions[name] for name in sorted(added)})
    table = table[rng.permutation(table.columns)].sample(frac=1, random_state=seed)
    run = create_run(first_run.logdir, table, input_columns=sorted(inputs))
    assert get_ids_by_split(run) == get_ids_by_split(first_run)


@pytest.mark.parametrize(
    "changes",
    [
        {"input_columns": "-joined"},
        {"input_columns": "remark"},
        {"column_kinds": "customerID:ignored"},
        {"column_kinds": "customerID:category,age:category,joined:category"},
    ],
)
def test_ids_and_splits_do_not_depend_on_the_inputs_even_in_a_new_log_directory(first_run, tmp_path, changes):
    assert get_ids_by_split(create_run(tmp_path, TABLE, **changes)) == get_ids_by_split(first_run)


def test_rows_without_a_text_do_not_move_the_others(tmp_path):
    table = TABLE.assign(remark=TABLE.remark.mask(TABLE.index % 4 == 0, ""))
    rows, texts = (get_ids_by_split(create_run(tmp_path, table, input_columns=inputs)) for inputs in ("", "remark"))
    assert all(texts[split] < rows[split] for split in rows)


def test_a_group_column_keeps_its_effect_as_an_input(tmp_path):
    table = TABLE.assign(patient_id=TABLE.index // 3)
    runs = [
        create_run(tmp_path, table, column_kinds=kinds) for kinds in ("", "patient_id:category", "patient_id:ignored")
    ]
    assert [get_ids_by_split(run) for run in runs[1:]] == [get_ids_by_split(runs[0])] * 2


def test_an_unrelated_table_with_more_columns_gets_ids_from_all_of_them(tmp_path):
    rng = np.random.default_rng(0)
    create_run(tmp_path, pd.DataFrame({"a": rng.random(100), "label": ["x", "y"] * 50}))
    other = pd.DataFrame({"a": rng.integers(2, 9, 100), "b": rng.random(100), "label": ["x", "y"] * 50})
    assert all(example_id.endswith("-0") for example_id in get_ids_by_split(create_run(tmp_path, other))["train"])


@pytest.mark.slow
def test_marks_survive_an_added_column_and_those_that_lapse_are_counted(train, tmp_path):
    table = make_customers(150, seed=5)
    table.to_csv(source := tmp_path / "customers.csv", index=False)
    run = train("trees", data=source, steps=2)
    for index in (0, 1):
        run.mark(index, "drop", split="train")
    deleted_row = int(RunSnapshot.read(run.path).load_dataset().load_split("train").get_name(1).split()[-1]) - 2
    table.drop(deleted_row).assign(notes="checked").to_csv(source, index=False)
    corrected = create_run(run.path.parent, source, corrections=True)
    assert sum(split.dropped for split in corrected.record.data.splits.values()) == 1
    assert get_launch_messages(corrected)[-1].endswith("is gone: 1.")


@pytest.mark.slow
def test_the_drop_of_a_copy_lapses_when_that_copy_is_deleted(train, tmp_path):
    write_color_images(tmp_path / "train", 3, seed=11)
    write_color_images(tmp_path / "val", 1, seed=12)
    shutil.copy(tmp_path / "train/red/red1.png", tmp_path / "val/red/leak.png")
    run = train("softmax", data=tmp_path, test_fraction=0, image_size=4, steps=1)
    run.mark(
        get_example_names(RunSnapshot.read(run.path).load_dataset().load_split("train")).index("train/red/red1.png"),
        "drop",
        split="train",
    )

    def count_drops():
        corrected = create_run(run.path.parent, tmp_path, test_fraction=0, corrections=True)
        return [split.dropped for split in corrected.record.data.splits.values()]

    assert count_drops() == [1, 0]
    (tmp_path / "train/red/red1.png").unlink()
    assert count_drops() == [0, 0]
    rerun = train("softmax", data=tmp_path, test_fraction=0, image_size=4, steps=1)
    assert traindeck.suspects(rerun).mark.isna().all()
