"""Tells a date that says when each row happened from one that is an attribute, such as a birth date."""

from collections.abc import Sequence

import numpy as np

from traindeck.core.arrays import Array
from traindeck.io.numeric_times import SECONDS_PER_DAY, SECONDS_PER_YEAR
from traindeck.io.tables.names import BIRTH_WORDS, TIME_WORDS, has_word, parse_words, split_words
from traindeck.modalities.tabular.column_profile import ColumnProfile

_ATTRIBUTE_WORDS = BIRTH_WORDS | parse_words(
    "expiry expire expires expired expiration exp due deadline maturity renewal valid until since end ends join joined "
    "joining signup signed registered registration hire hired hiring enrolled enrollment enrolment founded built "
    "manufactured manufacture release released last first next previous prev earliest latest updated modified death "
    "died anniversary graduation licence license warranty"
)
_EVENT_WORDS = parse_words(
    "order ordered transaction trans txn event visit purchase purchased sale sold invoice booking booked payment "
    "admission admitted encounter pickup posted sent received logged recorded observed observation measured "
    "measurement submitted reported occurred incident request application claim review"
)
_OWNER_WORDS = parse_words("customer account user member membership employee client subscription contract")
_GENERIC_WORDS = TIME_WORDS | {"created", "creation", "utc", "at", "on", "of", "day", "stamp", "ms"}
_MAX_MISSING_FRACTION = 0.2
_MIN_DISTINCT_TIMES = 5
_MAX_UNNAMED_SPAN = 30 * SECONDS_PER_YEAR
_MIN_CORRELATION = 0.9


def find_event_times(date_profiles: Sequence[ColumnProfile]) -> list[str]:
    """Return the names of the date columns that say when each row happened.

    A column whose name does not tell counts if it follows one whose name does, as a shipping date follows an order's.
    Where no name tells, the first that spans under 30 years counts.
    """
    candidates = [profile for profile in date_profiles if _can_be_event_time(profile)]
    anchors = [profile for profile in candidates if _is_named_as_event(profile.name)]
    anchors = anchors or [profile for profile in candidates if _has_event_values(profile)][:1]
    anchor_names = {profile.name for profile in anchors}
    return [
        profile.name
        for profile in candidates
        if profile.name in anchor_names
        or any(_are_correlated(profile.sample_seconds, anchor.sample_seconds) for anchor in anchors)
    ]


def find_calendar_copies(profiles: Sequence[ColumnProfile], event_time: ColumnProfile) -> list[str]:
    """Return the columns of numbers that repeat a part of `event_time` that identifies a stretch of the data.

    Those are its year and its day of the month or year; and its month, if the data spans under two years.
    """
    is_known = ~np.isnan(event_time.sample_seconds)
    seconds = event_time.sample_seconds[is_known]
    days, months, years = (seconds.astype("datetime64[s]").astype(f"datetime64[{unit}]") for unit in "DMY")
    parts = [years.astype(int) + 1970, (days - months).astype(int) + 1, (days - years).astype(int) + 1]
    if np.ptp(seconds) < 2 * SECONDS_PER_YEAR:
        parts.append(months.astype(int) % 12 + 1)
    return [
        profile.name
        for profile in profiles
        if any(np.ptp(part) and np.array_equal(profile.sample_numbers[is_known], part) for part in parts)
    ]


def _can_be_event_time(profile: ColumnProfile) -> bool:
    name = profile.name
    if has_word(name, _ATTRIBUTE_WORDS) or (has_word(name, _OWNER_WORDS) and not has_word(name, _EVENT_WORDS)):
        return False
    is_missing = np.isnan(profile.sample_seconds)
    distinct_count = len(np.unique(profile.sample_seconds[~is_missing]))
    return bool(is_missing.mean() <= _MAX_MISSING_FRACTION and distinct_count >= _MIN_DISTINCT_TIMES)


def _is_named_as_event(name: str) -> bool:
    return has_word(name, _EVENT_WORDS) or set(split_words(name)) <= _GENERIC_WORDS


def _has_event_values(profile: ColumnProfile) -> bool:
    """A trip starts at a time of day, where an employment or a contract starts on a day."""
    seconds = profile.sample_seconds[~np.isnan(profile.sample_seconds)]
    if has_word(profile.name, {"start", "started"}) and not (seconds % SECONDS_PER_DAY).any():
        return False
    return bool(np.ptp(seconds) < _MAX_UNNAMED_SPAN)


def _are_correlated(seconds: Array, other_seconds: Array) -> bool:
    is_complete = ~np.isnan(seconds + other_seconds)
    with np.errstate(invalid="ignore", divide="ignore"):
        return bool(np.corrcoef(seconds[is_complete], other_seconds[is_complete])[0, 1] > _MIN_CORRELATION)
