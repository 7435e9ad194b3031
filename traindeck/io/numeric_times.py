"""Numbers that stand for times: Unix timestamps, spreadsheet serials and YYYYMMDD."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

TimeUnit = Literal["s", "ms", "us", "ns"]
TICKS_PER_SECOND: dict[TimeUnit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SECONDS_PER_DAY = 86_400
SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY

_UNIX_RANGE = (10**8, 10**10)
"""In seconds: 1973 to 2286. It spans under a factor of 1,000, so a timestamp's magnitude gives its unit."""
_SERIAL_RANGE = (3_000, 110_000)
"""In days: 1908 to 2201."""
_SERIAL_OF_1970 = 25_569


def convert_to_seconds(values: NDArray[np.float64], unit: TimeUnit | None = None) -> NDArray[np.float64]:
    """Return whole seconds since 1970, with NaN for a value that is no time.

    The values are Unix timestamps in `unit`. Without it, each value's own magnitude tells its form.
    """
    if unit:
        seconds = _truncate(values / TICKS_PER_SECOND[unit])
        return np.where(np.abs(seconds) < _UNIX_RANGE[1], seconds, np.nan)
    seconds = np.full(len(values), np.nan)
    for ticks in TICKS_PER_SECOND.values():
        is_timestamp = (values >= _UNIX_RANGE[0] * float(ticks)) & (values < _UNIX_RANGE[1] * float(ticks))
        seconds[is_timestamp] = _truncate(values[is_timestamp] / ticks)
    is_serial = (values >= _SERIAL_RANGE[0]) & (values < _SERIAL_RANGE[1])
    seconds[is_serial] = np.round((values[is_serial] - _SERIAL_OF_1970) * SECONDS_PER_DAY)
    is_year = (values >= 1_000) & (values < 3_000) & (values % 1 == 0)
    seconds[is_year] = parse_compact_dates(values[is_year] * 10_000 + 101)
    return np.where(np.isnan(seconds), parse_compact_dates(values), seconds)


def _truncate(seconds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Floor `seconds`, allowing for float64's rounding of a count of nanoseconds."""
    return np.floor(seconds + 1e-6)


def parse_compact_dates(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return seconds since 1970 for numbers of the form YYYYMMDD, and NaN for all others."""
    is_candidate = (values >= 10_000_101) & (values < 30_000_000) & (values % 1 == 0)
    digits = np.where(is_candidate, values, 19_700_101).astype(np.int64)
    year, month, day = digits // 10_000, digits // 100 % 100, digits % 100
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    is_valid = is_candidate & (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    return np.where(is_valid, days.astype(np.int64) * float(SECONDS_PER_DAY), np.nan)


def find_unix_unit(values: NDArray[np.float64], min_year: int, max_year: int) -> TimeUnit | None:
    """Return the unit in which all of `values` are timestamps between the two years, and not all close to 1970."""
    low, high = ((year - 1970) * SECONDS_PER_YEAR for year in (min_year, max_year))
    for unit, ticks in TICKS_PER_SECOND.items():
        seconds = values / ticks
        if len(values) and low <= seconds.min() and seconds.max() < high and np.abs(seconds).max() >= _UNIX_RANGE[0]:
            return unit
    return None
