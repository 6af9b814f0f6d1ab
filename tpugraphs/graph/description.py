"""Graphs, nodes and configs in a form that people can read: what `tpugraphs inspect` and a notebook show."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from tpugraphs._base.display import Table
from tpugraphs._base.errors import InputError, check_flags, wrong_type
from tpugraphs.graph.graphs import LABEL_SOURCES, Description, Graph, LayoutGraph, TileGraph, check_graph, facts_table
from tpugraphs.graph.layouts import LAYOUT_SLOTS, TENSORS, Layout, LayoutConfig, NodeLayouts, TensorLayout
from tpugraphs.graph.operands import named_tensors
from tpugraphs.graph.program import Node
from tpugraphs.graph.tiled_tensors import TensorTile
from tpugraphs.graph.tiles import TILE_SLOTS, TileConfig

_LAYOUT_NOTES = (
    "A layout lists dimensions from minor to major; physical and padded sizes are in that order too.",
    "The TPU pads the most minor dimension to a multiple of 128, and the next to a multiple of 8.",
    "Up to 4 rows take a shorter tile: 2 or 4 rows for 32-bit types, and 4 for 16-bit ones.",
)
_TILE_NOTES = (
    '"kernel" is the convolution\'s filter, not the fused kernel that this graph is.',
    "Bounds are in physical order, major to minor; the last two count blocks of 8 and 128 elements.",
)
_TENSOR_TILE_NOTES = (
    "Shapes and tile counts are in logical order, and shapes count elements.",
    "\"output\" is a convolution's output, or else a reduction's input, or else the result.",
)


def describe(
    graph: Graph, config: int | None = None, node: int | None = None, *, everything: bool = False
) -> Description:
    """Describe a graph, one of its configs or one of its nodes, as `tpugraphs inspect` does.

    With neither `config` nor `node`, the result has the graph's sizes, labels and knobs. With both, it shows what that
    config does to that node.

    Args:
        graph: A layout or a tile graph.
        config: The index of a config. For a layout graph, the result lists each tensor whose layout differs from the
            default config's, with its padding. For a tile graph, it lists the bounds, and each tiled tensor's shape
            beside its tile's.
        node: The id of a node. The result has its op, type and operands, the roles of a convolution's or a dot's
            dimensions and, for a layout graph without `config`, the layouts that the configs give it.
        everything: Whether a layout config also lists the tensors that are as in the default config.

    Returns:
        An object that prints as tables, and shows them in a notebook. Its `facts` are a dict of the same content.

    Raises:
        InputError: If there is no such config or node.

    Example:
        >>> import tpugraphs as tg
        >>> from tpugraphs.data.dataset import DEMO_DATA
        >>> graph = tg.load(DEMO_DATA / "npz/layout/jax/random/train/mlp_00.npz")
        >>> tg.describe(graph).facts["configurable_node_ids"]
        [9, 22, 29, 40, 56]
        >>> print(tg.describe(graph, config=1, node=9))  # doctest: +ELLIPSIS
        Node 9 of mlp_00
        opcode             dot
        type               bf16[4,1000]
        ...
        node  op   tensor  type            layout  physical     padded       size
        9     dot  output  bf16[4,1000]    {1,0}   [1000, 4]    [1024, 4]    1.02x
        9     dot  input   bf16[4,768]     {0,1}   [4, 768]     [128, 768]   32.00x
        ...
    """
    check_graph(graph)
    check_flags(everything=everything)
    if config is not None and not isinstance(config, int | np.integer):
        raise wrong_type("a config's index", config, "; print a config itself to see it")

    parts = []
    if config is None and node is None:
        parts.append(graph.summary())
    if node is not None:
        parts.append(_describe_node(graph, node))
    if isinstance(graph, TileGraph) and config is not None:
        parts.append(_describe_tile_config(graph, config))
    elif isinstance(graph, LayoutGraph) and config is not None:
        parts.append(_describe_layout_config(graph, config, node, everything))
    elif isinstance(graph, LayoutGraph) and node is not None:
        parts.append(_describe_choices(graph, node))

    facts = {"name": graph.name, "kind": graph.kind}
    tables = []
    for part in parts:
        facts |= part.facts
        tables += part.tables
    return Description(facts, tables)


def decode_config(slots: Sequence[float] | np.ndarray) -> NodeLayouts | TileConfig:
    """Decode one raw vector of the dataset's config arrays. Its length says which kind it is.

    Args:
        slots: One node's 18 slots, as in `node_config_feat[config, node]`: six each for its output, input and kernel,
            which list dimensions from minor to major and are padded with -1. Or a tile's 24 slots, as in
            `config_feat[config]`: six bounds, their sum and their product for each of kernel, output and input.

    Returns:
        An object with `output`, `input` and `kernel`, whose `encode()` gives the slots. For 18 slots, each of the three
        is a `Layout` or `COMPILER_DEFAULT`. For 24, each is a tuple of bounds, which is empty if nothing is forced.

    Raises:
        InputError: If the vector has another length, or holds what are not layouts or bounds.

    Example:
        >>> print(decode_config([0, 1, -1, -1, -1, -1] + [-1] * 12))
        output {0,1}
        >>> decode_config([0] * 8 + [2, 3, 0, 0, 0, 0, 5, 6] + [0] * 8)
        TileConfig(kernel=(), output=(2, 3), input=())
    """
    try:
        vector = np.asarray(slots, dtype=np.float64)
    except (TypeError, ValueError):
        raise wrong_type("a vector of numbers", slots) from None
    if vector.shape == (LAYOUT_SLOTS,):
        return NodeLayouts.decode(vector)
    if vector.shape != (TILE_SLOTS,):
        raise InputError(
            f"expected one node's {LAYOUT_SLOTS} layout slots or a tile's {TILE_SLOTS}, not shape {vector.shape}"
        )
    is_valid = np.isfinite(vector) & (vector >= 0) & (vector == np.floor(vector))
    if not is_valid.all():
        raise InputError(f"a tile slot holds {vector[~is_valid][0]}, not a whole number from 0 up")
    return TileConfig.decode(vector)


def _describe_node(graph: Graph, node_id: int) -> Description:
    node = graph.node(node_id)
    origin = graph.program.origins[node_id] if graph.program.origins else None
    facts = {
        "opcode": node.opcode,
        "type": node.type,
        "layout_as_written": str(node.layout) if node.layout else None,
        "consumes": graph.program.producers(node_id).tolist(),
        "window": asdict(node.window) if node.window else None,
        "convolution": asdict(node.convolution) if node.convolution else None,
        "dot": asdict(node.dot) if node.dot else None,
        "hlo_name": origin.name if origin else None,
        "source": origin.source if origin and origin.source else None,
        "scope": origin.scope if origin and origin.scope else None,
        "trips": graph.program.trips.get(node_id),
    }
    rows: dict[str, Any] = {}
    for name, value in facts.items():
        rows |= _dot_rows(graph, node) if name == "dot" else {name: value}
    return Description({"node": {"id": node_id, **facts}}, [facts_table(f"Node {node_id} of {graph.name}", rows)])


def _dot_rows(graph: Graph, node: Node) -> dict[str, Any]:
    """Return a row for each operand of a dot, and one that says where their dimensions come from."""
    dot = node.dot
    if dot is None:
        return {"dot_dimensions": "cannot be recovered from the shapes"} if node.opcode == "dot" else {}

    def format_operand(operand: int, contracting: tuple[int, ...], batch: tuple[int, ...]) -> str:
        return f"node {operand}, {graph.node(operand).type}, contracting {list(contracting)}, batch {list(batch)}"

    return {
        "lhs": format_operand(dot.lhs_node, dot.lhs_contracting, dot.lhs_batch),
        "rhs": format_operand(dot.rhs_node, dot.rhs_contracting, dot.rhs_batch),
        "dot_dimensions": "as HLO states them" if dot.is_stated else "recovered from the shapes",
    }


def _config_heading(graph: Graph, index: int) -> tuple[str, dict[str, Any]]:
    """Return the title of a config's table, and the facts that a config of either kind has."""
    runtime = int(graph.config_runtime[index]) if graph.labelled else None
    title = f"Config {index} of {graph.name}"
    if runtime:
        unit = "cycles" if graph.label_source == "estimated" else "ns"
        slowdown = graph.runtimes[index] / graph.runtimes.min() - 1
        title += f": {runtime:,} {unit}, {LABEL_SOURCES[graph.label_source]}, {slowdown:.2%} above the fastest"
    return title, {"config": index, "runtime": runtime}


