"""Plots of what a graph holds: its nodes, its runtimes, and the effect of each knob."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from tpugraphs._base.display import format_percent, pluralize
from tpugraphs._base.errors import InputError
from tpugraphs.evaluation.option_fit import OptionSample
from tpugraphs.graph.graphs import Graph, LayoutGraph, check_graph
from tpugraphs.graph.layouts import TENSORS, NodeLayouts
from tpugraphs.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    PALE,
    describe_labels,
    percent_labels,
    prepare_axes,
    set_title,
    size_in_points,
)

_MAX_NODES_PER_ROW = 5
_MAX_KNOBS = 20
_NODE_FONT_SIZE = 7.5
_KNOB_FONT_SIZE = 9
# In points: the least width that a node's box is given, where there is a choice.
_MIN_NODE_WIDTH = 85
# As a fraction of the font size.
_DIGIT_WIDTH = 0.64
# A smaller slowdown is about as much as repeated measurements of one config differ.
_MIN_SLOWDOWN = 2e-4
_LIGHT_BLUE = "#c6dcf0"

# The column and the row of each node that is shown.
_Positions = dict[int, tuple[float, int]]


def neighbourhood(graph: Graph, node: int, hops: int = 2, ax: Axes | None = None) -> Figure:
    """Draw the graph around a node, with its producers above it and its consumers below.

    Configurable nodes are blue. A row has up to five nodes, and fewer in narrow axes.

    Args:
        graph: A layout graph or a tile graph.
        node: The id of the node in the middle.
        hops: How many edges to follow in each direction.
        ax: The axes to draw on. Default: a new figure.

    Returns:
        The figure that holds the plot.

    Raises:
        InputError: The graph has no such node, or `hops` is negative.
    """
    check_graph(graph)
    if not all(isinstance(value, int | np.integer) for value in (node, hops)) or hops < 0:
        raise InputError(f"expected a node's id and a number of hops from 0 up, not {node!r} and {hops!r}")
    graph.node(node)  # Refuses an unknown id before a figure is opened.
    figure, ax = prepare_axes(ax, "", (9, 1.1 * (2 * hops + 1)))
    width, _ = size_in_points(ax)
    nodes_per_row = int(np.clip(width // _MIN_NODE_WIDTH, 2, _MAX_NODES_PER_ROW))
    positions, num_omitted = _arrange_nodes(graph, node, hops, nodes_per_row)

    title = f"{graph.name}, around node {node}"
    if num_omitted:
        title += f" ({pluralize(num_omitted, 'more neighbour')} not shown)"
    set_title(ax, title)
    boxes = _draw_nodes(ax, graph, positions, node, nodes_per_row)
    _draw_edges(ax, graph, positions, boxes)
    rows = [row for _, row in positions.values()]
    ax.set(xlim=(-nodes_per_row / 2, nodes_per_row / 2), ylim=(min(rows) - 0.5, max(rows) + 0.5))
    ax.set_axis_off()
    return figure


def runtimes(graph: Graph, ax: Axes | None = None) -> Figure:
    """Plot each config's slowdown over the fastest config, in sorted order. A line marks the compiler's default.

    Args:
        graph: A labelled graph of either kind.
        ax: The axes to draw on. Default: a new figure.

    Returns:
        The figure that holds the plot.

    Raises:
        InputError: The graph has no labels.
    """
    labels = describe_labels(graph)
    figure, ax = prepare_axes(ax, f"{graph.name}: {pluralize(graph.num_configs, 'config')}, {labels}")
    slowdowns = graph.runtimes / graph.runtimes.min() - 1
    ax.step(np.linspace(0, 1, graph.num_configs), np.sort(slowdowns), color=BLUE, where="mid")
    if graph.default_config is not None:
        ax.axhline(slowdowns[graph.default_config], color=ORANGE, linestyle="--", label="compiler default")
        ax.legend(loc="upper left")
    ax.set_yscale("symlog", linthresh=1e-3)
    ax.set(xlabel="share of the configs", ylabel="slowdown over the fastest", ylim=(0, None))
    percent_labels(ax.yaxis)
    return figure


def knob_effects(graph: Graph, ax: Axes | None = None) -> Figure:
    """Plot the measured effect of each option, for the 20 knobs that matter most.

    A knob has a row, with a dot for each option at its slowdown over the knob's best option. The slowdowns come from
    a regression on the graph's runtimes. The text above a row says which layouts set the slowest option apart, at the
    knob's first node.

    Args:
        graph: A labelled layout graph.
        ax: The axes to draw on. Default: a new figure.

    Returns:
        The figure that holds the plot.

    Raises:
        InputError: The graph has no labels, or is a tile graph.
    """
    labels = describe_labels(graph)
    if not isinstance(graph, LayoutGraph):
        raise InputError(f"{graph.name}: only a layout graph has knobs")
    sample = OptionSample.of(graph, np.zeros(graph.num_configs))
    slowdowns = _option_slowdowns(sample)
    worst_slowdowns = [max(of_knob.values()) for of_knob in slowdowns]
    shown = sorted(range(len(slowdowns)), key=worst_slowdowns.__getitem__)[-_MAX_KNOBS:]

    title = f"{graph.name}\n{len(shown)} of {pluralize(len(slowdowns), 'knob')}, {labels}"
    figure, ax = prepare_axes(ax, title, (10, 1.5 + 0.45 * len(shown)))
    _, height = size_in_points(ax)
    num_rows = max(len(shown), 1)
    font_size = min(_KNOB_FONT_SIZE, 0.5 * height / num_rows)
    for row, knob in enumerate(shown):
        dots = list(slowdowns[knob].values())
        ax.plot(dots, np.full(len(dots), row), "o", color=BLUE, alpha=0.5, markersize=5, clip_on=False)
        options = [(slowdown, sample.layouts(knob, option)) for option, slowdown in slowdowns[knob].items()]
        label = _describe_slowest(options)
        ax.annotate(label, (0, row), (-3, 4), textcoords="offset points", va="bottom", size=font_size, in_layout=False)

    ax.set_yticks(range(len(shown)), [_knob_name(sample, knob) for knob in shown], fontsize=font_size)
    ax.set_xscale("symlog", linthresh=1e-3)
    ax.set(xlim=(-1e-4, 1.5 * max([1e-3, *worst_slowdowns])), ylim=(-0.4, num_rows - 0.2))
    ax.set_xlabel("each option's slowdown over its knob's best option")
    ax.grid(axis="y", color=PALE)
    percent_labels(ax.xaxis)
    return figure


def _arrange_nodes(graph: Graph, centre: int, hops: int, nodes_per_row: int) -> tuple[_Positions, int]:
    """Return the positions of the nodes to show, and how many neighbours found no room."""
    consumers, producers = graph.program.edge_index.T
    positions = {centre: (0.0, 0)}
    num_omitted = 0
    for direction, starts, ends in ((1, consumers, producers), (-1, producers, consumers)):
        row = [centre]
        for hop in range(1, hops + 1):
            neighbours = dict.fromkeys(end for start in row for end in ends[starts == start].tolist())
            new_nodes = [node for node in neighbours if node not in positions]
            row = new_nodes[:nodes_per_row]
            num_omitted += len(new_nodes) - len(row)
            for column, node in enumerate(row):
                positions[node] = (column - (len(row) - 1) / 2, direction * hop)
    return positions, num_omitted


def _draw_nodes(ax: Axes, graph: Graph, positions: _Positions, centre: int, nodes_per_row: int) -> dict[int, Text]:
    """Return each node's box, drawn in a font that is small enough for the boxes not to overlap."""
    labels = {node: (f"{node} {graph.node(node).opcode}", graph.node(node).type) for node in positions}
    max_letters = max(len(line) for lines in labels.values() for line in lines)
    num_rows = len({row for _, row in positions.values()})
    width, height = size_in_points(ax)
    font_size = min(_NODE_FONT_SIZE, width / nodes_per_row / (_DIGIT_WIDTH * max_letters + 2), height / num_rows / 5)
    configurable = set(graph.knobs.node_ids.tolist()) if isinstance(graph, LayoutGraph) else set()
    boxes = {}
    for node, position in positions.items():
        style = {
            "boxstyle": "round",
            "fc": _LIGHT_BLUE if node in configurable else PALE,
            "ec": ORANGE if node == centre else "none",
            "lw": 2,
        }
        boxes[node] = ax.text(
            *position, "\n".join(labels[node]), ha="center", va="center", fontsize=font_size, bbox=style
        )
    return boxes


