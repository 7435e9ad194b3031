"""The trainer process. It serves requests from its standard input, and exits as soon as that closes.

python -m traindeck.trainers.worker THREADS
"""

import gc
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from traindeck.core.errors import UserError, describe_error
from traindeck.core.processes import detach_stdin, start_module
from traindeck.jobs.worker_process import receive_message, send_message
from traindeck.runs.run_directory import RunDirectory

from . import startup

_TASKS = {
    "warm_up": ("warm_up", "warm_up"),
    "folds": ("cross_validation", "save_out_of_fold_predictions"),
    "encode": ("pretrained.preencoding", "encode_run_in_advance"),
    "load": ("model_queries", "preload_model"),
    "predict": ("model_queries", "predict"),
    "embed": ("model_queries", "embed"),
    "bundle": ("bundle.writer", "write_bundle"),
    "explain": ("model_queries", "explain"),
    "list_checkpoint_matrices": ("neural.tensorflow_checkpoints", "list_matrices"),
    "read_checkpoint_matrix": ("neural.tensorflow_checkpoints", "read_matrix"),
}
"""The module and function of each request type."""

_current_run: RunDirectory | None = None


def main(thread_count: int) -> None:
    """Serve requests one at a time, using `thread_count` cores."""
    startup.thread_count = thread_count
    # The pipes move to other descriptors, so that nothing which a library or a model prints can reach them.
    requests, replies = os.fdopen(detach_stdin(), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    pending_requests: queue.Queue[dict[str, Any]] = queue.Queue()
    threading.Thread(target=_read_requests, args=(requests, pending_requests), daemon=True).start()
    while request := pending_requests.get():
        try:
            reply = {"result": _import_task(request["task"])(**request["arguments"])}
        except (Exception, SystemExit) as error:
            reply = {"error": describe_error(error)}
        send_message(replies, reply)
        gc.collect()


def _read_requests(requests: IO[bytes], pending_requests: queue.Queue[dict[str, Any]]) -> None:
    """Queue each request, and exit the process immediately when the pipe closes."""
    while request := receive_message(requests):
        pending_requests.put(request)
    # The runner has exited and released the run's lock, so nothing more may be written. A new runner serves the queue.
    if _current_run:
        with suppress(OSError):
            start_module("traindeck.jobs.runner", _current_run.path.parent)
    os._exit(0)


def _import_task(name: str) -> Callable[..., Any]:
    """Return the handler of the request type `name`. Importing it late loads TensorFlow only when it is needed."""
    if name == "train":
        return _train
    module, function_name = _TASKS[name]
    handler: Callable[..., Any] = getattr(import_module(f"traindeck.trainers.{module}"), function_name)
    return handler


def _train(path: str, trusted: bool) -> None:
    from . import loop

    with _redirect_output_to_run(RunDirectory(Path(path))) as run_directory:
        loop.train(run_directory, trusted=trusted)


@contextmanager
def _redirect_output_to_run(run_directory: RunDirectory) -> Iterator[RunDirectory]:
    """Send all output, including TensorFlow's, to the run's log, and make new files as private as its directory."""
    global _current_run
    _current_run, original_stderr = run_directory, os.dup(2)
    previous_umask = os.umask(0o077)
    os.umask(previous_umask | (~run_directory.path.stat().st_mode & 0o077))
    try:
        with run_directory.output_log.open("ab") as output:
            _redirect_output(output.fileno())
        yield run_directory
    except Exception as error:
        with suppress(OSError):
            print(error if isinstance(error, UserError) else traceback.format_exc())
        raise
    finally:
        _redirect_output(original_stderr)
        os.close(original_stderr)
        os.umask(previous_umask)
        _current_run = None


def _redirect_output(descriptor: int) -> None:
    """Flush standard output and standard error, and point both at `descriptor`."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
        os.dup2(descriptor, stream.fileno())


if __name__ == "__main__":
    main(int(sys.argv[1]))
