"""The Data page: what am I training on?"""

import streamlit as st
from traindeck.core.formatting import format_number
from traindeck.datasets import summary
from traindeck.datasets.dataset import Dataset
from traindeck.modalities.options import DataOptions
from traindeck.modalities.registry import create_modality
from traindeck.rendering.headline import Statistic
from traindeck.rendering.tables import Table
from traindeck.rendering.tiles import build_stored_tile, group_by_label

from .. import state
from ..components import column_picker, data_picker, pickers, widgets
from ..components.elements import show, show_notice
from ..components.import_preview import LABEL_CHANGE, TARGET_CHANGE, preview_import, show_errors
from ..components.settings_form import build_import_choices, show_setting_fields
from .audit import show_audit_view

_CLASSES_PER_PAGE = 20
_MAX_LISTED_ITEMS = 500
_MAX_DISTRIBUTION_BARS = 60
_LABEL_HEADINGS = {"softmax": "class", "sigmoid": "tag", "squared_error": "value"}


def show_page() -> None:
    audited_run = state.choose_focused_run(lambda run: run.splits)
    if audited_run and state.get_value("view") == "audit":
        audited_run = pickers.require_focused_run(lambda run: run.splits)
        with pickers.create_toolbar():
            _show_view_switch()
            pickers.show_run_picker(audited_run)
        return show_audit_view(audited_run)
    _show_examples_view(has_runs=audited_run is not None)


def _show_view_switch() -> None:
    widgets.pick_segment("View", "view", ("examples", "audit"))


def _show_examples_view(*, has_runs: bool) -> None:
    run = state.choose_focused_run(lambda run: run.record.kind == "recipe" and run.record.data)
    if run and not state.get_value("source"):
        run = next(iter(state.load_current_runs(pickers.fix_default("run", [run.id]))), run)
    recipe = run.get_recipe() if run and run.record.kind == "recipe" and run.record.data else None
    default_source, options = (
        (recipe.data or "mnist", recipe.settings.to_data_options()) if recipe else ("mnist", DataOptions())
    )
    *switch_columns, left, right = st.columns([1.4, 6.6, 2.6] if has_runs else [3, 1], vertical_alignment="center")
    for column in switch_columns:
        with column:
            _show_view_switch()
    with left:
        source = data_picker.pick_source(default_source)
    with right, st.container(horizontal=True, horizontal_alignment="right"):
        options = options if source == default_source else DataOptions()
        with st.popover("Import options"), st.container(width=520):
            changes = show_setting_fields(list(DataOptions.model_fields), options, source, column_count=2)
        train_button_slot = st.empty()
    if source is None:
        return show_notice(
            "Give a path or upload a file: class directories, a table with a label column, .npz arrays, or an archive."
        )
    preview = preview_import(source, options, changes)
    columns = summary.get_named_columns(preview.dataset.info) if preview.dataset else []
    has_kind_pickers = bool(columns) and sum(column.kind == "picture" for column in columns) < 2
    picker_keys = [LABEL_CHANGE, TARGET_CHANGE] if preview.column_names else []
    if has_kind_pickers:
        picker_keys += [("column_kinds", column.name) for column in columns if column.kind != "label"]
    with st.container():
        show_errors(preview, [key for key in preview.errors if key not in picker_keys])
        column_picker.show_question(preview)
        if preview.dataset:
            class_page = _show_headline(preview.dataset)
    if preview.dataset and train_button_slot.button("Train on it", type="primary", disabled=bool(preview.errors)):
        launch_choices = build_import_choices(source, options.model_dump(exclude_defaults=True) | changes)
        state.navigate_to("launch", data=source, **launch_choices)
    if columns or (preview.column_names and not preview.dataset):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            column_picker.show_target_pickers(preview)
            show_errors(preview, [LABEL_CHANGE, TARGET_CHANGE])
            if preview.dataset and not preview.errors:
                _show_distribution(preview.dataset)
    if has_kind_pickers:
        column_picker.show_kind_pickers(preview, columns)
    if preview.dataset:
        _show_details(preview.dataset, class_page)


