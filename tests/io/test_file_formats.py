import decimal
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from samples import get_examples_by_name
from tabular import get_column, get_rows, import_file, make_numbers, parse_inputs, to_seconds

from traindeck import UserError

FRAME = pd.DataFrame({"size": make_numbers(30), "plan": ["free", "paid", "trial"] * 10, "label": ["a", "b"] * 15})
WRITERS = {
    "t.dta": FRAME.to_stata,
    "t.sav": lambda path: pyreadstat.write_sav(FRAME, path),
    "t.xpt": lambda path: pyreadstat.write_xport(FRAME, path, file_format_version=5),
    "t.feather": FRAME.to_feather,
    "t.orc": FRAME.to_orc,
    "t.csv.xz": lambda path: FRAME.to_csv(path, index=False),
    "t.xml": lambda path: FRAME.to_xml(path, parser="etree"),
    **{
        f"{orient}.json": lambda path, orient=orient: FRAME.to_json(path, orient=orient)
        for orient in ("columns", "index", "split", "table", "records")
    },
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_gives_the_same_examples(tmp_path, name):
    WRITERS[name](tmp_path / name)
    examples = sorted(get_examples_by_name(import_file(tmp_path / name)).values())
    expected = sorted((label, [size, plan]) for size, plan, label in FRAME.itertuples(index=False))
    assert [(label, [round(size, 2), plan]) for label, (size, plan) in examples] == expected


def test_fasttext_lines_are_texts(tmp_path):
    lines = [f'__label__{"ab"[index % 2]} "some", words about item {index}' for index in range(30)]
    (tmp_path / "train.txt").write_text("\n".join([*lines, "__label__a __label__b both", "none"]))
    dataset = import_file(tmp_path)
    assert get_examples_by_name(dataset)["row 2"] == ("b", '"some", words about item 1')
    assert [(item.item, item.reason) for item in dataset.skipped] == [
        ("row 31", "several labels"),
        ("row 32", "no label"),
    ]
    assert len(parse_inputs(dataset, tmp_path / "train.txt")) == 32


@pytest.mark.parametrize(
    ("name", "content", "format_name"),
    [
        ("t.arff", b"@relation r\n@attribute a numeric\n@attribute b {x,y}\n@data\n" + b"1,x\n2,y\n" * 20, "ARFF"),
        ("t.txt", b"% weather\n\n@RELATION r\n@data\n" + b"1,x\n2,y\n" * 20, "ARFF"),
        ("t.db", b"SQLite format 3\0\x10\0", "SQLite"),
        ("t.csv", b"PAR1\x15\0\x15", "Parquet"),
        ("t.csv", b"a,label\n1,x\0\n2,y\n", "line 2 has a NUL"),
        ("t.rds", b"\x1f\x8b\x08\0", "R data"),
        ("t.train", b"1 1:0.5 3:1\n-1 2:0.25 4:1\n" * 9, "LIBSVM"),
        ("t.sav", b"$FL2\0\0damaged", "SPSS"),
        ("t.dta", b"<stata_dta>\0damaged", "Stata"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_format_is_refused_by_name(tmp_path, name, content, format_name):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=format_name):
        import_file(tmp_path / name)


@pytest.mark.parametrize("key_type", [pa.binary(), pa.binary(16), pa.large_binary(), pa.uuid()])
def test_binary_uuids_are_ids(tmp_path, key_type):
    keys = pa.array([uuid.uuid5(uuid.NAMESPACE_OID, str(index)).bytes for index in range(30)], key_type)
    pq.write_table(pa.Table.from_pandas(FRAME).append_column("key", keys), tmp_path / "t.parquet")
    dataset = import_file(tmp_path / "t.parquet")
    assert (get_column(dataset, "key").row_id, len(get_examples_by_name(dataset))) == (True, 30)


def test_storage_details_are_no_inputs(tmp_path):
    frame = FRAME.assign(
        blob=[bytes([200 + index]) * 99 for index in range(30)],
        wait=pd.to_timedelta(np.arange(30) * 3, "s").as_unit("ms"),
        joined=pd.period_range("2020-01", periods=30, freq="M"),
        account_id=[decimal.Decimal(10**19 + index) for index in range(30)],
    ).set_axis(pd.MultiIndex.from_arrays([np.arange(30) % 4, np.arange(30) % 7]))
    frame.to_parquet(tmp_path / "t.parquet")
    dataset = import_file(tmp_path / "t.parquet")
    assert [column.name for column in dataset.info.inputs] == ["size", "plan", "wait", "joined"]
    assert get_rows(dataset)[2][1:3] == [3, *to_seconds("2020-02-01")]
    new_rows = frame.assign(wait=frame.wait.dt.as_unit("ns"))
    assert parse_inputs(dataset, new_rows).array[1].tolist() == get_rows(dataset)[2][:3]
