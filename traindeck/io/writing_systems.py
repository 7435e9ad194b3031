"""Recognizes the scripts that are written without spaces."""

from functools import cache
from typing import Any

_UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan", "Yi")
UNSPACED_LETTERS = "".join(rf"\p{{{script}}}" for script in _UNSPACED_SCRIPTS)
"""The content of a character class for the scripts with no spaces between words, or none before endings."""


@cache
def compile_unspaced_pattern() -> Any:
    """Return a pattern for a run of `UNSPACED_LETTERS`. The `re` module knows no scripts."""
    import regex

    return regex.compile(f"[{UNSPACED_LETTERS}ー]+")


def has_unspaced_script(text: str) -> bool:
    return not text.isascii() and bool(compile_unspaced_pattern().search(text))


def estimate_word_count(text: str) -> float:
    """Return the number of words in `text`. In a script without spaces, three letters count as one word."""
    return len(text) / 3 if has_unspaced_script(text) else len(text.split())
