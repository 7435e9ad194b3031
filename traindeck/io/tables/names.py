"""Interprets the names of files and columns."""

import re
from collections.abc import Set
from functools import lru_cache

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def _add_compressions(*suffixes: str) -> tuple[str, ...]:
    return tuple(suffix + compression for suffix in suffixes for compression in ("", ".gz", ".bz2", ".xz", ".zst"))


TABLE_SUFFIXES = (
    *_add_compressions(".csv", ".tsv", ".tab", ".jsonl", ".ndjson"),
    *WORKBOOK_SUFFIXES,
    *(".parquet", ".pq", ".feather", ".arrow", ".orc", ".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt"),
)
MAYBE_TABLE_SUFFIXES = _add_compressions(".data", ".dat", ".test", ".train", ".valid", ".psv", ".txt", ".json", ".ft")
LABEL_NAMES = (
    *("label", "labels", "class", "target", "y", "category", "species", "sentiment", "outcome", "diagnosis"),
    *("survived", "churn", "churned", "exited", "attrition", "fraud", "is_fraud", "spam", "intent"),
)
TEXT_NAMES = ("text", "body", "content", "message", "review", "sentence", "tweet")
PIXEL_NAME = re.compile(r"(pixel|px)[ _.]?\d+(_\d+)?|\d+x\d+", re.IGNORECASE)
NUMBERED_NAME = re.compile(r"(column |feature_?|[a-z]{0,3}[ _.]?)\d+(\.\d+)?", re.IGNORECASE)
"""Columns with other names, such as gene1, are measurements even if their count is a square."""
ID_NAME = re.compile(
    r"(?i:id|idx|index|uuid|#|unnamed: 0(\.\d+)?|.*[ _.]id|id[ _].*|(row|serial|s|sl|sr)?[ ._]*(no|num|number)\.?|row)"
    r"|.*[a-z]I[dD]"
)
ENTITY_NAME = re.compile(
    r"(patient|subject|participant|person|user|customer|client|student|speaker|author|household|session|group)"
    r"[ _.]?(id|no|nr|nbr|number|code)?",
    re.IGNORECASE,
)
"""The name of a column that identifies a person or a session."""
TIME_WORDS = frozenset(("date", "datetime", "dt", "time", "timestamp", "ts", "epoch", "unix", "unixtime", "when"))
BIRTH_WORDS = frozenset(("birth", "birthday", "born", "dob", "bday", "geburtsdatum", "naissance", "nacimiento"))

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}


def is_table_name(name: str) -> bool:
    """Return whether the file `name` has a suffix that always means a table."""
    return name.lower().endswith(TABLE_SUFFIXES)


@lru_cache(maxsize=4096)
def infer_split(name: str) -> str | None:
    """Return the split that a directory, file or array is named for, as in `Valid` or `x_train`, or None."""
    words = (word.rstrip("0123456789") for word in re.split(r"[\W_]+", name.lower()))
    splits = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def normalize_name(name: str) -> str:
    """Return one form for `Bill length`, `bill_length` and `BILL-LENGTH`."""
    return re.sub(r"(?<=[^\W_])[\s_.-]+(?=[^\W\d_])", "", name.strip().casefold())


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a name such as `order_date`, `OrderDate` or `orderdate`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(r"(?<=[a-z]{3})(?=(?:date|time)(?![a-z]))|(?<=dateof)", " ", spaced)
    return re.findall(r"[^\W\d_]+", spaced)


def parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def has_word(name: str, words: Set[str]) -> bool:
    """Return whether any word of `name` is in `words`."""
    return not words.isdisjoint(split_words(name))
