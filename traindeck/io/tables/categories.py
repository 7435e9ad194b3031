"""Parses cells as categories: which are missing, and which are spellings of one value."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from decimal import Decimal

import numpy as np
import pyarrow.compute as pc

from traindeck.core.arrays import Array
from traindeck.io.arrow_arrays import Strings, make_string_array

_MISSING_WORDS = ("-", "–", "—", "?", "#n/a", "n/a", "na", "<na>", "nan", "nat", "none", "null")
_SPREADSHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!")
NA_VALUES = make_string_array(
    {"", "NaN", "NaT", *_SPREADSHEET_ERRORS}
    | {spelled for word in _MISSING_WORDS for spelled in (word, word.upper(), word.title())}
)
_BOOLEAN_WORDS, _YES_NO_WORDS = make_string_array(["true", "false"]), make_string_array(["yes", "no"])
FALSE_KEYS, TRUE_KEYS = ("no", "n", "f", "0"), ("yes", "y", "t", "1")
_PLAIN_NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]{1,3})?")


def blank_na_values(cells: Strings, literal_values: Collection[str] = ()) -> Strings:
    """Return `cells` with each NA word as an empty string, except those in `literal_values`."""
    is_missing = pc.is_in(cells, NA_VALUES)
    if literal_values:
        is_missing = pc.and_not(is_missing, pc.is_in(pc.utf8_lower(cells), make_string_array(literal_values)))
    return pc.if_else(is_missing, "", cells) if is_missing.true_count else cells


def find_literal_values(cells: Strings) -> tuple[str, ...]:
    """Return the lowercase NA words that a column of categories uses as values.

    A column has one way to write a missing value. So beside a blank or another NA word, `None` means something else.
    """
    words = {word.lower() for word in pc.unique(cells.filter(pc.is_in(cells, NA_VALUES))).to_pylist()}
    if len(words) < 2:
        return ()
    return tuple(sorted(words - {"", "nan", "nat", "<na>", "null", "#n/a", *map(str.lower, _SPREADSHEET_ERRORS)}))


def normalize_categories(values: Strings) -> Strings:
    """Return a key for each value that is equal for `Male` and `MALE`, `7` and `07.0`, and `true` and `yes`."""
    values = pc.utf8_lower(values)
    if not pc.all(pc.string_is_ascii(values)).as_py():
        values = pc.utf8_normalize(values, "NFC")
    if pc.any(pc.or_(pc.starts_with(values, "0"), pc.ends_with(values, ".0"))).as_py():
        values = pc.replace_substring_regex(values, r"^0*(-?[0-9]+)(\.0)?$", r"\1")
    return pc.coalesce(_YES_NO_WORDS.take(pc.index_in(values, _BOOLEAN_WORDS)), values)


def count_categories(cells: Strings) -> list[tuple[str, int]]:
    """Return each category's first spelling and its count, the most frequent first."""
    spellings = cells.dictionary_encode()
    value_indices = normalize_categories(spellings.dictionary).dictionary_encode().indices.to_numpy()
    counts = np.bincount(value_indices[spellings.indices.to_numpy()])
    order = np.argsort(-counts, kind="stable")
    first_spellings = spellings.dictionary.take(np.unique(value_indices, return_index=True)[1][order])
    return list(zip(first_spellings.to_pylist(), counts[order].tolist(), strict=True))


def find_category_indices(cells: Strings, values: list[str]) -> Array:
    """Return each cell's index in `values`, in any spelling of the same value, or -1."""
    spellings = cells.dictionary_encode()
    cell_keys, value_keys = normalize_categories(spellings.dictionary), normalize_categories(make_string_array(values))
    indices = pc.index_in(cell_keys, value_keys).fill_null(-1).to_numpy().copy()
    if (is_unknown := indices < 0).any():
        aliases = _list_aliases(value_keys.to_pylist())
        indices[is_unknown] = [aliases.get(_normalize_key(key), -1) for key in cell_keys.filter(is_unknown).to_pylist()]
    return np.asarray(indices[spellings.indices.to_numpy()])


def _normalize_key(key: str) -> str:
    """Return one form for `1.50`, `1,5` and `15e-1`, and for words with any spaces between them."""
    if _PLAIN_NUMBER.fullmatch(key) and not re.search(r",[0-9]{3}$", key):
        return str(Decimal(key.replace(",", ".")).normalize())
    return " ".join(unicodedata.normalize("NFKC", key).split())


def _list_aliases(value_keys: list[str]) -> dict[str, int]:
    """Map normalized keys to indices in `value_keys`. In a boolean column, all spellings of a truth value are one."""
    normalized = list(map(_normalize_key, value_keys))
    counts = Counter(normalized)
    aliases = {key: index for index, key in enumerate(normalized) if counts[key] == 1}
    filled = set(value_keys) - {""}
    if filled in ({"no"}, {"yes"}) or filled in map(set, zip(FALSE_KEYS, TRUE_KEYS, strict=True)):
        for spellings in (FALSE_KEYS, TRUE_KEYS):
            for key in filled.intersection(spellings):
                aliases |= dict.fromkeys(spellings, value_keys.index(key))
    return aliases
