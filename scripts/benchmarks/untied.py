"""Graphs in which every configurable node is a knob of its own, so that few states are shared."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import tpugraphs as tg
from scripts.benchmarks.datasets import saved
from scripts.benchmarks.measure import fresh_process, seconds
from scripts.benchmarks.models import SAGE_METHOD, checked, sage_seconds
from scripts.simulate import layout_graph
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.knobs import Knobs

_NODES = 32_000
_CONFIGURABLE = 1600
_CONFIGS = 10_000
_MEASUREMENTS = 128
_PREDICT = "import sys, tpugraphs as tg; tg.load_model(sys.argv[1]).predict(tg.load(sys.argv[2]))"


def scoring(run: str, root: Path, scale: float) -> Iterator[str]:
    """Report the time and memory to score a large graph with no tied nodes.

    Args:
        run: The weights of `gnn`, as `load_model` takes them.
        root: The folder for generated files.
        scale: The fraction of the full size to generate, above 0 and at most 1.
    """
    configs = max(round(scale * _CONFIGS), 10)
    sizes = {"nodes": _NODES, "configurable": _CONFIGURABLE, "knobs": _CONFIGURABLE, "configs": configs}
    file = saved(root / "untied.npz", lambda: layout_graph(**sizes))
    graph = tg.load(file)
    sage = sage_seconds(graph)
    for name, model in checked(tg.load_model(run), graph).items():
        time = seconds(functools.partial(model.predict, graph), 1)
        yield (
            f"{name}: predict on {len(graph.knobs):,} untied nodes of {graph.num_nodes:,} with {configs:,} configs "
            f"takes {time:.2f} s of one thread, {sage / time:,.1f} x as fast as `sage`"
        )
    peak = fresh_process("-c", _PREDICT, run, file).peak_mb
    yield f"A fresh process that loads the file and predicts with gnn peaks at {peak:,.0f} MB"
    yield f"{SAGE_METHOD}\n"


def _untied(graph: LayoutGraph) -> LayoutGraph:
    """Each node takes its layouts from configs in an order of its own. The runtimes are simulated."""
    random = np.random.default_rng(0)
    knobs = graph.knobs
    choices = random.permuted(knobs.choices(knobs.options), axis=0)
    blocks = (knobs.slots[block].astype(np.float32) for block in np.array_split(choices, 16))
    untied = replace(graph, knobs=Knobs.from_blocks(knobs.node_ids, blocks), default_config=None)
    runtimes = np.exp(tg.train([], arch="physical").predict(untied)) * random.lognormal(0, 0.01, graph.num_configs)
    return replace(untied, config_runtime=(runtimes * 1e9).astype(np.int64), label_source="simulated")


def _updating_seconds(model: tg.CostModel, graph: LayoutGraph) -> float:
    random = np.random.default_rng(0)
    measured = random.choice(graph.num_configs, _MEASUREMENTS, replace=False)

    def uncertainty(asked: tg.Graph) -> np.ndarray:
        return model.update(graph, measured, graph.runtimes[measured]).uncertainty(asked)

    order = random.permutation(graph.num_configs)
    np.testing.assert_allclose(uncertainty(graph.select(order)), uncertainty(graph)[order], rtol=1e-3)
    return seconds(lambda: uncertainty(graph), 3)


def updating(model: tg.CostModel, file: Path) -> Iterator[str]:
    """Report how much longer `update` and `uncertainty` take once a graph's nodes are untied.

    Args:
        model: The model to time.
        file: A measured layout graph.
    """
    tied = tg.load(file)
    untied = _untied(tied)
    few, many = (_updating_seconds(model, graph) for graph in (tied, untied))
    yield (
        f"`update` with {_MEASUREMENTS} measurements and `uncertainty` for {tied.num_configs:,} configs of "
        f"{tied.name} take {many / few:.1f} x as long with {len(untied.knobs)} untied nodes (simulated runtimes) "
        f"as with its {len(tied.knobs)} knobs (measured ones): {many:.2f} s and {few:.2f} s of one thread\n"
    )
