"""fastText's format: a text on each line, with each label as a word that starts with `__label__`."""

import json
import re

import numpy as np

from traindeck.io.arrow_arrays import make_string_array
from traindeck.io.messages import Skipped
from traindeck.io.tables.raw_table import RawTable

MAX_STRAY_MULTILABEL_FRACTION = 0.1
"""If at most this fraction of the examples has several labels, the data is taken to be of classes."""
_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?: ,(?= ))?")
_FIRST_LINE = re.compile(r"\s*+(?:__label__[^\s,;]+[ \t]|[^\n]*[^,;\n][ \t]__label__[^\s,;]+ *\r?(?:\n|\Z))")


def is_fasttext(content: str) -> bool:
    return bool(_FIRST_LINE.match(content[: 2**16]))


def read_fasttext(content: str, name: str, *, prefers_one_label: bool) -> RawTable:
    """Read the texts and their labels, which are lists if any line has several.

    With `prefers_one_label`, a few lines with several labels are skipped instead.
    """
    lines = {number: line for number, line in enumerate(content.split("\n"), 1) if line.strip()}
    labels = [list(dict.fromkeys(_LABEL.findall(line))) for line in lines.values()]
    has_several = np.array([len(names) > 1 for names in labels])
    is_skipped = has_several & (prefers_one_label and has_several.mean() <= MAX_STRAY_MULTILABEL_FRACTION)
    format_names = json.dumps if (has_several & ~is_skipped).any() else "".join
    columns = {
        "text": make_string_array(_LABEL.sub("", line).strip() for line in lines.values()),
        "label": make_string_array(format_names(names) if names else "" for names in labels),
    }
    rows = np.array(list(lines))
    skipped = [Skipped(item=f"row {number}", reason="several labels") for number in rows[is_skipped]]
    return RawTable(name, columns, rows, skipped=skipped).filter_rows(~is_skipped)