def _summarize_splits(dataset: Dataset) -> dict[str, summary.SplitSummary]:
    return state.get_cached("summary", dataset.info, lambda: summary.summarize_splits(dataset))


def _show_headline(dataset: Dataset) -> slice:
    """Show what the dataset is, and return the page of classes that the user chose."""
    info, splits = dataset.info, _summarize_splits(dataset)
    with pickers.create_toolbar():
        show(
            "heading",
            summary.describe_dataset(info),
            f"The statistics are of {create_modality(info).statistics_description}.",
        )
        class_page = widgets.paginate(len(_list_label_groups(dataset)), _CLASSES_PER_PAGE, "classes", info.source)
    details = {
        name: (
            f"mean {format_number(split_summary.mean)}, σ {format_number(split_summary.std)}, "
            f"from {format_number(split_summary.min)} to {format_number(split_summary.max)}"
        )
        for name, split_summary in splits.items()
    }
    show("statistics", [Statistic(name, f"{split.count:,}", details[name]) for name, split in splits.items()])
    show(
        "muted_text",
        " ".join(
            f"{decision.about.capitalize()}: {decision.decided} ({decision.setting})."
            for decision in summary.list_import_decisions(info)
        ),
    )
    return class_page


def _show_distribution(dataset: Dataset) -> None:
    """Show a small histogram of the train labels, since a wide table's pickers push their counts out of view."""
    train_counts = _summarize_splits(dataset)["train"].per_class
    names = _list_label_groups(dataset)
    if dataset.info.classes:
        names = sorted(names, key=lambda name: -train_counts[name])[:_MAX_DISTRIBUTION_BARS]
        first, last = (f"{name} ({train_counts[name]:,})" for name in (names[0], names[-1]))
    else:
        labels = dataset.load_split("train").labels
        first, last = format_number(float(labels.min())), format_number(float(labels.max()))
    show("label_distribution", {name: train_counts[name] for name in names}, f"Train labels, from {first} to {last}")


def _show_details(dataset: Dataset, class_page: slice) -> None:
    info = dataset.info
    for remark in summary.list_remarks(dataset):
        show_notice(remark)
    skipped = summary.list_skipped_items(dataset)
    for warning in summary.describe_similar_classes(info):
        show_notice(warning, "warning")
    if skipped:
        with st.expander(f"Skipped: {len(skipped):,}", expanded=len(skipped) < 4, icon=":material/warning:"):
            show(
                "short_table",
                Table(["item", "reason"], [[item.item, item.reason] for item in skipped[:_MAX_LISTED_ITEMS]]),
            )
    if dataset.duplicates:
        with st.expander(
            f"Identical examples in two splits, which flatter the scores: {len(dataset.duplicates):,}",
            icon=":material/warning:",
        ):
            rows = [
                [duplicate.item, duplicate.split, duplicate.same_as, duplicate.other_split]
                for duplicate in dataset.duplicates[:_MAX_LISTED_ITEMS]
            ]
            show("short_table", Table(["example", "in", "is the same as", "in"], rows))
    train, count = dataset.load_split("train"), create_modality(info).previews_per_class
    groups = group_by_label(info.target, train.labels, _list_label_groups(dataset)[class_page])
    samples = {
        name: [
            build_stored_tile(train, info, index, info.target.format_short_label(train.labels[index]))
            for index in indices[:count].tolist()
        ]
        for name, indices in groups.items()
    }
    show("label_samples", samples, _summarize_splits(dataset), _LABEL_HEADINGS[info.target.objective])


def _list_label_groups(dataset: Dataset) -> list[str]:
    """Return the classes or tags, or a number's ranges without the empty ones at either end."""
    splits = list(_summarize_splits(dataset).values())
    names = list(splits[0].per_class)
    if dataset.info.classes:
        return names
    used_indices = [index for index, name in enumerate(names) if any(split.per_class[name] for split in splits)]
    return names[used_indices[0] : used_indices[-1] + 1]
