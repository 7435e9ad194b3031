"""Splits a text into tokens, for bags of words, n-grams, explanations, slices and duplicate detection."""

import re
import string
import unicodedata
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from traindeck.core.arrays import Array
from traindeck.io.arrow_arrays import Strings
from traindeck.io.writing_systems import UNSPACED_LETTERS, compile_unspaced_pattern

Boundary = Literal["space", "word", "punctuation"]
"""Where a token ends. A saved vocabulary depends on it, so an existing value must never change its meaning.

- `space`: at each space character, as in the tutorial.
- `word`: at anything but a letter, a mark, a digit or `_`. A lone ASCII character is dropped.
- `punctuation`: at whitespace and ASCII punctuation. `!` and `?` are tokens. Unspaced scripts are not split.
"""

_ASCII_WORD = re.compile(r"\w\w+")
_UNPUNCTUATED = re.compile(r"[^\s!-/:-@\[-`{-~]+|[!?]")
_MAX_INDEXED_CHARACTERS = 20_000
_PUNCTUATION = string.punctuation + "“”‘’«»¿¡…–—，。！？、；：（）"  # noqa: RUF001


@dataclass(frozen=True)
class WordIndex:
    codes: Array
    """Each token's index in `vocabulary`, text after text."""
    text_indices: Array
    """The index of the text that each token is in."""
    vocabulary: Strings


@cache
def _compile_unicode_patterns() -> tuple[Any, Any]:
    """Return patterns for a word and for a letter with its marks. `re` would end a word at a vowel sign."""
    import regex

    word = r"[\p{L}\p{M}\p{N}_]{2,}|[^\x00-\x7f\p{P}\p{Z}\p{C}\p{M}]"
    return regex.compile(word), regex.compile(r"\P{M}\p{M}*")


def normalize_text(text: str) -> str:
    """Return `text` in Unicode's NFKC form and in lowercase."""
    return unicodedata.normalize("NFKC", text).lower()


def tokenize_text(text: str, boundary: Boundary, *, handles_scripts: bool = True) -> list[str]:
    """Split `text` into lowercase tokens.

    With `handles_scripts`, the text is NFKC-normalized, and a run of an unspaced script gives its letters and its
    pairs of letters.
    """
    if boundary == "punctuation":
        return _UNPUNCTUATED.findall(normalize_text(text))
    text = text.lower()
    if not handles_scripts or text.isascii():
        return text.split(" ") if boundary == "space" else _ASCII_WORD.findall(text)
    unspaced, (word, letter) = compile_unspaced_pattern(), _compile_unicode_patterns()
    text = normalize_text(text)
    tokens: list[str] = []
    for letters in map(letter.findall, unspaced.findall(text)):
        tokens += [*letters, *map("".join, pairwise(letters))]
    spaced_text = unspaced.sub(" ", text)
    if boundary == "space":
        return [*tokens, *spaced_text.split(None if tokens else " ")]
    return [*tokens, *word.findall(spaced_text)]


def index_words(texts: Strings) -> WordIndex:
    """Index the lowercase words of `texts`, without punctuation. In unspaced scripts, each letter is a word.

    It serves analyses of a whole dataset, for which Arrow is over twice as fast as `tokenize_text`.
    """
    import pyarrow.compute as pc

    texts = pc.utf8_lower(pc.utf8_slice_codeunits(texts, 0, _MAX_INDEXED_CHARACTERS))
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.replace_substring_regex(texts, f"([{UNSPACED_LETTERS}])", r" \1 ")
    pieces = pc.utf8_split_whitespace(texts)
    spellings = pieces.flatten().dictionary_encode()
    words = pc.utf8_trim(spellings.dictionary, _PUNCTUATION).dictionary_encode()
    codes = words.indices.to_numpy()[spellings.indices.to_numpy()]
    keep_mask = pc.binary_length(words.dictionary).to_numpy()[codes] > 0
    return WordIndex(
        codes[keep_mask], np.asarray(pc.list_parent_indices(pieces).to_numpy()[keep_mask]), words.dictionary
    )
