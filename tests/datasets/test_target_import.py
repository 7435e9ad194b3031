"""Importing numbers and tags: which target is inferred, how labels are parsed, and which are refused."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from samples import get_example_names, get_public_data, write_color_images
from tabular import import_columns, import_file, make_numbers

from traindeck import UserError
from traindeck.datasets import summary
from traindeck.datasets.corrections import Correction, apply_corrections, count_unused
from traindeck.datasets.in_memory import resolve_source
from traindeck.targets.labels.source_labels import AmbiguousTargetError

ROW_COUNT = 300
PRICES = np.random.default_rng(0).integers(50_000, 900_000, ROW_COUNT)
TAG_LISTS = [["drama"], ["drama", "comedy"], ["horror"], ["comedy", "horror"], [], ["comedy"]] * (ROW_COUNT // 6)
INDICATORS = np.array([[name in tags for name in ("comedy", "drama", "horror")] for tags in TAG_LISTS], int)


def repeat(*cells):
    return np.resize(np.array(cells, object), ROW_COUNT)


def import_labels(directory, labels, name="label", **options):
    frame = pd.DataFrame({"size": make_numbers(len(labels)), name: labels})
    frame.to_csv(directory / "t.csv", index=False)
    return import_file(directory / "t.csv", label_column=name, **options)


def list_labels(dataset):
    """Return the labels as JSON values, in the order of the source's rows or array indices."""
    labels = {}
    for split in map(dataset.load_split, dataset.info.splits):
        numbers = (int(name.rstrip("]").replace("[", " ").split()[-1]) for name in get_example_names(split))
        labels |= dict(zip(numbers, map(dataset.info.target.to_json_label, split.labels), strict=True))
    return [labels[number] for number in sorted(labels)]


@pytest.mark.parametrize(
    ("name", "labels", "expected"),
    [
        ("label", make_numbers(ROW_COUNT), "regression"),
        ("label", PRICES, "regression"),
        ("label", PRICES[:15], "regression"),
        ("cnt", np.random.default_rng(0).geometric(0.005, 3000), "regression"),
        ("label", repeat("$5", "$10", "$20"), "regression"),
        ("stars", repeat(*np.arange(0.5, 5.5, 0.5)), "regression"),
        ("stars", repeat("1", "1,5", "2", "2,5", "3", "4", "5"), "regression"),
        ("label", repeat("0", "1", "2", "0,1", "0,1,2"), "multilabel"),
        ("label", repeat(*range(77)), "multiclass"),
        ("label", repeat(*range(1, 101)), "multiclass"),
        ("rating", repeat(*range(1, 11)), "multiclass"),
        ("status", repeat(200, 301, 404, 500, 503), "multiclass"),
        ("label", repeat(1.1, 1.2, 2.1, 2.2, 3.1), "multiclass"),
        ("label", repeat(*(f"{code:05}" for code in range(100, 9000, 300))), "multiclass"),
        ("label", repeat("<5", "5-10", ">10"), "multiclass"),
        ("label", repeat("Portland, OR", "Salem, OR", "Portland, ME", "Salem, MA"), "multiclass"),
        ("label", repeat("Yes", "Yes, often", "No", "No, never"), "multiclass"),
        ("label", repeat("[deleted]", "[removed]"), "multiclass"),
        *(("label", repeat("a", "b", f"a{mark}b", f"c{mark} b", "c"), "multilabel") for mark in ";|,"),
    ],
)
def test_target_is_inferred_from_label_cells(tmp_path, name, labels, expected):
    assert import_labels(tmp_path, labels, name).info.target_type == expected


@pytest.mark.parametrize(
    ("name", "labels", "alternative"),
    [
        ("age", repeat(*range(18, 90)), "regression"),
        ("age", repeat(*range(90)), "regression"),
        ("label", repeat(*range(18, 90)), "regression"),
        ("label", repeat("0", "1", "2", "0,1", "1,2"), "multilabel"),
        ("label", repeat("a|x", "a|y", "b|x", "b|y"), "multilabel"),
        ("label", ["a;b", *repeat("a", "b")], "multilabel"),
    ],
)
def test_unclear_target_is_a_question_that_target_type_answers(tmp_path, name, labels, alternative):
    with pytest.raises(AmbiguousTargetError, match=f"target_type={alternative}.*target_type=multiclass") as raised:
        import_labels(tmp_path, labels, name)
    assert (raised.value.label_column, raised.value.columns) == (name, ["size", name])
    for target_type in (alternative, "multiclass"):
        assert import_labels(tmp_path, labels, name, target_type=target_type).info.target_type == target_type


