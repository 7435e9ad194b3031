"""Widgets that choose a dataset: built in, a path on this machine, or an upload."""

import re
from functools import partial
from pathlib import Path, PureWindowsPath

import streamlit as st
from traindeck.core.cache import UPLOADS
from traindeck.core.errors import UserError, describe_error
from traindeck.datasets import summary
from traindeck.datasets.dataset import Dataset
from traindeck.datasets.in_memory import save_upload
from traindeck.datasets.info import BUILT_IN_DATA
from traindeck.datasets.loading import load_dataset
from traindeck.modalities.options import DataOptions
from traindeck.modalities.schema import AmbiguousLabelError
from traindeck.rendering.tiles import build_stored_tile, interleave_strata
from traindeck.runs.dataset_registry import apply_registered_ids
from traindeck.targets.labels.source_labels import AmbiguousTargetError

from .. import state
from ..server import catalog
from . import pickers, widgets
from .elements import show, show_notice

_SOURCE_TITLES = {"mnist": "MNIST", "news": "News", "path": "Path", "upload": "Upload"}


def pick_source(default: str) -> str | None:
    """Show the source picker, and return the source that the user chose, or else `default`."""
    is_upload = Path(default).parent.parent == _get_upload_directory()
    default_kind = default if default in BUILT_IN_DATA else "upload" if is_upload else "path"
    # Each choice here names its kind too, so that it outlasts a change of the default.
    with pickers.create_toolbar():
        kind = widgets.pick_segment(
            "Data", "source", list(_SOURCE_TITLES), default_kind, format_option=_SOURCE_TITLES.__getitem__
        )
        if kind == "path":
            default_path = default if default_kind == "path" and not state.get_value("source") else ""
            text = state.get_value("path") or default_path
            hint = "A directory of class directories, a table, an .npz file or an archive"
            field = partial(st.text_input, "Path", text, placeholder=hint, label_visibility="collapsed")
            text = widgets.bind_widget("path", text, field, lambda new: state.choose(source="path", path=new))
            return text.strip().strip("\"'") or None
    return _pick_upload(default if is_upload else None) if kind == "upload" else kind


def pick_custom_source() -> str | None:
    """Show an uploader and a path field, and return whichever source the user gave last, or None."""
    uploaded, text = _pick_upload(None), state.get_value("path") or ""
    field = partial(
        st.text_input,
        "Path",
        text,
        placeholder="Or type the path of a directory or a file",
        label_visibility="collapsed",
    )
    text = widgets.bind_widget("path", text, field, lambda new: state.choose(source="path", path=new, upload=None))
    return uploaded or text.strip().strip("\"'") or None


def show_samples(dataset: Dataset) -> None:
    """Show a strip of train examples from each stratum, and the dataset's headline."""
    train, info = dataset.load_split("train"), dataset.info
    tiles = [
        build_stored_tile(train, info, index, info.target.format_short_label(train.labels[index]))
        for index in interleave_strata(info.target.get_strata(train.labels), 24)
    ]
    show("dataset_preview", summary.describe_dataset(info), tiles)


def _get_upload_directory() -> Path:
    return UPLOADS.get_path().parent.resolve()


def _pick_upload(default: str | None) -> str | None:
    """Show an uploader, and return the stored file's path, or `default`.

    The file is stored and named among the choices, since the widget forgets it when it leaves the page.
    """
    key = f"upload-{st.session_state.setdefault('upload_count', 0)}"

    def store_upload() -> None:
        if file := st.session_state[key]:
            path = save_upload(PureWindowsPath(file.name).name, file.getvalue())
            state.choose(source="upload", upload=f"{path.parent.name}/{path.name}")
            st.session_state.upload_count += 1

    st.file_uploader("A zip or tar of class directories, a table, or an .npz file", key=key, on_change=store_upload)
    source = str(_get_upload_directory() / name) if (name := state.get_value("upload")) else default
    if source and not Path(source).is_file():
        show_notice(f"{Path(source).name} is no longer kept. Upload it again.", "warning")
        return None
    if source:
        show("heading", Path(source).name, "is uploaded. Another file replaces it.")
    return source


def _strip_cache_paths(message: str) -> str:
    """Remove the cache directories from the paths in `message`, which leaves the user's own file names."""
    roots = "|".join(
        re.escape(str(directory.parent)) for directory in (_get_upload_directory(), UPLOADS.get_path().parent)
    )
    return re.sub(rf"(?:{roots})[/\\](?:uploads|datasets)[/\\]\w+[/\\](?:unpacked[/\\])?", "", message)


def load_preview_dataset(source: str | None, options: DataOptions) -> Dataset | None:
    """Import `source`. Return None if it is None, or needs a download that the user has not yet confirmed."""
    if source is None:
        return None
    if source == "news" and not st.session_state.get("is_news_download_confirmed"):
        show_notice(
            "20 Newsgroups is a 14 MB download, made once by scikit-learn. "
            "With no network, give the path of 20news-bydate.tar.gz."
        )
        if not st.button("Download and preview"):
            return None
    with st.spinner("Reading the data"):
        try:
            dataset = apply_registered_ids(catalog.get_logdir(), load_dataset(source, options), options)
        except AmbiguousLabelError, AmbiguousTargetError:
            raise
        except (UserError, OSError) as error:
            raise UserError(_strip_cache_paths(describe_error(error))) from None
    st.session_state.is_news_download_confirmed = source == "news" or st.session_state.get("is_news_download_confirmed")
    return dataset
