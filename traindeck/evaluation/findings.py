"""Gathers the context of a stored run, and returns its findings."""

from contextlib import suppress

from traindeck.core.errors import UserError
from traindeck.evaluation.corrections import CORRECTIONS_ADVICE, describe_unused_corrections
from traindeck.evaluation.finding_rules import ClassCounts, Finding, FindingContext, apply_finding_rules
from traindeck.evaluation.slices import find_weak_slices
from traindeck.evaluation.split_evaluation import evaluate_split
from traindeck.events.reader import Events
from traindeck.runs.record import Status
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.targets.predictions import Predictions

_FAILURE_KINDS = {"diverged", "not_learning", "commonest_class", "baseline", "needs_threshold"}
_MIN_RELATIVE_GAIN = 0.02


def collect_findings(run: RunSnapshot, events: Events) -> list[Finding]:
    """Return the run's findings. `events` are its own, which most callers have already read."""
    record, held_out = run.record, _load_held_out_predictions(run)
    has_accuracy = bool(record.data and "accuracy" in record.data.target.metrics)
    context = FindingContext(
        live=record.status.is_live,
        diverged_at=record.step if record.status == Status.DIVERGED and record.kind == "recipe" else None,
        stops_early=bool(record.config.get("patience")),
        classes=record.data.classes if record.data and has_accuracy else (),
        train_accuracy=record.metrics["train"].accuracy if "train" in record.metrics else None,
        held_out=_count_class_results(*held_out) if held_out and has_accuracy else None,
        has_threshold=bool(run.annotations.thresholds),
    )
    run_findings = apply_finding_rules(events, context)
    if held_out and not has_accuracy and not _FAILURE_KINDS & {finding.kind for finding in run_findings}:
        run_findings += _check_constant_baseline(*held_out)
    with suppress(UserError):  # the curves can be judged even if the examples or the marks are damaged
        if held_out and not context.live and not _FAILURE_KINDS & {finding.kind for finding in run_findings}:
            run_findings += _check_worst_slice(run)
    with suppress(UserError):
        if line := describe_unused_corrections(run):
            run_findings.append(Finding("unused_corrections", "Unused corrections", line, CORRECTIONS_ADVICE))
    return run_findings


def _check_constant_baseline(split: str, predictions: Predictions) -> list[Finding]:
    """Report a model that is not at least 2% better than a constant prediction."""
    if not (baseline := predictions.target.describe_baseline(predictions.labels)):
        return []
    description, metric, baseline_value = baseline[0], predictions.target.metrics[baseline[1]], baseline[2]
    value = predictions.compute_metric(metric.name)
    if value is None or metric.sign * (baseline_value - value) > _MIN_RELATIVE_GAIN * baseline_value:
        return []
    evidence = (
        f"Its {metric.title} on {split} is {metric.format_value(value)}, "
        f"and {description} gives {metric.format_value(baseline_value)}."
    )
    advice = "Check that the inputs can tell the label, train for longer, or get more examples."
    return [Finding("baseline", f"No better than {description}", evidence, advice)]


def _check_worst_slice(run: RunSnapshot) -> list[Finding]:
    """Report the worst slice of the whole split. Every classifier has weak slices within a class, so those are not."""
    evaluation = evaluate_split(run)
    weak_slices = find_weak_slices(evaluation, use_model=False)
    if not weak_slices or (worst := weak_slices[0]).label is not None:
        return []
    evidence = (
        f"It misses {worst.error_rate:.1%} of those {len(worst.indices):,} {evaluation.split} examples, "
        f"and {worst.rest_error_rate:.1%} of the rest."
    )
    if pattern := evaluation.target.describe_errors(evaluation.predictions, worst.indices):
        evidence += f" They are {pattern}."
    advice = "Look at them among the slices: check their labels, or get more examples like them."
    return [Finding("weak_slice", f"Much worse where {worst.description}", evidence, advice)]


def _load_held_out_predictions(run: RunSnapshot) -> tuple[str, Predictions] | None:
    if split := next((split for split in (run.selection_split, "test") if split in run.splits), None):
        with suppress(UserError):  # the curves can be judged even if the predictions are damaged
            return split, run.load_predictions(split)
    return None


def _count_class_results(split: str, predictions: Predictions) -> ClassCounts:
    correct, _, examples = predictions.target.count_class_outcomes(predictions)
    return ClassCounts(split, examples, correct, predictions.compute_metric("auc"))
