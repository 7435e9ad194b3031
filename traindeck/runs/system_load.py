"""Samples the CPU, memory and GPUs that a run uses while it trains.

The samples have their own file, so that they are never mistaken for metrics that the run logged.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from pydantic import ValidationError

from traindeck.core.frozen_model import FrozenModel
from traindeck.core.processes import count_cores
from traindeck.runs.run_directory import RunDirectory

_FIRST_INTERVAL = 0.5
_MIN_INTERVAL, _MAX_INTERVAL = 2.0, 60.0
_MAX_CPU_FRACTION = 0.002


class LoadSample(FrozenModel):
    """A line of load.jsonl."""

    wall_time: float
    cpu: float
    """In percent of the cores that the run may use, since the sample before."""
    memory: int
    """The resident bytes of the process and its descendants."""
    gpus: dict[int, tuple[float, int]] = {}
    """Each GPU's utilization in percent, and its bytes in use. These include other processes."""

    def to_dict(self) -> dict[str, float]:
        values = {"cpu_percent": self.cpu, "memory_gib": self.memory / 2**30}
        for gpu_index, (busy, used) in self.gpus.items():
            values |= {f"gpu{gpu_index}_percent": busy, f"gpu{gpu_index}_memory_gib": used / 2**30}
        return values


def read_load_samples(run_directory: RunDirectory) -> list[LoadSample]:
    samples = []
    with suppress(OSError):
        for line in run_directory.system_load_file.read_bytes().splitlines():
            with suppress(ValidationError):  # a kill may have truncated the line
                samples.append(LoadSample.model_validate_json(line))
    return samples


def compute_peak_load(run_directory: RunDirectory) -> dict[str, float]:
    peaks: dict[str, float] = {}
    for sample in read_load_samples(run_directory):
        peaks |= {name: max(value, peaks.get(name, 0)) for name, value in sample.to_dict().items()}
    return peaks


@contextmanager
def sample_system_load(run_directory: RunDirectory, pid: int) -> Iterator[None]:
    """Sample the process `pid` and its descendants in a thread, at intervals that grow as the run goes on."""
    ended = threading.Event()
    thread = threading.Thread(
        target=_sample_until_ended, args=(run_directory, pid, ended), name="traindeck-load", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(1)


def _sample_until_ended(run_directory: RunDirectory, pid: int, ended: threading.Event) -> None:
    import psutil

    with suppress(psutil.Error):
        process, interval = psutil.Process(pid), _FIRST_INTERVAL
        start_time = previous_time = time.monotonic()
        previous_cpu_seconds = _measure_usage(process)[0]
        while not ended.wait(interval):
            gpus, thread_start_time = _find_gpus(), time.thread_time()
            now, (seconds, memory) = time.monotonic(), _measure_usage(process)
            cpu = min(max(100 * (seconds - previous_cpu_seconds) / (now - previous_time) / count_cores(), 0), 100)
            sample = LoadSample(
                wall_time=round(time.time(), 2), cpu=round(cpu, 1), memory=memory, gpus=_measure_gpu_load(gpus)
            )
            with suppress(OSError), run_directory.system_load_file.open("ab") as file:
                file.write(sample.model_dump_json(exclude_defaults=True).encode() + b"\n")
            previous_time, previous_cpu_seconds = now, seconds
            interval = min(max(_MIN_INTERVAL, (now - start_time) / 200), _MAX_INTERVAL)
            interval = max(interval, (time.thread_time() - thread_start_time) / _MAX_CPU_FRACTION)


def _measure_usage(process: Any) -> tuple[float, int]:
    """Return the CPU seconds and resident bytes of `process` and its descendants. Seconds include ended ones."""
    import psutil

    seconds, memory = 0.0, 0
    for member in (process, *process.children(recursive=True)):
        with suppress(psutil.Error), member.oneshot():
            times, used = member.cpu_times(), member.memory_info()
            seconds += times.user + times.system + times.children_user + times.children_system
            memory += used.rss - (0 if member is process else getattr(used, "shared", 0))
    return seconds, memory


@cache
def _find_gpus() -> list[Any]:
    import pynvml

    with suppress(pynvml.NVMLError):  # there is no NVIDIA driver
        pynvml.nvmlInit()
        return [pynvml.nvmlDeviceGetHandleByIndex(gpu_index) for gpu_index in range(pynvml.nvmlDeviceGetCount())]
    return []


def _measure_gpu_load(gpus: list[Any]) -> dict[int, tuple[float, int]]:
    import pynvml

    load = {}
    for gpu_index, gpu in enumerate(gpus):
        with suppress(pynvml.NVMLError):  # a GPU in MIG mode reports no utilization
            memory = pynvml.nvmlDeviceGetMemoryInfo(gpu, pynvml.nvmlMemory_v2)
            load[gpu_index] = pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu, memory.used
    return load
