"""Decodes text files."""

from traindeck.core.errors import UserError

SUFFIXES = {"", ".eml", ".htm", ".html", ".md", ".text", ".txt"}
_ENCODING_ERROR = "not text in UTF-8, UTF-16 or Windows-1252"


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or Windows-1252, and convert all line endings to line feeds."""
    from bs4.dammit import UnicodeDammit

    if not data:
        return ""
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    if decoded.contains_replacement_characters or not encoding.startswith("utf"):
        _reject_mixed_encodings(data)
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{_ENCODING_ERROR} (line {line_number} has a NUL character)")
    if decoded.contains_replacement_characters or not encoding.startswith(("utf", "windows-1252")):
        raise UserError(_ENCODING_ERROR)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _reject_mixed_encodings(data: bytes) -> None:
    """Raise `UserError` if only some lines are not UTF-8, which would make the others decode wrongly."""
    lines = {number: line for number, line in enumerate(data.splitlines(), 1) if not line.isascii()}
    invalid_lines = [number for number, line in lines.items() if line.decode(errors="ignore").encode() != line]
    if 0 < len(invalid_lines) <= 0.9 * len(lines) and b"\0" not in data:
        raise UserError(f"line {invalid_lines[0]} is not in UTF-8, as other lines are. Type that line's accents again")
