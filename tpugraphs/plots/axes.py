"""What all plots share."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from tpugraphs._base.display import printable
from tpugraphs._base.errors import InputError, wrong_kind
from tpugraphs.graph.graphs import LABEL_SOURCES, Graph, check_graph

BLUE, ORANGE, GREY, PALE = "#2a6fb0", "#e08214", "#777777", "#e4e4e4"
LETTER_WIDTH = 0.56  # of the font size, on average
_TITLE_SIZE = 10


def prepare(ax: Axes | None, title: str, size: tuple[float, float] = (7, 4)) -> tuple[Figure, Axes]:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise wrong_kind("one matplotlib `Axes` to draw on", ax)
    set_title(ax, title)
    ax.spines[["top", "right"]].set_visible(False)
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    return figure, ax


def set_title(ax: Axes, title: str) -> None:
    """Wrapped to the axes, so that in a grid it keeps clear of the next title."""
    letters = max(int(points(ax)[0] / (LETTER_WIDTH * _TITLE_SIZE)), 20)
    lines = [part for line in title.split("\n") for part in textwrap.wrap(printable(line), letters)]
    ax.set_title("\n".join(map(text, lines)), fontsize=_TITLE_SIZE, loc="left")


def points(ax: Axes) -> tuple[float, float]:
    """The width and height of the axes, in the unit of font sizes."""
    points_a_pixel = 72 / ax.figure.dpi
    return ax.bbox.width * points_a_pixel, ax.bbox.height * points_a_pixel


def text(value: str) -> str:
    """Keep matplotlib from reading a name as mathematics."""
    return printable(value).replace("$", r"\$")


def percent_labels(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))


def labels_of(graph: Graph) -> str:
    if not check_graph(graph).labelled:
        raise InputError(f"{graph.name}: this plot needs runtimes, and the graph has no labels")
    return f"labels {LABEL_SOURCES[graph.label_source]}"
