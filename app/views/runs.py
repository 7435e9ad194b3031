"""The Runs page: what have I tried, and what is best?"""

from collections.abc import Sequence
from functools import partial

import streamlit as st
from traindeck.core.formatting import format_count
from traindeck.events.goals import list_metric_names
from traindeck.runs.editing import annotate_run
from traindeck.runs.run_snapshot import RunSnapshot

from .. import state
from ..components import actions, elements, metric_picker, pickers, run_table, widgets
from ..components.curve_panel import show_curve_panel
from ..server import catalog
from . import first_page, trash

_ROWS_PER_PAGE = 50
_DEFAULT_CURVE_RUN_COUNT = 6


@st.fragment(run_every=1)
def show_page() -> None:
    current_catalog = catalog.get_current()
    if state.get_value("view") == "trash":
        return trash.show_trash_view()
    if not current_catalog.runs:
        actions.show_action_result()
        return first_page.show_first_page()
    selected_runs = state.get_selected_runs()
    with pickers.create_toolbar():
        search = widgets.show_search_field("Search runs", "search", "Search names, tags, or key=value")
        buttons = st.container(horizontal=True, vertical_alignment="center", width="content")
        goal, include_hidden = metric_picker.get_chosen_goal(), state.get_value("hidden") == "on"
        query = current_catalog, search, metric_picker.get_chosen_columns(), goal, include_hidden
        runs, columns, metrics = state.get_cached("matching runs", query, lambda: _query_runs(*query))
        sort = state.get_value("sort") or _get_default_sort(goal)
        column = columns.get(sort.removeprefix("-"), columns["started"])
        order = partial(run_table.sort_runs, runs, column, descending=sort.startswith("-"))
        runs = state.get_cached("sorted runs", (query, sort), order)
        visible = state.load_current_runs(
            run.id for run in runs[widgets.paginate(len(runs), _ROWS_PER_PAGE, "runs", (search, sort))]
        )
    visible_selection = [run for run in visible if run.id in state.get_values("runs")]
    with buttons:
        actions.show_run_buttons(visible_selection)
        if st.button("Compare", icon=":material/compare_arrows:", disabled=len(selected_runs) < 2):
            state.navigate_to("compare")
        actions.show_report_button(selected_runs)
        metric_picker.show_metric_picker(metrics)
        trash.show_trash_button()
    actions.show_action_result()
    plotted_runs = selected_runs or ([run for run in visible if run.step] or visible)[:_DEFAULT_CURVE_RUN_COUNT]
    note = ""
    if (offscreen_count := len(selected_runs) - len(visible_selection)) > 0:
        note = f"{len(selected_runs):,} selected, {offscreen_count:,} of them not shown."
    elif selected_runs:
        note = f"{len(selected_runs):,} selected."
    elif len(plotted_runs) < len(runs):
        note = f"The curves are of {len(plotted_runs)}; tick runs to choose them."
    table = elements.render(
        "run_list",
        run_table.build_rows(visible, columns),
        list(columns),
        sort.removeprefix("-"),
        sort.startswith("-"),
        current_catalog.get_distinct_colors(plotted_runs),
        [run.id for run in selected_runs],
        f"{format_count(len(runs), 'run')}. {note}",
        _build_visibility_links(current_catalog, visible_selection, include_hidden),
    )
    pick = (
        elements.show_interactive(
            table,
            key="runs",
            on_pick=partial(_handle_pick, runs=runs, columns=columns, sort=sort, visible_selection=visible_selection),
        )
        or ""
    )
    if pick.startswith("open:"):
        state.navigate_to("run", run=pick.removeprefix("open:"))
    if runs:
        show_curve_panel(plotted_runs, exported=selected_runs or runs, height=200)


def _get_default_sort(goal: str | None) -> str:
    """Return the heading that puts the best `goal` first, or else the newest run. A leading "-" means descending."""
    if not goal:
        return "-started"
    title = run_table.format_metric_title(goal)
    return f"-{title}" if goal.startswith("max") else title


def _query_runs(
    current_catalog: catalog.Catalog, search: str, chosen_columns: Sequence[str], goal: str | None, include_hidden: bool
) -> tuple[list[RunSnapshot], dict[str, run_table.Column], list[str]]:
    """Return the matching runs, the table's columns, and the names of all those runs' metrics."""
    runs = run_table.filter_runs(
        [run for run in current_catalog.runs.values() if include_hidden or not run.annotations.hidden], search
    )
    columns = run_table.build_columns(runs, run_table.choose_metric_columns(runs, chosen_columns, goal))
    return runs, columns, list_metric_names(run.logged_metrics for run in runs)


def _build_visibility_links(
    current_catalog: catalog.Catalog, visible_selection: Sequence[RunSnapshot], include_hidden: bool
) -> dict[str, str]:
    """Return the texts of the hide and unhide links, by action."""
    links = {}
    for action, hidden in (("hide", False), ("unhide", True)):
        if count := sum(run.annotations.hidden == hidden for run in visible_selection):
            links[action] = f"{action.capitalize()} {format_count(count, 'run')}"
    if count := sum(run.annotations.hidden for run in current_catalog.runs.values()):
        links["hidden"] = f"{'Leave out' if include_hidden else 'Show'} {format_count(count, 'hidden run')}"
    return links


def _handle_pick(
    pick: str,
    runs: Sequence[RunSnapshot],
    columns: dict[str, run_table.Column],
    sort: str,
    visible_selection: Sequence[RunSnapshot],
) -> None:
    action, _, target = pick.partition(":")
    if action == "sort":
        first, second = (target, f"-{target}")[
            :: 1 if target in columns and columns[target].sorts_ascending_first else -1
        ]
        state.choose(sort=second if (state.get_value("sort") or sort) == first else first)
    elif action in ("hide", "unhide"):
        actions.run_action(lambda: [annotate_run(run, hidden=action == "hide") for run in visible_selection])
        state.choose(
            runs=[run_id for run_id in state.get_values("runs") if run_id not in {run.id for run in visible_selection}],
            run=None,
        )
    elif action == "hidden":
        state.choose(hidden=None if state.get_value("hidden") else "on")
    elif action == "select":
        state.choose(runs=state.toggle_item(state.get_values("runs"), target), run=None)
    elif action == "none":
        state.choose(runs=None)
    elif action == "all":
        ids = [run.id for run in runs[:200]]  # the selection has to fit in a URL
        state.choose(runs=None if set(ids) <= set(state.get_values("runs")) else ids, run=None)
