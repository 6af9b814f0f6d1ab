"""One tensor, as the TPU stores it and as a kernel walks over it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tpugraphs._base.errors import InputError, wrong_kind
from tpugraphs.analytical.tile.kernel import ANCHOR, Kernel
from tpugraphs.analytical.tile.tiling import Tiling
from tpugraphs.graph.graphs import Graph, TileGraph, check_graph
from tpugraphs.graph.layouts import Layout, Shape
from tpugraphs.graph.padding import LANES, SUBLANES
from tpugraphs.plots.axes import BLUE, GREY, ORANGE, PALE, prepare

_MOST_LINES = 48


def layout(shape: Shape, layout: Layout, ax: Axes | None = None, *, element_type: str = "f32") -> Figure:
    """The two most minor dimensions of a tensor, and their padding to whole tiles."""
    if not np.iterable(shape) or not all(isinstance(size, int | np.integer) for size in shape):
        raise wrong_kind("a shape, such as (32, 64)", shape)
    if not isinstance(layout, Layout) or len(shape) < 2:
        raise InputError("only a forced layout of a tensor of rank 2 or more can be drawn: pass a `Layout`")
    order, data, padded = (
        layout.completed(len(shape)).minor_to_major,
        layout.physical_shape(shape),
        layout.padded_shape(shape, element_type),
    )
    ratio = layout.padding_ratio(shape, element_type)
    title = f"{element_type}{list(shape)} with layout {layout}\n{ratio:.2f} bytes stored per byte of data"
    figure, ax = prepare(ax, title, (5, 3.5))
    ax.add_patch(Rectangle((0, 0), padded[0], padded[1], color=PALE, label="padding"))
    ax.add_patch(Rectangle((0, 0), data[0], data[1], color=BLUE, label="data"))
    _grid(ax, padded[:2], (LANES, SUBLANES), "white")
    ax.set_xlabel(f"lanes: dimension {order[0]}, {data[0]} padded to {padded[0]}")
    ax.set_ylabel(f"sublanes: dimension {order[1]}, {data[1]} padded to {padded[1]}")
    ax.legend(loc="lower right", fontsize=8)
    return figure


def tile(graph: Graph, config: int, ax: Axes | None = None) -> Figure:
    """A tile config over the two dimensions of its tensor that it cuts into the most pieces."""
    check_graph(graph)
    if not isinstance(graph, TileGraph):
        raise InputError(f"{graph.name}: only a tile graph has tiles")
    if not isinstance(config, int | np.integer):
        raise InputError(f"{graph.name}: expected a config's index, not {type(config).__name__}")
    tiling = Tiling.of(Kernel.of(graph.program), graph.select([config]).config_feat)
    tensor = tiling.kernel.anchor
    axes = [tiling.axes[ANCHOR + dimension] for dimension in tensor.order]
    # By size, span and steps, from major to minor. A vector is drawn as one row.
    cuts = np.array([(1, 1, 1)] + [(axis.size, axis.span[0], axis.steps[0]) for axis in axes])
    down, across = sorted(np.lexsort((cuts[:, 0], cuts[:, 2]))[-2:])
    extent, bounds, steps = cuts[[across, down]].T
    covered = bounds * steps
    stored = f"{list(tensor.shape)}{Layout(tensor.order[::-1])}"
    title = f"{stored} in {tiling.iterations[0]:,.0f} iterations\n{graph.config(config)}"
    figure, ax = prepare(ax, title, (5, 3.5))
    ax.add_patch(Rectangle((0, 0), *covered, color=PALE, label="ragged edge"))
    ax.add_patch(Rectangle((0, 0), *extent, color=BLUE, label="tensor"))
    ax.add_patch(Rectangle((0, 0), *bounds, color=ORANGE, label="one tile"))
    _grid(ax, tuple(covered), tuple(bounds), GREY if bounds.prod() == covered.prod() else "white")
    for place, axis in ((across, ax.xaxis), (down, ax.yaxis)):
        axis.set_label_text(f"dimension {tensor.order[place - 1]}, in elements" if place else "")
        axis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.legend(loc="lower right", fontsize=8)
    return figure


def _grid(ax: Axes, size: tuple[float, ...], step: tuple[float, ...], colour: str) -> None:
    for draw, total, unit in zip((ax.axvline, ax.axhline), size, step, strict=True):
        for position in np.arange(unit, total, unit) if total / unit <= _MOST_LINES else ():
            draw(position, color=colour, linewidth=0.8)
    ax.set(xlim=(0, size[0]), ylim=(size[1], 0))
