"""Names the known file formats that Traindeck does not read."""

import re
from pathlib import Path
from typing import NamedTuple

from traindeck.core.errors import UserError
from traindeck.io.tables.text_files import get_format_suffix


class _Format(NamedTuple):
    description: str
    suffixes: tuple[str, ...]
    signature: bytes | None = None
    """A regular expression for the start of the file."""


_FORMATS = (
    _Format("a Weka ARFF file", (".arff",), rb"(?i)(?:\xef\xbb\xbf)?(?:\s|%[^\n]*\n)*+@relation\s"),
    _Format(
        "a LIBSVM file",
        (".libsvm", ".svm", ".svmlight"),
        rb"(?:[-+]?[0-9.]+(?: +(?:qid|[0-9]+):[-+.0-9e]+){2,} *\r?\n){2}",
    ),
    _Format("an SQLite database", (".sqlite", ".sqlite3"), rb"SQLite format 3\0"),
    _Format("a DuckDB database", (".duckdb",)),
    _Format("an Access database", (".mdb", ".accdb")),
    _Format("an SQL script", (".sql",)),
    _Format("a dBase file", (".dbf",)),
    _Format("an Avro file", (".avro",), rb"Obj\x01"),
    _Format("a MATLAB file", (".mat",), rb"MATLAB \d\.\d MAT-file"),
    _Format("an HDF5 file", (".h5", ".hdf5", ".hdf"), rb"\x89HDF"),
    _Format("a NetCDF file", (".nc",)),
    _Format("an R data file", (".rds", ".rda", ".rdata")),
    _Format("a TFRecord file", (".tfrecord", ".tfrecords")),
    _Format("a Python pickle, which could run code", (".pkl", ".pickle", ".joblib"), rb"\x80[\x02-\x05]"),
    _Format("a PyTorch file", (".pt", ".pth")),
    _Format("an Apple Numbers document", (".numbers",)),
    _Format("a Word document", (".doc", ".docx")),
    _Format("a PDF document", (".pdf",), rb"%PDF-"),
    _Format("an HTML page", (".html", ".htm"), rb"(?i)\s*<(?:!doctype html|html|table)[\s>][^\n]*(?<=>)\r?\n\s*<"),
    _Format("a YAML file", (".yaml", ".yml")),
    _Format("a CoNLL file", (".conll", ".conllu")),
    _Format("a Git LFS pointer, and not the data", (), rb"version https://git-lfs"),
)
_BINARY_SUFFIXES = {
    b"PAR1": ".parquet (Parquet)",
    b"ARROW1": ".feather (Arrow)",
    b"<stata_dta>": ".dta (Stata)",
    b"$FL2": ".sav (SPSS)",
    b"$FL3": ".zsav (SPSS)",
    b"\xd0\xcf\x11\xe0": ".xls (Excel)",
    b"PK\3\4": ".xlsx (Excel) or .zip",
    b"\x1f\x8b": ".gz (gzip)",
}
"""The formats that are read, but only under their own suffix, by their first bytes."""
UNSUPPORTED_SUFFIXES = tuple(suffix for file_format in _FORMATS for suffix in file_format.suffixes)


def refuse_unsupported_format(path: Path) -> None:
    """Raise a `UserError` that names the format of `path`, if its suffix or its first bytes show a known one."""
    with path.open("rb") as file:
        head, suffix = file.read(2**16), get_format_suffix(path.name)
    for description, suffixes, signature in _FORMATS:
        if suffix in suffixes or (signature and re.match(signature, head)):
            raise UserError(f"{path.name} is {description}. Traindeck does not read that: give it as CSV or Parquet.")


def describe_wrong_suffix(data: bytes) -> str | None:
    """Return advice for a file that was taken for text, if it starts as a binary format does."""
    suffix = next((suffix for signature, suffix in _BINARY_SUFFIXES.items() if data.startswith(signature)), None)
    return suffix and f"by its content, its name must end in {suffix}"
