"""Reads the file formats whose columns have types, each with one call of Arrow, pandas or pyreadstat."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from traindeck.core import limits
from traindeck.core.errors import UserError


def _read_parquet(path: Path) -> Any:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        metadata = file.metadata
        limits.check_table(metadata.num_rows, metadata.num_columns)
        number_bytes = 8 * metadata.num_rows * sum(pa.types.is_primitive(field.type) for field in file.schema_arrow)
        stored_bytes = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        limits.check_limit("bytes of text", stored_bytes - number_bytes, limits.TABLE_BYTES)
        # A text that recurs is stored once, so its true size shows only as it is read.
        batches, text_bytes = [], 0
        for batch in file.iter_batches(1024):
            text_bytes += sum(column.nbytes for column in batch.columns if not pa.types.is_primitive(column.type))
            limits.check_limit("bytes of text or more", text_bytes, limits.TABLE_BYTES)
            batches.append(batch)
        return pa.Table.from_batches(batches, file.schema_arrow)


def _read_arrow(path: Path) -> Any:
    """Hugging Face saves Arrow's stream format, and pandas its file format, under the same suffix."""
    from pyarrow import feather

    with path.open("rb") as file:
        if file.peek(4).startswith((b"ARRO", b"FEA1")):
            return feather.read_table(file)
        return pa.ipc.open_stream(file).read_all()


def _read_orc(path: Path) -> Any:
    from pyarrow import orc

    with path.open("rb") as file:
        orc_file = orc.ORCFile(file)
        limits.check_table(orc_file.nrows, len(orc_file.schema))
        return orc_file.read()


def _read_stata(path: Path) -> Any:
    import pandas as pd

    return pd.read_stata(path)


def _read_sas(path: Path) -> Any:
    import pandas as pd

    return pd.read_sas(path, encoding="latin-1" if path.suffix.lower() == ".xpt" else "infer")


def _read_spss(path: Path) -> Any:
    import pyreadstat

    read_file: Any = pyreadstat.read_por if path.suffix.lower() == ".por" else pyreadstat.read_sav
    return read_file(path, apply_value_formats=True, formats_as_category=False)[0]


def _read_xml(path: Path) -> Any:
    import pandas as pd

    return pd.read_xml(path, parser="etree", dtype=str)


_READERS: dict[str, tuple[str, Callable[[Path], Any]]] = {
    **dict.fromkeys((".parquet", ".pq"), ("a Parquet", _read_parquet)),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), ("an Arrow", _read_arrow)),
    **dict.fromkeys((".sav", ".zsav", ".por"), ("an SPSS", _read_spss)),
    **dict.fromkeys((".sas7bdat", ".xpt"), ("a SAS", _read_sas)),
    ".orc": ("an ORC", _read_orc),
    ".dta": ("a Stata", _read_stata),
    ".xml": ("an XML", _read_xml),
}
TYPED_SUFFIXES = tuple(_READERS)


def read_typed_file(path: Path, suffix: str) -> Any:
    """Return an Arrow table or a DataFrame. `suffix` is one of `TYPED_SUFFIXES`."""
    format_name, read_file = _READERS[suffix]
    try:
        with warnings.catch_warnings(action="ignore"):
            table = read_file(path)
    except UserError, MemoryError:
        raise
    except Exception as error:  # these readers raise many unrelated types for a damaged file
        raise UserError(f"{path.name} is not {format_name} file that can be read: {str(error)[:300]}") from None
    limits.check_table(*table.shape)
    return table
