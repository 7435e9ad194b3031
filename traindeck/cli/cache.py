"""The command for what Traindeck keeps outside the log directory."""

from dataclasses import asdict
from typing import Annotated

from cyclopts import Parameter

from traindeck.cli import output
from traindeck.cli.options import Json, Logdir


def cache(
    *,
    clear: Annotated[bool, Parameter(help="Empty it, but for what is in use. Runs keep their own data.")] = False,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Show or empty what Traindeck keeps outside the log directory."""
    from traindeck.core.cache import get_cache_root, measure_cache_usage

    topics = measure_cache_usage(clear=clear)
    if json:
        return output.print_json([asdict(topic) for topic in topics])
    rows = [(topic.topic, f"{topic.entries:,}", f"{topic.bytes / 1e6:,.1f}", topic.holds) for topic in topics]
    output.print_table(("Topic", "Entries", "MB", "Holds"), rows)
    if clear:
        output.print_line(
            f"Freed {sum(topic.freed for topic in topics) / 1e6:,.1f} MB of {get_cache_root()}. What is in use stays."
        )
    else:
        output.print_line(f"It is in {get_cache_root()}. `traindeck cache --clear` empties it.")
