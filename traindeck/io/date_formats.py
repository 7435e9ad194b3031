"""The ways that a calendar date is written, and which order and century a column of them has."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, Self

DateOrder = Literal["day_first", "month_first", "year_first"]

_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTH_NAMES)})[a-z]*\.?"
_DAY, _FULL_YEAR, _YEAR = r"[0-3]?[0-9](?:st|nd|rd|th)?", r"[12][0-9]{3}", r"(?:[12][0-9])?[0-9][0-9]"
_FORMS = (
    rf"{_YEAR}[-/.][01]?[0-9][-/.][0-3]?[0-9]|{_FULL_YEAR}-[01][0-9]",
    rf"[0-3]?[0-9][-/.][0-3]?[0-9][-/.]{_YEAR}",
    rf"{_DAY}\.?[- /]?{_MONTH},?[- /]?{_YEAR}|{_MONTH} {_DAY},? {_YEAR}|{_MONTH}[- ]{_FULL_YEAR}",
)
_TIME = (
    r",?[ t][0-9][0-9]?:[0-9][0-9](?::[0-9][0-9](?:\.[0-9]+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[-+][0-9]{2}:?(?:[0-9]{2})?)?"
)
DATE_PATTERN = rf"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{'|'.join(_FORMS)})(?P<time>(?:{_TIME})?)$"
_FIELD_ORDERS: dict[DateOrder, str] = {"day_first": "dmy", "month_first": "mdy", "year_first": "ymd"}
_DAY_AND_MONTH_ORDERS: tuple[DateOrder, ...] = ("day_first", "month_first")
_MAX_YEARS_AHEAD = 15
"""A column of two-digit years is placed in the latest century that keeps its median within this of today."""


@dataclass(frozen=True)
class WrittenDate:
    """The `date` group of `DATE_PATTERN`, as three numbers."""

    text: str
    numbers: tuple[int, ...]
    field_order: str | None
    """Such as `dmy`, where the text itself fixes it."""
    has_short_year: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        digits = re.findall(r"[0-9]+", text)
        numbers, has_short_year = [int(part) for part in digits], all(len(part) < 4 for part in digits)
        if month := re.search("|".join(_MONTH_NAMES), text.lower()):
            day = numbers[0] if len(numbers) == 2 else 1
            return cls(text, (day, _MONTH_NAMES.index(month[0]) + 1, numbers[-1]), "dmy", has_short_year)
        if len(digits[0]) == 4 or len(digits[-1]) == 1:
            return cls(text, (*numbers, 1)[:3], "ymd", has_short_year)
        return cls(text, tuple(numbers), None, has_short_year)

    @property
    def depends_on_order(self) -> bool:
        return self.field_order is None and self.numbers[0] != self.numbers[1]

    def get_fields(self, order: DateOrder | None) -> tuple[int, int, int]:
        """Return the year as it is written, the month and the day."""
        fields = dict(zip(self.field_order or _FIELD_ORDERS[order or "day_first"], self.numbers, strict=True))
        return fields["y"], fields["m"], fields["d"]

    def format_iso(self, order: DateOrder, century_start: int = 2000) -> str | None:
        """Return YYYY-MM-DD, or None if the date is invalid in `order`."""
        year, month, day = self.get_fields(order)
        if self.has_short_year:
            year = century_start + (year - century_start) % 100
        try:
            return datetime.date(year, month, day).isoformat()
        except ValueError:
            return None

    def list_readings(self, century_start: int) -> set[str]:
        """Return the valid dates with the day or the month first; or, if there is none, with the year first."""
        days = {self.format_iso(order, century_start) for order in _DAY_AND_MONTH_ORDERS} - {None}
        return {day for day in days or {self.format_iso("year_first", century_start)} if day}

    def list_usual_readings(self, century_start: int) -> set[str]:
        """Return the readings of a date whose column has no stored order."""
        if "." in self.text and (day := self.format_iso("day_first", century_start)):
            return {day}
        readings = self.list_readings(century_start)
        if "-" in self.text and (day := self.format_iso("year_first", century_start)):
            readings.add(day)
        return readings

    def get_strftime_format(self, order: DateOrder | None) -> str:
        year = "%y" if self.has_short_year else "%Y"
        if self.field_order == "dmy":
            separator = "-" if "-" in self.text else " "
            return f"%b %d, {year}" if self.text[0].isalpha() else separator.join(["%d", "%b", year])
        separator = next(character for character in self.text if not character.isdigit())
        codes = {"d": "%d", "m": "%m", "y": year}
        return separator.join(codes[field] for field in self.field_order or _FIELD_ORDERS[order or "day_first"])


def find_date_orders(dates: Sequence[WrittenDate]) -> list[DateOrder]:
    """Return the orders that a column of distinct `dates` may have: none if it has no bearing, several if unclear."""
    if not (dates := [date for date in dates if date.field_order is None]):
        return []
    valid_counts = {order: sum(date.format_iso(order) is not None for date in dates) for order in _FIELD_ORDERS}
    orders = [order for order, count in valid_counts.items() if count == max(valid_counts.values())]
    # Dates with dots never have the month first, unless their values show it.
    is_day_first = all("." in date.text for date in dates) or not any(date.depends_on_order for date in dates)
    if is_day_first and "day_first" in orders and "month_first" in orders:
        orders.remove("month_first")
    if "year_first" not in orders or len(orders) == 1:
        return orders
    other_orders: list[DateOrder] = [order for order in orders if order != "year_first"]
    first_span, last_span = (_get_span([date.numbers[index] for date in dates]) for index in (0, 2))
    is_padded = all(len(date.text) == 8 for date in dates)
    has_hyphens = all("-" in date.text for date in dates)
    # Days cover most of 1 to 31, where years usually cover a few values.
    if not is_padded or first_span >= max(12, 2 * last_span) or (not has_hyphens and first_span >= last_span):
        return other_orders
    if has_hyphens and last_span >= 24 and 0 < first_span <= last_span / 3:
        return ["year_first"]
    return orders if any(len({date.get_fields(order) for order in orders}) > 1 for date in dates) else orders[:1]


def _get_span(values: list[int]) -> int:
    return max(values) - min(values)


def get_current_year() -> int:
    return datetime.date.today().year


def choose_century_start(short_years: Sequence[int], is_past: bool) -> int:
    """Return the first of the 100 years that two-digit years stand for. With `is_past`, none is in the future."""
    if is_past:
        return get_current_year() - 99
    years = sorted(set(short_years))
    gap, first_year = max(((year - years[index - 1]) % 100 or 100, year) for index, year in enumerate(years))
    median_offset = median((year - first_year) % 100 for year in short_years)
    century = (get_current_year() + _MAX_YEARS_AHEAD - first_year - median_offset) // 100 * 100
    return int(century) + first_year - gap // 2