def _describe_tile_config(graph: TileGraph, index: int) -> Description:
    bounds = asdict(graph.config(index))
    title, facts = _config_heading(graph, index)
    rows = [(tensor, list(sizes) or "compiler default") for tensor, sizes in bounds.items()]
    tiles = graph.tiles(index)._asdict()
    facts["bounds"] = bounds
    facts["tiles"] = {tensor: _tile_facts(tile) if tile else None for tensor, tile in tiles.items()}
    return Description(facts, [Table(title, ("tensor", "bounds"), rows, _TILE_NOTES), _tiles_table(tiles, bounds)])


def _tile_facts(tile: TensorTile) -> dict[str, Any]:
    return asdict(tile) | {"layout": str(tile.layout)}


def _tiles_table(tiles: dict[str, TensorTile | None], bounds: dict[str, tuple[int, ...]]) -> Table:
    """Set each tensor's shape beside its tile's, and name the bounds that belong to no tensor."""
    rows = []
    notes = list(_TENSOR_TILE_NOTES)
    for tensor, tile in tiles.items():
        if tile:
            tile_shape = list(tile.tile_shape or ()) or "compiler default"
            tile_counts = list(tile.tile_counts or ()) or ""
            rows.append((tensor, tile.node, str(tile.layout), list(tile.shape), tile_shape, tile_counts))
        elif bounds[tensor]:
            notes.append(f"The {tensor} bounds cannot be matched to a tensor.")
    return Table(
        "Its tensors and their tiles", ("tensor", "node", "layout", "shape", "tile shape", "tile counts"), rows, notes
    )


