"""Streamlit widgets that display and change a choice in `state`. They keep no state of their own."""

import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import streamlit as st

from .. import state


@dataclass
class _WidgetState:
    generation: int = field(default_factory=lambda: secrets.randbits(32))
    """It starts at random, or a browser that reconnects to a new session would send it the old widgets' values."""
    fingerprint: object = None


def bind_widget[T](
    name: str,
    value: T,
    widget: Callable[..., Any],
    save: Callable[[T], object],
    get_fingerprint: Callable[[T], object] = repr,
) -> T:
    """Show `widget`, whose default must be `value`, pass the user's changes to `save`, and return its current value.

    If `get_fingerprint(value)` changes in any other way, the widget is replaced by a new one. Setting the old one would
    race with the browser, which sends its last value with every live update.
    """
    widget_state: _WidgetState = st.session_state.setdefault("widget_states", {}).setdefault(name, _WidgetState())
    if widget_state.fingerprint != get_fingerprint(value):
        widget_state.generation, widget_state.fingerprint = widget_state.generation + 1, get_fingerprint(value)
    key, generation = f"{name}-{widget_state.generation}", widget_state.generation

    def accept_value(new: T) -> T:
        # The browser may still report on a widget that has been replaced.
        if generation == widget_state.generation and get_fingerprint(new) != widget_state.fingerprint:
            save(new)
            widget_state.fingerprint = get_fingerprint(new)
        return new

    # The callback lets the whole page see the change, but a quick second change can cut it short.
    return accept_value(widget(key=key, on_change=lambda: accept_value(st.session_state[key])))


def _make_saver(choice: str, default: str) -> Callable[[str], None]:
    """Return a callback that stores its argument as `choice`, or removes the choice if that equals `default`."""
    return lambda new: state.choose(**{choice: None if new == default else new})


def _get_valid_choice(choice: str, options: Sequence[str], default: str) -> str:
    return next((option for option in options if option == state.get_value(choice)), default)


def pick_segment(
    label: str,
    choice: str,
    options: Sequence[str],
    default: str | None = None,
    *,
    format_option: Callable[[str], str] = str.capitalize,
) -> str:
    """Show a segmented control for `choice`, and return the selected option.

    `options` are parsed as Markdown, so they must not be users' text. An explicit `default` may vary, so selecting it
    is stored too.
    """
    current_option = _get_valid_choice(choice, options, default or options[0])
    widget = partial(
        st.segmented_control,
        label,
        options,
        default=current_option,
        required=True,
        format_func=format_option,
        label_visibility="collapsed",
    )
    return bind_widget(
        choice, current_option, widget, _make_saver(choice, "" if default else options[0]), lambda new: (new, options)
    )


def pick_menu_option(label: str, choice: str, options: Mapping[str, str], *, width: int) -> str:
    """Show a dropdown for `choice`, and return the selected key of `options`. The first is the default."""
    names = list(options)
    current_option = _get_valid_choice(choice, names, names[0])
    widget = partial(
        st.selectbox,
        label,
        names,
        names.index(current_option),
        options.__getitem__,
        label_visibility="collapsed",
        width=width,
    )
    return bind_widget(choice, current_option, widget, _make_saver(choice, names[0]))


def show_toggle(label: str, choice: str) -> bool:
    """Show a toggle for `choice`, and return whether it is on."""
    is_on, save = state.get_value(choice) == "on", _make_saver(choice, "")
    return bind_widget(choice, is_on, partial(st.toggle, label, is_on), lambda new: save("on" if new else ""))


def show_text_field(label: str, choice: str, default: str = "", *, multiline: bool = False, **options: Any) -> str:
    """Show a text field for `choice`, and return its text."""
    text = state.get_value(choice) or default
    widget = partial(st.text_area if multiline else st.text_input, label, text, **options)
    return bind_widget(choice, text, widget, _make_saver(choice, default))


def show_search_field(label: str, choice: str, placeholder: str, **options: Any) -> str:
    return show_text_field(
        label, choice, placeholder=placeholder, label_visibility="collapsed", icon=":material/search:", **options
    )


def show_count_field(label: str, choice: str, default: int | None, **options: Any) -> int | None:
    """Show a field for a positive integer, and return its value."""
    text, save = state.get_value(choice) or "", _make_saver(choice, str(default))
    number = max(int(text), 1) if text.isdecimal() and len(text) < 10 else default
    return bind_widget(
        choice, number, partial(st.number_input, label, 1, value=number, **options), lambda new: save(str(new))
    )


def paginate(item_count: int, page_size: int, name: str, content_version: object = "") -> slice:
    """Show page buttons if needed, and return the slice of the current page.

    A new `content_version` starts on page 1.
    """
    page_count, checksum = -(-item_count // page_size), f"{zlib.crc32(ascii(content_version).encode()):x}"
    text, _, stored_checksum = state.get_entries("page").get(name, "").partition(".")
    page = int(text) if stored_checksum == checksum and text in map(str, range(1, page_count + 1)) else 1

    def save_page(new: int) -> None:
        state.choose(page=state.format_entries(state.get_entries("page") | {name: f"{new}.{checksum}"}))

    if page_count > 1:
        page = bind_widget(
            f"page-{name}", page, partial(st.pagination, page_count, default=page, max_visible_pages=5), save_page
        )
    return slice((page - 1) * page_size, page * page_size)
