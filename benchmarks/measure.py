"""Timing and memory, measured the same way for streamproj and for its peers."""

import json
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Run(NamedTuple):
    seconds: float
    peaks: list[float]  # MiB, of the command and each process that it started, largest first
    result: dict


def best_times(contenders, rounds=5):
    """Take turns, so that a slow spell of the machine hits all alike. The first turn warms up."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, function in contenders.items():
            start = time.perf_counter()
            function()
            times[name].append(time.perf_counter() - start)
    return {name: min(taken[1:]) for name, taken in times.items()}


def run_module(*arguments, stdin=None):
    """Run `python -m ...`, which must print JSON, and watch its processes' peak memory."""
    command = [sys.executable, "-m", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start, peaks = time.perf_counter(), {}
        process = psutil.Popen(command, stdin=stdin, stdout=output, stderr=log)
        while process.poll() is None:
            note_peaks(process, peaks)
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - start
        output.seek(0), log.seek(0)
        if process.returncode:
            raise RuntimeError(log.read())
        return Run(seconds, sorted(peaks.values(), reverse=True), json.load(output))


def note_peaks(process, peaks):
    """Raise the peak MiB that `peaks` holds for the process and each that it started."""
    with suppress(psutil.Error, OSError):
        for member in (process, *process.children(recursive=True)):
            peaks[member.pid] = max(peaks.get(member.pid, 0), _peak_mib(member))


def _peak_mib(process):
    if sys.platform != "linux":
        return process.memory_info().rss / 2**20
    # The kernel's high-water mark misses no peak between two samples.
    words = Path(f"/proc/{process.pid}/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) / 1024 if "VmHWM:" in words else 0
