"""The user's choices in one browser tab. Every choice that changes the view is stored here.

The URL mirrors the choices, with one history entry for each change. It is read only when a link is opened, and on Back
or Forward, because at other times the browser's copy may be out of date.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple, NoReturn
from urllib.parse import parse_qs, urlencode
from uuid import uuid4

import streamlit as st
from traindeck.runs.overview import add_overviews
from traindeck.runs.run_snapshot import RunSnapshot

from . import internals
from .server import catalog

Choices = dict[str, list[str]]
Change = str | Sequence[str] | None

_GLOBAL_KEYS = ("runs", "run", "split", "pin", "overlay")
"""The choices that follow the user between pages.

Any other belongs to one page, which restores it on the next visit.
"""
_DETAIL_KEYS = ("zoom", "cell", "step", "example", "slice", "lasso", "cut", "minimum")
"""The choices that point into the displayed runs, and are cleared when other runs are selected."""
_INVALIDATED_KEYS = {
    **dict.fromkeys(("runs", "run"), _DETAIL_KEYS),
    **dict.fromkeys(("search", "sort", "sweep", "x", "log"), ("zoom",)),
    "view": ("zoom", "lasso"),
    "against": ("lasso",),
    "split": ("zoom", "slice", "lasso"),
    **dict.fromkeys(("by", "on"), ("slice",)),
    "class": ("cut", "minimum", "zoom"),
}
"""For each choice, the choices that are cleared when it changes."""
_TRANSIENT_KEYS = (*_DETAIL_KEYS, "page", "view", "again", "set", "name", "empty", "tab")


def _get_session_choices() -> Choices:
    choices: Choices = st.session_state.setdefault("choices", {})
    return choices


def get_pending_picks() -> dict[str, str]:
    """Return each component's last click that its page has not yet acted on, by component key."""
    pending_picks: dict[str, str] = st.session_state.setdefault("pending_picks", {})
    return pending_picks


class Visit(NamedTuple):
    """One visit to a page, as assets/address.js needs it to update the URL."""

    id: str
    query: str | None
    """The query string to put into the URL, or None if the choices were read from the URL."""
    destination: str | None = None
    """The path of a page that the browser must move to."""


def begin_page_run(page: str, path: str) -> Visit:
    """Load the choices for `page` from the URL or the previous page, and return the current visit."""
    session = st.session_state
    previous_page, choices_by_page = session.get("page"), session.setdefault("choices_by_page", {})
    if previous_page != page:
        get_pending_picks().clear()
        catalog.invalidate()
        choices_by_page[previous_page] = {
            key: choice_values
            for key, choice_values in _get_session_choices().items()
            if key not in (*_GLOBAL_KEYS, *_TRANSIENT_KEYS)
        }
    if previous_page is None or internals.is_history_navigation():
        session.choices = {key: st.query_params.get_all(key) for key in st.query_params}
        _clear_defaults()
        session.visit = session.visit._replace(destination=None) if previous_page else Visit(uuid4().hex, None)
    elif previous_page != page:
        is_requested_move = session.visit.destination == f"/{path}"
        session.choices = (
            parse_qs(session.visit.query)
            if is_requested_move
            else _get_global_choices() | choices_by_page.get(page, {})
        )
        _clear_defaults()
        session.visit = Visit(uuid4().hex, urlencode(_get_session_choices(), doseq=True))
    session.page, session.path = page, f"/{path}"
    visit: Visit = session.visit
    return visit


def _clear_defaults() -> None:
    """`arrival_count` makes the browser write the defaults again, even if they turn out the same as before."""
    st.session_state.update(defaults={}, arrival_count=st.session_state.get("arrival_count", 0) + 1)


def _get_global_choices() -> Choices:
    return {key: choice_values for key, choice_values in _get_session_choices().items() if key in _GLOBAL_KEYS}


def get_choices() -> Choices:
    """Return a copy of all choices, by key."""
    return dict(_get_session_choices())


def get_defaults() -> Choices:
    """Return the defaults that `fix_default` has stored during this visit."""
    defaults: Choices = st.session_state.setdefault("defaults", {})
    return defaults


