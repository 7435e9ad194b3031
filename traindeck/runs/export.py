"""Exports every scalar point of some runs as a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from traindeck.core.csv_output import escape_formula
from traindeck.core.errors import UserError
from traindeck.core.formatting import format_count
from traindeck.core.outputs import open_output
from traindeck.runs.run_snapshot import RunSnapshot

FORMATS = ("csv", "parquet")
_COLUMNS = {
    "run": pa.string(),
    "tag": pa.string(),
    "step": pa.int64(),
    "wall_time": pa.float64(),
    "value": pa.float64(),
}


def _make_schema(include_replaced: bool) -> Any:
    return pa.schema(_COLUMNS | ({"replaced": pa.bool_()} if include_replaced else {}))


def _iter_run_tables(
    runs: Sequence[RunSnapshot], include_replaced: bool, warnings: list[str], *, for_csv: bool
) -> Iterator[tuple[Any, int]]:
    """Yield each run's table, with the number of replaced points left out of it. Only one is in memory at a time."""
    for run in {run.path: run for run in runs}.values():
        events, batches = run.read_events(), []
        warnings += events.warnings
        for (subdirectory, tag), curve in events.curves.items():
            points = curve.written if include_replaced else curve.unreplaced
            names = [
                escape_formula(name) if for_csv else name for name in (run.get_tensorboard_name(subdirectory), tag)
            ]
            columns = [pa.repeat(name.encode(errors="replace").decode(), len(points)) for name in names]
            columns += [np.ascontiguousarray(points[field]) for field in ("step", "wall_time", "value")]
            batches.append(
                pa.record_batch(
                    [*columns, curve.replaced] if include_replaced else columns, _make_schema(include_replaced)
                )
            )
        table = pa.Table.from_batches(batches, _make_schema(include_replaced))
        yield table, 0 if include_replaced else events.replaced


def build_scalars_table(runs: Sequence[RunSnapshot], *, include_replaced: bool = False) -> tuple[Any, list[str]]:
    """Return the runs' points as one Arrow table, and warnings about damaged files."""
    warnings: list[str] = []
    tables = (table for table, _ in _iter_run_tables(runs, include_replaced, warnings, for_csv=False))
    return pa.concat_tables([_make_schema(include_replaced).empty_table(), *tables]), warnings


def write_scalars(
    runs: Sequence[RunSnapshot], file: BinaryIO, file_format: str, *, include_replaced: bool = False
) -> tuple[int, list[str]]:
    """Write the runs' points to `file`. Return their number, and warnings about damaged files and omitted points."""
    from pyarrow import csv, parquet

    warnings: list[str] = []
    point_count, omitted_count, schema = 0, 0, _make_schema(include_replaced)
    csv_options = csv.WriteOptions(quoting_header="none")
    with (
        csv.CSVWriter(file, schema, write_options=csv_options)
        if file_format == "csv"
        else parquet.ParquetWriter(file, schema) as writer
    ):
        for table, replaced in _iter_run_tables(runs, include_replaced, warnings, for_csv=file_format == "csv"):
            writer.write_table(table)
            point_count, omitted_count = point_count + len(table), omitted_count + replaced
    if omitted_count:
        warnings.append(
            f"Left out {format_count(omitted_count, 'point')} that later ones replaced, "
            "at the same step or an earlier one. "
            "--include-replaced exports them too."
        )
    return point_count, warnings


def export_scalars(
    runs: Sequence[RunSnapshot], output: Path, *, include_replaced: bool = False
) -> tuple[int, list[str]]:
    file_format = output.suffix.lower().lstrip(".")
    if file_format not in FORMATS:
        raise UserError(f"The output must end in .csv or .parquet, and {output.name} does not.")
    with open_output(output) as file:
        return write_scalars(runs, file, file_format, include_replaced=include_replaced)
