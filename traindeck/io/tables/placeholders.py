"""The one rule for cells that stand for a missing value in a column of numbers or dates.

A placeholder is punctuation, a standard word such as `unknown`, or an all-zero date. At import, so is any other
word that recurs among many different values. The schema records those.
"""

from collections.abc import Collection

import pyarrow.compute as pc

from traindeck.io.arrow_arrays import Strings, make_string_array
from traindeck.io.tables.categories import blank_na_values

_STANDARD = (
    r"(?i)^(?:[-.,*?_/\\#'\"–—−… ]+|0{2,4}[-/.]00[-/.]0{2,4}(?:[ t][0:]+)?|[-+]?inf(?:inity)?|[\\.][a-z]"
    r"|[(\[<]?(?:n[./]?[ad]\.?|nan|nat|nil|none|null|missing|unknown|unk|undefined|blank|empty|tb[acd]|no data"
    r"|not (?:available|applicable|known|recorded|reported))[)\]>]?)$"
)
_MAX_CUSTOM_COUNT = 3
_MIN_DISTINCT_VALUES = 11
"""With fewer different values, a recurring word is one more level of a scale, as in `2`, `4`, `more`."""


def find_placeholders(cells: Strings) -> tuple[str, ...]:
    """Return the placeholders in a column whose other cells are numbers or dates, apart from the usual NA words."""
    has_digits = pc.match_substring_regex(cells, "[1-9]")
    if has_digits.true_count == len(cells):
        return ()
    counts = pc.value_counts(blank_na_values(cells.filter(pc.invert(has_digits))))
    values = counts.field("values")
    is_standard = pc.match_substring_regex(values, _STANDARD)
    is_word = pc.and_not(pc.match_substring_regex(values, "^[^0-9]+$"), is_standard)
    words = [entry for entry in counts.filter(is_word).to_pylist() if entry["counts"] > 1]
    has_many_values = bool(words) and len(pc.unique(cells.filter(has_digits))) >= _MIN_DISTINCT_VALUES
    is_minority = 2 * sum(entry["counts"] for entry in words) < len(cells)
    are_placeholders = has_many_values and (len(words) == 1 or (len(words) <= _MAX_CUSTOM_COUNT and is_minority))
    custom = [entry["values"] for entry in words] if are_placeholders else []
    return tuple(sorted([*values.filter(is_standard).to_pylist(), *custom]))


def blank_placeholders(cells: Strings, placeholders: Collection[str] = ()) -> Strings:
    """Return `cells` with the standard placeholders, and `placeholders` in any letter case, as empty strings."""
    cells = blank_na_values(cells)
    is_placeholder = pc.match_substring_regex(cells, _STANDARD)
    if placeholders:
        is_placeholder = pc.or_(
            is_placeholder, pc.is_in(pc.utf8_lower(cells), pc.utf8_lower(make_string_array(placeholders)))
        )
    return pc.if_else(is_placeholder, "", cells) if is_placeholder.true_count else cells
