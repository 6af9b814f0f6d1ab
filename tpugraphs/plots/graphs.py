"""What a file holds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tpugraphs._base.display import counted, percent
from tpugraphs._base.errors import InputError
from tpugraphs.evaluation.option_fit import OptionSample
from tpugraphs.graph.graphs import Graph, LayoutGraph, check_graph
from tpugraphs.graph.layouts import TENSORS, NodeLayouts
from tpugraphs.plots.axes import BLUE, GREY, ORANGE, PALE, labels_of, percent_labels, points, prepare, set_title

_A_ROW, _KNOBS = 5, 20
_NODE_FONT, _KNOB_FONT = 7.5, 9
_NO_EFFECT = 2e-4  # about as much as repeats of one config differ
_NODE_POINTS = 85  # the least width that a node's box is given, where there is a choice
_DIGIT_WIDTH = 0.64  # of the font size


def neighbourhood(graph: Graph, node: int, hops: int = 2, ax: Axes | None = None) -> Figure:
    """A node's producers above it and its consumers below. Configurable nodes are blue.

    A row has up to five nodes, and fewer in narrow axes.
    """
    check_graph(graph)
    if not all(isinstance(value, int | np.integer) for value in (node, hops)) or hops < 0:
        raise InputError(f"expected a node's id and a number of hops from 0 up, not {node!r} and {hops!r}")
    graph.node(node)
    figure, ax = prepare(ax, "", (9, 1.1 * (2 * hops + 1)))
    width, height = points(ax)
    a_row = int(np.clip(width // _NODE_POINTS, 2, _A_ROW))
    places, hidden = _places(graph, node, hops, a_row)
    left_out = f" ({counted(hidden, 'more neighbour')} left out)" if hidden else ""
    set_title(ax, f"{graph.name}, around node {node}{left_out}")
    labels = {index: (f"{index} {graph.node(index).opcode}", graph.node(index).type) for index in places}
    rows = [row for _, row in places.values()]
    letters = max(len(line) for lines in labels.values() for line in lines)
    size = min(_NODE_FONT, width / a_row / (_DIGIT_WIDTH * letters + 2), height / len(set(rows)) / 5)
    configurable = set(graph.knobs.node_ids.tolist()) if isinstance(graph, LayoutGraph) else set()
    boxes = {}
    for index, place in places.items():
        box = {
            "boxstyle": "round",
            "fc": "#c6dcf0" if index in configurable else PALE,
            "ec": ORANGE if index == node else "none",
            "lw": 2,
        }
        boxes[index] = ax.text(*place, "\n".join(labels[index]), ha="center", va="center", fontsize=size, bbox=box)
    for consumer in places:
        for producer in filter(places.__contains__, graph.program.producers(consumer).tolist()):
            ends = {"patchA": boxes[producer], "patchB": boxes[consumer], "shrinkA": 3, "shrinkB": 3}
            arrow = {"arrowstyle": "->", "color": GREY, **ends}
            ax.annotate("", places[consumer], places[producer], arrowprops=arrow, zorder=0)
    ax.set(xlim=(-a_row / 2, a_row / 2), ylim=(min(rows) - 0.5, max(rows) + 0.5))
    ax.set_axis_off()
    return figure


def _places(graph: Graph, node: int, hops: int, a_row: int) -> tuple[dict[int, tuple[float, int]], int]:
    """The column and row of each node that is shown, and how many neighbours found no room."""
    consumers, producers = graph.program.edge_index.T
    places, hidden = {node: (0.0, 0)}, 0
    for sign, near, far in ((1, consumers, producers), (-1, producers, consumers)):
        row = [node]
        for hop in range(1, hops + 1):
            reached = dict.fromkeys(other for start in row for other in far[near == start].tolist())
            found = [other for other in reached if other not in places]
            row, hidden = found[:a_row], hidden + len(found[a_row:])
            places |= {other: (column - (len(row) - 1) / 2, sign * hop) for column, other in enumerate(row)}
    return places, hidden


def runtimes(graph: Graph, ax: Axes | None = None) -> Figure:
    """Each config's slowdown over the fastest, in sorted order."""
    labels = labels_of(graph)
    figure, ax = prepare(ax, f"{graph.name}: {counted(graph.num_configs, 'config')}, {labels}")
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
    """For the 20 knobs that matter most, a dot for each option: its slowdown over the knob's best option.

    Above the dots, a line says which layouts set the slowest option apart, at the knob's first node.
    """
    labels = labels_of(graph)
    if not isinstance(graph, LayoutGraph):
        raise InputError(f"{graph.name}: only a layout graph has knobs")
    sample = OptionSample.of(graph, np.zeros(graph.num_configs))
    effects = _slowdowns_by_option(sample)
    shown = sorted(range(len(effects)), key=lambda knob: max(effects[knob].values()))[-_KNOBS:]
    title = f"{graph.name}\n{len(shown)} of {counted(len(effects), 'knob')}, {labels}"
    figure, ax = prepare(ax, title, (10, 1.5 + 0.45 * len(shown)))
    size = min(_KNOB_FONT, 0.5 * points(ax)[1] / max(len(shown), 1))
    for row, knob in enumerate(shown):
        slowdowns = list(effects[knob].values())
        ax.plot(slowdowns, [row] * len(slowdowns), "o", color=BLUE, alpha=0.5, markersize=5, clip_on=False)
        label = _slowest_option([(value, sample.layouts(knob, option)) for option, value in effects[knob].items()])
        ax.annotate(label, (0, row), (-3, 4), textcoords="offset points", va="bottom", size=size, in_layout=False)
    ax.set_yticks(range(len(shown)), [_knob_name(sample, knob) for knob in shown], fontsize=size)
    ax.set_xscale("symlog", linthresh=1e-3)
    most = max([1e-3, *(max(effects[knob].values()) for knob in shown)])
    ax.set(xlim=(-1e-4, 1.5 * most), ylim=(-0.4, max(len(shown), 1) - 0.2))
    ax.set_xlabel("each option's slowdown over its knob's best option")
    ax.grid(axis="y", color=PALE)
    percent_labels(ax.xaxis)
    return figure


