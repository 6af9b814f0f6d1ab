"""A graph, a config or a node in plain words: what `inspect` and a notebook show."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from tpugraphs._base.display import Table
from tpugraphs._base.errors import check_flags, wrong_kind
from tpugraphs.graph.facts import Description, listing
from tpugraphs.graph.graphs import LABEL_SOURCES, Graph, LayoutGraph, TileGraph, check_graph
from tpugraphs.graph.layouts import TENSORS, Layout, LayoutConfig, NodeLayouts, TensorLayout
from tpugraphs.graph.operands import named_tensors
from tpugraphs.graph.program import Node

_LAYOUT_NOTES = (
    "A layout lists dimensions from minor to major; physical and padded sizes are in that order too.",
    "The TPU pads the most minor dimension to a multiple of 128, and the next to a multiple of 8.",
    "Up to 4 rows take a shorter tile: 2 or 4 rows for 32-bit types, and 4 for 16-bit ones.",
)
_TILE_NOTES = (
    '"kernel" is the convolution\'s filter, not the fused kernel that this graph is.',
    "Bounds are in physical order, major to minor; the last two count tiles of 8 and 128 elements.",
)


def describe(
    graph: Graph, config: int | None = None, node: int | None = None, *, everything: bool = False
) -> Description:
    """A graph, one of its configs or one of its nodes. A layout config shows what differs from the default."""
    check_graph(graph)
    check_flags(everything=everything)
    if config is not None and not isinstance(config, int | np.integer):
        raise wrong_kind("a config's index", config, "; print a config itself to see it")
    parts = [graph.summary()] if config is None and node is None else []
    if node is not None:
        parts.append(_node(graph, node))
    if isinstance(graph, TileGraph) and config is not None:
        parts.append(_tile_config(graph, config))
    elif isinstance(graph, LayoutGraph) and config is not None:
        parts.append(_layout_config(graph, config, node, everything))
    elif isinstance(graph, LayoutGraph) and node is not None:
        parts.append(_choices(graph, node))
    facts = {"name": graph.name, "kind": graph.kind}
    for part in parts:
        facts |= part.facts
    return Description(facts, [table for part in parts for table in part.tables])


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
        "scope": (origins[index].scope or None) if origins else None,
        "trips": graph.program.trips.get(index),
    }
    return Description({"node": {"id": index, **facts}}, [listing(f"Node {index} of {graph.name}", facts)])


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
    rows = [(name, list(sizes) or "compiler default") for name, sizes in bounds.items()]
    return Description(facts | {"bounds": bounds}, [Table(title, ("tensor", "bounds"), rows, _TILE_NOTES)])


def tensor_facts(node: Node, layout: TensorLayout) -> dict[str, Any]:
    """What a layout does to the tensor that `node` holds."""
    facts: dict[str, Any] = {"type": node.type, "layout": str(layout)}
    if isinstance(layout, Layout) and max(layout.minor_to_major) < len(node.shape):
        facts["full_layout"] = str(layout.completed(len(node.shape)))
        facts["physical"] = list(layout.physical_shape(node.shape))
        facts["padded"] = list(layout.padded_shape(node.shape, node.element_type))
        facts["padding_ratio"] = layout.padding_ratio(node.shape, node.element_type)
    return facts


def _default_layouts(graph: LayoutGraph) -> Mapping[int, NodeLayouts]:
    """Those of the default config. Where that is unknown, a config is set against forcing nothing."""
    return {} if graph.default_config is None else graph.config(graph.default_config)


def _layout_config(graph: LayoutGraph, index: int, only: int | None, everything: bool) -> Description:
    config, default = graph.config(index), _default_layouts(graph)
    title, facts = _config_title(graph, index)
    if only is not None and only not in config:
        return Description(facts | {"tensors": []}, [Table(title, notes=[f"Node {only} is not configurable."])])
    tensors = [
        {"node": node, "tensor": name, **tensor_facts(graph.node(holder), layout), "changed": layout != usual}
        for node in (config if only is None else [only])
        for name, holder, layout, usual in zip(
            TENSORS, named_tensors(graph.program, node), config[node], default.get(node, NodeLayouts()), strict=True
        )
        if holder >= 0
    ]
    shown = tensors if everything or only is not None else [tensor for tensor in tensors if tensor["changed"]]
    rows = [
        (
            tensor["node"],
            graph.node(tensor["node"]).opcode,
            *(tensor.get(key, "") for key in ("tensor", "type", "layout", "physical", "padded")),
            f"{tensor['padding_ratio']:.2f}x" if "padded" in tensor else "",
        )
        for tensor in shown
    ]
    notes = _layout_notes(shown)
    if len(shown) < len(tensors):
        rest = "left to the compiler" if graph.default_config is None else "as in the compiler's default"
        count = f"{len(tensors) - len(shown):,} of the {len(tensors):,}" if shown else "All"
        notes.insert(0, f"{count} tensors are {rest}, and not shown.")
    headers = ("node", "op", "tensor", "type", "layout", "physical", "padded", "size")
    return Description(facts | {"tensors": tensors}, [Table(title, headers, rows, notes)])


def _layout_notes(tensors: list[dict[str, Any]]) -> list[str]:
    notes = list(_LAYOUT_NOTES) if any("padded" in tensor for tensor in tensors) else []
    if any(tensor.get("full_layout", tensor["layout"]) != tensor["layout"] for tensor in tensors):
        notes.append(
            "A convolution or dot lists just its two most minor dimensions; row-major is assumed for the rest."
        )
    if any(tensor["layout"] == "{0}" for tensor in tensors):
        notes.append("{0} on a rank-1 tensor is no choice: it has only one layout.")
    if any("padded" not in tensor for tensor in tensors):
        notes.append('"compiler default" is all -1 in the file: nothing is forced.')
    return notes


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
    facts = [{key.replace(" ", "_"): value for key, value in zip(headers, row, strict=True)} for row in rows]
    return Description({"choices": facts}, [Table("Its layouts among the configs", headers, rows)])


def op_and_type(graph: Graph, node: int) -> str:
    decoded = graph.node(node)
    return f"{decoded.opcode} {decoded.type}"


def changes(graph: Graph, index: int, most: int = 2) -> str:
    """What a config sets, on one line. For a layout, that is where it leaves the default, if that is known."""
    config = graph.config(index)
    if not isinstance(graph, LayoutGraph) or not isinstance(config, LayoutConfig):
        return str(config)
    default = _default_layouts(graph)
    changed = [node for node, layouts in config.items() if layouts != default.get(node, NodeLayouts())]
    shown = [f"node {node} ({op_and_type(graph, node)}): {config[node]}" for node in changed[:most]]
    return "; ".join(shown + [f"{len(changed) - most:,} more"] * (len(changed) > most)) or "none"


def differences(graph: Graph, indices: Sequence[int]) -> list[str]:
    """What sets each of these distinct configs apart from the others, on one line each.

    For a layout, those are a few knobs in whose options no other of them agrees with it, each by its first node.
    """
    if not isinstance(graph, LayoutGraph) or len(indices) < 2:
        return [changes(graph, index) for index in indices]
    knobs, rows, lines = graph.knobs, graph.knobs.options[list(indices)], []
    for row in rows:
        layouts, words = knobs.layouts(row), []
        for knob in _telling_knobs(row, rows):
            first, *others = knobs.node_ids[knobs.knob_of_node == knob].tolist()
            tied = f" and {len(others):,} more" * bool(others)
            words.append(f"node {first} ({op_and_type(graph, first)}){tied}: {layouts[first]}")
        lines.append("; ".join(words))
    return lines


def _telling_knobs(row: np.ndarray, rows: np.ndarray) -> list[int]:
    """Each time the knob that rules out most of the other rows.

    >>> _telling_knobs(np.array([0, 1, 1]), np.array([[0, 1, 1], [0, 0, 1], [0, 0, 0], [1, 1, 1]]))
    [1, 0]
    """
    differing, knobs = rows != row, []
    while differing.any():
        knobs.append(int(differing.sum(axis=0).argmax()))
        differing = differing[~differing[:, knobs[-1]]]
    return knobs
