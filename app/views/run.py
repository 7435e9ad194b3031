"""The Run page: how is this run doing?"""

import re
from contextlib import suppress
from functools import partial

import streamlit as st
from traindeck.core.formatting import format_count
from traindeck.evaluation.findings import collect_findings
from traindeck.events.file_signature import get_file_signature
from traindeck.events.reader import Events
from traindeck.events.tags import MetricKey
from traindeck.jobs import model_requests
from traindeck.rendering import tables
from traindeck.rendering.charts import Chart, build_histogram_chart
from traindeck.rendering.headline import build_headline
from traindeck.rendering.status import STOPPING, get_status_label
from traindeck.rendering.system_load import build_system_charts
from traindeck.runs.artifacts import get_artifact_path
from traindeck.runs.record import Status
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.runs.system_load import read_load_samples

from .. import state
from ..components import actions, downloads, elements, pickers, widgets
from ..components.curve_panel import get_event_signatures, show_curve_panel
from ..components.elements import show, show_notice
from ..components.media_panel import show_media_panel
from ..components.source_panel import show_source_panel
from ..server import catalog

_HISTOGRAMS_PER_PAGE = 12
_FILES_PER_PAGE = 100
_STOPPING_NOTES = {
    "recipe": "Stopping. The model is being evaluated and saved.",
    "command": "Stopping. The script was interrupted, and has time to save its work.",
    "tracked": "Stopping. The script ends when it next logs or checks stop_requested. Ctrl-C there is quicker.",
}


@st.fragment(run_every=1)
def show_page() -> None:
    run = pickers.require_focused_run()
    actions.show_action_result()
    if run.splits and not run.status.is_live and st.session_state.get("first_run_id") == run.id:
        del st.session_state.first_run_id  # so that Back can return here
        catalog.invalidate()
        state.navigate_to("mistakes", run=run.id)
    with pickers.create_toolbar():
        pickers.show_run_picker(run)
        st.space("stretch")
        actions.show_run_buttons([run], keep_focus=True)
        if st.button("See mistakes", type="primary", disabled=not run.splits):
            catalog.invalidate()
            state.navigate_to("mistakes", run=run.id)
    version = run.id, run.status, get_event_signatures([run])
    events = state.get_cached("events", version, run.read_events)
    with st.container():
        show("run_header", run, catalog.get_current().colors.get(run.id, ""), build_headline(run))
        if run.record.error and run.status != Status.DIVERGED:
            show_notice(run.record.error, "error")
        if get_status_label(run) == STOPPING:
            show_notice(_STOPPING_NOTES.get(run.record.kind, "Stopping."), "warning")
        elif run.status == Status.QUEUED:
            show_notice(
                "It starts as soon as a trainer is free. "
                "`traindeck queue --parallel N` sets how many runs train at once."
            )
        show("findings", state.get_cached("findings", version, lambda: collect_findings(run, events)))
    view = widgets.pick_segment("View", "view", _list_views(run, events), _get_default_view(run))
    if view == "curves":
        show_curve_panel([run], height=250)
    elif view == "histograms":
        _show_histograms(run, events, version)
    elif view == "media":
        show_media_panel(events, version)
    elif view == "files":
        _show_files(run)
    elif view == "system":
        _show_system_load(run)
    elif view == "source":
        show_source_panel(run)
    elif view == "settings":
        _show_settings(run)
    else:
        st.code(
            run.directory.read_output_tail() or "This run has written no output.", None, height=380, wrap_lines=True
        )


def _list_views(run: RunSnapshot, events: Events) -> list[str]:
    """Return the names of the views that `run` has content for."""
    optional = {
        "media": events.media,
        "files": not run.is_external and run.directory.artifacts_directory.exists(),
        "system": not run.is_external and run.directory.system_load_file.exists(),
        "source": not run.is_external and run.directory.source_file.exists(),
    }
    return [
        "curves",
        "histograms",
        *(view for view, is_available in optional.items() if is_available),
        "settings",
        "output",
    ]


