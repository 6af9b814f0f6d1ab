"""What a file holds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tpugraphs.display import counted
from tpugraphs.errors import InputError
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.plots.axes import BLUE, GREY, ORANGE, PALE, labels_of, percent_labels, prepare

_A_ROW, _KNOBS = 5, 20


def neighbourhood(graph: Graph, node: int, hops: int = 2, ax: Axes | None = None) -> Figure:
    """A node's producers above it and its consumers below, at most five a row. Configurable nodes are blue."""
    graph.node(node)
    consumers, producers = graph.program.edge_index.T
    places, hidden = {node: (0.0, 0)}, 0
    for sign, near, far in ((1, consumers, producers), (-1, producers, consumers)):
        row = [node]
        for hop in range(1, hops + 1):
            found = [it for it in dict.fromkeys(int(it) for at in row for it in far[near == at]) if it not in places]
            row, hidden = found[:_A_ROW], hidden + len(found[_A_ROW:])
            places |= {it: (i - (len(row) - 1) / 2, sign * hop) for i, it in enumerate(row)}
    left_out = f" ({counted(hidden, 'more neighbour')} left out)" if hidden else ""
    figure, ax = prepare(ax, f"{graph.name}, around node {node}{left_out}", (9, 1.1 * (2 * hops + 1)))
    configurable = set(graph.knobs.node_ids.tolist()) if isinstance(graph, LayoutGraph) else set()
    boxes = {}
    for index, place in places.items():
        it = graph.node(index)
        box = {
            "boxstyle": "round",
            "fc": "#c6dcf0" if index in configurable else PALE,
            "ec": ORANGE if index == node else "none",
            "lw": 2,
        }
        boxes[index] = ax.text(
            *place, f"{index} {it.opcode}\n{it.type}", ha="center", va="center", fontsize=7.5, bbox=box
        )
    for consumer in places:
        for producer in filter(places.__contains__, graph.program.producers(consumer).tolist()):
            arrow = {
                "arrowstyle": "->",
                "color": GREY,
                "patchA": boxes[producer],
                "patchB": boxes[consumer],
                "shrinkA": 4,
                "shrinkB": 4,
            }
            ax.annotate("", places[consumer], places[producer], arrowprops=arrow, zorder=0)
    rows = [y for _, y in places.values()]
    ax.set(xlim=(-_A_ROW / 2, _A_ROW / 2), ylim=(min(rows) - 0.5, max(rows) + 0.5))
    ax.set_axis_off()
    return figure


def runtimes(graph: Graph, ax: Axes | None = None) -> Figure:
    """Each config's slowdown over the fastest, in sorted order."""
    figure, ax = prepare(ax, f"{graph.name}: {counted(graph.num_configs, 'config')}, {labels_of(graph)}")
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
    """For the 20 knobs that matter most, each option's median runtime over that of the knob's best option."""
    if not isinstance(graph, LayoutGraph):
        raise InputError(f"{graph.name}: only a layout graph has knobs")
    labels, effects = labels_of(graph), []
    for options in graph.knobs.options.T:
        medians = np.array([np.median(graph.runtimes[options == it]) for it in np.unique(options)])
        effects.append(medians / medians.min() - 1)
    shown = sorted(range(len(effects)), key=lambda knob: effects[knob].max())[-_KNOBS:]
    title = f"{graph.name}\n{len(shown)} of {counted(len(effects), 'knob')}, {labels}"
    figure, ax = prepare(ax, title, (8, 1.5 + 0.25 * len(shown)))
    names = []
    for row, knob in enumerate(shown):
        ax.plot(effects[knob], np.full(len(effects[knob]), row), "o", color=BLUE, alpha=0.5, clip_on=False)
        first, *others = graph.knobs.node_ids[graph.knobs.knob_of_node == knob]
        names.append(f"{graph.node(first).opcode} {first}" + f" and {len(others)} more" * bool(others))
    ax.set_yticks(range(len(shown)), names, fontsize=8)
    ax.set_xscale("symlog", linthresh=1e-3)
    ax.set(xlabel="each option's median slowdown, over the best option", xlim=(0, None))
    ax.grid(axis="y", color=PALE)
    percent_labels(ax.xaxis)
    return figure
