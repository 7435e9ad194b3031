"""The dashboard's entry point: Streamlit runs `main` for each browser tab, on every interaction."""

import logging

import streamlit as st
from traindeck.core.errors import UserError, describe_error
from traindeck.rendering import templates

from . import state
from .components import elements
from .server import catalog
from .views import compare, data, launch, mistakes, predict, run, runs, sweeps, tensorboard

_PAGES = {
    "runs": ("Runs", runs),
    "launch": ("Launch", launch),
    "run": ("Run", run),
    "mistakes": ("Mistakes", mistakes),
    "compare": ("Compare", compare),
    "sweeps": ("Sweeps", sweeps),
    "board": ("TensorBoard", tensorboard),
    "data": ("Data", data),
    "try": ("Try", predict),
}


def main() -> None:
    """Set up navigation, styles and the tab's state, and show the current page."""
    pages = {
        path: st.Page(view.show_page, title=title, url_path=path, default=path == "runs")
        for path, (title, view) in _PAGES.items()
    }
    st.session_state.pages = pages
    current_page = st.navigation(list(pages.values()), position="top")
    st.set_page_config(f"{current_page.title} · Traindeck", elements.ASSETS / "icon.svg", "wide")
    st.logo(elements.ASSETS / "logo.svg")
    st.html(templates.ASSETS / "style.css")
    st.html(elements.ASSETS / "pages.css")
    visit = state.begin_page_run(current_page.title, current_page.url_path)
    elements.mount_page_scripts(visit)
    if visit.destination:
        return
    with elements.catch_user_errors():
        if "listed_run_count" not in st.session_state:
            with st.spinner("Reading the logs. The first time takes a few seconds for each million points."):
                st.session_state.listed_run_count = len(catalog.get_current().runs)
        current_page.run()


def show_error(error: Exception) -> bool:
    """Show an uncaught `error` as a notice, and return True so that Streamlit shows no traceback."""
    if isinstance(error, UserError | OSError):
        elements.show_notice(describe_error(error), "error")
    else:
        logging.getLogger(__name__).error("A page failed.", exc_info=error)
        elements.show_notice(
            f"This page failed: {describe_error(error)}\nReload it to try again. The terminal has the details.", "error"
        )
    return True
