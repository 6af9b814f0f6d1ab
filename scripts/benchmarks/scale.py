"""Memory and time on generated graphs, up to the full dataset's size."""

import tracemalloc
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.benchmarks.datasets import saved
from scripts.benchmarks.measure import fresh_process, seconds
from scripts.benchmarks.models import checked
from scripts.simulate import layout_graph, tile_graph

_LOAD = """
import psutil, sys, pyarrow, tpugraphs.data.load
print(psutil.Process().memory_info().rss / 1e6)
tpugraphs.data.load.load(sys.argv[1])
"""
_COMMAND = """
import sys
from tpugraphs.cli import main
try:
    main(sys.argv[1:])
except SystemExit as stop:
    assert not stop.code
print("torch" in sys.modules)
"""


def memory(root: Path, scale: float) -> Iterator[str]:
    """Report the memory that loading a large file takes, and which commands import torch.

    Args:
        root: The folder for generated files.
        scale: The fraction of the full size to generate, above 0 and at most 1.
    """
    sizes = {"nodes": 7000, "configurable": 300, "knobs": 25, "configs": max(round(scale * 40_000), 10)}
    large = saved(root / "large.npz", lambda: layout_graph(**sizes, drift=0.55))
    loading = fresh_process("-c", _LOAD, large)
    added = loading.peak_mb - float(loading.printed)
    inflated = sum(member.file_size for member in zipfile.ZipFile(large).infolist()) / 1e6
    yield f"loading a file that inflates to {inflated:,.0f} MB adds {added:.0f} MB to a fresh process"
    for arguments in (["--help"], ["inspect", saved(root / "kernel.npz", tile_graph)]):
        imported = fresh_process("-c", _COMMAND, *arguments).printed.split()[-1]
        yield f"tpugraphs {arguments[0]} imports torch: {imported}"
    yield ""


def _costs(root: Path, model: tg.CostModel, sizes: dict[str, int]) -> np.ndarray:
    """The time and the peak memory."""
    file = saved(root / f"{'-'.join(map(str, sizes.values()))}.npz", lambda: layout_graph(**sizes))
    checked(model, tg.load(file))
    tracemalloc.start()
    model.predict(tg.load(file))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds(lambda: model.predict(tg.load(file)), 2), peak])


def growth(model: tg.CostModel, root: Path, scale: float) -> Iterator[str]:
    """Report how time and memory grow with ten times the configs or the nodes.

    Args:
        model: The model to time.
        root: The folder for generated files.
        scale: The fraction of the full size to generate, above 0 and at most 1.
    """
    tied = {"nodes": 4000, "configurable": 200, "knobs": 20, "configs": max(round(scale * 2000), 10)}
    untied = tied | {"knobs": 200}
    wider = {"nodes": 40_000, "configurable": 2000}
    for what, small, large in (
        ("configs", tied, tied | {"configs": 10 * tied["configs"]}),
        ("nodes", tied, tied | wider),
        ("nodes, none of them tied", untied, untied | wider | {"knobs": 2000}),
    ):
        time, peak = _costs(root, model, large) / _costs(root, model, small)
        yield (
            f"load and predict with ten times the {what}: {time:.1f} x the processor time, "
            f"{peak:.1f} x the peak memory outside torch"
        )
    yield ""