def _slowdowns_by_option(sample: OptionSample) -> list[dict[int, float]]:
    measured, knobs = sample.fit()[0], sample.knobs
    slowdowns = []
    for start, count in zip(knobs.option_starts, knobs.option_counts, strict=True):
        used = np.flatnonzero(sample.counts[start : start + count])
        logs = measured[start + used]
        slowdowns.append(dict(zip(used.tolist(), np.expm1(logs - logs.min()).tolist(), strict=True)))
    return slowdowns


def _knob_name(sample: OptionSample, knob: int) -> str:
    first, *others = sample.nodes(knob)
    return f"{sample.ops(knob)[0]} {first}" + f" and {len(others)} more" * bool(others)


def _slowest_option(options: list[tuple[float, NodeLayouts]]) -> str:
    """How the slowest option differs from the best. If all slow options share some of that, the rest is left out.

    >>> from tpugraphs.graph.layouts import Layout
    >>> a, b = Layout((1, 0)), Layout((0, 1))
    >>> _slowest_option([(0.0, NodeLayouts(a, a)), (0.24, NodeLayouts(b, a)), (0.25, NodeLayouts(b, b))])
    '25.00% slower with output {0,1} instead of {1,0}'
    """
    ordered = [(value, tuple(layouts)) for value, layouts in sorted(options, key=lambda option: option[0])]
    (_, best), (slowdown, slowest) = ordered[0], ordered[-1]
    if slowdown < _NO_EFFECT:
        return "no option matters"
    slow = [layouts for value, layouts in ordered if value >= slowdown / 2]
    differing = [tensor for tensor in range(len(TENSORS)) if slowest[tensor] != best[tensor]]
    shared = [tensor for tensor in differing if all(layouts[tensor] == slowest[tensor] for layouts in slow)]
    changes = [f"{TENSORS[tensor]} {slowest[tensor]} instead of {best[tensor]}" for tensor in shared or differing]
    return f"{percent(slowdown)} slower with {', '.join(changes) or 'other layouts at its later nodes'}"
