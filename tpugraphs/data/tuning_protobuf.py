"""The autotuner's protobufs, from which the dataset's npz files were made."""

from typing import Any

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.data.hlo import schema
from tpugraphs.data.hlo.module import module_program
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import LAYOUT_SLOTS, TENSORS
from tpugraphs.graph.tiles import TileConfig


def read_tuning_data(data: bytes, name: str) -> list[Graph]:
    """The graphs in a ModuleTuningData or TuningData message, or none if `data` is neither.

    Failed runs are dropped. The kernels of a file are named `<name>_<number>`, and so count as one program.
    """
    if modules := _modules_with_runs("ModuleTuningData", data):
        return [_graph(modules[0], name)]
    modules = _modules_with_runs("TuningData", data)
    digits = len(str(len(modules)))
    return [_graph(module, f"{name}_{number:0{digits}}") for number, module in enumerate(modules)]


def _modules_with_runs(message: str, data: bytes) -> list[Any]:
    """Protobufs do not say what they are, so each reading is tried for whether it makes sense."""
    try:
        parsed = schema.parse(message, data)
    except InputError:
        return []
    modules = parsed.modules if message == "TuningData" else [parsed]
    return [module for module in modules if module.module.computations and _has_runs(module)]


def _has_runs(module: Any) -> bool:
    """An HloProto's buffer assignment has the field number of the runs, but no runtime and no error."""
    return any(run.error or run.profile.runtime for run in module.runs) or len(module.runs) > 1


def _graph(module: Any, name: str) -> Graph:
    program = module_program(module.module)
    runs = [run for run in module.runs if not run.error and run.profile.runtime > 0]
    if not runs:
        raise InputError(f"every run of {name} failed")
    runtimes = np.array([run.profile.runtime for run in runs], dtype=np.int64)
    default = next((index for index, run in enumerate(runs) if run.is_default), None)
    shared = {"name": name, "program": program, "config_runtime": runtimes, "default_config": default}
    if any(run.HasField("module_config") for run in runs):
        return LayoutGraph(knobs=_knobs(module, runs, len(program)), **shared)  # type: ignore[arg-type]
    bounds = [(sizes.kernel, sizes.output, sizes.input) for sizes in (run.op_config.tile_sizes for run in runs)]
    if any(len(part) > 2 * MAX_RANK or not all(0 < n < 256**2 for n in part) for tile in bounds for part in tile):
        raise InputError(f"a tile of {name} has bounds out of range")
    return TileGraph(
        config_feat=np.stack([TileConfig(*map(tuple, parts)).encode() for parts in bounds]),
        normalizers=np.full_like(runtimes, 1 if default is None else runtimes[default]),
        **shared,  # type: ignore[arg-type]
    )


def _knobs(module: Any, runs: list[Any], nodes: int) -> Knobs:
    node_ids = np.array(module.config_index_to_node, dtype=np.int64)
    if ((node_ids < 0) | (node_ids >= nodes)).any() or len(np.unique(node_ids)) < len(node_ids):
        raise InputError("config_index_to_node holds a node twice, or one that the module does not have")

    def block(run: Any) -> np.ndarray:
        configured = run.module_config.layout.nodes
        if len(configured) != len(node_ids):
            raise InputError(f"a run sets {len(configured)} nodes, but {len(node_ids)} are configurable")
        slots = np.full((len(node_ids), len(TENSORS), MAX_RANK), -1, dtype=np.int64)
        for tensors, node in zip(slots, configured, strict=True):
            for row, tensor in zip(tensors, node.tensors, strict=False):
                row[: len(tensor.dims)] = tensor.dims[:MAX_RANK]
        return slots.reshape(1, -1, LAYOUT_SLOTS)

    return Knobs.from_blocks(node_ids, map(block, runs))
