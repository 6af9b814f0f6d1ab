"""Profiling the five real graphs, and totalling the analytical model's terms of all their configs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.benchmarks.measure import seconds


def _ratios(file: Path) -> list[float]:
    calls = (lambda: str(tg.profile(tg.load(file))), lambda: tg.physical_totals(tg.load(file)))
    baseline = seconds(lambda: dict(np.load(file)), 9)
    return [seconds(call, 9) / baseline for call in calls]


def run(files: list[Path]) -> Iterator[str]:
    """Yield the lines of a table of profiling time, relative to `np.load`.

    Args:
        files: The measured layout graphs.
    """
    yield "| graph | load, profile and print / np.load | load and physical_totals / np.load |"
    yield "|---|---|---|"
    for file in files:
        yield f"| {file.stem} | {' | '.join(f'{ratio:.2f}' for ratio in _ratios(file))} |"
    yield ""
