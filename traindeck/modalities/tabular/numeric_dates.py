"""Decides whether a column of numbers holds dates. The less its name says, the narrower its values must be."""

import numpy as np

from traindeck.core.arrays import Array
from traindeck.io import numeric_times
from traindeck.io.tables.names import BIRTH_WORDS, ENTITY_NAME, ID_NAME, TIME_WORDS, parse_words, split_words

_DATE_WORDS = BIRTH_WORDS | parse_words("date datetime timestamp")
_TIME_WORDS = TIME_WORDS | parse_words("at created updated joined expires expiry utc")
_DURATION_WORDS = parse_words("duration elapsed latency days age since to")
_QUANTITY_WORDS = parse_words(
    "population pop price cost amount revenue sales value budget gross cap volume balance total count size bytes "
    "views phone mobile tel account code key number no weight"
)
_SERIAL_RANGE = (7_306, 73_051)
"""The spreadsheet serials of 1920 and 2100."""
_MIN_UNNAMED_COUNT = 20


def are_time_numbers(name: str, values: Array) -> bool:
    """Return whether `values` are Unix timestamps, spreadsheet serials or YYYYMMDD. NaN and 0 are missing."""
    if not np.fmax.reduce(np.abs(values), initial=0) >= _SERIAL_RANGE[0] or ID_NAME.fullmatch(name):
        return False
    words, values = split_words(name), values[np.nan_to_num(values) != 0]
    if not _DURATION_WORDS.isdisjoint(words) or (words and words[-1] in _QUANTITY_WORDS) or ENTITY_NAME.fullmatch(name):
        return False
    if not _DATE_WORDS.isdisjoint(words):
        if _SERIAL_RANGE[0] <= values.min() and values.max() < _SERIAL_RANGE[1]:
            return "timestamp" not in words
        return _are_compact_dates(values) or numeric_times.find_unix_unit(values, 1900, 2100) is not None
    if not _TIME_WORDS.isdisjoint(words):
        return _are_compact_dates(values) or numeric_times.find_unix_unit(values, 1990, 2100) is not None
    if len(values) < _MIN_UNNAMED_COUNT or not _QUANTITY_WORDS.isdisjoint(words):
        return False
    unit = numeric_times.find_unix_unit(values, 2005, 2040)
    return bool(unit and np.ptp(values) / numeric_times.TICKS_PER_SECOND[unit] >= numeric_times.SECONDS_PER_DAY)


def _are_compact_dates(values: Array) -> bool:
    if values.min() < 19_000_101 or values.max() > 21_000_101:
        return False
    return not np.isnan(numeric_times.parse_compact_dates(values)).any()
