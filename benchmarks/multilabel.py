"""Times the whole `traindeck train --data` command on GoEmotions, against one epoch of fine-tuning BERT in PyTorch.

The command starts with the weights downloaded, and with no dataset or vector cached. An epoch of the baseline takes
hours on a CPU, so its time is extrapolated from `BASELINE_STEP_COUNT` batches, and its accuracy is not measured.
"""

from pathlib import Path

from measure import PEERS_PYTHON, print_result, run_baseline
from tables import run_traindeck

from traindeck.core import cache
from traindeck.jobs.launch import prepare_request
from traindeck.recipes import auto
from traindeck.recipes.downloads import fetch_weights

BASELINE_STEP_COUNT = 30


def run(bench):
    assert bench.options.public, "--public must name a directory that contains texts/goemotions."
    source = Path(bench.options.public, "texts", "goemotions")
    for record in prepare_request(auto.resolve_recipe("auto", {}, source).recipe).encoders:
        fetch_weights(record)
    for seed in range(bench.rounds):
        for entry in cache.VECTORS.list_entries():
            cache.remove_entry(entry)
        snapshot, seconds = run_traindeck(bench, seed, source)
        metrics = snapshot.record.metrics["test"]
        print_result("Traindeck", f"macro F1 {metrics.f1:.3f}, micro F1 {metrics.micro_f1:.3f}, {seconds:.0f} s")
    if not bench.options.alone:
        reply = run_baseline("pytorch_multilabel.py", source / "train.csv", BASELINE_STEP_COUNT, python=PEERS_PYTHON)
        print_result("One epoch of BERT", f"{reply['epoch_seconds']:.0f} s  x{reply['epoch_seconds'] / seconds:.2f}")
