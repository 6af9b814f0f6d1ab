"""Plots of one tensor: as a TPU stores it under a layout, and as a kernel walks over it in tiles."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tpugraphs._base.errors import InputError, wrong_type
from tpugraphs.analytical.tile.kernel import ANCHOR, Kernel
from tpugraphs.analytical.tile.tiling import Tiling
from tpugraphs.graph.graphs import Graph, TileGraph, check_graph
from tpugraphs.graph.layouts import Layout, Shape
from tpugraphs.graph.padding import LANES, SUBLANES
from tpugraphs.plots.style import BLUE, GREY, ORANGE, PALE, prepare_axes

_FIGURE_SIZE = (5, 3.5)
# With more cells than this in one direction, its grid lines would hide the tensor, and are omitted.
_MAX_GRID_CELLS = 48


def layout(shape: Shape, layout: Layout, ax: Axes | None = None, *, element_type: str = "f32") -> Figure:
    """Draw the two most minor dimensions of a tensor under a layout, with their padding to whole tiles.

    Args:
        shape: The tensor's logical shape, of rank 2 or more.
        layout: The order of its dimensions, from minor to major.
        ax: The axes to draw on. Default: a new figure.
        element_type: An HLO type, such as "bf16". The padding depends on its width.

    Returns:
        The figure that holds the plot.

    Raises:
        InputError: The rank is below 2, or the layout does not fit it.

    Example:
        >>> import tpugraphs as tg
        >>> from matplotlib.figure import Figure
        >>> ax = Figure().subplots()
        >>> figure = tg.plots.layout((20, 200), tg.Layout((1, 0)), ax)
        >>> ax.get_xlabel()
        'lanes: dimension 1, 200 padded to 256'
    """
    if not np.iterable(shape) or not all(isinstance(size, int | np.integer) for size in shape):
        raise wrong_type("a shape, such as (32, 64)", shape)
    if not isinstance(layout, Layout) or len(shape) < 2:
        raise InputError("only a forced layout of a tensor of rank 2 or more can be drawn: pass a `Layout`")
    # All three are from minor to major.
    dimensions = layout.completed(len(shape)).minor_to_major
    sizes = layout.physical_shape(shape)
    padded_sizes = layout.padded_shape(shape, element_type)

    ratio = layout.padding_ratio(shape, element_type)
    title = f"{element_type}{list(shape)} with layout {layout}\n{ratio:.2f} bytes stored per byte of data"
    figure, ax = prepare_axes(ax, title, _FIGURE_SIZE)
    ax.add_patch(Rectangle((0, 0), padded_sizes[0], padded_sizes[1], color=PALE, label="padding"))
    ax.add_patch(Rectangle((0, 0), sizes[0], sizes[1], color=BLUE, label="data"))
    _draw_grid(ax, padded_sizes[:2], (LANES, SUBLANES), "white")
    ax.set_xlabel(f"lanes: dimension {dimensions[0]}, {sizes[0]} padded to {padded_sizes[0]}")
    ax.set_ylabel(f"sublanes: dimension {dimensions[1]}, {sizes[1]} padded to {padded_sizes[1]}")
    ax.legend(loc="lower right", fontsize=8)
    return figure


def tile(graph: Graph, config: int, ax: Axes | None = None) -> Figure:
    """Draw a tile config over the two dimensions of its tensor that it cuts into the most pieces.

    Args:
        graph: A tile graph.
        config: The index of one of its configs.
        ax: The axes to draw on. Default: a new figure.

    Returns:
        The figure that holds the plot.

    Raises:
        InputError: The graph is a layout graph, or has no such config.
    """
    check_graph(graph)
    if not isinstance(graph, TileGraph):
        raise InputError(f"{graph.name}: only a tile graph has tiles")
    if not isinstance(config, int | np.integer):
        raise InputError(f"{graph.name}: expected a config's index, not {type(config).__name__}")
    tiling = Tiling.of(Kernel.of(graph.program), graph.select([config]).config_feat)
    tensor = tiling.kernel.anchor
    axes = [tiling.axes[ANCHOR + dimension] for dimension in tensor.order]
    # One entry for each dimension, from major to minor. The extra first entry lets a vector be drawn as one row.
    sizes, tile_sizes, num_tiles = np.array([(1, 1, 1), *((axis.size, axis.span[0], axis.steps[0]) for axis in axes)]).T
    most_cut = np.lexsort((sizes, num_tiles))[-2:]
    vertical, horizontal = sorted(most_cut)
    drawn = [horizontal, vertical]
    tensor_extent = sizes[drawn]
    tile_extent = tile_sizes[drawn]
    covered_extent = tile_extent * num_tiles[drawn]

    tensor_type = f"{list(tensor.shape)}{Layout(tensor.order[::-1])}"
    title = f"{tensor_type} in {tiling.iterations[0]:,.0f} iterations\n{graph.config(config)}"
    figure, ax = prepare_axes(ax, title, _FIGURE_SIZE)
    ax.add_patch(Rectangle((0, 0), *covered_extent, color=PALE, label="ragged edge"))
    ax.add_patch(Rectangle((0, 0), *tensor_extent, color=BLUE, label="tensor"))
    ax.add_patch(Rectangle((0, 0), *tile_extent, color=ORANGE, label="one tile"))
    is_one_tile = tile_extent.prod() == covered_extent.prod()
    _draw_grid(ax, tuple(covered_extent), tuple(tile_extent), GREY if is_one_tile else "white")
    for entry, plot_axis in ((horizontal, ax.xaxis), (vertical, ax.yaxis)):
        plot_axis.set_label_text(f"dimension {tensor.order[entry - 1]}, in elements" if entry else "")
        plot_axis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.legend(loc="lower right", fontsize=8)
    return figure


def _draw_grid(ax: Axes, extent: tuple[float, ...], cell: tuple[float, ...], colour: str) -> None:
    """Draw lines between the cells, and limit the axes to the extent. Both are given as (width, height)."""
    for draw_line, length, step in zip((ax.axvline, ax.axhline), extent, cell, strict=True):
        if length / step <= _MAX_GRID_CELLS:
            for position in np.arange(step, length, step):
                draw_line(position, color=colour, linewidth=0.8)
    ax.set(xlim=(0, extent[0]), ylim=(extent[1], 0))
