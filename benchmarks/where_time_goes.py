"""Profiles each part of the training loop for mlp and cnn in this process, and measures peak float32 FLOP/s."""

import json
import sys
import time
from collections import Counter
from pathlib import Path

import tensorflow as tf
from traindeck.trainers import loop
from traindeck.trainers.checkpoints import TrainingState
from traindeck.trainers.neural import hardware
from traindeck.trainers.neural.learner import NeuralLearner as Learner
from traindeck.trainers.summaries import SummaryWriter

from traindeck.core.processes import count_cores
from traindeck.jobs.launch import create_run, prepare_request
from traindeck.recipes.recipe import load_recipe
from traindeck.runs.run_directory import RunDirectory

# FLOPs per step: the forward pass, and the gradients for the weights and for every layer's input but the first.
# The count for cnn assumes direct convolutions, so it overstates the real work.
FLOPS = {
    "mlp": 200 * (2 * 784 * 300 + 3 * 300 * 10),
    "cnn": 200 * (2 * 784 * 25 * 32 + 3 * (196 * 25 * 32 * 64 + 3136 * 1024 + 1024 * 10)),
}
seconds_by_part = Counter()


def patch_with_timer(owner, method, part):
    """Wrap `method` of the class `owner`, so that its run time is added to `seconds_by_part[part]`."""
    original = getattr(owner, method)

    def timed_method(*arguments, **options):
        started = time.perf_counter()
        result = original(*arguments, **options)
        seconds_by_part["compiling" if method == "advance" and not arguments[1] else part] += (
            time.perf_counter() - started
        )
        return result

    setattr(owner, method, timed_method)


for name in (
    "__init__",
    "write_graph",
    "write_steps",
    "write_weight_histograms",
    "write_gradient_histograms",
    "write_validation",
):
    patch_with_timer(SummaryWriter, name, "logging and checkpoints")
patch_with_timer(TrainingState, "save", "logging and checkpoints")
patch_with_timer(RunDirectory, "save_progress", "logging and checkpoints")
patch_with_timer(Learner, "__init__", "building")
patch_with_timer(Learner, "advance", "steps")
patch_with_timer(Learner, "evaluate", "validation")
loop.finish_run = lambda state, *_: seconds_by_part.update(total=state.counters.seconds, count=state.counters.step)

hardware.configure_tensorflow(count_cores())
square, peak_flops = tf.random.normal([2048, 2048]), 0
for _ in range(20):
    started = time.perf_counter()
    tf.matmul(square, square).numpy()
    peak_flops = max(peak_flops, 2 * 2048**3 / (time.perf_counter() - started))

results = {"float32 limit, by a large matrix product": f"{peak_flops / 1e9:.0f} GFLOP/s"}
for recipe, flops in FLOPS.items():
    seconds_by_part.clear()
    run_directory, lock = create_run(Path(sys.argv[1]), prepare_request(load_recipe(recipe)))
    loop.train(run_directory, trusted=False)
    total, count = seconds_by_part.pop("total"), seconds_by_part.pop("count")
    parts = ", ".join(f"{part} {seconds / total:.1%}" for part, seconds in seconds_by_part.most_common())
    achieved_flops = flops * count / seconds_by_part["steps"]
    results[recipe] = (
        f"{total:.2f} s: {parts}. The steps run at {achieved_flops / 1e9:.0f} GFLOP/s, "
        f"{achieved_flops / peak_flops:.0%} of the limit"
    )
print(json.dumps(results))
