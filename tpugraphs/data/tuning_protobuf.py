"""Reading the protobufs of XLA's autotuner, from which the dataset's npz files were made.

A `ModuleTuningData` message holds one HLO module and its *runs*, each of which is a config with its measured runtime.
A `TuningData` message is a list of those, one for each kernel. Both are defined in `hlo/schema.py`.
"""

from typing import Any

import numpy as np

from tpugraphs._base.errors import InputError
from tpugraphs.data.collections import numbered_names
from tpugraphs.data.hlo import schema
from tpugraphs.data.hlo.module import module_program
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.graphs import Graph, LayoutGraph, TileGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.layouts import LAYOUT_SLOTS, TENSORS
from tpugraphs.graph.tiles import TileConfig

_MAX_TILE_RANK = 2 * MAX_RANK
_MAX_TILE_BOUND = 2**16 - 1


def read_tuning_data(data: bytes, name: str) -> list[Graph]:
    """Read the graphs in a `ModuleTuningData` or `TuningData` message. Failed runs are dropped.

    Args:
        data: The content of a file.
        name: The graph's name. The kernels of a `TuningData` are named `NAME_NUMBER`, and so count as one program.

    Returns:
        The graphs, or an empty list if `data` is neither of the two messages.

    Raises:
        InputError: If it is such a message, but has an invalid module or config, or no successful run.
    """
    records = _parse_records("ModuleTuningData", data)
    if records:
        return [_to_graph(records[0], name)]
    records = _parse_records("TuningData", data)
    return list(map(_to_graph, records, numbered_names(name, len(records))))


def _parse_records(message_type: str, data: bytes) -> list[Any]:
    """Return the `ModuleTuningData` messages in `data`, if it makes sense as this type. Protobufs do not state one."""
    try:
        message = schema.parse(message_type, data)
    except InputError:
        return []
    records = message.modules if message_type == "TuningData" else [message]
    return [record for record in records if record.module.computations and _has_runs(record)]


def _has_runs(record: Any) -> bool:
    """Tell runs from an HloProto's one buffer assignment, which has their field number but no runtime and no error."""
    return any(run.error or run.profile.runtime for run in record.runs) or len(record.runs) > 1


def _to_graph(record: Any, name: str) -> Graph:
    program = module_program(record.module)
    runs = [run for run in record.runs if not run.error and run.profile.runtime > 0]
    if not runs:
        raise InputError(f"every run of {name} failed")
    runtimes = np.array([run.profile.runtime for run in runs], dtype=np.int64)
    default = next((index for index, run in enumerate(runs) if run.is_default), None)
    common: dict[str, Any] = {"name": name, "program": program, "config_runtime": runtimes, "default_config": default}
    if any(run.HasField("module_config") for run in runs):
        return LayoutGraph(knobs=_layout_knobs(record, runs, len(program)), **common)
    return TileGraph(
        config_feat=np.stack([_tile_slots(run, name) for run in runs]),
        normalizers=np.full_like(runtimes, 1 if default is None else runtimes[default]),
        **common,
    )


def _tile_slots(run: Any, name: str) -> np.ndarray:
    """Encode the tile config of a run as (24,) slots."""
    sizes = run.op_config.tile_sizes
    bounds_by_tensor = {"kernel": tuple(sizes.kernel), "output": tuple(sizes.output), "input": tuple(sizes.input)}
    for bounds in bounds_by_tensor.values():
        if len(bounds) > _MAX_TILE_RANK or not all(1 <= bound <= _MAX_TILE_BOUND for bound in bounds):
            raise InputError(f"a tile of {name} has bounds out of range")
    return TileConfig(**bounds_by_tensor).encode()


def _layout_knobs(record: Any, runs: list[Any], num_nodes: int) -> Knobs:
    node_ids = np.array(record.config_index_to_node, dtype=np.int64)
    is_outside = (node_ids < 0) | (node_ids >= num_nodes)
    if is_outside.any() or len(np.unique(node_ids)) < len(node_ids):
        raise InputError("config_index_to_node holds a node twice, or one that the module does not have")
    return Knobs.from_blocks(node_ids, (_layout_slots(run, len(node_ids)) for run in runs))


def _layout_slots(run: Any, num_configurable: int) -> np.ndarray:
    """Encode the layout config of a run as a block of one config: (1, configurable nodes, 18)."""
    nodes = run.module_config.layout.nodes
    if len(nodes) != num_configurable:
        raise InputError(f"a run sets {len(nodes)} nodes, but {num_configurable} are configurable")
    slots = np.full((num_configurable, len(TENSORS), MAX_RANK), -1, dtype=np.int64)
    for node_slots, node in zip(slots, nodes, strict=True):
        for tensor_slots, tensor in zip(node_slots, node.tensors, strict=False):
            tensor_slots[: len(tensor.dims)] = tensor.dims[:MAX_RANK]
    return slots.reshape(1, -1, LAYOUT_SLOTS)
