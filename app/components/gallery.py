"""The gallery of examples, and the close-up dialog that a click on one opens."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import streamlit as st
from traindeck.core.arrays import Array
from traindeck.core.formatting import format_count
from traindeck.evaluation.split_evaluation import SplitEvaluation
from traindeck.rendering.tiles import build_gallery_tiles
from traindeck.statistics.example_ranking import Indices

from .. import state
from ..server import catalog
from . import elements, keyboard, pickers, widgets
from .elements import show
from .relabeling import RelabelingQueue

_TILES_PER_PAGE = 100


@dataclass(frozen=True)
class ExampleList:
    """The examples that a close-up steps through. The URL names one as INDEX, or across splits as SPLIT.INDEX."""

    key: str
    evaluations: Mapping[str, SplitEvaluation]
    splits: Array
    """Each example's key in `evaluations`. It is the empty string if there is only one."""
    indices: Indices

    @classmethod
    def from_splits(
        cls, key: str, evaluations: Mapping[str, SplitEvaluation], example_keys: Sequence[tuple[str, int]]
    ) -> ExampleList:
        """Build the list from (split, index) pairs."""
        return cls(
            key,
            evaluations,
            np.array([split for split, _ in example_keys], str),
            np.array([index for _, index in example_keys], int),
        )

    def open_example(self, pick: str) -> None:
        """Open the close-up of the example whose tile has the `data-pick` value `pick`."""
        state.choose(example=f"{self.key}={pick.removeprefix('example:')}")

    def get_choice(self, position: int) -> str:
        """Return the value of the choice `example` that opens the example at `position`."""
        return f"{self.key}=" + f"{self.splits[position]}.{self.indices[position]}".removeprefix(".")

    @property
    def open_position(self) -> int | None:
        """The position of the example that the URL opens, or None if that is not in this list."""
        split, _, index = state.get_entries("example").get(self.key, "").rpartition(".")
        if not index.isdecimal():
            return None
        return next(iter(np.flatnonzero((self.indices == int(index)) & (self.splits == split)).tolist()), None)


def show_gallery(
    evaluation: SplitEvaluation,
    indices: Indices,
    *,
    key: str,
    title: str,
    show_controls: Callable[[], object] | None = None,
    columns: Sequence[str] = (),
) -> None:
    """Show a paged gallery of the examples `indices`. A row of a table shows `columns` first."""
    with pickers.create_toolbar():
        show("heading", title, format_count(len(indices), "example"))
        if show_controls:
            show_controls()
        page = widgets.paginate(
            len(indices), _TILES_PER_PAGE, key, (evaluation.run.id, evaluation.split, title, indices[:3].tolist())
        )
    rows = evaluation.add_marks(catalog.get_logdir(), evaluation.describe_examples(indices[page]))
    content = elements.render("scrolling_gallery", build_gallery_tiles(evaluation, rows, columns))
    examples = ExampleList(key, {"": evaluation}, np.full(len(indices), ""), indices)
    elements.show_interactive(content, key=key, on_pick=examples.open_example)
    show_close_up_if_open(examples)


def show_close_up_if_open(examples: ExampleList) -> None:
    if examples.open_position is not None:
        queue = RelabelingQueue(examples.evaluations, examples.splits, examples.indices, state.get_selected_runs())
        _show_dialog(examples, queue, _get_gallery_choices())


def _get_gallery_choices() -> state.Choices:
    return {key: values for key, values in state.get_choices().items() if key != "example"}


@st.dialog("Close-up", width="large", on_dismiss=lambda: state.choose(example=None))
def _show_dialog(examples: ExampleList, queue: RelabelingQueue, gallery_choices: state.Choices) -> None:
    """`gallery_choices` are those under which the page shows this gallery. An undo from another one restores them."""
    if (position := examples.open_position) is None or gallery_choices != _get_gallery_choices():
        st.rerun()

    def move_to(new_position: int) -> None:
        if state.get_value("example"):  # a move can arrive after the dialog has closed
            example = {"example": examples.get_choice(new_position)}
            state.choose(**dict.fromkeys(state.get_choices()) | gallery_choices | example)

    keyboard.show_queue(queue, position, move_to)
