"""Tables of plain text, which the terminal, the dashboard and the report all show."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from traindeck.core.errors import format_list
from traindeck.core.formatting import format_duration, format_number, format_percent, format_setting_value
from traindeck.evaluation.comparison import Comparison
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.events.goals import format_metric_key
from traindeck.events.reader import Events
from traindeck.events.tags import parse_metric_key
from traindeck.rendering.curves import find_goal_key, is_search_match
from traindeck.rendering.headline import format_split
from traindeck.runs.provenance import Checkout
from traindeck.runs.run_snapshot import RunSnapshot, get_distinct_names
from traindeck.statistics.curves import summarize_curve
from traindeck.statistics.model_comparison import find_differing_keys
from traindeck.targets import classification_report
from traindeck.targets.metric_definitions import METRICS
from traindeck.targets.predictions import Predictions

if TYPE_CHECKING:
    from traindeck.sweeps.plan import SweepPlan
    from traindeck.sweeps.ranking import TrialScore


_MAX_LAST_VALUES = 6


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def format_setting(run: RunSnapshot, key: str) -> str:
    value = run.record.settings.get(key)
    return "" if value is None else format_setting_value(value)


def build_settings_table(run: RunSnapshot) -> Table:
    return Table(
        ["setting", "value"], [[key, text] for key in run.record.settings if (text := format_setting(run, key))]
    )


def build_comparison_table(comparison: Comparison) -> Table:
    """Return a column for each run, with its results and the settings in which the runs differ."""
    runs, evaluations = comparison.runs, comparison.original_evaluations
    split, metric_rows = evaluations[0].split if evaluations else "validation", []
    target_metrics = evaluations[0].target.metrics if evaluations else METRICS
    for metric in dict.fromkeys((comparison.metric, next(iter(target_metrics.values())))):
        values = (
            comparison.compute_scores(metric.name)
            if evaluations
            else [getattr(run.selection_metrics, metric.name) for run in runs]
        )
        metric_rows.append([f"{format_split(split)} {metric.title}", *map(metric.format_value, values)])
    commits = [format_commit(run.read_source().checkout, 8) for run in runs]
    rows = [
        *metric_rows,
        *_build_goal_rows(runs),
        *_build_last_value_rows(runs, finals_only=bool(evaluations)),
        ["time", *(format_duration(run.seconds) for run in runs)],
        *([["commit", *commits]] if len(set(commits)) > 1 else []),
        *(
            [key, *(format_setting(run, key) for run in runs)]
            for key in find_differing_keys([run.record.settings for run in runs])
        ),
    ]
    return Table(["", *get_distinct_names(runs)], [row for row in rows if any(row[1:])])


def format_commit(checkout: Checkout | None, length: int) -> str:
    if checkout is None:
        return ""
    return (checkout.commit or "none yet")[:length] + (", with changes" if checkout.dirty else "")


def _build_goal_rows(runs: Sequence[RunSnapshot]) -> list[list[str]]:
    """Return a row for each goal that any of `runs` has, with every run's score by it."""
    goals = dict.fromkeys(run.goal for run in runs if run.goal)
    return [[goal.title, *(format_number(run.logged_metrics.score(goal)) for run in runs)] for goal in goals]


def _build_last_value_rows(runs: Sequence[RunSnapshot], *, finals_only: bool) -> list[list[str]]:
    """Return rows for the final values, and for the first few other shared metrics, losses and accuracies first."""
    finals = list(dict.fromkeys(("", tag) for run in runs for tag in run.record.final_values))
    metrics_by_run = [run.logged_metrics.by_key for run in runs] if finals or not finals_only else [{}]
    shared = [
        key
        for key in metrics_by_run[0]
        if key not in finals and all(key in run_metrics for run_metrics in metrics_by_run) and not finals_only
    ]
    finals += [key for key in shared if key[1].startswith("hparam/")]
    other_keys = sorted((key for key in shared if key not in finals), key=lambda key: not parse_metric_key(key))
    return [
        [
            f"last {format_metric_key(key)}",
            *(format_number(run_metrics[key].last if key in run_metrics else None) for run_metrics in metrics_by_run),
        ]
        for key in finals + other_keys[:_MAX_LAST_VALUES]
    ]


def build_per_class_table(evaluation: SplitEvaluation) -> Table:
    scores = classification_report.compute_class_scores(evaluation.predictions)
    rows = [
        [
            class_scores.name,
            format_percent(class_scores.precision),
            format_percent(class_scores.recall),
            format_percent(class_scores.f1),
            f"{class_scores.support:,}",
        ]
        for class_scores in scores
    ]
    return Table(["class", "precision", "recall", "F1", "examples"], rows)


