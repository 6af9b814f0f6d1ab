"""What the tile network reads: the kernel's nodes, each config's geometry over their tensors, and physical terms.

To add an input, add it to one of the two tables here, as in `layout_inputs`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tpugraphs._base.arrays import signed_log
from tpugraphs.analytical.target import V3, Target
from tpugraphs.analytical.tile.kernel import Kernel
from tpugraphs.analytical.tile.tiling import Tile
from tpugraphs.analytical.tile.timing import KernelTime
from tpugraphs.graph import columns
from tpugraphs.graph.graphs import TileGraph
from tpugraphs.graph.opcodes import OPCODE_IDS
from tpugraphs.nn.features.inputs import Table, blocks_of, finite
from tpugraphs.nn.features.user_columns import no_columns

# Each gives a value for each config, scaled to vary by about 1. A vector's lanes stand for its sublanes too.
OF_A_TILE: dict[str, Callable[[Tile], np.ndarray]] = {
    "registers": lambda tile: np.log(tile.registers) / 2 - 2,
    "tiles": lambda tile: np.log(tile.count) / 2 - 1,
    "fetches of each": lambda tile: np.log(tile.fetches / tile.count) / 2,
    "overhang": lambda tile: np.log(tile.registers / tile.clipped_registers) * 5,
    "run": lambda tile: np.log(tile.run) / 2 - 1,
    "stride": lambda tile: np.log(tile.stride / tile.run),
    "lanes": lambda tile: np.log(tile.bounds[-1]),
    "sublanes": lambda tile: np.log(tile.bounds[-2:][0]),
    "share of the lanes": lambda tile: tile.bounds[-1] / tile.extent[-1] * 3 - 2,
    "share of the sublanes": lambda tile: tile.bounds[-2:][0] / tile.extent[-2:][0] * 3 - 2,
}
OF_A_CONFIG: dict[str, Callable[[KernelTime], np.ndarray]] = {
    "iterations": lambda time: np.log(time.tiling.iterations) / 2 - 2,
    "few iterations": lambda time: 3 / time.tiling.iterations,
    "passes": lambda time: np.log(time.tiling.iterations / time.tiling.output_tiles),
    "several passes": lambda time: time.tiling.iterations > time.tiling.output_tiles,
    "vector memory": lambda time: np.log((time.traffic.held_bytes + 1) / 2**20) / 2,
    "fetched again": lambda time: np.log((time.traffic.moved_bytes + 1) / (time.traffic.stored_bytes + 1)),
    "rows": lambda time: np.log1p(time.matmuls.rows) / 3,
    "filter loads": lambda time: np.log1p(time.matmuls.loads / time.tiling.iterations) / 2,
}
NODE_COLUMNS = columns.COUNT - 1  # all but the parameter number

# Nodes that hand a tensor on as it is.
_PASSING = ("parameter", "fusion", "call", "bitcast")


@dataclass(frozen=True)
class TileFeatures:
    """A **worker** is a node that a config bears on: one that fetches a tile or works on one."""

    opcode: np.ndarray  # (nodes,)
    node_x: np.ndarray  # (nodes, node features)
    edges: np.ndarray  # (2, edges): consumers and producers
    is_kernel: np.ndarray  # (edges,): whether the producer is the convolution's filter
    workers: np.ndarray  # (workers,): their nodes
    worker_view: np.ndarray  # (workers,): the anchor's view is 0
    worker_edges: np.ndarray  # (2, edges) between workers, through the nodes that only hand a tensor on
    worker_is_kernel: np.ndarray
    view_x: np.ndarray  # float16 (configs, views, tile features)
    config_x: np.ndarray  # float16 (configs, config features)
    busy: np.ndarray  # (configs, terms), as shares of the physical model's seconds
    iterations: np.ndarray  # (configs,)
    log_seconds: np.ndarray  # float64 (configs,): the physical model's
    own: np.ndarray = field(default_factory=no_columns)  # (nodes, the user's columns)

    @classmethod
    def of(cls, graph: TileGraph, target: Target = V3) -> Self:
        program, time = graph.program, KernelTime.of(graph, target)
        kernel, seconds = time.tiling.kernel, time.seconds
        filter_node = kernel.convolution.filter_node if kernel.convolution else -1
        workers, worker_edges = _workers(kernel, filter_node)
        consumers, producers = program.edge_index.T
        views = list(dict.fromkeys([kernel.anchor, *(kernel.views[node] for node in workers)]))
        view_number = {view: number for number, view in enumerate(views)}
        tiles = [_inputs(OF_A_TILE, len(seconds), time.tiling.tiles[view]) for view in views]
        whole = [*signed_log(graph.config_feat).T / 2, *_inputs(OF_A_CONFIG, len(seconds), time)]
        return cls(
            opcode=program.node_opcode.astype(np.int64),
            node_x=signed_log(np.delete(program.node_feat, columns.PARAMETER_NUMBER, axis=1)),
            edges=np.ascontiguousarray(program.edge_index.T),
            is_kernel=(producers == filter_node) & (program.node_opcode[consumers] == OPCODE_IDS["convolution"]),
            workers=np.array(workers, dtype=np.int64),
            worker_view=np.array([view_number[kernel.views[node]] for node in workers], dtype=np.int64),
            worker_edges=np.array(list(worker_edges), dtype=np.int64).reshape(-1, 2).T.copy(),
            worker_is_kernel=np.array(list(worker_edges.values()), dtype=bool),
            view_x=np.array(tiles).transpose(2, 0, 1).copy(),
            config_x=np.array(whole, np.float32).T.astype(np.float16, order="C"),
            busy=(time.busy / seconds).T.astype(np.float32, order="C"),
            iterations=time.tiling.iterations.clip(max=2.0**60).astype(np.float32),
            log_seconds=np.log(seconds),
        )

    @property
    def node_ids(self) -> np.ndarray:
        return np.arange(len(self.opcode))


def _inputs(table: Table, configs: int, given: Tile | KernelTime) -> np.ndarray:
    """float16 (inputs, configs)."""
    return finite(np.concatenate(blocks_of(table, (configs,), given), dtype=np.float32).astype(np.float16), list(table))


def _workers(kernel: Kernel, filter_node: int) -> tuple[list[int], dict[tuple[int, int], bool]]:
    """The workers' nodes, and which worker consumes which, with whether that is its filter.

    Scalars and their broadcasts have no tile to speak of.
    """
    workers: list[int] = []
    edges: dict[tuple[int, int], bool] = {}
    maker: dict[int, int] = {}  # the worker whose tensor each node holds
    for node in _sources_first(kernel.dataflow.sources):
        opcode = kernel.dataflow.nodes[node].opcode
        makers = [maker[source] for source in kernel.dataflow.sources[node] if source in maker]
        if opcode in _PASSING and len(makers) == 1:
            maker[node] = makers[0]
        elif node in kernel.views and (makers or opcode != "broadcast"):
            maker[node] = len(workers)
            filter_maker = maker.get(filter_node) if opcode == "convolution" else None
            edges |= {(len(workers), source): source == filter_maker for source in makers}
            workers.append(node)
    return workers, dict(sorted(edges.items()))


def _sources_first(sources: list[list[int]]) -> list[int]:
    """Every node after its sources. A fusion's parameters come before what they are given in a file."""
    order, seen = [], set()
    waiting = [(node, False) for node in reversed(range(len(sources)))]
    while waiting:
        node, ready = waiting.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            waiting += [(node, True), *((source, False) for source in sources[node])]
    return order
