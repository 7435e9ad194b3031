"""The Audit view of the Data page: duplicates, conflicting labels, leaks, outliers and shortcuts."""

from collections import Counter
from dataclasses import replace

import streamlit as st
from traindeck.evaluation.audit import Audit, DataIssue, ExampleLocation, audit_run
from traindeck.io.inputs import Inputs
from traindeck.rendering import row_columns
from traindeck.rendering.analysis_tables import ISSUE_KIND_PLURALS
from traindeck.rendering.tiles import Tile, build_tiles, format_display_label, format_mark
from traindeck.runs.marks import Mark
from traindeck.runs.run_snapshot import RunSnapshot

from .. import state
from ..components import elements, pickers, widgets
from ..components.elements import render, show, show_notice
from ..components.gallery import ExampleList, show_close_up_if_open
from ..components.retraining import show_retrain_offer
from ..server import catalog

_ISSUES_PER_PAGE = 24
_MAX_EXAMPLES_PER_ISSUE = 6
_ADVICE = {
    "shortcut": "A column that is filled in after the label is known makes the model look better than it will be.",
    "conflict": "At most one label of each can be right. Open an example to correct or drop it.",
    "leak": "Open the copy in train, and drop it.",
    "copy": "These count more than once. Open one to drop it.",
    "outlier": "These are unlike the others: broken, misplaced, or just rare. Open one to drop it.",
}


def show_audit_view(run: RunSnapshot) -> None:
    version = run.id, run.step, run.record.data
    with elements.show_progress() as on_progress:
        audit_result = state.get_cached("audit", version, lambda: audit_run(run, on_progress))
    if not (counts := Counter[str](issue.kind for issue in audit_result.issues)):
        return show_notice("No copies, conflicting labels, leaks, outliers or shortcuts were found.")
    with pickers.create_toolbar():
        kind = widgets.pick_segment(
            "Kind",
            "kind",
            list(counts),
            format_option=lambda issue: f"{ISSUE_KIND_PLURALS[issue].title()} {counts[issue]:,}",
        )
        issues = [issue for issue in audit_result.issues if issue.kind == kind]
        page = widgets.paginate(len(issues), _ISSUES_PER_PAGE, "audit", (run.id, kind))
        st.space("stretch")
        show_retrain_offer(run)
    leak_sentences = audit_result.describe_leaks() if kind == "leak" else []
    show("muted_text", " ".join([*leak_sentences, _ADVICE[kind]]))
    example_keys = [example_key for issue in issues for example_key in _select_examples(issue)]
    examples = ExampleList.from_splits("audit", audit_result.evaluations, example_keys)
    rows = _build_rows(audit_result, issues[page])
    elements.show_interactive(render("audit_issues", rows), key="audit", on_pick=examples.open_example)
    show_close_up_if_open(examples)


def _select_examples(issue: DataIssue) -> list[ExampleLocation]:
    """Return the issue's examples. Of a large group, return the first and the last, which span splits if any do."""
    examples, half = list(issue.examples), _MAX_EXAMPLES_PER_ISSUE // 2
    return examples if len(examples) <= _MAX_EXAMPLES_PER_ISSUE else examples[:half] + examples[-half:]


def _build_rows(audit_result: Audit, issues: list[DataIssue]) -> list[tuple[str, list[Tile]]]:
    """Return each issue's evidence and the tiles of its examples."""
    example_keys = [example_key for listed_issue in issues for example_key in _select_examples(listed_issue)]
    marks: dict[ExampleLocation, Mark | None] = {}
    for split, evaluation in audit_result.evaluations.items():
        indices = [index for example_split, index in example_keys if example_split == split]
        marks |= {
            (split, example_index): mark
            for example_index, mark in zip(indices, evaluation.find_marks(catalog.get_logdir(), indices), strict=True)
        }

    def build_tile(split: str, index: int, column_scores: dict[str, float]) -> Tile:
        (tile,) = build_tiles(audit_result.evaluations[split], [index], column_scores=column_scores)
        evaluation, mark = audit_result.evaluations[split], marks[split, index]
        caption = f"{split} #{index} {format_display_label(evaluation.target, evaluation.predictions.labels[index])}"
        return replace(
            tile, caption=caption, split=split, mark=format_mark(mark.verdict, mark.correction) if mark else None
        )

    rows = []
    for issue in issues:
        column_scores = _score_columns(audit_result, issue)
        rows.append(
            (issue.evidence, [build_tile(*example_key, column_scores) for example_key in _select_examples(issue)])
        )
    return rows


def _score_columns(audit_result: Audit, issue: DataIssue) -> dict[str, float]:
    """Return scores for the columns that make a row an outlier, or that differ between near duplicates."""
    if not (example_keys := _select_examples(issue)):
        return {}
    split, index = example_keys[0]
    schema = audit_result.evaluations[split].data
    if issue.kind == "outlier":
        return row_columns.score_by_rarity(schema, audit_result.evaluations[split].examples.inputs, index)
    rows = [audit_result.evaluations[split].examples.inputs[[index]] for split, index in example_keys]
    return row_columns.score_by_difference(schema, Inputs.concatenate(rows))
