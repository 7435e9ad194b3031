"""Commands that predict with a model, bundle it, and export results."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from traindeck.cli import output as out
from traindeck.cli.options import Json, Logdir, RunArgument, RunArguments, Split, TrustCode, resolve_run_arguments
from traindeck.core.formatting import format_count, format_number, format_percent


def _format_label(label: str | float | list[str]) -> str:
    if isinstance(label, list):
        return ", ".join(label) or "(none)"
    return label if isinstance(label, str) else format_number(label)


_CELL_FORMATS: dict[str, Callable[[Any], str]] = {
    "input": str,
    "predicted": _format_label,
    "confidence": format_percent,
    "lower": format_number,
    "upper": format_number,
}
"""How each field of a prediction is printed, in the order of the columns."""


def predict(
    run: RunArgument,
    inputs: Annotated[list[Path], Parameter(help="Images, text files, tables of rows, or directories of them.")],
    /,
    *,
    output: Annotated[Path | None, Parameter(help="Write the answers to this .csv or .parquet file.")] = None,
    allow_unknown: Annotated[
        bool, Parameter(help="Accept a column none of whose values were seen in training.")
    ] = False,
    trust_code: TrustCode = False,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Predict files with a saved model."""
    from traindeck.evaluation import prediction

    (snapshot,) = resolve_run_arguments(logdir, run)
    out.print_messages(*(str(note) for note in (*snapshot.annotations.thresholds, snapshot.probability_caveat) if note))
    if output:
        count = prediction.predict_to_file(
            snapshot, inputs, output, out.print_messages, trust_code=trust_code, allow_unknown=allow_unknown
        )
        return (
            out.print_json({"path": output, "rows": count})
            if json
            else out.print_line(f"Wrote {format_count(count, 'row')} to {output}.")
        )
    rows = prediction.predict(snapshot, inputs, out.print_messages, trust_code=trust_code, allow_unknown=allow_unknown)
    out.print_messages(*(f"{row['input']}: {row['warning']}" for row in rows if "warning" in row))
    if json:
        return out.print_json(rows)
    fields = [name for name in _CELL_FORMATS if name in rows[0]]
    out.print_table(fields, ([_CELL_FORMATS[name](row[name]) for name in fields] for row in rows))


def bundle(
    run: RunArgument,
    /,
    *,
    output: Annotated[Path, Parameter(help="A new or an empty directory.")],
    trust_code: TrustCode = False,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Make a directory that predicts without Traindeck and without a network."""
    from traindeck.evaluation import prediction

    prediction.create_bundle(resolve_run_arguments(logdir, run)[0], output, trust_code=trust_code)
    if json:
        return out.print_json({"path": output})
    out.print_line(
        f"Wrote {output}. To use it:\npip install -r {output}/requirements.txt\npython {output}/predict.py FILE..."
    )


def export(
    *runs: RunArgument,
    output: Annotated[Path, Parameter(help="A .csv or .parquet file.")],
    include_replaced: Annotated[bool, Parameter(help="Add, flagged, the points that a restart replaced.")] = False,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Write every scalar point of some runs, or of all."""
    from traindeck.runs.export import export_scalars
    from traindeck.runs.logdir import require_runs, resolve_logdir

    selected_runs = resolve_run_arguments(logdir, *runs) if runs else require_runs(resolve_logdir(logdir))
    points, warnings = export_scalars(selected_runs, output, include_replaced=include_replaced)
    out.print_messages(*warnings)
    if json:
        return out.print_json({"path": output, "points": points})
    out.print_line(f"Wrote {format_count(points, 'point')} to {output}.")


def report(
    runs: RunArguments,
    /,
    *,
    output: Annotated[Path, Parameter(help="An .html file.")],
    split: Split = None,
    overlay: Annotated[list[str] | None, Parameter(help="A metric, once for each to draw on one chart.")] = None,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Write one page about one or more runs, which opens offline."""
    from traindeck.rendering.report import write_report

    write_report(resolve_run_arguments(logdir, *runs), output, split, overlay or ())
    if json:
        return out.print_json({"path": output})
    out.print_line(f"Wrote {output}.")


COMMANDS = (predict, bundle, export, report)
