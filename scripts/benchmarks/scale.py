"""Memory, training and submitting at the full dataset's size, each in a fresh process with an empty cache."""

import shutil
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tpugraphs as tg
from scripts.benchmarks.datasets import saved
from scripts.benchmarks.measure import fresh_process, seconds
from scripts.reference import slow_scores
from scripts.simulate import layout_graph
from tpugraphs.evaluation.scoring import score_submission

_LOAD = """
import json, re, sys, zipfile, pyarrow, tpugraphs.loading as loading
status = lambda key: int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1e3
before = status("VmRSS")
loading.load(sys.argv[1])
inflated = sum(it.file_size for it in zipfile.ZipFile(sys.argv[1]).infolist()) / 1e6
print(json.dumps({"added": status("VmHWM") - before, "inflated": inflated}))
"""
_TRAIN = """
import json, sys, time, tpugraphs as tg
from tpugraphs.features.cache import cached_examples
from tpugraphs.models.architectures import ARCHITECTURES
graphs = tg.Dataset(sys.argv[1]).graphs(sys.argv[2], "train")
start = time.perf_counter()
summaries = [it.summary for it in cached_examples(graphs.paths, "tables")]
filled = time.perf_counter()
steps = -(-len(graphs) // ARCHITECTURES["tables"][summaries[0].kind].graphs_a_step)
tg.train(graphs, steps=steps, configs_a_step=10**9, device="cpu")
times = {"fill": filled - start, "epoch": time.perf_counter() - filled}
print(json.dumps({"graphs": len(graphs), "configs": sum(it.configs for it in summaries), **times}))
"""
_COMMAND = """
import json, sys
from tpugraphs.cli import main
try:
    main(sys.argv[1:])
except SystemExit as stop:
    assert not stop.code
print(json.dumps({"torch": "torch" in sys.modules}))
"""


def memory(root: Path) -> Iterator[str]:
    it = fresh_process(_LOAD, root / "large.npz", cache=root / "cache")
    yield f"loading a file that inflates to {it['inflated']:,.0f} MB adds {it['added']:.0f} MB"
    for arguments in (["--help"], ["inspect", root / "npz/tile/xla/test/program0_0.npz"]):
        it = fresh_process(_COMMAND, *arguments, cache=root / "cache")
        yield f"tpugraphs {arguments[0]} imports torch: {it['torch']}"


def training(root: Path) -> Iterator[str]:
    for collection in ("layout:nlp:random", "tile:xla"):
        shutil.rmtree(root / "cache", ignore_errors=True)
        it = fresh_process(_TRAIN, root, collection, cache=root / "cache")
        yield (
            f"training on {it['graphs']:,} graphs of {collection}, {it['configs']:,} distinct configs: filling the "
            f"cache {it['fill']:.0f} s, an epoch over every config {it['epoch']:.0f} s, peak {it['peak_mb']:,.0f} MB"
        )
    shutil.rmtree(root / "cache")


def submission(root: Path) -> Iterator[str]:
    it = fresh_process(_COMMAND, "submit", "--data", root, "--out", root / "submission.csv", cache=root / "cache")
    rows = score_submission(root / "submission.csv", tg.Dataset(root), "test").rows
    yield f"a valid submission of {rows} rows, start-up included: {it['seconds']:.0f} s"


def _cost(root: Path, model: tg.CostModel, sizes: dict[str, Any]) -> np.ndarray:
    file = saved(root / f"{'-'.join(map(str, sizes.values()))}.npz", lambda: layout_graph(**sizes))
    graph = tg.load(file)
    np.testing.assert_allclose(model.predict(graph)[:3], slow_scores(model, graph, range(3)), atol=1e-7)
    tracemalloc.start()
    model.predict(tg.load(file))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds(lambda: model.predict(tg.load(file)), 3), peak])


def growth(root: Path) -> Iterator[str]:
    model, tied = tg.load_model(), {"nodes": 4000, "configurable": 200, "knobs": 20, "configs": 2000}
    untied = tied | {"knobs": 200}
    wider = {"nodes": 40_000, "configurable": 2000}
    for name, small, large in (
        ("configs", tied, tied | {"configs": 20_000}),
        ("nodes", tied, tied | wider),
        ("nodes, none of them tied", untied, untied | wider | {"knobs": 2000}),
    ):
        time, peak = _cost(root, model, large) / _cost(root, model, small)
        yield f"load and predict with ten times the {name}: {time:.1f} x the time, {peak:.1f} x the traced memory"
