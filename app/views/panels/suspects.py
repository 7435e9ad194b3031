"""The Suspects view of the Mistakes page: the labels that are most likely wrong."""

from concurrent.futures import Future, ThreadPoolExecutor

import streamlit as st
from traindeck.core.errors import describe_error
from traindeck.evaluation.split_evaluation import SplitEvaluation, evaluate_split
from traindeck.evaluation.suspects import evaluate_for_suspects, has_folds
from traindeck.jobs import model_requests
from traindeck.rendering.headline import format_split
from traindeck.runs.marks import format_marks_csv
from traindeck.runs.run_snapshot import RunSnapshot
from traindeck.statistics import example_ranking

from ... import state
from ...components import downloads
from ...components.elements import show, show_notice
from ...components.gallery import show_gallery
from ...server import catalog

_FOLD_COUNT = 5
_fold_jobs_by_run: dict[str, Future[None]] = {}
_fold_executor = ThreadPoolExecutor(1)


def show_suspects_view(evaluation: SplitEvaluation) -> None:
    run, split = evaluation.run, evaluation.split
    if split == "train" and not has_folds(run):
        return _offer_fold_training(run)
    other_runs = [
        other_run
        for other_run in state.get_selected_runs()
        if other_run.id != run.id
        and split in other_run.splits
        and evaluate_split(other_run, split).has_same_examples(evaluation)
        and (split != "train" or has_folds(other_run))
    ]
    pooled = evaluate_for_suspects([run, *other_runs], split)
    basis = f"the average of {len(other_runs) + 1} selected runs" if other_runs else "this run"
    other_label_count = sum(
        info.count for info in evaluation.data.splits.values() if info is not evaluation.data.get_split_info(split)
    )
    other_splits_note = f" The other splits hold {other_label_count:,} more labels." if other_label_count else ""
    show("muted_text", f"The {format_split(split)} labels that are least likely by {basis}.{other_splits_note}")

    def build_marks_csv() -> bytes:
        return format_marks_csv(catalog.get_logdir()).encode("utf-8-sig")

    def show_controls() -> None:
        downloads.show_download_button("Marks as CSV", "marks.csv", build_marks_csv)

    show_gallery(
        pooled,
        example_ranking.rank_suspects(pooled.predictions),
        key="suspects",
        title="Labels, the most suspect first",
        show_controls=show_controls,
    )


@st.fragment(run_every=1)
def _offer_fold_training(run: RunSnapshot) -> None:
    """Show the button that trains folds, and their progress, until `run` has out-of-fold predictions."""
    if has_folds(run):
        st.rerun()
    job = _fold_jobs_by_run.get(run.id)
    if job and not job.done():
        return show_notice(f"Training {_FOLD_COUNT} folds, when a trainer is free. The suspects will appear here.")
    show_notice(
        f"A model memorises its train split, wrong labels included. "
        f"To judge it, the run is trained again {_FOLD_COUNT} times, each without a part."
    )
    if job and (error := job.exception()):
        show_notice(describe_error(error), "error")
    if st.button(f"Train {_FOLD_COUNT} folds", type="primary"):
        _fold_jobs_by_run[run.id] = _fold_executor.submit(model_requests.train_folds, run, _FOLD_COUNT)
