"""Renders a self-contained HTML report of one or more runs."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from traindeck.core.errors import UserError
from traindeck.core.outputs import write_output
from traindeck.evaluation.comparison import Comparison, compare_runs
from traindeck.evaluation.findings import collect_findings
from traindeck.evaluation.split_evaluation import SplitEvaluation, evaluate_split
from traindeck.evaluation.suspects import evaluate_for_suspects, has_folds
from traindeck.rendering import curves, tables
from traindeck.rendering.confusion_matrix import build_cells
from traindeck.rendering.headline import build_headline
from traindeck.rendering.palette import assign_distinct_colors
from traindeck.rendering.scatter_plots import POINT_GROUPS, build_prediction_plot, build_residual_plot
from traindeck.rendering.source import build_source_table
from traindeck.rendering.templates import ASSETS, find_plotly_script, get_environment
from traindeck.rendering.threshold_descriptions import describe_effect
from traindeck.rendering.tiles import build_gallery_tiles
from traindeck.runs.ranking import require_metric
from traindeck.runs.run_snapshot import RunSnapshot, get_distinct_names
from traindeck.statistics import example_ranking
from traindeck.targets import classification_report
from traindeck.targets.target import Panel

_MAX_TILES = 120
_MAX_SUSPECTS = 30
_MAX_CHARTS = 60


def render_report(
    runs: Sequence[RunSnapshot],
    split: str | None = None,
    colors: dict[str, str] | None = None,
    overlay: Sequence[str] = (),
    metric: str | None = None,
) -> str:
    """Return the report's HTML. `overlay` names metrics to draw on one chart; `metric` judges a comparison."""
    colors = assign_distinct_colors(runs, colors or {})
    names = get_distinct_names(runs)
    all_curves = [
        curves.RunCurves(run, name, colors[run.id], run.read_events()) for run, name in zip(runs, names, strict=True)
    ]
    titles = curves.list_chart_titles(all_curves)
    charts = [
        asdict(curves.build_curve_chart(title, all_curves, curves.CurveStyle())) for title in titles[:_MAX_CHARTS]
    ]
    page = get_environment().get_template("report.html")
    return page.render(
        title=" and ".join(names) if len(names) < 3 else f"{len(names)} runs",
        legend=curves.build_legend(all_curves, curves.CurveStyle()),
        charts=[asdict(curves.build_overlay_chart(overlay, all_curves, curves.CurveStyle())), *charts]
        if overlay
        else charts,
        charts_left_out=len(titles) - len(charts),
        last_and_best_values=tables.build_last_and_best_table(runs, [run_curves.events for run_curves in all_curves]),
        comparison=_build_comparison_section(compare_runs(runs, split, metric)) if runs[1:] else None,
        sections=[_build_run_section(run_curves, split) for run_curves in all_curves],
        point_groups=POINT_GROUPS,
        style=(ASSETS / "style.css").read_text(encoding="utf-8"),
        charts_script=(ASSETS / "charts.js").read_text(encoding="utf-8"),
        plotly=find_plotly_script().read_text(encoding="utf-8") if charts else "",
    )


def _build_gallery(evaluation: SplitEvaluation, indices: example_ranking.Indices) -> dict[str, Any]:
    rows = evaluation.add_marks(evaluation.run.logdir, evaluation.describe_examples(indices[:_MAX_TILES]))
    return {"tiles": build_gallery_tiles(evaluation, rows), "total": len(indices)}


def _build_label_galleries(run: RunSnapshot) -> dict[str, dict[str, Any]]:
    """Return galleries by heading: the labels marked wrong in each split, and any out-of-fold train suspects."""
    galleries = {}
    for split in run.splits:
        evaluation = (
            evaluate_for_suspects([run], split) if split == "train" and has_folds(run) else evaluate_split(run, split)
        )
        if len(marked := evaluation.find_marked_wrong(run.logdir)):
            galleries[f"Labels in {split} that are marked as wrong"] = _build_gallery(evaluation, marked)
        if split == "train" and has_folds(run):
            suspects = example_ranking.rank_suspects(evaluation.predictions)[:_MAX_SUSPECTS]
            galleries["The most suspect labels in train, by models that never saw them"] = _build_gallery(
                evaluation, suspects
            )
    return galleries


def _build_comparison_section(comparison: Comparison) -> dict[str, Any]:
    section: dict[str, Any] = {
        "verdict": comparison.verdict,
        "table": tables.build_comparison_table(comparison),
        "galleries": {},
    }
    if not comparison.reason:
        first, second, *_ = comparison.evaluations
        section["galleries"] = {
            "Fixed by the second run": _build_gallery(first, comparison.changes.fixed),
            "Broken by the second run": _build_gallery(second, comparison.changes.broke),
        }
    return section


def _build_confusion_panel(evaluation: SplitEvaluation) -> dict[str, Any]:
    matrix = classification_report.compute_confusion_matrix(evaluation.predictions)
    return {"cells": build_cells(matrix), "per_class": tables.build_per_class_table(evaluation)}


_PANEL_BUILDERS: dict[Panel, Callable[[SplitEvaluation], object]] = {
    "confusion": _build_confusion_panel,
    "label_table": lambda evaluation: tables.build_tag_rows(evaluation.predictions),
    "scatter": lambda evaluation: build_prediction_plot(evaluation.predictions),
    "residuals": lambda evaluation: build_residual_plot(evaluation.predictions),
}


def _build_panels(evaluation: SplitEvaluation) -> dict[Panel, object]:
    """Return the content of each of the target's panels that report.html can show."""
    return {panel: build(evaluation) for panel, build in _PANEL_BUILDERS.items() if panel in evaluation.target.panels}


def _build_run_section(run_curves: curves.RunCurves, split: str | None) -> dict[str, Any]:
    run = run_curves.run
    evaluation = evaluate_split(run, split) if run.splits else None
    return {
        "curves": run_curves,
        "statistics": build_headline(run),
        "findings": collect_findings(run, run_curves.events),
        "settings": tables.build_settings_table(run),
        "source": build_source_table(run),
        "evaluation": evaluation,
        "threshold": evaluation and describe_effect(evaluation),
        "panels": _build_panels(evaluation) if evaluation else {},
        "labels": _build_label_galleries(run),
        "mistakes": evaluation and _build_gallery(evaluation, example_ranking.rank_mistakes(evaluation.predictions)),
    }


def write_report(
    runs: Sequence[RunSnapshot], output: Path, split: str | None = None, overlay: Sequence[str] = ()
) -> None:
    """Write the report of `runs` to `output`, which must end in .html."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The output must end in .html, and {output.name} does not.")
    for metric in overlay:
        require_metric(metric, runs)
    page = render_report(runs, split, overlay=overlay)
    write_output(output, page)
