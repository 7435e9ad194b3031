"""Prints runs, examples and sweeps in the terminal."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from traindeck.cli import output
from traindeck.core.errors import format_list
from traindeck.core.formatting import format_duration, format_number, format_percent

if TYPE_CHECKING:
    from traindeck.runs.run_snapshot import RunSnapshot
    from traindeck.sweeps.sweep import Sweep

_PROBABILITY_KEYS = ("confidence", "label_probability")


def print_runs_table(runs: Sequence[RunSnapshot]) -> None:
    """Print a row for each run, with a score column if any has a goal, and a goal column if their goals differ."""
    goals = {run.goal for run in runs if run.goal}
    columns = {
        "id": [run.id for run in runs],
        "name": [run.name for run in runs],
        "status": [f"{run.status}, hidden" if run.annotations.hidden else run.status for run in runs],
        "step": [f"{run.step:,}" for run in runs],
        "validation": [run.primary_metric.format_value(run.primary_value) for run in runs],
        "metric": ["" if run.primary_value is None else run.primary_metric.title for run in runs],
        **({"goal": [run.record.goal or "" for run in runs]} if len(goals) > 1 else {}),
        **{
            goal.title if len(goals) == 1 else "score": [format_number(run.score) for run in runs]
            for goal in list(goals)[:1]
        },
        "time": [format_duration(run.seconds) for run in runs],
    }
    if set(columns["metric"]) <= {"", "accuracy"}:
        del columns["metric"]
    if goals and not any(columns["validation"]):
        del columns["validation"]
    output.print_table(list(columns), zip(*columns.values(), strict=True))


def print_runs_json(runs: Sequence[RunSnapshot]) -> None:
    """Print one run as a JSON object, and several as a list."""
    output.print_json(runs[0].to_json() if len(runs) == 1 else [run.to_json() for run in runs])


def print_action_results(runs: Sequence[RunSnapshot], verb: str, json: bool) -> None:
    if json:
        return print_runs_json(runs)
    for run in runs:
        output.print_line(f"{verb} {run.name} ({run.id}).")


def print_run_result(run: RunSnapshot) -> None:
    from traindeck.datasets.info import CROSS_VALIDATION
    from traindeck.rendering.headline import build_baseline_statistics, describe_accuracy_interval, format_split

    metric = run.primary_metric
    scores = "" if metric.name == "accuracy" or not run.splits else f" By {metric.title}:"
    for split in run.splits:
        value = metric.format_value(getattr(run.record.metrics[split], metric.name))
        if split == CROSS_VALIDATION and metric.name == "accuracy":
            value += f" ({describe_accuracy_interval(run.load_predictions(split))})"
        scores += f" {format_split(split).capitalize()} {value or 'undefined'}."
    if run.goal and run.score is not None:
        scores += f" The {run.goal.title} is {format_number(run.score)}."
    output.print_line(
        f"{run.name} ({run.id}) {run.status} at step {run.step:,}, in {format_duration(run.seconds or 0)}.{scores}"
    )
    if run.splits:
        split = run.resolve_split(None)
        if statistics := build_baseline_statistics(run.load_predictions(split)):
            output.print_line(
                f"On {split}: " + "; ".join(f"{item.label} {item.value} ({item.detail})" for item in statistics) + "."
            )
        output.print_messages(*filter(None, [run.probability_caveat]))
        output.print_line(f"Next: traindeck mistakes {run.id}, or traindeck for the dashboard.")


def format_cell(key: str, value: object) -> object:
    """Format the field `key` of an example's JSON row for a table."""
    if isinstance(value, list):
        return "; ".join(value) or "(none)"
    if isinstance(value, float):
        return format_percent(value) if key in _PROBABILITY_KEYS else format_number(value)
    return "" if value is None else value


def print_examples_table(rows: Sequence[dict[str, Any]], *extra_keys: str) -> None:
    """Print the fields that `rows` have, and names if the examples have any."""
    first_row = rows[0] if rows else {}
    optional_keys = [key for key in ("confidence", "lower", "upper", *extra_keys) if key in first_row]
    keys = ["index", "label", "predicted", *optional_keys, *(["name"] if first_row.get("name") else [])]
    output.print_table(keys, ([format_cell(key, row[key]) for key in keys] for row in rows))


