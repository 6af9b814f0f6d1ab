"""What all plots share: the colours, the setup of axes, and titles and labels."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from tpugraphs._base.display import printable
from tpugraphs._base.errors import InputError, wrong_type
from tpugraphs.graph.graphs import LABEL_SOURCES, Graph, check_graph

BLUE = "#2a6fb0"
ORANGE = "#e08214"
GREY = "#777777"
PALE = "#e4e4e4"

_TITLE_FONT_SIZE = 10
# The mean width of a letter, as a fraction of the font size.
_LETTER_WIDTH = 0.56
_MIN_TITLE_LETTERS = 20


def prepare_axes(ax: Axes | None, title: str, size: tuple[float, float] = (7, 4)) -> tuple[Figure, Axes]:
    """Give axes their title and the common style.

    Args:
        ax: The user's axes, or None for a new pyplot figure.
        title: The title, which may have several lines.
        size: The width and height of a new figure, in inches.

    Returns:
        The top-level figure, and the axes to draw on.

    Raises:
        InputError: `ax` is not one matplotlib `Axes`.
    """
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=size, layout="constrained")
    if not isinstance(ax, Axes):
        raise wrong_type("one matplotlib `Axes` to draw on", ax)
    set_title(ax, title)
    ax.spines[["top", "right"]].set_visible(False)
    figure = ax.figure.figure  # `ax.figure` may be a subfigure.
    assert isinstance(figure, Figure)
    return figure, ax


def set_title(ax: Axes, title: str) -> None:
    """Set a title that is wrapped to the width of the axes, so that in a grid it keeps clear of the next title.

    Args:
        ax: The axes to put it above.
        title: Any text. It is escaped.
    """
    width, _ = size_in_points(ax)
    letters_per_line = max(int(width / (_LETTER_WIDTH * _TITLE_FONT_SIZE)), _MIN_TITLE_LETTERS)
    lines = [part for line in title.split("\n") for part in textwrap.wrap(printable(line), letters_per_line)]
    ax.set_title("\n".join(map(escape_text, lines)), fontsize=_TITLE_FONT_SIZE, loc="left")


def size_in_points(ax: Axes) -> tuple[float, float]:
    """Return the size of some axes in points, the unit of font sizes.

    Args:
        ax: Axes on a figure.

    Returns:
        The width and the height.
    """
    points_per_pixel = 72 / ax.figure.dpi
    return ax.bbox.width * points_per_pixel, ax.bbox.height * points_per_pixel


def escape_text(text: str) -> str:
    """Keep matplotlib from reading a name as mathematics.

    Args:
        text: A name from a file or from the user's code.

    Returns:
        The text on one line, with dollar signs and control characters escaped.
    """
    return printable(text).replace("$", r"\$")


def percent_labels(axis: Axis) -> None:
    """Label the ticks of an axis as percentages.

    Args:
        axis: An x or y axis whose values are fractions.
    """
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))


def describe_labels(graph: Graph) -> str:
    """Check that a graph has runtimes, and say where they come from.

    Args:
        graph: The graph to be plotted.

    Returns:
        Words for a title, such as "labels estimated by the compiler".

    Raises:
        InputError: The graph has no labels.
    """
    if not check_graph(graph).labelled:
        raise InputError(f"{graph.name}: this plot needs runtimes, and the graph has no labels")
    return f"labels {LABEL_SOURCES[graph.label_source]}"
