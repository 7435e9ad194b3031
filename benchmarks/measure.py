"""Timing, memory and reporting helpers for the benchmark suites."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from samples import build_command, wait_until

BASELINES_DIRECTORY = Path(__file__).parent / "baselines"
PEERS_PYTHON = Path(__file__).parents[1] / ".venv" / "peers" / "bin" / "python"
AUTOGLUON_PYTHON = PEERS_PYTHON.parents[2] / "autogluon" / "bin" / "python"


@dataclass(frozen=True)
class BenchmarkContext:
    """A suite's temporary directory and command-line options."""

    scratch: Path
    rounds: int
    news: str
    fashion: str
    options: argparse.Namespace

    def compare_contenders(self, title, contenders, unit="s"):
        """Call each of `contenders` once per round, then print and return the medians of what they return.

        Calls are interleaved, so that machine load affects all alike. Each ratio is a contender's median divided by the
        first contender's.
        """
        measurements = {name: [] for name in contenders}
        for _ in range(self.rounds):
            for name, contender in contenders.items():
                measurements[name].append(contender())
        medians = {name: statistics.median(values) for name, values in measurements.items()}
        reference_median = next(iter(medians.values()))
        print(title)
        for name, values in measurements.items():
            spread = f"({min(values):.4g} to {max(values):.4g})"
            print(
                f"  {name:<34}{medians[name]:>9.4g} {unit}  {spread:<22} x{medians[name] / reference_median:.2f}",
                flush=True,
            )
        return medians


def print_result(title, value):
    print(f"{title}: {value}", flush=True)


def time_call(function, *arguments, **options):
    """Call `function`, and return its wall time in seconds."""
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def run_command(*arguments):
    """Run `traindeck` with `arguments` in a new process, as a user does, and return its standard output."""
    process = subprocess.run(build_command(*arguments), capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]
    return process.stdout


def run_command_json(command_name, *arguments):
    return json.loads(run_command(command_name, "--json", *arguments))


def run_baseline(script, *arguments, python=sys.executable):
    """Run `script` from baselines/, and return its JSON output with the process's wall time under "wall"."""
    started = time.perf_counter()
    process = subprocess.run(
        [python, BASELINES_DIRECTORY / script, *map(str, arguments)], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr[-2000:]
    return json.loads(process.stdout.splitlines()[-1]) | {"wall": time.perf_counter() - started}


def find_processes(substring, parent_pid=None):
    """Return the descendants of `parent_pid`, or of this process, whose command line contains `substring`."""
    matches = []
    for child in psutil.Process(parent_pid).children(recursive=True):
        with suppress(psutil.Error):
            if substring in " ".join(child.cmdline()):
                matches.append(child)
    return matches


def sum_rss_megabytes(processes):
    """Return the total resident memory of `processes` in megabytes."""
    return sum(process.memory_info().rss for process in processes) / 1e6


def wait_until_idle(pid):
    """Wait until the standby trainer of the dashboard process `pid` has warmed up and stopped using the CPU."""
    wait_until(
        lambda: (
            (workers := find_processes("trainers.worker", pid))
            and all(worker.cpu_percent(0.7) < 5 for worker in workers)
        )
    )