class TagRow(NamedTuple):
    tag_index: int
    scores: classification_report.ClassScore
    threshold: float | None
    missed_count: int
    false_alarm_count: int


def build_tag_rows(predictions: Predictions) -> list[TagRow]:
    """Return each tag's scores and error counts, the tag with the most errors first."""
    true_positives, predicted_counts, supports = predictions.target.count_class_outcomes(predictions)
    rows = [
        TagRow(
            index,
            scores,
            None if predictions.thresholds is None else float(predictions.thresholds[index]),
            int(supports[index] - true_positives[index]),
            int(predicted_counts[index] - true_positives[index]),
        )
        for index, scores in enumerate(classification_report.compute_class_scores(predictions))
    ]
    return sorted(rows, key=lambda row: -row.missed_count - row.false_alarm_count)


def build_last_and_best_table(runs: Sequence[RunSnapshot], events: Sequence[Events], search_text: str = "") -> Table:
    """Return the last and best value of each curve that matches `search_text`, computed from all of its points."""
    rows = []
    for run, name, run_events in zip(runs, get_distinct_names(runs), events, strict=True):
        goal = find_goal_key(run, run_events)
        for (part, tag), curve in run_events.curves.items():
            if is_search_match((part, tag), search_text):
                summary = summarize_curve(curve, tag, run.goal.direction if run.goal and (part, tag) == goal else None)
                best_step = "" if summary.best_step is None else f"{summary.best_step:,}"
                rows.append(
                    [
                        tag,
                        name,
                        part,
                        format_number(summary.last),
                        f"{summary.last_step:,}",
                        format_number(summary.best),
                        best_step,
                    ]
                )
    return Table(["tag", "run", "folder", "last", "at step", "best", "at step"], sorted(rows, key=lambda row: row[0]))


def describe_close_ranking(scores: Sequence[TrialScore]) -> str:
    """Return a caveat if several trials are within the best accuracy's 95% interval, and "" otherwise."""
    best = scores[0].runs[0] if scores and scores[0].value else None
    if best is None or best.goal or best.primary_metric.name != "accuracy" or best.selection_split not in best.splits:
        return ""
    example_count = len(best.load_predictions(best.selection_split).labels)
    lower_bound = classification_report.compute_wilson_interval((scores[0].value or 0) * example_count, example_count)[
        0
    ]
    close_count = sum((score.value or 0) >= lower_bound for score in scores)
    if close_count < 2:
        return ""
    return f"The first {close_count} are within the 95% interval of the best, on {example_count:,} validation examples."


def format_score_title(plan: SweepPlan) -> str:
    if plan.goal:
        return plan.ranking_goal.title
    split = format_split(plan.selection_split)
    return split if plan.metric == "accuracy" else f"{split} {METRICS[plan.metric].title}"


def format_score(plan: SweepPlan, value: float | None) -> str:
    return format_number(value) if plan.goal else METRICS[plan.metric].format_value(value)


def build_ranking_table(plan: SweepPlan, scores: Sequence[TrialScore]) -> Table:
    def format_spread(score: TrialScore) -> str:
        return "" if score.spread is None else f"± {format_score(plan, score.spread)}"

    rows = [
        [
            str(rank),
            *(plan.format_value(key, score.point[key]) for key in plan.keys),
            format_score(plan, score.value),
            *([format_spread(score)] if plan.repeats > 1 else []),
            ", ".join(sorted({run.status for run in score.runs})),
            score.runs[0].id,
        ]
        for rank, score in enumerate(scores, 1)
    ]
    spread = ["spread"] if plan.repeats > 1 else []
    return Table(["rank", *plan.keys, format_score_title(plan), *spread, "status", "best run"], rows)


def format_repeat_command(plan: SweepPlan, score: TrialScore) -> str:
    """Return the command line that runs the trial `score` again."""
    if plan.script:
        return f"traindeck launch -- {score.runs[0].format_command_line()}"
    return plan.build_recipe(score.point).format_command()


def describe_failures(runs: Sequence[RunSnapshot]) -> list[str]:
    """Return one line for each distinct error of `runs`, since a sweep's trials often share one."""
    ids_by_error = defaultdict(list)
    for run in runs:
        if run.record.error:
            ids_by_error[run.status, run.record.error].append(run.id)
    return [f"{format_list(ids, 3)} {status}. {error}" for (status, error), ids in ids_by_error.items()]