def fix_default(key: str, default: Sequence[str]) -> list[str]:
    """Return the choice `key`, or else the first `default` that was given for it since the page was opened.

    A default such as "the newest run" changes with time, so it goes into the URL, where a copied link keeps it. Unlike
    a choice, it does not follow the user to other pages.
    """
    if not get_values(key) and default:
        get_defaults().setdefault(key, list(default))
    return get_values(key) or get_defaults().get(key, [])


def get_values(key: str) -> list[str]:
    """Return all values of the choice `key`, or an empty list."""
    return _get_session_choices().get(key, [])


def get_value(key: str) -> str | None:
    """Return the first value of the choice `key`, or None."""
    return next(iter(get_values(key)), None)


def get_entries(key: str) -> dict[str, str]:
    """Return the choice `key`, whose values have the form NAME=TEXT, as a dict."""
    return {name: text for name, _, text in (entry.partition("=") for entry in get_values(key))}


def format_entries(texts: dict[str, str]) -> list[str]:
    """Return `texts` as NAME=TEXT values, which `get_entries` parses."""
    return [f"{name}={text}" for name, text in texts.items()]


def _apply_changes(choices: Choices, changes: dict[str, Change]) -> Choices:
    new_values = {key: [new] if new and isinstance(new, str) else list(new or ()) for key, new in changes.items()}
    return {key: choice_values for key, choice_values in (choices | new_values).items() if choice_values}


def choose(**changes: Change) -> None:
    """Set each named choice (None removes it), clear those that depend on it, and update the URL."""
    changes = (
        dict.fromkeys(invalidated_key for key in changes for invalidated_key in _INVALIDATED_KEYS.get(key, ()))
        | changes
    )
    previous_query = get_defaults() | _get_session_choices()
    st.session_state.defaults = {key: default for key, default in get_defaults().items() if key not in changes}
    st.session_state.choices = _apply_changes(_get_session_choices(), changes)
    if (query := get_defaults() | _get_session_choices()) != previous_query:
        st.query_params.from_dict(query)


def toggle_item(items: Sequence[str], item: str) -> list[str]:
    """Return `items` without `item` if it is there, and with it otherwise."""
    return [existing_item for existing_item in items if existing_item != item] if item in items else [*items, item]


def navigate_to(page: str, **changes: Change) -> NoReturn:
    """End this run, and make the browser open `page` with the global choices and `changes`.

    `st.switch_page` is not used, because a concurrent live update leaves the new page blank.
    """
    query = urlencode(_apply_changes(_get_global_choices(), changes), doseq=True)
    st.session_state.visit = Visit(uuid4().hex, query, f"/{st.session_state.pages[page].url_path}")
    st.rerun()


def get_cached[T](slot: str, version: object, compute: Callable[[], T]) -> T:
    """Return this tab's cached value for `slot`, and call `compute` again only if `version` has changed."""
    entry: tuple[object, T] | None = st.session_state.get(f"cached-{slot}")
    if entry is None or entry[0] != version:
        entry = st.session_state[f"cached-{slot}"] = version, compute()
    return entry[1]


def load_current_runs(run_ids: Iterable[str]) -> list[RunSnapshot]:
    """Return those of `run_ids` that exist, with the live ones read again from disk."""
    runs = catalog.get_current().runs
    existing_runs = [runs[run_id] for run_id in run_ids if run_id in runs]
    return [add_overviews([run.reread()])[0] if run.status.is_live else run for run in existing_runs]


def get_selected_runs() -> list[RunSnapshot]:
    return load_current_runs(get_values("runs"))


def choose_focused_run(is_suitable: Callable[[RunSnapshot], object] = bool) -> RunSnapshot | None:
    """Return the run for a single-run page: the one last opened, or else the first suitable selected or newest run."""
    runs = catalog.get_current().runs
    suitable = (run_id for run_id in (*get_values("runs"), *runs) if run_id in runs and is_suitable(runs[run_id]))
    return next(iter(load_current_runs([*get_values("run"), *islice(suitable, 1), *islice(runs, 1)])), None)
