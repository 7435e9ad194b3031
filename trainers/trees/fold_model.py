"""One fold's LightGBM model, with early stopping on held-out rows."""

import math
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
from traindeck.core.arrays import Array

_MIN_MEAN_LOSS_DECREASE, _MIN_TOTAL_LOSS_DECREASE = 1e-5, 0.02
"""A round is an improvement if it exceeds both. On a few separable rows, the mean loss creeps down indefinitely."""
_MIN_ROUNDS_TIMES_RATE = 10
"""The held-out loss rises for many rounds before trees find an interaction whose columns have no effect alone."""


@dataclass
class FoldProgress:
    rounds: int = 0
    best_round: int = 0
    best_loss: float = math.inf
    train_loss: float = 0.0
    finished: bool = False
    empty_rounds: int = 0
    """Consecutive rounds that added no tree, because none of their sampled columns could be split."""


class FoldModel:
    """A booster that trains on the LightGBM dataset `train`, and stops early on `held_out`."""

    def __init__(self, parameters: dict[str, Any], train: Any, held_out: Any, patience_times_rate: float) -> None:
        self._parameters, self._train, self._held_out = parameters, train, held_out
        self._patience = max(10, round(patience_times_rate / parameters["learning_rate"]))
        self._min_loss_decrease = max(_MIN_MEAN_LOSS_DECREASE, _MIN_TOTAL_LOSS_DECREASE / len(held_out.label))
        # A tiny table is memorised in fewer rounds than it has rows.
        self._min_rounds = min(round(_MIN_ROUNDS_TIMES_RATE / parameters["learning_rate"]), len(train.label))
        self.progress, self._is_training_booster = FoldProgress(), False
        self.booster: Any = None
        self.column_count: int = parameters.get("num_class", 1)

    def restore(self, model_text: str, progress: FoldProgress) -> None:
        """Replace the booster with the serialized `model_text`, which is empty before the first round."""
        self.booster, self.progress, self._is_training_booster = (
            lightgbm.Booster(model_str=model_text) if model_text else None,
            progress,
            False,
        )

    def serialize(self, rounds: int = 0) -> str:
        """Return LightGBM's text format of the first `rounds` rounds, or of all for 0."""
        return "" if self.booster is None else str(self.booster.model_to_string(rounds or -1))

    def advance(self, round_count: int) -> list[tuple[float, float]]:
        """Train up to `round_count` rounds. Return the training loss and the best held-out loss after each."""
        losses: list[tuple[float, float]] = []
        progress = self.progress
        while len(losses) < round_count and not progress.finished:
            booster = self._train_round()
            progress.empty_rounds = progress.empty_rounds + 1 if booster.current_iteration() == progress.rounds else 0
            progress.rounds = booster.current_iteration()
            progress.train_loss, loss = booster.eval_train()[0][2], booster.eval_valid()[0][2]
            if loss < progress.best_loss - self._min_loss_decrease:
                progress.best_round, progress.best_loss = progress.rounds, loss
            has_converged = progress.rounds >= max(self._min_rounds, progress.best_round + self._patience)
            progress.finished = has_converged or progress.empty_rounds >= self._patience
            losses.append((progress.train_loss, progress.best_loss))
        return losses

    def _train_round(self) -> Any:
        """Train one round and return the booster.

        Its seed depends only on the progress, so resuming changes nothing.
        """
        entropy = self._parameters["seed"], self.progress.rounds, self.progress.empty_rounds
        seed = {"feature_fraction_seed": int(np.random.SeedSequence(entropy).generate_state(1)[0]) % 2**31}
        if self._is_training_booster:
            assert self.booster
            self.booster.reset_parameter(seed).update()
        else:
            self.booster = lightgbm.train(
                self._parameters | seed,
                self._train,
                1,
                [self._held_out],
                init_model=self.booster,
                keep_training_booster=True,
            )
            self._is_training_booster = True
        return self.booster


class IncrementalScores:
    """One fold model's raw scores for `features`. Each call applies only the trees added since the last."""

    def __init__(self, fold: FoldModel, features: Any) -> None:
        self._fold, self._features = fold, features
        self._rounds, self._scores = 0, np.zeros((features.shape[0], fold.column_count))

    def compute_raw_scores(self, rounds: int | None = None) -> Array:
        """Return the raw scores after `rounds`, by default after the fold's best round."""
        progress = self._fold.progress
        rounds = progress.best_round if rounds is None else min(rounds, progress.rounds)
        if rounds < self._rounds:
            self._rounds, self._scores = 0, np.zeros_like(self._scores)
        if rounds > self._rounds and len(self._scores):
            options = {"start_iteration": self._rounds, "num_iteration": rounds - self._rounds, "num_threads": 1}
            added_scores = self._fold.booster.predict(self._features, raw_score=True, **options)
            self._rounds, self._scores = rounds, self._scores + added_scores.reshape(self._scores.shape)
        return self._scores
