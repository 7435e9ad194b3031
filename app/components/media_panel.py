"""Shows the images and texts that a run logged, one step at a time."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import partial

import streamlit as st
from traindeck.events.goals import format_metric_key
from traindeck.events.media import Media
from traindeck.events.reader import Events
from traindeck.rendering.images import encode_data_uri

from .. import state
from . import elements, pickers, widgets

_TAGS_PER_PAGE = 6
_MAX_IMAGES_PER_CARD = 8
_MAX_TEXT_BYTES = 20_000
_FORMATS_BY_MAGIC = {b"\x89PN": "png", b"\xff\xd8\xff": "jpeg", b"GIF": "gif"}


@dataclass(frozen=True)
class _Card:
    title: str
    step: int
    image_uris: list[str]
    text: str


def show_media_panel(events: Events, version: object) -> None:
    """Show each tag's media at the chosen step, or else at its last step before that. By default, follow the latest."""
    with pickers.create_toolbar():
        search_text = (
            widgets.show_search_field("Search images and texts", "media", "Search tags", width=200).strip().casefold()
        )
        keys = sorted(key for key in events.media if search_text in format_metric_key(key).casefold())
        keys = keys[widgets.paginate(len(keys), _TAGS_PER_PAGE, "media", search_text)]
        steps = sorted({step for key in keys for step in events.media[key].locations})
        step = _pick_step(steps) if steps else 0
    if not keys:
        return elements.show_notice("No image or text has those letters in its tag. Try fewer.")

    def render_cards() -> str:
        titles = [key[1] if key[0] == "train" else format_metric_key(key) for key in keys]
        cards = [_build_card(title, events.media[key], step) for title, key in zip(titles, keys, strict=True)]
        return elements.render("media_cards", cards)

    elements.show_interactive(state.get_cached("media", (version, keys, step), render_cards), key="media-cards")


def _find_index_at_or_before(steps: list[int], step: int) -> int:
    return max(bisect_right(steps, step) - 1, 0)


def _pick_step(steps: list[int]) -> int:
    text = state.get_value("step") or ""
    is_chosen = text.removeprefix("-").isdecimal() and len(text) < 21
    index = _find_index_at_or_before(steps, int(text)) if is_chosen else len(steps) - 1

    def save_step(step: int) -> None:
        state.choose(step=None if step == steps[-1] else str(step))

    if steps[1:]:
        for label, icon, target_index in (("Earlier", "left", index - 1), ("Later", "right", index + 1)):
            exists = 0 <= target_index < len(steps)
            on_click = partial(save_step, steps[target_index if exists else index])
            st.button(label, icon=f":material/chevron_{icon}:", disabled=not exists, on_click=on_click)
        slider = partial(st.select_slider, "Step", steps, steps[index], "{:,}".format, label_visibility="collapsed")
        widgets.bind_widget("media-step", steps[index], slider, save_step)
    return steps[index]


def _build_card(title: str, media: Media, requested_step: int) -> _Card:
    step = media.steps[_find_index_at_or_before(media.steps, requested_step)]
    blobs = media.read_blobs(step)
    if media.kind == "text":
        text = b"\n".join(blobs)
        truncation_note = "\n… The TensorBoard page has the rest." if len(text) > _MAX_TEXT_BYTES else ""
        excerpt = text[:_MAX_TEXT_BYTES].decode(errors="replace") + truncation_note
        return _Card(title.removesuffix("/text_summary"), step, [], excerpt)
    image_uris = [
        encode_data_uri(blob, _FORMATS_BY_MAGIC[blob[:3]])
        for blob in blobs[:_MAX_IMAGES_PER_CARD]
        if blob[:3] in _FORMATS_BY_MAGIC
    ]
    return _Card(title, step, image_uris, "" if image_uris else "This is not a PNG, JPEG or GIF image.")