def test_import_names_its_choice_beside_the_override(tmp_path):
    dataset = import_labels(tmp_path, PRICES, "price")
    assert ("target", "regression: a number", "target_type") in summary.list_import_decisions(dataset.info)
    assert "target_type=multiclass" in dataset.remarks[0]
    assert "target_type=regression" in import_labels(tmp_path, repeat(1, 2, 3, 4, 5), "rating").remarks[0]


@pytest.mark.parametrize("template", ["{:.2f}", "${:,.2f}", "{:,.2f} €"])
def test_numeric_labels_follow_the_number_rules(tmp_path, template):
    values = PRICES / 100
    cells = [template.format(value) for value in values]
    if "€" in template:
        cells = [cell.translate(str.maketrans(",.", ".,")) for cell in cells]
    assert list_labels(import_labels(tmp_path, cells)) == pytest.approx(values)


def test_ambiguous_decimal_mark_of_a_label_comes_from_other_columns(tmp_path):
    labels = [f"{price:,}" for price in PRICES]
    with pytest.raises(UserError, match="decimal=point or decimal=comma"):
        import_columns(tmp_path, {"rooms": np.arange(ROW_COUNT) % 7, "label": labels})
    assert list_labels(import_columns(tmp_path, {"size": make_numbers(ROW_COUNT), "label": labels})) == PRICES.tolist()


@pytest.mark.parametrize("cell", ["n/a", "<5", "inf", "-Infinity", "unknown"])
@pytest.mark.parametrize("options", [{}, {"target_type": "regression"}])
def test_invalid_number_among_labels_is_an_error_that_names_its_cell(tmp_path, cell, options):
    labels = [*PRICES[:10], cell, *PRICES[11:]]
    with pytest.raises(UserError, match=f"row 12, the label '{cell}' in the column 'label' is not an exact, finite"):
        import_labels(tmp_path, labels, **options)


@pytest.mark.parametrize("inputs", [np.ones((ROW_COUNT, 2)), pd.DataFrame({"size": make_numbers(ROW_COUNT)})])
def test_infinite_label_from_python_is_refused(inputs):
    with pytest.raises(UserError, match="inf.*finite"):
        import_file(resolve_source((inputs, np.append(make_numbers(ROW_COUNT - 1), np.inf))))


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (repeat(2.5), {}, "constant: it is 2.5"),
        (repeat(3), {"target_type": "regression"}, "constant: it is 3"),
        (repeat("a;b"), {"target_type": "multilabel"}, "constant: every example has a"),
        (PRICES, {"classes": "a"}, "classes does not apply"),
        (["a;rare", *repeat("a", "b", "a;b")], {}, "only one: rare"),
        ([f"a;t{index // 2}" for index in range(2002)], {"label_separator": ";"}, "1,002 tags, and the limit is 1,000"),
        (repeat("a;b|c", "c", "a;b"), {"label_separator": "|"}, "cannot contain ';'"),
        (repeat("a"), {"target_type": "multilabel"}, "at least two tags"),
    ],
)
def test_unusable_labels_are_refused(tmp_path, labels, options, message):
    with pytest.raises(UserError, match=message):
        import_labels(tmp_path, labels, **options)


@pytest.mark.parametrize("classes", ["-rare", "a,b"])
def test_classes_setting_selects_tags_and_keeps_their_examples(tmp_path, classes):
    dataset = import_labels(tmp_path, ["rare", *repeat("a", "b", "a;b")], classes=classes)
    assert dataset.info.classes == ("a", "b")
    assert list_labels(dataset)[:2] == [[], ["a"]]


def write_tag_lists(directory, form):
    """Write `TAG_LISTS` and two unlabeled rows in one of the forms that a table can have. Return its path."""
    frame = pd.DataFrame({"size": make_numbers(ROW_COUNT + 2), "labels": [*TAG_LISTS, None, None]})
    if form == "parquet":
        frame.to_parquet(path := directory / "t.parquet")
    elif form == "jsonl":
        frame.to_json(path := directory / "t.jsonl", orient="records", lines=True)
    elif form == "dataframe":
        path = resolve_source(frame)
    else:
        format_cell = {
            "python": str,
            "numpy": lambda tags: str(np.array(tags)),
            "bar": lambda tags: "|".join(tags) or "(none)",
        }[form]
        frame.assign(labels=frame.labels.map(format_cell, na_action="ignore")).to_csv(
            path := directory / "t.csv", index=False
        )
    return path


@pytest.mark.parametrize("form", ["parquet", "jsonl", "dataframe", "python", "numpy", "bar"])
def test_empty_list_has_no_tags_and_blank_is_unlabeled(tmp_path, form):
    dataset = import_file(write_tag_lists(tmp_path, form))
    assert list_labels(dataset) == list(map(sorted, TAG_LISTS))
    assert dataset.label_counts == {"unlabeled": 2, "without_tags": 50}
    assert summary.list_remarks(dataset)[-2:] == [
        "Examples with no tags, which are used: 50.",
        "Unlabeled examples, which are not used: 2.",
    ]


