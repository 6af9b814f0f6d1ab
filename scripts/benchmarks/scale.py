"""Memory and time on generated graphs, up to the full dataset's size."""

import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.benchmarks.datasets import saved
from scripts.benchmarks.measure import fresh_process, seconds
from scripts.benchmarks.models import Models
from scripts.simulate import layout_graph, tile_graph

_LOAD = """
import re, sys, zipfile, pyarrow, tpugraphs.loading as loading
status = lambda key: int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
before = status("VmRSS")
loading.load(sys.argv[1])
print(status("VmHWM") - before, sum(member.file_size for member in zipfile.ZipFile(sys.argv[1]).infolist()) / 1e6)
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
    sizes = {"nodes": 7000, "configurable": 300, "knobs": 25, "configs": max(round(scale * 40_000), 10)}
    large = saved(root / "large.npz", lambda: layout_graph(**sizes, drift=0.55))
    added, inflated = map(float, fresh_process("-c", _LOAD, large).printed.split())
    yield f"loading a file that inflates to {inflated:,.0f} MB adds {added:.0f} MB to a fresh process"
    for arguments in (["--help"], ["inspect", saved(root / "kernel.npz", tile_graph)]):
        imported = fresh_process("-c", _COMMAND, *arguments).printed.split()[-1]
        yield f"tpugraphs {arguments[0]} imports torch: {imported}"
    yield ""


def _costs(root: Path, models: Models, sizes: dict[str, int]) -> dict[str, np.ndarray]:
    """Each model's time and peak memory."""
    file = saved(root / f"{'-'.join(map(str, sizes.values()))}.npz", lambda: layout_graph(**sizes))
    models.checked(tg.load(file))
    costs = {}
    for name, model in models.learned.items():
        tracemalloc.start()
        model.predict(tg.load(file))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        costs[name] = np.array([seconds(lambda model=model: model.predict(tg.load(file)), 2), peak])
    return costs


def growth(models: Models, root: Path, scale: float) -> Iterator[str]:
    tied = {"nodes": 4000, "configurable": 200, "knobs": 20, "configs": max(round(scale * 2000), 10)}
    untied = tied | {"knobs": 200}
    wider = {"nodes": 40_000, "configurable": 2000}
    for what, small, large in (
        ("configs", tied, tied | {"configs": 10 * tied["configs"]}),
        ("nodes", tied, tied | wider),
        ("nodes, none of them tied", untied, untied | wider | {"knobs": 2000}),
    ):
        before, after = _costs(root, models, small), _costs(root, models, large)
        for name in before:
            time, peak = after[name] / before[name]
            yield (
                f"{name}: load and predict with ten times the {what}: {time:.1f} x the processor time, "
                f"{peak:.1f} x the peak memory outside torch"
            )
    yield ""
