"""Formats numbers and settings for display. None is formatted as an empty string."""

import re
from typing import Any


def format_percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.2%}"


def format_number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    return f"{minutes} min {remaining_seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 run" or "2,000 runs"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def format_setting_value(value: Any) -> str:
    """Return a setting's value as it is typed after `--set KEY=`."""
    if isinstance(value, list | tuple):
        return ",".join(map(format_setting_value, value))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def split_identifier(name: str) -> list[str]:
    """Split a name such as `val/meanLoss` into its words, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())
