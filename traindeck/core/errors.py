"""The one exception for users' mistakes, and the wording of other failures."""

import difflib
import errno
from collections.abc import Iterable


class UserError(ValueError):
    """An error that the user can correct. Its message names the cause and the remedy."""


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> UserError:
    """Return the error for a `name` of some `kind` that is not in `valid_names`, with a suggestion if one is close."""
    names = list(valid_names)
    close_matches = difflib.get_close_matches(name, names, n=1)
    suggestion = f" Did you mean '{close_matches[0]}'?" if close_matches else ""
    return UserError(f"There is no {kind} '{name}'.{suggestion} Choose from: {format_list(names, 50)}.")


def format_list(items: Iterable[object], max_items: int = 8) -> str:
    """Join the first `max_items` with commas, and count the rest."""
    names = [str(item) for item in items]
    return ", ".join(names[:max_items]) + (f" and {len(names) - max_items:,} more" if len(names) > max_items else "")


def describe_error(error: BaseException) -> str:
    """Return one short paragraph on why something failed, without a traceback."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
        return "Out of memory. Try a smaller batch_size, image_size or model."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space, then try again or resume."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"{type(error).__name__}: {str(error).strip()[:600]}"
