"""Time and memory, of a call or of a fresh process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil


def seconds(call: Callable[[], object], repeats: int = 5) -> float:
    """The least of several times, which is the one that other work on the machine disturbed least."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def fresh_process(code: str, *arguments: object, cache: Path) -> dict[str, Any]:
    """Run `code`. Returns the JSON that it prints last, its seconds, and the peak of its and its workers' MB."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    with tempfile.TemporaryFile() as output:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, env=os.environ | {"XDG_CACHE_HOME": str(cache)})
        while process.poll() is None:
            try:
                peak = max(peak, sum(it.memory_info().rss for it in (process, *process.children(recursive=True))))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.1)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        elapsed = time.perf_counter() - start
        output.seek(0)
        return {"seconds": elapsed, "peak_mb": peak / 1e6} | json.loads(output.read().splitlines()[-1])
