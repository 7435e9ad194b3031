"""Benchmarks Traindeck against its alternatives, and prints medians and ratios. Start it with benchmarks/run."""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

from measure import BenchmarkContext

SUITES = ("training", "launching", "sweeping", "reading", "importing", "serving", "answering", "suspecting", "tracking")
SLOW_SUITES = ("accuracy", "examining", "soaking", "own_data", "tables", "regression", "multilabel")
AVX2_ENVIRONMENT = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", help=f"By default {', '.join(SUITES)}. Also: {', '.join(SLOW_SUITES)}.")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--news", default="", help="The path of 20news-bydate.tar.gz.")
parser.add_argument("--fashion", default="", help="A directory with the IDX files of Fashion-MNIST.")
parser.add_argument("--public", default="", help="A directory with the public datasets that the suites name.")
parser.add_argument("--rows", default="", help="A comma-separated list of the suite's rows to run.")
parser.add_argument("--avx2", action="store_true", help="For own_data and training: use only AVX2 and float32.")
parser.add_argument("--alone", action="store_true", help="For the suites on public data: skip the alternatives.")
options = parser.parse_args()
os.environ.update(AVX2_ENVIRONMENT if options.avx2 else {})

for suite in options.suites or SUITES:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.environ["TRAINDECK_CACHE"] = f"{scratch}/cache"
        print(f"\n## {suite}", flush=True)
        import_module(suite).run(
            BenchmarkContext(Path(scratch), options.rounds, options.news, options.fashion, options)
        )