def _draw_edges(ax: Axes, graph: Graph, positions: _Positions, boxes: dict[int, Text]) -> None:
    for consumer in positions:
        for producer in graph.program.producers(consumer).tolist():
            if producer in positions:
                ends = {"patchA": boxes[producer], "patchB": boxes[consumer], "shrinkA": 3, "shrinkB": 3}
                arrow = {"arrowstyle": "->", "color": GREY, **ends}
                ax.annotate("", positions[consumer], positions[producer], arrowprops=arrow, zorder=0)


def _option_slowdowns(sample: OptionSample) -> list[dict[int, float]]:
    """Return, for each knob, the slowdown of each option that some config uses over the knob's best."""
    log_effects = sample.fit()[0]
    slowdowns = []
    for start, count in zip(sample.knobs.option_starts, sample.knobs.option_counts, strict=True):
        used_options = np.flatnonzero(sample.counts[start : start + count])
        effects = log_effects[start + used_options]
        slowdowns.append(dict(zip(used_options.tolist(), np.expm1(effects - effects.min()).tolist(), strict=True)))
    return slowdowns


def _knob_name(sample: OptionSample, knob: int) -> str:
    first, *others = sample.nodes(knob)
    name = f"{sample.ops(knob)[0]} {first}"
    return f"{name} and {len(others)} more" if others else name


def _describe_slowest(options: list[tuple[float, NodeLayouts]]) -> str:
    """Return how the slowest option differs from the best. If all slow options share a difference, only that is named.

    >>> from tpugraphs.graph.layouts import Layout
    >>> a = Layout((1, 0))
    >>> b = Layout((0, 1))
    >>> _describe_slowest([(0.0, NodeLayouts(a, a)), (0.24, NodeLayouts(b, a)), (0.25, NodeLayouts(b, b))])
    '25.00% slower with output {0,1} instead of {1,0}'
    """
    ordered = [(slowdown, tuple(layouts)) for slowdown, layouts in sorted(options, key=lambda option: option[0])]
    _, best = ordered[0]
    worst_slowdown, slowest = ordered[-1]
    if worst_slowdown < _MIN_SLOWDOWN:
        return "no option matters"
    slow = [layouts for slowdown, layouts in ordered if slowdown >= worst_slowdown / 2]
    differing = [tensor for tensor in range(len(TENSORS)) if slowest[tensor] != best[tensor]]
    shared = [tensor for tensor in differing if all(layouts[tensor] == slowest[tensor] for layouts in slow)]
    changes = [f"{TENSORS[tensor]} {slowest[tensor]} instead of {best[tensor]}" for tensor in shared or differing]
    return f"{format_percent(worst_slowdown)} slower with {', '.join(changes) or 'other layouts at its later nodes'}"
