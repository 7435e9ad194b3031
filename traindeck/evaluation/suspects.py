"""Selects the held-out or out-of-fold predictions by which labels can be judged."""

from collections.abc import Sequence

from traindeck.core.errors import UserError
from traindeck.evaluation.split_evaluation import (
    SplitEvaluation,
    average_evaluations,
    describe_different_data,
    evaluate_split,
)
from traindeck.runs.prediction_files import OUT_OF_FOLD
from traindeck.runs.run_snapshot import RunSnapshot, load_predictions
from traindeck.statistics import example_ranking


def has_folds(run: RunSnapshot) -> bool:
    return run.directory.get_predictions_file(OUT_OF_FOLD).exists()


def evaluate_for_suspects(
    runs: Sequence[RunSnapshot], split: str | None = None, *, folds: int | None = None, trust_code: bool = False
) -> SplitEvaluation:
    """Return the runs' average predictions. A model memorizes its train split, so that uses out-of-fold predictions."""
    split = runs[0].resolve_split("train" if folds is not None and split is None else split)
    evaluations = [evaluate_split(run, split) for run in runs]
    if other := next(
        (evaluation for evaluation in evaluations if not evaluation.has_same_examples(evaluations[0])), None
    ):
        raise UserError(f"{describe_different_data(evaluations[0], other)} Give runs on the same data.")
    if folds is not None and split != "train":
        raise UserError(f"--folds is for the train split. The {split} split is held out already, so leave it out.")
    if split != "train":
        return average_evaluations(evaluations)
    for run in runs:
        if folds is not None:
            from traindeck.jobs.model_requests import train_folds

            train_folds(run, folds, trust_code=trust_code)
        elif not has_folds(run):
            raise UserError(
                f"'{run.name}' has memorised its train split, wrong labels included. Add --folds 5, which trains "
                "it again five times and judges each example by a model that never saw it."
            )
    out_of_fold = [load_predictions(run.directory.get_predictions_file(OUT_OF_FOLD)) for run in runs]
    return SplitEvaluation(
        runs[0], split, example_ranking.average_predictions(out_of_fold), "The answer of models that never saw it"
    )
