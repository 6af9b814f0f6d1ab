"""Time and memory, of a call or of a fresh process."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from scripts.results.recipes import REPOSITORY


def seconds(call: Callable[[], object], repeats: int = 5) -> float:
    """Return a call's least processor time, which is the one that other work on the machine disturbed least.

    Args:
        call: What to time.
        repeats: How many times to call it.
    """
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


@dataclass(frozen=True)
class Finished:
    printed: str
    seconds: float  # by the clock
    processor_seconds: float  # with those of its workers
    peak_mb: float  # of its and its workers' resident memory together, looked at twenty times a second


def fresh_process(*arguments: object, cores: int = 1) -> Finished:
    """Run Python in a new process with an empty feature cache, and return its output, time and memory.

    Torch gets one thread: several slow each other many times over once anything else runs on the machine.

    Args:
        *arguments: Python's command-line arguments.
        cores: How many cores the process may use.
    """
    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryDirectory() as cache:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        environment = os.environ | threads | {"XDG_CACHE_HOME": cache, "PYTHONPATH": str(REPOSITORY)}
        start = time.perf_counter()
        peak = 0
        spent = {}
        process = psutil.Popen(command, stdout=output, env=environment)
        process.cpu_affinity(process.cpu_affinity()[:cores])
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                tree = (process, *process.children(recursive=True))
                peak = max(peak, sum(member.memory_info().rss for member in tree))
                spent |= {member.pid: sum(member.cpu_times()[:2]) for member in tree}
            time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Finished(output.read(), time.perf_counter() - start, sum(spent.values()), peak / 1e6)