def test_lists_of_one_name_can_be_classes():
    frame = pd.DataFrame({"size": make_numbers(), "labels": [["a"], ["b"]] * 60})
    assert import_file(resolve_source(frame), target_type="multiclass").info.classes == ("a", "b")


def test_column_of_float_indicator_vectors_has_tags():
    frame = pd.DataFrame({"size": make_numbers(ROW_COUNT), "labels": INDICATORS.astype(float).tolist()})
    assert list_labels(import_file(resolve_source(frame)))[:2] == [["1"], ["0", "1"]]


def test_list_column_is_no_input(tmp_path):
    frame = pd.DataFrame({"size": make_numbers(ROW_COUNT), "genres": TAG_LISTS, "label": PRICES})
    assert [column.name for column in import_file(resolve_source(frame)).info.inputs] == ["size"]


def test_hugging_face_label_lists_get_their_names(tmp_path):
    features = {"labels": {"feature": {"names": ["comedy", "drama", "horror"]}, "_type": "List"}}
    table = pa.table({"size": make_numbers(ROW_COUNT), "labels": [np.flatnonzero(row) for row in INDICATORS]})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "t.parquet")
    assert list_labels(import_file(tmp_path / "t.parquet")) == list(map(sorted, TAG_LISTS))


def import_indicator_columns(directory, first_row=(1, 0, 0), **options):
    frame = pd.DataFrame([first_row, *INDICATORS], columns=["comedy", "drama", "horror"], dtype=object)
    frame.assign(size=make_numbers(len(frame))).to_csv(directory / "t.csv", index=False)
    return import_file(directory / "t.csv", **{"label_columns": "comedy,drama,horror"} | options)


def test_indicator_columns_are_tags_and_no_inputs(tmp_path):
    dataset = import_indicator_columns(tmp_path, ("", "", ""))
    assert list_labels(dataset) == list(map(sorted, TAG_LISTS))
    assert dataset.label_counts == {"unlabeled": 1, "without_tags": 50}
    assert [column.name for column in dataset.info.inputs] == ["size"]


@pytest.mark.parametrize(
    ("first_row", "options", "message"),
    [
        ((1, 2, 0), {}, "row 2, '2' in the label column 'drama' is neither 0 nor 1"),
        ((1, "", 0), {}, "row 2, 'drama' is blank"),
        ((1, 0, 0), {"label_column": "size"}, "both label_column and label_columns"),
        ((1, 0, 0), {"target_type": "regression"}, "target_type is regression"),
        ((1, 0, 0), {"label_columns": "drama"}, "at least two tags"),
    ],
)
def test_invalid_indicator_columns_are_refused(tmp_path, first_row, options, message):
    with pytest.raises(UserError, match=message):
        import_indicator_columns(tmp_path, first_row, **options)


def test_fasttext_lines_with_several_labels_are_tags(tmp_path):
    lines = [" ".join([*(f"__label__{tag}" for tag in tags), f"film {index}"]) for index, tags in enumerate(TAG_LISTS)]
    (tmp_path / "t.txt").write_text("\n".join(lines))
    assert list_labels(import_file(tmp_path / "t.txt")) == [sorted(tags) for tags in TAG_LISTS if tags]


def test_table_of_images_with_indicator_columns_has_tags(tmp_path):
    files = [file.relative_to(tmp_path) for file in sorted(write_color_images(tmp_path / "images", 4).rglob("*.*"))]
    frame = pd.DataFrame(INDICATORS[:12], pd.Index(files, name="file"), ["comedy", "drama", "horror"])
    frame.to_csv(tmp_path / "t.csv")
    dataset = import_file(tmp_path / "t.csv")
    assert (dataset.info.modality, dataset.info.target_type) == ("pictures", "multilabel")
    assert (dataset.load_labels() == INDICATORS[:12]).all()


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (PRICES / 7, {}, (PRICES / 7).tolist()),
        ((PRICES / 7)[:, None], {}, (PRICES / 7).tolist()),
        (PRICES % 5, {"target_type": "regression"}, (PRICES % 5).tolist()),
        (PRICES % 5, {}, list(map(str, PRICES % 5))),
        (np.eye(3)[PRICES % 3], {}, list(map(str, PRICES % 3))),
        (np.eye(3)[PRICES % 3], {"target_type": "multilabel"}, [[str(code)] for code in PRICES % 3]),
        (INDICATORS, {}, [list(map(str, np.flatnonzero(row))) for row in INDICATORS]),
        (TAG_LISTS, {}, list(map(sorted, TAG_LISTS))),
        (list(map(set, TAG_LISTS)), {}, list(map(sorted, TAG_LISTS))),
        (pd.DataFrame(INDICATORS, columns=["comedy", "drama", "horror"]), {}, list(map(sorted, TAG_LISTS))),
    ],
)
def test_labels_from_python_keep_their_values(as_frame, labels, options, expected):
    inputs = np.random.default_rng(0).normal(size=(ROW_COUNT, 2))
    source = resolve_source((pd.DataFrame(inputs, columns=["a", "b"]) if as_frame else inputs, labels))
    assert list_labels(import_file(source, **options)) == expected


