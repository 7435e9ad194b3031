"""Predicts new inputs with a run's saved model, as rows or into a file, and writes bundles."""

import io
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from traindeck.core.arrays import Array
from traindeck.core.csv_output import escape_formula
from traindeck.core.errors import UserError
from traindeck.core.outputs import create_output_directory, open_output, require_distinct_output
from traindeck.inference.input_reader import NamedInputs, NamedPath, list_input_files
from traindeck.inference.input_validation import iter_validated_batches
from traindeck.inference.prediction_rows import UNRECOGNIZED_WARNING, format_predictions
from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.messages import Warn
from traindeck.jobs import model_requests
from traindeck.runs.run_snapshot import RunSnapshot


def _iter_predictions(
    run: RunSnapshot, inputs: Any, warn: Warn, trust_code: bool, allow_unknown: bool
) -> Iterator[tuple[NamedInputs, Array, Array]]:
    """Yield each batch of `inputs` with its scores, and whether each example has any known feature."""
    with model_requests.open_predictor(run, trust_code=trust_code) as predict_batch:
        for batch in iter_validated_batches(
            run.get_input_modality(), run.load_preprocessor, inputs, warn, allow_unknown=allow_unknown
        ):
            yield batch, *predict_batch(batch.inputs)


def predict(
    run: RunSnapshot, inputs: Any, warn: Warn, *, trust_code: bool = False, allow_unknown: bool = False
) -> list[dict[str, Any]]:
    """Return a dict for each of `inputs`. `allow_unknown` accepts a column with no value seen in training."""
    rows, calibrator, thresholds = [], run.record.calibrator, run.annotations.thresholds
    for batch, scores, is_recognized in _iter_predictions(run, inputs, warn, trust_code, allow_unknown):
        target = run.get_modality().schema.target
        rows += format_predictions(batch.names, target, scores, is_recognized, calibrator, thresholds)
    return rows


def predict_to_file(
    run: RunSnapshot, inputs: Any, output: Path, warn: Warn, *, trust_code: bool = False, allow_unknown: bool = False
) -> int:
    """Write predictions to the .csv or .parquet file `output`, atomically. Return the number of rows."""
    if (suffix := output.suffix.lower()) not in (".csv", ".parquet"):
        raise UserError(f"The output must end in .csv or .parquet, and {output.name} does not.")
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    model_requests.require_model(run)
    input_files, other_files = list_input_files(run.get_input_modality(), inputs)
    # A table in an input directory is the user's data even if this model does not read it, unless predict wrote it.
    require_distinct_output(output, input_files if _has_predictions(output) else input_files + other_files)
    with open_output(output) as file:
        return write_predictions(run, inputs, file, suffix, warn, trust_code=trust_code, allow_unknown=allow_unknown)


def _has_predictions(path: Path) -> bool:
    """Return whether `path` names our columns, which a CSV does at its start and a Parquet file at its end."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(2**12)
        file.seek(max(0, path.stat().st_size - 2**20))
        content = head + file.read()
    has_scores = b"probability_" in content or (b"lower" in content and b"upper" in content)
    return has_scores and b"input" in content and b"predicted" in content


def write_predictions(
    run: RunSnapshot,
    inputs: Any,
    file: BinaryIO,
    suffix: str,
    warn: Warn,
    *,
    trust_code: bool = False,
    allow_unknown: bool = False,
) -> int:
    """Stream predictions to `file` in the format `suffix`, and return the number of rows.

    The first table's id columns come first. They are blank for a later input that lacks them.
    """
    import pyarrow as pa
    from pyarrow import csv, parquet

    from traindeck.inference.prediction_columns import build_prediction_columns

    row_count, writer, id_names = 0, None, None
    escape_cell = escape_formula if suffix == ".csv" else str
    # Several tables may give one id column several types, and a Parquet file has room for one.
    keeps_types = suffix == ".parquet" and len(list_input_files(run.get_input_modality(), inputs)[0]) <= 1

    def format_ids(cells: Any) -> Any:
        if pa.types.is_string(cells.type):
            return make_string_array(map(escape_cell, cells.to_pylist()))
        return cells if keeps_types else cells.cast(pa.string()).fill_null("")

    with ExitStack() as stack:
        for batch, scores, is_recognized in _iter_predictions(run, inputs, warn, trust_code, allow_unknown):
            target, id_names = run.get_modality().schema.target, list(batch.ids) if id_names is None else id_names
            predicted = target.predict_labels(scores, run.record.calibrator, run.annotations.thresholds)
            blanks = make_string_array([""] * len(scores))
            columns = [
                *((name, format_ids(batch.ids.get(name, blanks))) for name in id_names),
                ("input", make_string_array(map(escape_cell, batch.names))),
                *build_prediction_columns(target, scores, predicted, is_csv=suffix == ".csv"),
            ]
            table = pa.Table.from_arrays([cells for _, cells in columns], [escape_cell(name) for name, _ in columns])
            writer = writer or stack.enter_context(
                (csv.CSVWriter if suffix == ".csv" else parquet.ParquetWriter)(file, table.schema)
            )
            writer.write_table(table)
            row_count += len(table)
            for index in np.flatnonzero(~is_recognized):
                warn(f"{batch.names[index]}: {UNRECOGNIZED_WARNING}")
    return row_count


def predict_upload(
    run: RunSnapshot, name: str, content: bytes, file: BinaryIO, warn: Warn, *, allow_unknown: bool = False
) -> int:
    """Write CSV predictions for an uploaded table or archive to `file`, and return the number of rows."""
    from traindeck.datasets.readers import archives

    with tempfile.TemporaryDirectory() as scratch_directory:
        (path := Path(scratch_directory, Path(name).name)).write_bytes(content)
        if path.name.lower().endswith(archives.SUFFIXES):
            for skipped in archives.extract_archive(path, unpacked := Path(scratch_directory, "unpacked")):
                warn(f"Skipped {skipped.item}: {skipped.reason}.")
            path = unpacked
        return write_predictions(run, [NamedPath(path, name)], file, ".csv", warn, allow_unknown=allow_unknown)


def create_bundle(run: RunSnapshot, output: Path, *, trust_code: bool = False) -> None:
    """Write a directory that predicts without Traindeck."""
    with create_output_directory(output) as staging_directory:
        model_requests.write_bundle(run, staging_directory, trust_code=trust_code)


def zip_bundle(run: RunSnapshot) -> bytes:
    """Return a bundle as an uncompressed zip. Compression would save 7% of an encoder's size, in many seconds."""
    with tempfile.TemporaryDirectory() as scratch_directory, zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        create_bundle(run, directory := Path(scratch_directory, run.path.name))
        for file in sorted(directory.rglob("*")):
            archive.write(file, file.relative_to(scratch_directory))
    return content.getvalue()