def print_run_details(details: dict[str, Any]) -> None:
    from traindeck.core.formatting import format_setting_value
    from traindeck.targets.metric_definitions import METRICS

    output.print_line(
        f"{details['name']} ({details['id']}): {details['status']}, "
        f"step {details['step']:,}, {format_duration(details['train_seconds'])}"
    )
    output.print_line(details["error"] or "")
    output.print_line(
        " ".join(
            f"{key}={text}"
            for key, value in details["config"].items()
            if value is not None and (text := format_setting_value(value))
        )
    )
    if details["metrics"]:
        output.print_line()
        metrics = [METRICS[name] for name in next(iter(details["metrics"].values()))]
        rows = (
            [split, *(metric.format_value(values[metric.name]) for metric in metrics)]
            for split, values in details["metrics"].items()
        )
        output.print_table(["split", *(metric.title for metric in metrics)], rows)
    if details["score"] is not None:
        output.print_line(f"\nGoal {details['goal']}: {format_number(details['score'])}")
    if details["files"]:
        output.print_line(f"\nFiles, in {Path(details['path'], 'files')}: {format_list(details['files'], 20)}")
    if details["peak_load"]:
        output.print_line(
            "\nPeak load: " + " ".join(f"{key}={format_number(peak)}" for key, peak in details["peak_load"].items())
        )
    for finding in details["findings"]:
        output.print_line(f"\n{finding['title']}. {finding['evidence']} {finding['advice']}")


def print_provenance(run: RunSnapshot) -> None:
    from traindeck.rendering.source import build_source_table
    from traindeck.runs.provenance import read_changes

    source = run.read_source()
    if not source.python and not source.checkout:
        return output.print_messages(f"'{run.name}' has no record of what made it.")
    output.print_table(*build_source_table(run))
    output.print_line()
    output.print_table(["package", "version"], source.packages.items())
    output.print_line(f"\n{read_changes(run.directory)}".replace("\r\n", "\n"))


def print_split_details(details: dict[str, Any]) -> None:
    """Print whichever of the interval, baseline, per-class scores and confusion matrix `details` has."""
    from traindeck.targets.metric_definitions import METRICS

    sentences = []
    if details["confusion"]:
        low, high = map(format_percent, details["accuracy_interval"])
        error = format_percent(details["calibration_error"])
        sentences.append(f"95% interval {low} to {high}, calibration error {error}.")
    if baseline := details["baseline"]:
        metric = METRICS[baseline["metric"]]
        unit = "" if metric.name == "accuracy" else f" in {metric.title}"
        sentences.append(
            f"{baseline['description'].capitalize()} scores {metric.format_value(baseline['value'])}{unit}."
        )
    output.print_line(f"\nOn {details['split']}: {' '.join(sentences)}")
    if details["per_class"]:
        measures = ["precision", "recall", "f1"]
        rows = (
            [name, *(format_percent(scores[key]) for key in measures), scores["support"]]
            for name, scores in details["per_class"].items()
        )
        output.print_line()
        output.print_table(["class", *measures, "examples"], rows)
    if details["confusion"]:
        _print_confusion_matrix(details)


def _print_confusion_matrix(details: dict[str, Any]) -> None:
    from traindeck.rendering.confusion_matrix import MAX_CLASSES

    output.print_line()
    if len(details["classes"]) > MAX_CLASSES:
        output.print_table(["label", "predicted", "count"], (list(pair.values()) for pair in details["confused_pairs"]))
    else:
        rows = ([name, *row] for name, row in zip(details["classes"], details["confusion"], strict=True))
        output.print_table(["label \\ predicted", *details["classes"]], rows)


def print_sweep_ranking(sweep: Sweep, json: bool) -> None:
    from traindeck.rendering.tables import (
        build_ranking_table,
        describe_close_ranking,
        describe_failures,
        format_repeat_command,
    )
    from traindeck.runs.overview import add_overviews
    from traindeck.sweeps.ranking import rank_runs, rank_trials

    plan, runs = sweep.read_plan(), sweep.list_runs()
    output.print_messages(*describe_failures(runs))
    if json:
        return output.print_json([run.to_json() for run in rank_runs(add_overviews(runs))])
    scores = rank_trials(plan, runs)
    output.print_table(*build_ranking_table(plan, scores))
    if caveat := describe_close_ranking(scores):
        output.print_line(caveat)
    if scores and scores[0].value is not None:
        output.print_line(f"\nTo run the best again: {format_repeat_command(plan, scores[0])}")
