"""Encodes a run's examples before it is sent to a machine that has neither the original files nor the encoder."""

import time
from contextlib import suppress
from pathlib import Path

from traindeck.recipes.plan import TrainingPlan
from traindeck.runs.run_snapshot import RunSnapshot

from .. import startup
from ..learner import TrainingContext
from ..phases import PhaseReporter, StopRequested
from ..registry import get_learner_type


def encode_run_in_advance(path: str) -> None:
    """Write the encoder vectors of the run at `path`, and record the precision that they have."""
    run = RunSnapshot.read(Path(path))
    settings, dataset, record = run.get_recipe().settings, run.load_dataset(), run.record
    train, learner_type = dataset.load_split("train"), get_learner_type(settings.model)
    from .dataset_encoding import encode_run
    from .encoder_inputs import EncoderInputs

    # The node must use this machine's precision, which is that of the vectors. A trial has one core.
    runtime = record.runtime or learner_type.choose_runtime(
        TrainingPlan(settings, len(train)), dataset.info, startup.thread_count
    )
    run.directory.update_record(runtime=record.runtime or runtime.model_copy(update={"threads": 1}))
    on_progress = PhaseReporter(run.directory, time.monotonic()).report
    context = TrainingContext(
        settings, dataset.info, train, runtime, None, dataset, run.path, on_progress, record.encoders
    )
    with suppress(StopRequested):
        encode_run(context, EncoderInputs(context))