def _describe_layout_config(graph: LayoutGraph, index: int, only_node: int | None, everything: bool) -> Description:
    config = graph.config(index)
    title, facts = _config_heading(graph, index)
    if only_node is not None and only_node not in config:
        return Description(facts | {"tensors": []}, [Table(title, notes=[f"Node {only_node} is not configurable."])])

    nodes = list(config) if only_node is None else [only_node]
    tensors = _configured_tensors(graph, config, nodes)
    shown = tensors
    if only_node is None and not everything:
        shown = [tensor for tensor in tensors if tensor["changed"]]

    notes = _layout_notes(shown)
    if len(shown) < len(tensors):
        how_many = f"{len(tensors) - len(shown):,} of the {len(tensors):,}" if shown else "All"
        reason = "left to the compiler" if graph.default_config is None else "as in the compiler's default"
        notes.insert(0, f"{how_many} tensors are {reason}, and not shown.")
    headers = ("node", "op", "tensor", "type", "layout", "physical", "padded", "size")
    rows = [_tensor_row(graph, tensor) for tensor in shown]
    return Description(facts | {"tensors": tensors}, [Table(title, headers, rows, notes)])


def _default_layouts(graph: LayoutGraph) -> Mapping[int, NodeLayouts]:
    """Return the layouts that a config is compared with: the default config's, or none if that is not known."""
    return {} if graph.default_config is None else graph.config(graph.default_config)


def _configured_tensors(graph: LayoutGraph, config: LayoutConfig, nodes: list[int]) -> list[dict[str, Any]]:
    """Return the facts of each tensor of these nodes under a config, with whether it differs from the default."""
    default = _default_layouts(graph)
    tensors = []
    for node in nodes:
        holders = named_tensors(graph.program, node)
        defaults = default.get(node, NodeLayouts())
        for name, holder, layout, default_layout in zip(TENSORS, holders, config[node], defaults, strict=True):
            if holder >= 0:
                facts = tensor_facts(graph.node(holder), layout)
                tensors.append({"node": node, "tensor": name, **facts, "changed": layout != default_layout})
    return tensors


def _tensor_row(graph: LayoutGraph, tensor: dict[str, Any]) -> tuple[object, ...]:
    cells = [tensor.get(key, "") for key in ("tensor", "type", "layout", "physical", "padded")]
    size = f"{tensor['padding_ratio']:.2f}x" if "padded" in tensor else ""
    return (tensor["node"], graph.node(tensor["node"]).opcode, *cells, size)


def _layout_notes(tensors: list[dict[str, Any]]) -> list[str]:
    """Return the explanations that a table of these tensors needs."""
    notes: list[str] = []
    if any("padded" in tensor for tensor in tensors):
        notes += _LAYOUT_NOTES
    if any(tensor.get("full_layout", tensor["layout"]) != tensor["layout"] for tensor in tensors):
        notes.append(
            "A convolution or dot lists just its two most minor dimensions; row-major is assumed for the rest."
        )
    if any(tensor["layout"] == "{0}" for tensor in tensors):
        notes.append("{0} on a rank-1 tensor is no choice: it has only one layout.")
    if any("padded" not in tensor for tensor in tensors):
        notes.append('"compiler default" is all -1 in the file: nothing is forced.')
    return notes


