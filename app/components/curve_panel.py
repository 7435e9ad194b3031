"""The charts of runs' scalar curves, with their controls. Call it inside a fragment that reruns every second."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import streamlit as st
from traindeck.core.formatting import format_count
from traindeck.events.file_signature import FileSignature, get_file_signature
from traindeck.events.goals import name_metrics
from traindeck.rendering import curves, tables
from traindeck.rendering.charts import Chart
from traindeck.runs.run_snapshot import RunSnapshot

from .. import state
from ..server import catalog
from . import downloads, elements, pickers, widgets, zoom

MAX_RUNS = 50
_CHARTS_PER_PAGE = 9
_MAX_OVERLAY_METRICS = 6
_SMOOTHING_WEIGHTS = {"auto": None, "off": 0.0} | {str(weight): weight for weight in (0.3, 0.6, 0.9, 0.97, 0.99)}


def get_event_signatures(runs: Sequence[RunSnapshot]) -> list[FileSignature]:
    """Return the signatures of the runs' event files, which change whenever one of those does."""
    signatures = []
    for run in runs:
        for file in run.list_event_files():
            with suppress(OSError):
                signatures.append(get_file_signature(run.path / file))
    return signatures


def show_curve_panel(runs: Sequence[RunSnapshot], *, exported: Sequence[RunSnapshot] = (), height: int = 220) -> None:
    """Show the curves of `runs`. The Export button covers `exported`, or else `runs`."""
    displayed_runs, current_catalog = runs[:MAX_RUNS], catalog.get_current()
    colors = current_catalog.get_distinct_colors(runs)
    version = [
        (current_catalog.names.get(run.id, run.name), colors[run.id], run.id, tuple(get_event_signatures([run])))
        for run in displayed_runs
    ]
    # A run whose files have not changed keeps its `RunCurves`, and so its cached traces.
    previous_curves = st.session_state.get("curves_by_version", {})
    st.session_state.curves_by_version = {
        run_version: previous_curves.get(run_version)
        or curves.RunCurves(run, run_version[0], run_version[1], run.read_events())
        for run_version, run in zip(version, displayed_runs, strict=True)
    }
    all_curves = list(st.session_state.curves_by_version.values())
    for warning in [warning for run_curves in all_curves for warning in run_curves.events.warnings][:5]:
        elements.show_notice(warning, "warning")
    if not any(run_curves.events.curves for run_curves in all_curves):
        is_live = any(run.status.is_live for run in displayed_runs)
        elements.show_notice(
            "Waiting for the first points."
            if is_live
            else "There are no scalars here. The TensorBoard page shows whatever else was logged."
        )
        return

    pinned = state.get_values("pin")
    with pickers.create_toolbar():
        search_text = widgets.show_search_field("Search tags", "tags", "Search tags", width=200)
        as_table = widgets.pick_segment("Show", "show", ("charts", "table")) == "table"
        style = _pick_style(has_several_runs=len(displayed_runs) > 1)
        overlay = _pick_overlay_metrics(all_curves)
        _show_export_menu(exported or runs)
        titles = curves.list_chart_titles(all_curves, search_text, pinned)
        titles = titles if as_table else titles[widgets.paginate(len(titles), _CHARTS_PER_PAGE, "charts", search_text)]
    if as_table:
        table = state.get_cached(
            "last_and_best_values",
            (version, search_text),
            lambda: tables.build_last_and_best_table(
                displayed_runs, [run_curves.events for run_curves in all_curves], search_text
            ),
        )
        return elements.show("table", table._replace(rows=table.rows[:2000]))

    windows = {chart_zoom.title: chart_zoom.x for chart_zoom in zoom.get_zooms()}

    def build_charts() -> list[Chart]:
        charts = [
            curves.build_curve_chart(title, all_curves, replace(style, window=windows.get(title)), title in pinned)
            for title in titles
        ]
        if overlay[1:]:
            window = windows.get(curves.format_overlay_title(overlay))
            charts.insert(0, curves.build_overlay_chart(overlay, all_curves, replace(style, window=window)))
        return charts

    elements.show("legend", *curves.build_legend(all_curves, style))
    charts = state.get_cached("charts", (version, titles, style, pinned, overlay, windows), build_charts)
    elements.show_charts(charts, key="curves", height=height)
    if not titles:
        elements.show_notice("No chart or tag has those letters. Try fewer.")
    if runs[MAX_RUNS:]:
        elements.show_notice(f"These are the first {MAX_RUNS} of {len(runs):,} runs. The export has them all.")


def _pick_style(*, has_several_runs: bool) -> curves.CurveStyle:
    by_time = widgets.pick_segment("X axis", "x", ("step", "time")) == "time"
    weight = widgets.pick_menu_option(
        "Smoothing", "smooth", {text: f"Smoothing {text}" for text in _SMOOTHING_WEIGHTS}, width=165
    )
    logarithmic, grouped = (
        widgets.show_toggle("Log scale", "log"),
        has_several_runs and widgets.show_toggle("Group repeats", "group"),
    )
    return curves.CurveStyle(_SMOOTHING_WEIGHTS[weight], logarithmic, "time" if by_time else "step", grouped)


def _pick_overlay_metrics(all_curves: Sequence[curves.RunCurves]) -> list[str]:
    metric_names_in_url = list(dict.fromkeys(state.get_values("overlay")))[:_MAX_OVERLAY_METRICS]
    names = sorted(
        {name for run_curves in all_curves for name in name_metrics(run_curves.events.curves).values()}
        | {*metric_names_in_url}
    )
    with st.popover("Overlay", icon=":material/stacked_line_chart:"):
        label = "Metrics to draw on one chart"
        widget = partial(
            st.multiselect,
            label,
            names,
            metric_names_in_url,
            max_selections=_MAX_OVERLAY_METRICS,
            placeholder="Two or more",
            width=380,
        )
        widgets.bind_widget("overlay", metric_names_in_url, widget, lambda new: state.choose(overlay=new))
    return [
        name
        for name in metric_names_in_url
        if any(curves.find_curve_key(name, run_curves.events) for run_curves in all_curves)
    ]


def _show_export_menu(runs: Sequence[RunSnapshot]) -> None:
    def build_content(kind: str, include_replaced: bool) -> bytes:
        from traindeck.runs.export import write_scalars

        write_scalars(runs, file := io.BytesIO(), kind, include_replaced=include_replaced)
        return file.getvalue()

    with st.popover("Export", icon=":material/download:"):
        st.caption(f"Of {format_count(len(runs), 'run')}.")
        includes_replaced = st.checkbox("Add the points that a restart replaced")
        if not includes_replaced and (replaced_count := sum(run.logged_metrics.replaced for run in runs)):
            elements.show_notice(
                f"This leaves out {format_count(replaced_count, 'point')} that later ones replaced.", "warning"
            )
        for kind, label in (("csv", "Every point as CSV"), ("parquet", "Every point as Parquet")):
            downloads.show_download_button(label, f"scalars.{kind}", partial(build_content, kind, includes_replaced))
