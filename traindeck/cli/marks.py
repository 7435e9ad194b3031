"""Commands that find wrong labels and record verdicts on them."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from traindeck.cli import output as out
from traindeck.cli import printers
from traindeck.cli.options import (
    Index,
    Json,
    Logdir,
    RunArgument,
    RunArguments,
    Split,
    TrustCode,
    resolve_run_arguments,
)
from traindeck.core.formatting import format_count


def suspects(
    runs: RunArguments,
    /,
    *,
    split: Split = None,
    top: Annotated[int, Parameter(help="How many to list.")] = 50,
    folds: Annotated[int | None, Parameter(help="Train again this many times, to judge the train split.")] = None,
    trust_code: TrustCode = False,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """List the examples whose label is most likely wrong, by one run or the average of several."""
    from traindeck.evaluation.suspects import evaluate_for_suspects

    snapshots = resolve_run_arguments(logdir, *runs)
    if folds:
        out.print_messages(f"Training {folds} folds of {format_count(len(snapshots), 'run')}.")
    rows = evaluate_for_suspects(snapshots, split, folds=folds, trust_code=trust_code).list_suspects(
        snapshots[0].logdir, top
    )
    if json:
        return out.print_json(rows)
    printers.print_examples_table(rows, "label_probability", "mark", "correction")


def mark(
    run: RunArgument,
    index: Index,
    verdict: Annotated[Literal["wrong", "fine", "drop", "clear"], Parameter(help="What you think of its label.")],
    /,
    *,
    label: Annotated[
        str | None,
        Parameter(help="With wrong: the right class, number, or tags with ; between.", allow_leading_hyphen=True),
    ] = None,
    split: Split = None,
    logdir: Logdir = None,
) -> None:
    """Mark an example's label as wrong or fine, correct it, or drop the example. Your files are not changed."""
    from traindeck.evaluation.split_evaluation import evaluate_split

    (snapshot,) = resolve_run_arguments(logdir, run)
    evaluate_split(snapshot, split).save_mark(snapshot.logdir, index, None if verdict == "clear" else verdict, label)
    if verdict == "wrong" and label is None:
        out.print_messages("It is marked, but unresolved. To correct it, add --label LABEL, or mark it with drop.")


def marks(
    *,
    file: Annotated[Path | None, Parameter(name="--import", help="Add the marks of a CSV file in this form.")] = None,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Print your marks and corrections as CSV, or import some."""
    from traindeck.runs.logdir import resolve_logdir
    from traindeck.runs.marks import format_marks_csv, import_marks, read_marks

    directory = resolve_logdir(logdir)
    if file:
        out.print_messages(f"Imported {format_count(len(import_marks(directory, file)), 'mark')}.")
    stored_marks = list(read_marks(directory).values())
    if json:
        return out.print_json(stored_marks)
    if not file:
        print(format_marks_csv(directory), end="")
    if unresolved := sum(mark.verdict == "wrong" and not mark.correction for mark in stored_marks):
        out.print_messages(f"Unresolved: {format_count(unresolved, 'label')} marked as wrong, with no correction.")


COMMANDS = (suspects, mark, marks)
