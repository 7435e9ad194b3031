"""The rules that diagnose a training run. Each finding has its evidence and advice."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from traindeck.core.errors import format_list
from traindeck.events.reader import Curve, Events

_MIN_USEFUL_AUC = 0.7
"""A model is called no better than the commonest class only if its AUC is below this with 95% confidence."""
_MIN_MAJORITY_FOR_THRESHOLD = 0.6
_OVERFITTING_ADVICE = "Stop early with patience, add dropout, weight decay or augmentation, or get more data."


@dataclass(frozen=True)
class Finding:
    kind: str
    title: str
    evidence: str
    advice: str


@dataclass(frozen=True)
class ClassCounts:
    """For one split: each class's number of examples and of correct predictions, and the AUC."""

    split: str
    examples: NDArray[np.int64]
    correct: NDArray[np.int64]
    auc: float | None = None

    @property
    def accuracy(self) -> float:
        return float(self.correct.sum() / self.examples.sum())


@dataclass(frozen=True)
class FindingContext:
    """What is known about a run besides its curves. External logs provide none of it."""

    live: bool = False
    diverged_at: int | None = None
    stops_early: bool = False
    classes: tuple[str, ...] = ()
    train_accuracy: float | None = None
    held_out: ClassCounts | None = None
    has_threshold: bool = False


def apply_finding_rules(events: Events, context: FindingContext) -> list[Finding]:
    """Return every finding that the logged `events` and the `context` support."""
    return [
        *_check_learning(events, context),
        *_check_dead_units(events),
        *_check_exploding_gradients(events),
        *_check_vanishing_gradients(events),
    ]


def _check_learning(events: Events, context: FindingContext) -> list[Finding]:
    """Check the loss and accuracy. Divergence or a failure to learn is reported alone, since the rest follows."""
    loss, validation_loss = events.find("loss", "train"), events.find("loss", "validation")
    if failure := list(_check_divergence(loss, context)) or (
        list(_check_not_learning(loss, events, context)) if loss else []
    ):
        return failure
    gap, curve_findings = _describe_accuracy_gap(events, context), []
    if loss and validation_loss and np.isfinite(validation_loss.values).all():
        curve_findings = list(_check_overfitting(loss, validation_loss, gap, context))
        if not curve_findings and not gap:
            curve_findings = list(_check_still_improving(validation_loss, events, context))
    if gap and not curve_findings:
        curve_findings = [Finding("overfitting", "Overfitting", gap, _OVERFITTING_ADVICE)]
    return [*_check_majority_baseline(context), *curve_findings]


def _is_near(accuracy: float, baseline: float) -> bool:
    """Return whether `accuracy` is at most 7 points above `baseline`, or fewer for a baseline near 0 or 1."""
    return accuracy <= baseline + min(0.07, 2 * baseline, (1 - baseline) / 5)


