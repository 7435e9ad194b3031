"""Requests that need a saved model. A trainer process serves them, and stays alive for the next."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from traindeck.core.arrays import Array
from traindeck.core.errors import UserError
from traindeck.core.processes import count_cores
from traindeck.io.inputs import Inputs
from traindeck.jobs import execution_grants
from traindeck.jobs.queue import Queue
from traindeck.jobs.trainer_process import TrainerProcess
from traindeck.runs.run_snapshot import RunSnapshot

MAX_FOLDS = 20

_lock = threading.Lock()
_trainer: TrainerProcess | None = None


@dataclass(frozen=True)
class Explanation:
    influence: Array
    """Each input's attribution: for pixels and columns in their order, and for a text in the order of `words`."""
    words: list[str]
    similar: list[int]
    """Indices in the train split."""


def send_request(task: str, **arguments: Any) -> Any:
    """Run `task` in this process's shared trainer, and return its result."""
    global _trainer
    with _lock:
        if _trainer is None or _trainer.process.poll() is not None:
            _trainer = TrainerProcess(count_cores())
        try:
            return _trainer.send_request(task, **arguments)
        except KeyboardInterrupt:  # its reply would be mistaken for the next request's
            _trainer.close()
            raise


def preload_model(run: RunSnapshot) -> None:
    """Load the run's model in the background, ahead of the first request."""

    def load() -> None:
        with suppress(UserError):
            send_request("load", path=run.path)

    if has_model(run) and not _lock.locked():
        threading.Thread(target=load, daemon=True).start()


def has_model(run: RunSnapshot) -> bool:
    return bool(run.splits) and bool(run.directory.list_model_files()) and run.directory.preprocessor_file.exists()


def require_model(run: RunSnapshot) -> None:
    run.resolve_split(None)
    if not has_model(run):
        raise UserError(
            f"'{run.name}' saved predictions, but no model that Traindeck can ask. That takes a Keras model with "
            "one input of images or numbers, and get_config in any class of your own."
        )


@contextmanager
def _open_model_session(run: RunSnapshot, trust_code: bool) -> Iterator[Callable[..., Any]]:
    require_model(run)
    if not trust_code:
        yield partial(send_request, path=run.path, trusted=False)
        return
    with closing(
        TrainerProcess(count_cores())
    ) as trainer:  # so that the user's code stays in no process that serves others
        yield partial(trainer.send_request, path=run.path, trusted=True)


@contextmanager
def open_predictor(run: RunSnapshot, *, trust_code: bool = False) -> Iterator[Callable[[Inputs], tuple[Array, Array]]]:
    """Yield a function from a batch to its scores, and to whether each input has anything seen in training."""
    with _open_model_session(run, trust_code) as send:
        yield lambda inputs: tuple(send("predict", inputs=inputs.to_message()))


def write_bundle(run: RunSnapshot, output: Path, *, trust_code: bool = False) -> None:
    with _open_model_session(run, trust_code) as send:
        send("bundle", output=output)


def explain_example(run: RunSnapshot, example: Inputs, *, similar_count: int = 6) -> Explanation:
    """Return the attributions for one example, and the indices of the most similar train examples."""
    require_model(run)
    reply = send_request("explain", path=run.path, example=example.to_message(), similar=similar_count)
    return Explanation(reply["influence"], reply["words"], [int(index) for index in reply["similar"]])


def compute_embeddings(run: RunSnapshot, split: str) -> Array:
    require_model(run)
    vectors: Array = send_request("embed", path=run.path, split=split)
    return vectors


def train_folds(run: RunSnapshot, fold_count: int, *, trust_code: bool = False) -> None:
    """Cross-validate the run's recipe with `fold_count` folds, in one of the queue's slots."""
    run.resolve_split("train")
    run.get_recipe()
    max_folds = min(MAX_FOLDS, run.load_dataset().info.splits["train"].count)
    if not 2 <= fold_count <= max_folds:
        raise UserError(f"folds cannot be {fold_count}. It allows a whole number from 2 up to {max_folds}.")
    if execution_grants.needs_user_code(run.record) and not trust_code:
        raise execution_grants.make_untrusted_code_error(run.directory, "suspects", "--folds", str(fold_count))
    queue = Queue(run.path.parent)
    with queue.reserve_slot(), closing(TrainerProcess(queue.threads)) as trainer:
        trainer.send_request("folds", path=run.path, fold_count=fold_count, trusted=trust_code)
