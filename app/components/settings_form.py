"""Builds a widget for each setting from its definition. The typed values are stored among the choices."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import streamlit as st
from traindeck.core.digests import compute_digest
from traindeck.core.formatting import format_setting_value
from traindeck.modalities.options import DataOptions
from traindeck.recipes.settings import Settings

from .. import state
from . import widgets


def escape_markdown(text: str) -> str:
    """Escape users' `text` for a widget's label, in which Streamlit would parse Markdown."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(text.split()))


def _get_choice_key(name: str, source: str | None) -> str:
    """Return the key of the choice that stores the setting `name`. Import options have one key for each `source`."""
    return f"import-{compute_digest(ascii(source).encode()) >> 40:06x}" if name in DataOptions.model_fields else "set"


def build_import_choices(source: str, options: Mapping[str, object]) -> dict[str, list[str]]:
    """Return the choices that give another page's form these import `options` for `source`."""
    texts = {name: format_setting_value(value) for name, value in options.items()}
    return {_get_choice_key(name, source): state.format_entries(texts) for name in texts}


def show_setting_fields(
    names: Sequence[str], defaults: DataOptions, source: str | None, *, column_count: int = 4
) -> dict[str, str]:
    """Show a field for each setting in `names`, and return the text of those that differ from `defaults`."""
    changes, grid = {}, st.grid(column_count, min_column_width=120)
    for name in names:
        value, choice = getattr(defaults, name), _get_choice_key(name, source)
        label, default_text = name.replace("_", " ").capitalize(), "" if value is None else format_setting_value(value)
        text = state.get_entries(choice).get(name, default_text)
        hint = f"{Settings.model_fields[name].description} It allows {Settings.describe_allowed_values(name)}."
        widget: Callable[..., object]
        if options := ("true", "false") if isinstance(value, bool) else Settings.get_choices(name):
            options = tuple(dict.fromkeys((*options, default_text, text)))
            widget = partial(grid.selectbox, label, options, options.index(text), help=hint)
        else:
            widget = partial(grid.text_input, label, text, help=hint)
        if (
            new_text := widgets.bind_widget(
                f"setting-{name}", text, widget, partial(_save_setting, choice, name, default_text)
            )
        ) != default_text:
            changes[name] = new_text
    return changes


def change_import_option(source: str, start: DataOptions, name: str, text: str | None) -> None:
    """Store `text` as the option `name` of `source`. None restores its value in `start`."""
    value = getattr(start, name, None)
    start_text = "" if value is None else format_setting_value(value)
    _save_setting(_get_choice_key("label_column", source), name, start_text, start_text if text is None else text)


def get_typed_import_options(source: str) -> dict[str, str]:
    """Return the import options that the user typed for `source`, as text by name."""
    return state.get_entries(_get_choice_key("label_column", source))


def _save_setting(choice: str, name: str, default_text: str, new_text: str) -> None:
    other_settings = {other_name: text for other_name, text in state.get_entries(choice).items() if other_name != name}
    state.choose(
        **{
            choice: state.format_entries(
                other_settings if new_text == default_text else other_settings | {name: new_text}
            )
        }
    )
