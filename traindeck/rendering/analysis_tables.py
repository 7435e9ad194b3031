"""Formats slices, column importance and audits as tables of plain text, for the terminal and the dashboard."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from traindeck.core.errors import format_list
from traindeck.core.formatting import format_count
from traindeck.evaluation.audit import Audit
from traindeck.evaluation.comparison import Comparison
from traindeck.rendering.tables import Table
from traindeck.runs.run_snapshot import get_distinct_names
from traindeck.statistics.slice_changes import SliceChange
from traindeck.targets.target import Target

NO_SLICES_MESSAGE = "No group of examples is clearly worse than the rest."
ISSUE_KIND_PLURALS = {
    "shortcut": "shortcuts",
    "conflict": "conflicts",
    "leak": "leaks",
    "copy": "copies",
    "outlier": "outliers",
}
_MAX_ISSUES_PER_KIND = 20
_IMPORTANCE_HEADINGS = {
    "softmax": ("loss", "accuracy"),
    "sigmoid": ("loss", "all tags right"),
    "squared_error": ("MAE", "interval coverage"),
}


def build_slices_table(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Return the table of slices, with a last column for their error patterns if any has one."""
    header = ["where", "in class", "examples", "missed", "of the rest", "p", "typical error"]
    cells = [
        [
            row["description"],
            row["label"] or "",
            f"{row['count']:,}",
            f"{row['error_rate']:.1%}",
            "" if row["rest_error_rate"] is None else f"{row['rest_error_rate']:.1%}",
            f"{row['p_value']:.2g}",
            row["error_pattern"],
        ]
        for row in rows
    ]
    column_count = len(header) if any(row["error_pattern"] for row in rows) else len(header) - 1
    return Table(header[:column_count], [row[:column_count] for row in cells])


def format_loss_rise(value: float) -> str:
    """Format the change in loss that shuffling a column causes. For a number it is in the label's units."""
    return f"{value:+.3f}" if abs(value) < 100 else f"{value:+,.0f}"


def build_importance_table(rows: Sequence[Mapping[str, Any]], target: Target) -> Table:
    cells = [[row["column"], format_loss_rise(row["loss_rise"]), f"{-row['accuracy_fall']:+z.1%}"] for row in rows]
    return Table(["with this column shuffled", *_IMPORTANCE_HEADINGS[target.objective]], cells)


def build_slice_changes_table(comparison: Comparison, changes: Sequence[SliceChange]) -> Table:
    rows = [
        [
            slice_change.slice.description,
            ""
            if slice_change.slice.label is None
            else comparison.original_evaluations[0].classes[slice_change.slice.label],
            f"{len(slice_change.slice.indices):,}",
            *(f"{rate:.1%}" for rate in slice_change.error_rates),
            slice_change.change,
        ]
        for slice_change in changes
    ]
    error_headings = [f"{name} missed" for name in get_distinct_names(comparison.runs)[:2]]
    return Table(["where", "in class", "examples", *error_headings, "the second"], rows)


def build_audit_table(audit: Audit) -> Table:
    """Return a table of the first issues of each kind."""
    rows, counts_by_kind = [], Counter[str]()
    for issue in audit.issues:
        counts_by_kind[issue.kind] += 1
        if counts_by_kind[issue.kind] <= _MAX_ISSUES_PER_KIND:
            examples = (audit.describe_example(*example_key) for example_key in issue.examples)
            example_names = (
                f"{example['split']} #{example['index']}" + (f" ({example['name']})" if example["name"] else "")
                for example in examples
            )
            rows.append([issue.kind, format_list(example_names, 3), issue.evidence])
    return Table(["kind", "examples", "evidence"], rows)


def summarize_audit(audit: Audit) -> str:
    """Return a sentence that counts the audit's issues of each kind."""
    counts = Counter(issue.kind for issue in audit.issues)
    examples = format_count(
        sum(len(evaluation.predictions.labels) for evaluation in audit.evaluations.values()), "example"
    )
    if not counts:
        return f"No trouble was found in {examples}."
    kinds = ", ".join(f"{count:,} {kind if count == 1 else ISSUE_KIND_PLURALS[kind]}" for kind, count in counts.items())
    summary = f"In {examples}: {kinds}."
    if max(counts.values()) > _MAX_ISSUES_PER_KIND:
        summary += f" The first {_MAX_ISSUES_PER_KIND} of each kind are listed; --json gives all."
    return summary