def _describe_choices(graph: LayoutGraph, node: int) -> Description:
    """List the layouts that the configs give a node, with how many configs have each and which is the first."""
    knobs = graph.knobs
    choices = np.flatnonzero(knobs.node_ids[knobs.choice_owners] == node)
    if not len(choices):
        return Description({"choices": []}, [Table(f"Node {node} is not configurable.")])
    knob = knobs.knob_of_node[knobs.choice_owners[choices[0]]]
    option_of_config = knobs.options[:, knob] if knob >= 0 else np.zeros(graph.num_configs, dtype=np.int64)
    options, first_configs, counts = np.unique(option_of_config, return_index=True, return_counts=True)

    rows = []
    for option, first_config, count in zip(options, first_configs, counts, strict=True):
        layouts = NodeLayouts.decode(knobs.slots[choices[option]])
        rows.append((*map(str, layouts), int(count), int(first_config)))
    facts = [dict(zip((*TENSORS, "configs", "first_config"), row, strict=True)) for row in rows]
    table = Table("Its layouts among the configs", (*TENSORS, "configs", "first config"), rows)
    return Description({"choices": facts}, [table])


def tensor_facts(node: Node, layout: TensorLayout) -> dict[str, Any]:
    """Work out what a layout does to a tensor.

    Args:
        node: The node whose result is the tensor.
        layout: The layout that is forced on it, or `COMPILER_DEFAULT`.

    Returns:
        A dict with "type" and "layout". If a layout is forced and fits the tensor, it also has "full_layout",
        "physical", "padded" and "padding_ratio", as the methods of `Layout` give them.
    """
    facts: dict[str, Any] = {"type": node.type, "layout": str(layout)}
    if isinstance(layout, Layout) and max(layout.minor_to_major) < len(node.shape):
        facts["full_layout"] = str(layout.completed(len(node.shape)))
        facts["physical"] = list(layout.physical_shape(node.shape))
        facts["padded"] = list(layout.padded_shape(node.shape, node.element_type))
        facts["padding_ratio"] = layout.padding_ratio(node.shape, node.element_type)
    return facts


def op_and_type(graph: Graph, node: int) -> str:
    """Describe a node in two words.

    Args:
        graph: The graph that the node is in.
        node: Its id.

    Returns:
        Text such as "dot f32[32,4096]".
    """
    decoded = graph.node(node)
    return f"{decoded.opcode} {decoded.type}"


def describe_changes(graph: Graph, index: int, max_nodes: int = 2) -> str:
    """Say on one line what a config sets.

    Args:
        graph: The graph that the config belongs to.
        index: The config's index.
        max_nodes: For a layout config, how many nodes to spell out. The rest are counted.

    Returns:
        A tile config's bounds, or the nodes at which a layout config differs from the default config. If no default is
        known, these are the nodes that it forces.
    """
    config = graph.config(index)
    if not isinstance(graph, LayoutGraph) or not isinstance(config, LayoutConfig):
        return str(config)
    default = _default_layouts(graph)
    changed = [node for node, layouts in config.items() if layouts != default.get(node, NodeLayouts())]
    phrases = [f"node {node} ({op_and_type(graph, node)}): {config[node]}" for node in changed[:max_nodes]]
    if len(changed) > max_nodes:
        phrases.append(f"{len(changed) - max_nodes:,} more")
    return "; ".join(phrases) or "none"


def describe_differences(graph: Graph, indices: Sequence[int]) -> list[str]:
    """Say what sets each of some configs apart from the others.

    Args:
        graph: The graph that the configs belong to.
        indices: The indices of distinct configs.

    Returns:
        One line for each config. For a layout config, it names a few knobs, each by its first node, such that no other
        of the configs agrees on all of them. For tile configs, or a single config, it is `describe_changes`.
    """
    if not isinstance(graph, LayoutGraph) or len(indices) < 2:
        return [describe_changes(graph, index) for index in indices]
    knobs = graph.knobs
    rows = knobs.options[list(indices)]
    lines = []
    for row in rows:
        layouts = knobs.layouts(row)
        phrases = []
        for knob in _distinguishing_knobs(row, rows):
            first, *others = knobs.node_ids[knobs.knob_of_node == knob].tolist()
            tied = f" and {len(others):,} more" if others else ""
            phrases.append(f"node {first} ({op_and_type(graph, first)}){tied}: {layouts[first]}")
        lines.append("; ".join(phrases))
    return lines


def _distinguishing_knobs(row: np.ndarray, rows: np.ndarray) -> list[int]:
    """Find a few knobs that tell `row` from the other `rows`, by greedily taking the knob that rules out the most.

    Returns:
        The knobs, in the order in which they were taken.

    Example:
        >>> _distinguishing_knobs(np.array([0, 1, 1]), np.array([[0, 1, 1], [0, 0, 1], [0, 0, 0], [1, 1, 1]]))
        [1, 0]
    """
    differs = rows != row
    knobs = []
    while differs.any():
        knob = int(differs.sum(axis=0).argmax())
        knobs.append(knob)
        differs = differs[~differs[:, knob]]
    return knobs
