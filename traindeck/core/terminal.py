"""Escapes text so that a terminal displays it, and does not interpret it."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def escape_control_characters(text: str, *, keep: str = "\t\n") -> str:
    """Replace each control character that is not in `keep` by its hexadecimal escape."""
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else f"\\x{ord(match[0]):02x}", text)
