"""HTML and JavaScript elements for what Streamlit's widgets cannot do.

Streamlit parses Markdown in most labels, so users' text reaches a page only through `show`, `show_interactive` and
`show_notice`, whose templates escape it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlencode

import streamlit as st
from traindeck.core.arrays import Array
from traindeck.core.errors import UserError, describe_error
from traindeck.rendering.charts import Chart
from traindeck.rendering.example_map import CANVAS_SIZE, MapData
from traindeck.rendering.templates import get_environment

from .. import state
from . import zoom

ASSETS = Path(__file__).parents[1] / "assets"


@cache
def _register_component(name: str) -> Any:
    code = "".join((ASSETS / f"{part}.js").read_text(encoding="utf-8") for part in ("clicks", name))
    return st.components.v2.component(name, js=code, isolate_styles=False)


def mount(name: str, key: str, data: dict[str, Any], on_pick: Callable[[str], None] | None = None) -> str | None:
    """Show the component of assets/`name`.js, and return its last report. `on_pick` gets each before the page runs."""
    handled, picks = st.session_state.setdefault("last_handled_clicks", {}), state.get_pending_picks()

    def handle_clicks() -> None:
        for sequence, pick in st.session_state.get(key, {}).get("clicks") or ():
            if sequence > handled.get(key, 0):
                handled[key], picks[key] = sequence, pick
                if on_pick:
                    on_pick(pick)

    _register_component(name)(key=key, data=data | {"handled": handled.get(key, 0)}, on_clicks_change=handle_clicks)
    return picks.pop(key, None)


def render(macro: str, *arguments: Any, **options: Any) -> str:
    """Return the HTML of `macro`, from the dashboard's pages.html or else from parts.html, which reports share."""
    page_macros, shared_macros = (
        get_environment(ASSETS).get_template(name).module for name in ("pages.html", "parts.html")
    )
    return str(getattr(page_macros if hasattr(page_macros, macro) else shared_macros, macro)(*arguments, **options))


def show(macro: str, *arguments: Any, **options: Any) -> None:
    """Show the HTML of `macro`, unless it is empty."""
    if (content := render(macro, *arguments, **options)).strip():
        st.html(content)


def show_interactive(content: str, *, key: str, on_pick: Callable[[str], None] | None = None) -> str | None:
    """Show `content`, updating it in place, and return the `data-pick` value that was just clicked, if any.

    `on_pick` receives that value before the page runs.
    """
    return mount("view", key, {"html": content}, on_pick)


def show_charts(charts: Sequence[Chart], *, key: str, height: int = 220) -> None:
    """Show `charts` in a grid. Their pins and zooms are stored among the choices."""

    def handle_pick(pick: str) -> None:
        action, _, target = pick.partition(":")
        if action == "pin":
            state.choose(pin=state.toggle_item(state.get_values("pin"), target))
        else:
            zoom.set_zoom(target)

    zooms = tuple(chart_zoom._asdict() for chart_zoom in zoom.get_zooms())
    # Streamlit would import pandas to see whether a list is a table.
    mount("charts", key, {"charts": tuple(map(vars, charts)), "height": height, "zooms": zooms}, handle_pick)


def show_points(drawing: MapData, lasso: Array | None, description: str, axes_html: str = "") -> None:
    """Show points with the `lasso`'s corners. A new one is stored as the choice `lasso`, as "X_Y,X_Y,..."."""
    data = {
        "points": drawing.points,
        "groups": tuple(drawing.groups),
        "size": CANVAS_SIZE,
        "lasso": () if lasso is None else tuple(lasso.tolist()),
        "description": description,
        "axes": axes_html,
    }
    mount("map", "example-map", data, lambda corners: state.choose(lasso=corners, example=None))


def show_tensorboard(url: str, selection: str) -> None:
    """Show TensorBoard at `url` in a frame. While `selection` is unchanged, a frame that is in use is not reloaded."""
    mount(
        "board",
        "board",
        {"url": url, "selection": selection, "tab": state.get_value("tab"), "path": st.session_state.path},
    )


def mount_page_scripts(visit: state.Visit) -> None:
    """Mount the invisible scripts that every page has."""
    for name in ("tooltips", "theme", "refresh"):
        mount(name, name, {})
    mount("address", "address", {"visit": visit.id, "query": visit.query, "destination": visit.destination})


def add_defaults_to_address() -> None:
    """Write the page's defaults into the URL, without a new entry in the browser's history."""
    session, defaults = st.session_state, urlencode(state.get_defaults(), doseq=True)
    data = {"visit": session.visit.id, "path": session.path, "defaults": defaults, "arrival": session.arrival_count}
    mount("address", "address-defaults", data)


def show_drawing_pad() -> str | None:
    """Show a canvas, and return its drawing as a PNG data URI, or None if it is empty."""
    drawing: str | None = _register_component("pad")(key="pad", on_drawing_change=lambda: None).drawing
    return drawing


def show_notice(text: str, tone: Literal["info", "warning", "error"] = "info") -> None:
    show("notice", text, tone)


@contextmanager
def catch_user_errors() -> Iterator[None]:
    """Show a `UserError` or `OSError` of the block as a notice, and let the rest of the page run."""
    try:
        yield
    except (UserError, OSError) as error:
        show_notice(describe_error(error), "error")


@contextmanager
def show_progress() -> Iterator[Callable[[str], object]]:
    """Yield a callback that shows a slow analysis's progress message until the block ends."""
    placeholder = st.empty()
    try:
        yield lambda text: placeholder.html(render("notice", f"{text}. This is done only once."))
    except UserError:
        placeholder.empty()
        raise
    placeholder.empty()
