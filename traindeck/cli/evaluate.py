"""Commands that analyze a model's errors."""

from typing import Annotated, Literal

from cyclopts import Parameter

from traindeck.cli import output as out
from traindeck.cli import printers
from traindeck.cli.options import Index, Json, Logdir, RunArgument, RunArguments, Split, resolve_run_arguments
from traindeck.core.formatting import format_number, format_percent

Class = Annotated[str | None, Parameter(help="Only this class or tag.", allow_leading_hyphen=True)]


def mistakes(
    run: RunArgument,
    /,
    *,
    split: Split = None,
    label: Class = None,
    predicted: Class = None,
    order: Annotated[Literal["confidence", "loss"], Parameter(help="What puts a mistake first.")] = "confidence",
    near: Annotated[bool, Parameter(help="List instead the 100 right answers that were nearest to wrong.")] = False,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """List every wrong prediction, the worst first."""
    from traindeck.evaluation.split_evaluation import evaluate_split

    evaluation = evaluate_split(resolve_run_arguments(logdir, run)[0], split)
    rows = evaluation.list_mistakes(label=label, predicted=predicted, order=order, near=near)
    if json:
        return out.print_json(rows)
    printers.print_examples_table(rows)
    out.print_messages(f"{len(rows):,} of the {len(evaluation.predictions.labels):,} {evaluation.split} examples.")


def slices(
    run: RunArgument,
    /,
    *,
    split: Split = None,
    by: Annotated[str | None, Parameter(help="List instead every value of this column or property.")] = None,
    columns: Annotated[
        bool, Parameter(help="Rank instead a table's columns by how much the model needs them.")
    ] = False,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """List the groups of examples on which the model is much worse than on the rest."""
    from traindeck.evaluation.slices import compute_column_importance, has_importance, list_slice_rows
    from traindeck.evaluation.split_evaluation import evaluate_split
    from traindeck.rendering import analysis_tables

    evaluation = evaluate_split(resolve_run_arguments(logdir, run)[0], split)
    with out.show_progress() as on_progress:
        rows = (
            compute_column_importance(evaluation, on_progress)
            if columns
            else list_slice_rows(evaluation, by, on_progress)
        )
    if json:
        return out.print_json(rows)
    if columns:
        return out.print_table(*analysis_tables.build_importance_table(rows, evaluation.target))
    if rows:
        out.print_table(*analysis_tables.build_slices_table(rows))
    else:
        out.print_line(analysis_tables.NO_SLICES_MESSAGE)
    if by is None and has_importance(evaluation) and not evaluation.run.directory.model_source_file.exists():
        with out.show_progress() as on_progress:
            ranked = compute_column_importance(evaluation, on_progress)
        out.print_line()
        out.print_table(*analysis_tables.build_importance_table(ranked[:8], evaluation.target))


def audit(run: RunArgument, /, *, logdir: Logdir = None, json: Json = False) -> None:
    """List the copies, conflicting labels, leaks and outliers in a run's data, and columns that give the label away."""
    from traindeck.evaluation.audit import audit_run
    from traindeck.rendering import analysis_tables

    with out.show_progress() as on_progress:
        result = audit_run(resolve_run_arguments(logdir, run)[0], on_progress)
    if json:
        out.print_json(result.to_rows())
        return out.print_messages(*result.describe_leaks())
    if result.issues:
        out.print_table(*analysis_tables.build_audit_table(result))
        out.print_line()
    for line in (analysis_tables.summarize_audit(result), *result.describe_leaks()):
        out.print_line(line)


def threshold(
    run: RunArgument,
    /,
    *,
    label: Annotated[
        str | None, Parameter(name="--class", help="The class or tag to find.", allow_leading_hyphen=True)
    ] = None,
    recall: Annotated[float | None, Parameter(help="The fraction of that class to find, such as 0.9.")] = None,
    precision: Annotated[float | None, Parameter(help="The fraction of those found that must be of it.")] = None,
    value: Annotated[float | None, Parameter(help="The least probability that counts as that class.")] = None,
    clear: Annotated[bool, Parameter(help="Go back to the likelier class, or a tag's own threshold.")] = False,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """For two classes or a tag, choose the probability from which predict answers with one. With no option, show it."""
    from traindeck.evaluation.threshold_selection import find_threshold, set_threshold

    (snapshot,) = resolve_run_arguments(logdir, run)
    result = set_threshold(snapshot, label, recall=recall, precision=precision, value=value, clear=clear)
    if json:
        return out.print_json(result)
    if result["class"] is None or (stored_threshold := find_threshold(snapshot, result["class"])) is None:
        return out.print_line("No threshold is set, so predict uses the model's own decisions.")
    out.print_line(f"{stored_threshold}\n")
    rows = ([split, *map(format_percent, result[split].values())] for split in snapshot.splits if result.get(split))
    out.print_table(["on", "precision", "recall"], rows)


def explain(
    run: RunArgument, index: Index, /, *, split: Split = None, logdir: Logdir = None, json: Json = False
) -> None:
    """Show an example's prediction, what drove the answer, and the most similar training examples."""
    import numpy as np

    from traindeck.evaluation.split_evaluation import evaluate_split
    from traindeck.jobs import model_requests

    evaluation = evaluate_split(resolve_run_arguments(logdir, run)[0], split)
    explanation = model_requests.explain_example(
        evaluation.run, evaluation.run.load_model_input(evaluation.split, evaluation.check_index(index))
    )
    selected = evaluation.predictions.select(np.array([index]))
    columns = evaluation.target.build_output_columns(selected.scores, selected.predicted)
    outputs = {key: values[0] for key, values in columns.items()}
    train = evaluation.run.load_dataset().load_split("train") if explanation.similar else evaluation.examples
    similar = [
        {
            "index": train_index,
            "label": evaluation.target.to_json_label(train.labels[train_index]),
            "name": train.get_name(train_index) or f"#{train_index}",
        }
        for train_index in explanation.similar
    ]
    attributions = dict(
        zip(
            evaluation.run.get_input_modality().list_input_names(explanation.words),
            explanation.influence.tolist(),
            strict=True,
        )
    )
    if json:
        return out.print_json(outputs | {"influence": attributions, "similar": similar})
    if probabilities := outputs.get("probabilities"):
        likeliest = sorted(probabilities, key=probabilities.__getitem__, reverse=True)[:5]
        out.print_table(["class", "probability"], ([name, format_percent(probabilities[name])] for name in likeliest))
    else:
        out.print_table(list(outputs), [list(map(format_number, outputs.values()))])
    out.print_line()
    strongest = sorted(attributions, key=lambda name: -abs(attributions[name]))[:10]
    out.print_table(["input", "for the answer"], ([name, format_number(attributions[name])] for name in strongest))
    out.print_line()
    out.print_table(
        ["similar in train", "label"], ([row["name"], printers.format_cell("label", row["label"])] for row in similar)
    )


def compare(
    runs: RunArguments,
    /,
    *,
    split: Split = None,
    metric: Annotated[str | None, Parameter(help="The metric to judge by. By default the runs' primary one.")] = None,
    logdir: Logdir = None,
    json: Json = False,
) -> None:
    """Show what differs, what the second run fixed and broke, and whether that may be chance."""
    from traindeck.evaluation.comparison import compare_runs
    from traindeck.rendering.analysis_tables import build_slice_changes_table
    from traindeck.rendering.tables import build_comparison_table

    comparison = compare_runs(resolve_run_arguments(logdir, *runs), split, metric)
    if json:
        return out.print_json(comparison.to_json())
    out.print_table(*build_comparison_table(comparison))
    out.print_line(f"\n{comparison.verdict}")
    if not comparison.reason:
        out.print_line(comparison.ensemble_text)
        if clear := [change for change in comparison.slice_changes if change.change != "unclear"]:
            out.print_line()
            out.print_table(*build_slice_changes_table(comparison, clear))


COMMANDS = (mistakes, explain, slices, audit, threshold, compare)