def _average_last_tenth(curve: Curve) -> float:
    return float(curve.values[-max(1, len(curve.values) // 10) :].mean())


def _check_divergence(loss: Curve | None, context: FindingContext) -> Iterator[Finding]:
    advice = "Divide the learning rate by 10, add a warm-up, or start the weights smaller."
    if context.diverged_at is not None:
        yield Finding(
            "diverged",
            f"Diverged at step {context.diverged_at:,}",
            "The loss or its gradient stopped being finite.",
            advice,
        )
    elif loss and not np.isfinite(loss.values[-1]):
        first_nonfinite_index = np.append(-1, np.flatnonzero(np.isfinite(loss.values)))[-1] + 1
        yield Finding(
            "diverged",
            f"Diverged at step {loss.steps[first_nonfinite_index]:,}",
            f"The loss is {loss.values[first_nonfinite_index]} from there on.",
            advice,
        )


def _check_not_learning(loss: Curve, events: Events, context: FindingContext) -> Iterator[Finding]:
    if len(loss.values) < (200 if context.live else 5):
        return
    advice = "Try a learning rate 10 times lower, then 10 times higher. Check that the weights do not all start equal."
    accuracy = events.find("accuracy", "train") or events.find("accuracy", "validation")
    if accuracy and context.classes:
        chance = 1 / len(context.classes)
        if _is_near(_average_last_tenth(accuracy), chance):
            evidence = f"Its accuracy ends at {_average_last_tenth(accuracy):.1%}; guessing gives {chance:.1%}."
            yield Finding("not_learning", "Not learning", evidence, advice)
        return
    early_loss = float(loss.values[: max(1, len(loss.values) // 50)].mean())
    is_accurate = accuracy is not None and _average_last_tenth(accuracy) > 0.6
    if early_loss > 0 and _average_last_tenth(loss) > 0.98 * early_loss and not is_accurate:
        yield Finding(
            "not_learning",
            "Not learning",
            f"The training loss went from {early_loss:.3g} to {_average_last_tenth(loss):.3g}.",
            advice,
        )


def _check_majority_baseline(context: FindingContext) -> Iterator[Finding]:
    """Compare with always predicting the commonest class, in accuracy and also in mean recall.

    A model that trades accuracy for recall of the rare classes is better than that baseline.
    """
    counts = context.held_out
    if counts is None or (is_present := counts.examples > 0).sum() < 2:
        return
    majority_fraction = float(counts.examples.max() / counts.examples.sum())
    recall = float((counts.correct[is_present] / counts.examples[is_present]).mean())
    if not (_is_near(counts.accuracy, majority_fraction) and _is_near(recall, 1 / is_present.sum())):
        return
    rarest_count, total_count = counts.examples[is_present].min(), counts.examples.sum()
    # The standard error of the rarest class's AUC, if the model has learned nothing.
    auc_error = np.sqrt((total_count + 1) / (12 * rarest_count * (total_count - rarest_count)))
    auc = max(counts.auc or 0, 0.5)
    if auc > 0.5 + max(auc_error, 0.05) and majority_fraction > _MIN_MAJORITY_FOR_THRESHOLD:
        if not context.has_threshold:
            yield _make_threshold_finding(context.classes, counts, recall)
    elif auc + 2 * auc_error < _MIN_USEFUL_AUC:
        yield Finding(
            "commonest_class",
            "No better than naming the commonest class",
            f"Accuracy on {counts.split} is {counts.accuracy:.1%}, and always answering "
            f"'{context.classes[counts.examples.argmax()]}' gives {majority_fraction:.1%}. "
            f"The mean recall is {recall:.1%}.",
            "Check that the inputs can tell the classes apart, train for longer, or get more of the rare classes.",
        )


def _make_threshold_finding(classes: tuple[str, ...], counts: ClassCounts, mean_recall: float) -> Finding:
    """Describe a model that ranks examples better than chance, but nearly always predicts the commonest class."""
    rarest = classes[int(np.where(counts.examples > 0, counts.examples, np.inf).argmin())]
    advice = "Train with class_weight=balanced, so that the rare classes are predicted too."
    if len(classes) == 2:
        advice = f"Choose a threshold: traindeck threshold RUN --class {shlex.quote(rarest)} --recall 0.8"
    return Finding(
        "needs_threshold",
        f"It seldom answers '{rarest}'",
        f"Its AUC on {counts.split} is {counts.auc:.2f}, where chance gives 0.5. But the likeliest class is nearly "
        f"always '{classes[counts.examples.argmax()]}', so the mean recall is {mean_recall:.1%}.",
        advice,
    )


def _describe_accuracy_gap(events: Events, context: FindingContext) -> str:
    """Return the evidence that train accuracy is far above held-out accuracy, or an empty string."""
    min_gap = 0.15
    if context.train_accuracy is not None and context.held_out:
        train_accuracy, held_out_accuracy, split = (
            context.train_accuracy,
            context.held_out.accuracy,
            context.held_out.split,
        )
        min_gap = max(min_gap, context.held_out.examples.sum() ** -0.5)  # an upper bound of two standard errors
    else:
        curve, held_out = events.find("accuracy", "train"), events.find("accuracy", "validation")
        if not curve or not held_out or len(train_values := curve.values[curve.steps <= held_out.steps[-1]]) < 5:
            return ""
        scale = 100 if train_values.max() > 1 else 1  # some scripts log percentages
        train_accuracy, held_out_accuracy, split = (
            train_values[-max(1, len(train_values) // 10) :].mean() / scale,
            held_out.values[-1] / scale,
            "validation",
        )
    if not min_gap <= train_accuracy - held_out_accuracy <= 1:
        return ""
    return (
        f"Accuracy is {train_accuracy:.1%} on train and {held_out_accuracy:.1%} on {split}: "
        f"a gap of {100 * (train_accuracy - held_out_accuracy):.0f} points."
    )


def _check_overfitting(loss: Curve, validation_loss: Curve, gap: str, context: FindingContext) -> Iterator[Finding]:
    best_index = int(validation_loss.values.argmin())
    lowest, step, later_losses = (
        validation_loss.values[best_index],
        validation_loss.steps[best_index],
        validation_loss.values[best_index + 1 :],
    )
    if len(later_losses) < 3 or later_losses[-3:].min() < max(1.25 * lowest, lowest + 0.03) or context.stops_early:
        return
    earlier_losses = loss.values[loss.steps <= step]
    if len(earlier_losses) and _average_last_tenth(loss) < earlier_losses[-max(1, len(earlier_losses) // 5) :].mean():
        yield Finding(
            "overfitting",
            f"Overfitting since step {step:,}",
            f"Validation loss rose from {lowest:.3g} to {later_losses[-1]:.3g}, "
            f"while the training loss fell to {_average_last_tenth(loss):.3g}. {gap}".strip(),
            _OVERFITTING_ADVICE,
        )


def _check_still_improving(validation_loss: Curve, events: Events, context: FindingContext) -> Iterator[Finding]:
    rates = next((curve.values for (_, tag), curve in events.curves.items() if "learning_rate" in tag), None)
    # A schedule that falls to zero makes the loss drop at the end of any run, however long.
    annealed = rates is not None and rates[-1] < 0.2 * rates.max()
    if (
        context.live
        or annealed
        or len(validation_loss.values) < 4
        or validation_loss.values.argmin() < len(validation_loss.values) - 1
    ):
        return
    index = len(validation_loss.values) * 3 // 4 - 1
    earlier, last = validation_loss.values[: index + 1].min(), validation_loss.values[-1]
    if 0 < last < 0.88 * earlier:
        yield Finding(
            "still_improving",
            "Still improving when it ended",
            f"Validation loss fell from {earlier:.3g} to {last:.3g} after step {validation_loss.steps[index]:,}.",
            "Train for longer.",
        )


def _check_dead_units(events: Events) -> Iterator[Finding]:
    dead_fractions = {
        tag.partition("/")[2]: curve.values[-1]
        for (_, tag), curve in events.curves.items()
        if tag.startswith("dead_units/")
    }
    if descriptions := [f"{fraction:.0%} in {layer}" for layer, fraction in dead_fractions.items() if fraction > 0.6]:
        yield Finding(
            "dead_units",
            "Dead units",
            f"Many ReLUs are zero for every validation example, so they cannot learn: {format_list(descriptions, 4)}.",
            "Lower the learning rate, or use init=he with bias_std=0.",
        )


def _check_exploding_gradients(events: Events) -> Iterator[Finding]:
    norms = next(
        (curve for (_, tag), curve in events.curves.items() if tag.endswith(("gradient_norm", "grad_norm"))), None
    )
    if norms is None or not norms.values[0] > 0:
        return
    is_exploded = ~(norms.values < 1000 * norms.values[0]) & ~(norms.values < 100)
    if is_exploded.any():
        index = int(is_exploded.argmax())
        yield Finding(
            "exploding_gradients",
            "Exploding gradients",
            f"The norm went from {norms.values[0]:.3g} to {norms.values[index]:.3g} at step {norms.steps[index]:,}.",
            "Lower the learning rate, add a warm-up, or start the weights smaller.",
        )


def _check_vanishing_gradients(events: Events) -> Iterator[Finding]:
    keys = [
        key for key in events.histogram_locations if "grad" in key[1] and ("weight" in key[1] or "kernel" in key[1])
    ]
    if len(keys) < 3:
        return
    first, last = (
        np.median(
            [np.abs(histogram.edges).max() for layer in events.read_histograms(key, max_steps=5) for histogram in layer]
            or [0]
        )
        for key in (keys[0], keys[-1])
    )
    if 0 < first < 1e-3 * last:
        yield Finding(
            "vanishing_gradients",
            "Vanishing gradients",
            f"{keys[0][1]} reaches {first:.1g}, and {keys[-1][1]} {last:.1g}: the first layers hardly learn.",
            "Use ReLU with init=he, or fewer layers.",
        )