def _show_files(run: RunSnapshot) -> None:
    names, rows = run.list_artifacts(), []
    with pickers.create_toolbar():
        show("muted_text", f"{format_count(len(names), 'file')}, in {run.directory.artifacts_directory}")
        names = names[widgets.paginate(len(names), _FILES_PER_PAGE, "files", run.id)]
    for name in names:
        address = downloads.register_download(
            f"{run.id}/{name}", name.rpartition("/")[2], partial(get_artifact_path, run.directory, name)
        )
        with suppress(OSError):
            rows.append((name, (run.directory.artifacts_directory / name).stat().st_size, address))
    show("artifact_table", rows)


def _show_system_load(run: RunSnapshot) -> None:
    color = catalog.get_current().colors.get(run.id, "#888888")
    version = run.id, color, get_file_signature(run.directory.system_load_file)
    charts = state.get_cached("system", version, lambda: build_system_charts(read_load_samples(run.directory), color))
    elements.show_charts(charts, key="system", height=250)
    show("muted_text", "CPU and memory are of the run's own processes. A GPU's figures count whatever else runs on it.")


def _get_default_view(run: RunSnapshot) -> str:
    return "output" if run.status == Status.FAILED or (run.record.command and not run.list_event_files()) else "curves"


def _show_histograms(run: RunSnapshot, events: Events, version: object) -> None:
    with pickers.create_toolbar():
        search_text = widgets.show_search_field("Search histograms", "histograms", "Search tags", width=200)
        query = re.sub(r" \(\d+\)$", "", search_text.strip()).casefold()  # without the number of a layer
        keys = sorted(key for key in events.histogram_locations if query in _format_histogram_title(key).casefold())
        keys = keys[widgets.paginate(len(keys), _HISTOGRAMS_PER_PAGE, "histograms", (run.id, search_text))]
    if not keys:
        return show_notice(
            "No histograms match. Recipes log them unless histogram_interval is 0, and scripts with log_histograms."
        )
    color = catalog.get_current().colors.get(run.id, "#888888")
    charts = state.get_cached(
        "histograms",
        (version, keys, color),
        lambda: [chart for key in keys for chart in _build_histogram_charts(events, key, color)],
    )
    elements.show_charts(charts, key="histograms", height=190)


def _format_histogram_title(key: MetricKey) -> str:
    return key[1] if key[0] in ("", "train") else "/".join(key)


def _build_histogram_charts(events: Events, key: MetricKey, color: str) -> list[Chart]:
    layers, title = events.read_histograms(key, max_steps=16), _format_histogram_title(key)
    return [
        build_histogram_chart(f"{title} ({number})" if len(layers) > 1 else title, layer, color)
        for number, layer in enumerate(layers[:12], 1)
    ]


def _show_settings(run: RunSnapshot) -> None:
    record, (left, right) = run.record, st.columns(2, gap="large")
    with left:
        settings = tables.build_settings_table(run)
        if settings.rows:
            show("table", settings)
        else:
            show_notice("This run logged no settings.")
    with right:
        with pickers.create_toolbar():
            actions.show_report_button([run])
            if record.kind == "recipe":
                downloads.show_download_button("Recipe", f"{run.path.name}.toml", run.get_recipe().to_toml)
            if model_requests.has_model(run) and run.directory.keras_model_file.exists():
                downloads.show_download_button("Model", "model.keras", run.directory.keras_model_file.read_bytes)
        if record.kind == "recipe" or record.command:
            st.code(
                run.get_recipe().format_command() if record.kind == "recipe" else run.format_command_line(),
                "bash",
                wrap_lines=True,
            )
        facts = (
            {"folder": run.path, "data": record.data and record.data.source}
            | dict(record.runtime or ())
            | record.versions
        )
        show(
            "table",
            tables.Table(["environment", ""], [[key, str(fact)] for key, fact in facts.items() if fact is not None]),
        )
