"""The options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

if TYPE_CHECKING:
    from traindeck.runs.run_snapshot import RunSnapshot

_RUN = "An id, a name, a unique prefix of either, a path, or latest."

Logdir = Annotated[Path | None, Parameter(help="The log directory. By default $TRAINDECK_LOGDIR, or else logs.")]
Json = Annotated[bool, Parameter(help="Print one JSON value, and nothing else.")]
RunArgument = Annotated[str, Parameter(help=_RUN)]
RunArguments = Annotated[list[str], Parameter(help=_RUN)]
Split = Annotated[str | None, Parameter(help="train, validation or test; for small data, train or cross_validation.")]
Index = Annotated[int, Parameter(help="The example's index in its split, from 0.")]
SettingOverrides = Annotated[
    list[str] | None, Parameter(name="--set", help="KEY=VALUE, once for each setting to change.")
]
Data = Annotated[str | None, Parameter(help="mnist, news, or the path of a directory, table, .npz file or archive.")]
Name = Annotated[str | None, Parameter(help="What to call it.")]
Goal = Annotated[str | None, Parameter(help="min:METRIC or max:METRIC, to rank by. A metric is TAG or SPLIT/TAG.")]
Detach = Annotated[bool, Parameter(help="Queue it and return at once.")]
TrustCode = Annotated[bool, Parameter(help="Allow the code that is stored with the run to be executed.")]


def resolve_run_arguments(logdir: Path | None, *references: str) -> list[RunSnapshot]:
    """Return the runs that `references` name in `logdir`, with their overviews."""
    from traindeck.runs.logdir import resolve_logdir, resolve_runs
    from traindeck.runs.overview import add_overviews

    return add_overviews(resolve_runs(resolve_logdir(logdir), references))
