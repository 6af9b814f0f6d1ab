"""What the tile network reads: the kernel's nodes, the tiles that each config cuts, and the analytical model's terms.

To add an input, add an entry to `TILE_INPUTS` or `CONFIG_INPUTS`. The rules at the top of `layout_inputs.py` hold here
too: runs store the names, so an input is never renamed, and it should vary by about 1.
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
from tpugraphs.nn.features.layout_inputs import InputTable, check_finite, compute_inputs
from tpugraphs.nn.features.user_columns import no_columns


def _second_minor(by_dimension: np.ndarray) -> np.ndarray:
    """Return the row of the second most minor dimension. A vector has none, so its lanes stand in for it."""
    return by_dimension[-2] if len(by_dimension) > 1 else by_dimension[-1]


# Inputs of the tile of one tensor. Each is (configs,).
TILE_INPUTS: dict[str, Callable[[Tile], np.ndarray]] = {
    "registers": lambda tile: np.log(tile.registers) / 2 - 2,
    "tiles": lambda tile: np.log(tile.count) / 2 - 1,
    "fetches of each": lambda tile: np.log(tile.fetches / tile.count) / 2,
    "overhang": lambda tile: np.log(tile.registers / tile.clipped_registers) * 5,
    "run": lambda tile: np.log(tile.run) / 2 - 1,
    "stride": lambda tile: np.log(tile.stride / tile.run),
    "lanes": lambda tile: np.log(tile.bounds[-1]),
    "sublanes": lambda tile: np.log(_second_minor(tile.bounds)),
    "share of the lanes": lambda tile: tile.bounds[-1] / tile.extent[-1] * 3 - 2,
    "share of the sublanes": lambda tile: _second_minor(tile.bounds) / _second_minor(tile.extent) * 3 - 2,
}

# Inputs of the kernel as a whole. Each is (configs,).
CONFIG_INPUTS: dict[str, Callable[[KernelTime], np.ndarray]] = {
    "iterations": lambda time: np.log(time.tiling.iterations) / 2 - 2,
    "few iterations": lambda time: 3 / time.tiling.iterations,
    "passes": lambda time: np.log(time.tiling.iterations / time.tiling.output_tiles),
    "several passes": lambda time: time.tiling.iterations > time.tiling.output_tiles,
    # The VMEM that the tiles take, in MiB.
    "vector memory": lambda time: np.log((time.traffic.held_bytes + 1) / 2**20) / 2,
    "fetched again": lambda time: np.log((time.traffic.moved_bytes + 1) / (time.traffic.stored_bytes + 1)),
    "rows": lambda time: np.log1p(time.matmuls.rows) / 3,
    "filter loads": lambda time: np.log1p(time.matmuls.loads / time.tiling.iterations) / 2,
}

# The width of `TileFeatures.node_x`: all columns but the parameter number.
NUM_NODE_COLUMNS = columns.COUNT - 1

# Ops that hand a tensor on unchanged.
_PASS_THROUGH_OPS = ("parameter", "fusion", "call", "bitcast")


@dataclass(frozen=True)
class TileFeatures:
    """All that the tile network reads of a kernel and its configs.

    A **worker** is a node that a config affects, because it fetches a tile or computes on one. A **view** is a tensor
    as the kernel's loops see it: every config cuts the tensors of one view into the same tiles.

    Attributes:
        opcode: int64 (nodes,) indices into `OPCODES`.
        node_x: (nodes, 139) `node_feat` without the parameter number, as signed logs.
        edges: (2, edges) consumers and producers.
        is_kernel: (edges,) whether the producer is the convolution's filter.
        workers: (workers,) their node ids.
        worker_view: (workers,) each one's view. View 0 is the anchor's: the tensor that a config's output bounds cut.
        worker_edges: (2, worker edges) consumers and producers as positions in `workers`. These edges skip the nodes
            that only hand a tensor on.
        worker_is_kernel: (worker edges,) whether the producer is the convolution's filter.
        view_x: float16 (configs, views, `TILE_INPUTS`) the geometry of each view's tile.
        config_x: float16 (configs, 24 + `CONFIG_INPUTS`) the config's scaled slots, and the inputs of the whole kernel.
        busy: float32 (configs, terms) each term's time if nothing overlapped, over the analytical model's time.
        iterations: float32 (configs,) the number of iterations of the kernel's loops.
        log_seconds: float64 (configs,) the log of the analytical model's time in seconds.
        user_columns: (nodes, columns) the user's `node_features`, or an empty array.
    """

    opcode: np.ndarray
    node_x: np.ndarray
    edges: np.ndarray
    is_kernel: np.ndarray
    workers: np.ndarray
    worker_view: np.ndarray
    worker_edges: np.ndarray
    worker_is_kernel: np.ndarray
    view_x: np.ndarray
    config_x: np.ndarray
    busy: np.ndarray
    iterations: np.ndarray
    log_seconds: np.ndarray
    user_columns: np.ndarray = field(default_factory=no_columns)

    @classmethod
    def of(cls, graph: TileGraph, target: Target = V3) -> Self:
        """Compute a kernel's features.

        Args:
            graph: The kernel and its configs.
            target: The chip, and the revision of the analytical model.

        Returns:
            The features, without the user's columns.
        """
        program = graph.program
        time = KernelTime.of(graph, target)
        seconds = time.seconds
        kernel = time.tiling.kernel

        filter_node = kernel.convolution.filter_node if kernel.convolution else -1
        consumers, producers = program.edge_index.T
        is_kernel = (producers == filter_node) & (program.node_opcode[consumers] == OPCODE_IDS["convolution"])
        workers, worker_edges = _worker_graph(kernel, filter_node)

        worker_views = [kernel.views[node] for node in workers]
        distinct_views = dict.fromkeys([kernel.anchor, *worker_views])
        view_ids = {view: number for number, view in enumerate(distinct_views)}
        view_rows = [_float16_inputs(TILE_INPUTS, time.tiling.tiles[view], graph.num_configs) for view in view_ids]
        config_rows = [*signed_log(graph.config_feat).T / 2, *_float16_inputs(CONFIG_INPUTS, time, graph.num_configs)]
        return cls(
            opcode=program.node_opcode.astype(np.int64),
            node_x=signed_log(np.delete(program.node_feat, columns.PARAMETER_NUMBER, axis=1)),
            edges=np.ascontiguousarray(program.edge_index.T),
            is_kernel=is_kernel,
            workers=np.array(workers, dtype=np.int64),
            worker_view=np.array([view_ids[view] for view in worker_views], dtype=np.int64),
            worker_edges=np.array(list(worker_edges), dtype=np.int64).reshape(-1, 2).T.copy(),
            worker_is_kernel=np.array(list(worker_edges.values()), dtype=bool),
            view_x=np.array(view_rows).transpose(2, 0, 1).copy(),
            config_x=np.array(config_rows, np.float32).T.astype(np.float16, order="C"),
            busy=(time.busy / seconds).T.astype(np.float32, order="C"),
            iterations=time.tiling.iterations.clip(max=2.0**60).astype(np.float32),
            log_seconds=np.log(seconds),
        )

    @property
    def node_ids(self) -> np.ndarray:
        """The ids of the nodes that the network reads, which are all of them."""
        return np.arange(len(self.opcode))


def _float16_inputs(table: InputTable, argument: Tile | KernelTime, num_configs: int) -> np.ndarray:
    """Compute and check a table of inputs, as float16 (inputs, configs)."""
    rows = np.concatenate(compute_inputs(table, (num_configs,), argument), dtype=np.float32)
    return check_finite(rows.astype(np.float16), list(table))


def _worker_graph(kernel: Kernel, filter_node: int) -> tuple[list[int], dict[tuple[int, int], bool]]:
    """Return the workers' node ids, and for each (consumer, producer) among them whether the producer is a filter."""
    workers: list[int] = []
    edges: dict[tuple[int, int], bool] = {}
    worker_of: dict[int, int] = {}  # by node, the worker whose tensor it holds
    for node in _topological_order(kernel.dataflow.sources):
        opcode = kernel.dataflow.nodes[node].opcode
        producers = [worker_of[operand] for operand in kernel.dataflow.sources[node] if operand in worker_of]
        if opcode in _PASS_THROUGH_OPS and len(producers) == 1:
            worker_of[node] = producers[0]
            continue
        # Scalars and their broadcasts have no tile to speak of.
        if node not in kernel.views or (opcode == "broadcast" and not producers):
            continue
        worker = len(workers)
        workers.append(node)
        worker_of[node] = worker
        filter_worker = worker_of.get(filter_node) if opcode == "convolution" else None
        for producer in producers:
            edges[worker, producer] = producer == filter_worker
    return workers, dict(sorted(edges.items()))


def _topological_order(operands: list[list[int]]) -> list[int]:
    """List every node after its operands. Ids will not do: in a file, a fusion's parameters precede its arguments."""
    order = []
    visited = set()
    stack = [(node, False) for node in reversed(range(len(operands)))]
    while stack:
        node, operands_done = stack.pop()
        if operands_done:
            order.append(node)
        elif node not in visited:
            visited.add(node)
            stack.append((node, True))
            stack.extend((operand, False) for operand in operands[node])
    return order
