"""A graph, a config or a node in plain words: what `inspect` and a notebook show."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tpugraphs.display import Displayed, Table
from tpugraphs.graph.graphs import LABEL_SOURCES, Graph, LayoutGraph, TileGraph
from tpugraphs.graph.layouts import TENSORS, Layout, LayoutConfig, NodeLayouts, TensorLayout
from tpugraphs.graph.opcodes import OPCODES
from tpugraphs.graph.operands import named_tensors
from tpugraphs.graph.program import Node

_LAYOUT_NOTES = (
    "A layout lists dimensions from minor to major; physical and padded sizes are in that order too.",
    "The TPU pads the most minor dimension to a multiple of 128, and the next to a multiple of 8.",
)
_TILE_NOTES = (
    '"kernel" is the convolution\'s filter, not the fused kernel that this graph is.',
    "Bounds are in physical order, major to minor; the last two count tiles of 8 and 128 elements.",
)


@dataclass(frozen=True, repr=False)
class Description(Displayed):
    facts: dict[str, Any]
    tables: list[Table]

    def _tables(self) -> list[Table]:
        return self.tables


def describe(graph: Graph, config: int | None = None, node: int | None = None) -> Description:
    parts = [_whole(graph)] if config is None and node is None else []
    if node is not None:
        parts.append(_node(graph, node))
    if isinstance(graph, TileGraph) and config is not None:
        parts.append(_tile_config(graph, config))
    elif isinstance(graph, LayoutGraph) and config is not None:
        parts.append(_layout_config(graph, config, node))
    elif isinstance(graph, LayoutGraph) and node is not None:
        parts.append(_choices(graph, node))
    facts = {"name": graph.name, "kind": graph.kind} | {k: v for it in parts for k, v in it.facts.items()}
    return Description(facts, [table for part in parts for table in part.tables])


def _listing(title: str, facts: dict[str, Any]) -> Table:
    def shown(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key.replace('_', ' ')} {it}" for key, it in value.items())
        return f"{value:,}" if type(value) is int else str(value)

    rows = [(key.replace("_", " "), shown(value)) for key, value in facts.items() if value is not None]
    return Table(title, rows=rows)


def _whole(graph: Graph) -> Description:
    facts: dict[str, Any] = {
        "collection": graph.collection,
        "nodes": graph.num_nodes,
        "edges": len(graph.program.edge_index),
        "configs": graph.num_configs,
        "distinct_configs": len(graph.repeats()[0]),
        "default_config": graph.default_config,
        "labels": LABEL_SOURCES[graph.label_source] if graph.labelled else "none",
    }
    if graph.labelled:
        facts["fastest_config"] = int(graph.runtimes.argmin())
        facts["slowest_config"] = int(graph.runtimes.argmax())
        facts["slowest_over_fastest"] = round(float(graph.runtimes.max() / graph.runtimes.min()), 4)
    if not isinstance(graph, LayoutGraph):
        return Description(facts, [_listing(f"{graph.name}: a tile graph", facts)])
    knobs = graph.knobs
    facts |= {"configurable_nodes": len(knobs.node_ids), "knobs": len(knobs)}
    tables, rows = [_listing(f"{graph.name}: a layout graph", facts)], []
    for knob, count in enumerate(knobs.option_counts[:100]):
        nodes = knobs.node_ids[knobs.knob_of_node == knob]
        opcodes = ", ".join(OPCODES[it] for it in np.unique(graph.program.node_opcode[nodes]))
        more = f" and {len(nodes) - 6} more" if len(nodes) > 6 else ""
        rows.append((knob, count, opcodes, ", ".join(map(str, nodes[:6])) + more))
    if rows:
        title = "Knobs: groups of nodes whose layouts change together" + " (the first 100)" * (len(knobs) > 100)
        tables.append(Table(title, ("knob", "options", "ops", "nodes"), rows))
    return Description(facts | {"configurable_node_ids": knobs.node_ids.tolist()}, tables)


def _node(graph: Graph, index: int) -> Description:
    node, origins = graph.node(index), graph.program.origins
    facts = {
        "opcode": node.opcode,
        "type": node.type,
        "layout_as_written": str(node.layout) if node.layout else None,
        "consumes": graph.program.producers(index).tolist(),
        "window": asdict(node.window) if node.window else None,
        "convolution": asdict(node.convolution) if node.convolution else None,
        "hlo_name": origins[index].name if origins else None,
        "source": (origins[index].source or None) if origins else None,
    }
    return Description({"node": {"id": index, **facts}}, [_listing(f"Node {index} of {graph.name}", facts)])


def _config_title(graph: Graph, index: int) -> tuple[str, dict[str, Any]]:
    runtime = int(graph.config_runtime[index]) if graph.labelled else None
    title = f"Config {index} of {graph.name}"
    if runtime:
        unit = "cycles" if graph.label_source == "estimated" else "ns"
        slowdown = graph.runtimes[index] / graph.runtimes.min() - 1
        title += f": {runtime:,} {unit}, {LABEL_SOURCES[graph.label_source]}, {slowdown:.2%} above the fastest"
    return title, {"config": index, "runtime": runtime}


def _tile_config(graph: TileGraph, index: int) -> Description:
    bounds = asdict(graph.config(index))
    title, facts = _config_title(graph, index)
    rows = [(name, list(it) or "compiler default") for name, it in bounds.items()]
    return Description(facts | {"bounds": bounds}, [Table(title, ("tensor", "bounds"), rows, _TILE_NOTES)])


def tensor_facts(node: Node, layout: TensorLayout) -> dict[str, Any]:
    """What a layout does to the tensor that `node` holds."""
    facts: dict[str, Any] = {"type": node.type, "layout": str(layout)}
    if isinstance(layout, Layout) and max(layout.minor_to_major) < len(node.shape):
        facts["full_layout"] = str(layout.completed(len(node.shape)))
        facts["physical"] = list(layout.physical_shape(node.shape))
        facts["padded"] = list(layout.padded_shape(node.shape))
        facts["padding_ratio"] = layout.padding_ratio(node.shape)
    return facts


def _layout_config(graph: LayoutGraph, index: int, only: int | None) -> Description:
    config = graph.config(index)
    title, facts = _config_title(graph, index)
    if only is not None and only not in config:
        return Description(facts | {"tensors": []}, [Table(title, notes=[f"Node {only} is not configurable."])])
    tensors = [
        {"node": node, "tensor": name, **tensor_facts(graph.node(holder), layout)}
        for node in (config if only is None else [only])
        for name, holder, layout in zip(TENSORS, named_tensors(graph.program, node), config[node], strict=True)
        if holder >= 0
    ]
    rows = [
        (
            it["node"],
            graph.node(it["node"]).opcode,
            *(it.get(key, "") for key in ("tensor", "type", "layout", "physical", "padded")),
            f"{it['padding_ratio']:.2f}x" if "padded" in it else "",
        )
        for it in tensors
    ]
    notes = list(_LAYOUT_NOTES) if any("padded" in it for it in tensors) else []
    if any(it.get("full_layout", it["layout"]) != it["layout"] for it in tensors):
        notes.append(
            "A convolution or dot lists just its two most minor dimensions; row-major is assumed for the rest."
        )
    if any(it["layout"] == "{0}" for it in tensors):
        notes.append("{0} on a rank-1 tensor is no choice: it has only one layout.")
    if any("padded" not in it for it in tensors):
        notes.append('"compiler default" is all -1 in the file: nothing is forced.')
    headers = ("node", "op", "tensor", "type", "layout", "physical", "padded", "size")
    return Description(facts | {"tensors": tensors}, [Table(title, headers, rows, notes)])


def _choices(graph: LayoutGraph, node: int) -> Description:
    knobs = graph.knobs
    mine = np.flatnonzero(knobs.node_ids[knobs.choice_owners] == node)
    if not len(mine):
        return Description({"choices": []}, [Table(f"Node {node} is not configurable.")])
    knob = knobs.knob_of_node[knobs.choice_owners[mine[0]]]
    options = knobs.options[:, knob] if knob >= 0 else np.zeros(graph.num_configs, dtype=np.int64)
    rows = [
        (*map(str, NodeLayouts.decode(knobs.slots[mine[option]])), int(count), int(first))
        for option, first, count in zip(*np.unique(options, return_index=True, return_counts=True), strict=True)
    ]
    headers = (*TENSORS, "configs", "first config")
    facts = [{key.replace(" ", "_"): it for key, it in zip(headers, row, strict=True)} for row in rows]
    return Description({"choices": facts}, [Table("Its layouts among the configs", headers, rows)])


def config_table(config: LayoutConfig) -> Table:
    """A config on its own, with the nodes that have the same layouts in one row."""
    rows = [
        (
            ", ".join(map(str, nodes[:12])) + (f" and {len(nodes) - 12} more" if len(nodes) > 12 else ""),
            *layouts,
        )
        for layouts, nodes in config.groups().items()
    ]
    return Table("Layouts, minor to major", ("nodes", *TENSORS), rows)


def op_and_type(graph: Graph, node: int) -> str:
    it = graph.node(node)
    return f"{it.opcode} {it.type}"


def changes(graph: Graph, index: int, most: int = 2) -> str:
    """What a config sets, on one line. For a layout, that is where it leaves the default, if that is known."""
    config = graph.config(index)
    if not isinstance(config, LayoutConfig):
        return str(config)
    default: object = {} if graph.default_config is None else graph.config(graph.default_config)
    assert isinstance(default, Mapping)
    changed = [node for node, layouts in config.items() if layouts != default.get(node, NodeLayouts())]
    shown = [f"node {it} ({op_and_type(graph, it)}): {config[it]}" for it in changed[:most]]
    return "; ".join(shown + [f"{len(changed) - most:,} more"] * (len(changed) > most)) or "none"