def test_whole_numbers_in_arrays_stay_classes():
    inputs = make_numbers(ROW_COUNT)[:, None]
    assert import_file(resolve_source((inputs, repeat(*PRICES[:50]).astype(int)))).info.target_type == "multiclass"
    with pytest.raises(UserError, match="target_type=regression"):
        import_file(resolve_source((inputs, PRICES)))


def test_nan_in_an_array_of_numbers_is_unlabeled():
    dataset = import_file(resolve_source((make_numbers(ROW_COUNT)[:, None], np.append(PRICES[1:] / 7, np.nan))))
    assert (len(dataset.load_labels()), dataset.label_counts) == (ROW_COUNT - 1, {"unlabeled": 1})


def test_directory_names_can_be_numbers(tmp_path):
    for number, directory in enumerate(sorted(write_color_images(tmp_path, 4).iterdir())):
        directory.rename(tmp_path / f"{number}.5")
    assert import_file(tmp_path, target_type="regression").load_labels().tolist() == [0.5] * 4 + [1.5] * 4 + [2.5] * 4


def test_numeric_splits_are_stratified_and_scaled_by_train(tmp_path):
    dataset = import_labels(tmp_path, PRICES)
    train, test = (dataset.load_split(name).labels for name in ("train", "test"))
    assert (dataset.info.label_mean, dataset.info.label_scale) == pytest.approx((train.mean(), train.std()))
    assert set(np.histogram(test, np.quantile(PRICES, np.linspace(0, 1, 11)))[0]) <= {4, 5}


def test_rare_tag_reaches_every_split(tmp_path):
    dataset = import_labels(tmp_path, ["a;rare"] * 3 + list(repeat("a", "b", "a;b")))
    assert [split.per_class["rare"] for split in summary.summarize_splits(dataset).values()] == [1, 1, 1]


def test_growing_number_keeps_its_time_split(tmp_path):
    dates = pd.date_range("2024-01-01", periods=ROW_COUNT)
    dataset = import_columns(tmp_path, {"date": dates, "size": make_numbers(ROW_COUNT), "label": np.sort(PRICES)})
    assert dataset.info.time_column == "date"
    assert dataset.load_split("test").labels.min() > dataset.load_split("train").labels.max()


@pytest.mark.parametrize(
    ("labels", "corrected", "expected"), [(PRICES, "-1", -1), (repeat("a", "b", "a;b"), "(none)", [])]
)
def test_corrections_relabel_and_drop(tmp_path, labels, corrected, expected):
    dataset = import_labels(tmp_path, labels)
    train, target = dataset.load_split("train"), dataset.info.target
    corrections = [
        Correction(id=train.get_id(index), label=target.format_label(train.labels[index]), corrected=text)
        for index, text in enumerate([corrected, None])
    ]
    changed = apply_corrections(dataset, corrections)[0]
    changed_train, split_info = changed.load_split("train"), changed.info.splits["train"]
    assert target.to_json_label(changed_train.labels[0]) == expected
    assert (changed_train.source_labels == np.delete(train.labels, 1, axis=0)).all()
    assert (split_info.relabelled, split_info.dropped) == (1, 1)
    assert changed.info.target == target.bind_labels(changed_train.labels)
    assert (count_unused(dataset, corrections), count_unused(changed, corrections)) == (2, 0)
    with pytest.raises(UserError, match="correct a label to what"):
        apply_corrections(dataset, [corrections[0].model_copy(update={"corrected": "what"})])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "label_column", "description", "count"),
    [
        ("tables/ames.csv", "SalePrice", "a number", 2_930),
        ("tables/ames.xls", "SalePrice", "a number", 2_930),
        ("tables/housing.csv", "median_house_value", "a number", 20_640),
        ("tables/bike-hour.csv", "cnt", "a number", 17_379),
        ("texts/goemotions", None, "any of 28 tags", 54_263),
    ],
)
def test_public_data_needs_only_its_label_column(path, label_column, description, count):
    dataset = import_file(get_public_data(path), label_column=label_column)
    assert (dataset.info.target.describe(), len(dataset.load_labels())) == (description, count)
