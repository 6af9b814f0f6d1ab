"""What all plots share."""

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from tpugraphs.display import printable
from tpugraphs.errors import InputError
from tpugraphs.graph.graphs import LABEL_SOURCES, Graph

BLUE, ORANGE, GREY, PALE = "#2a6fb0", "#e08214", "#777777", "#e4e4e4"


def prepare(ax: Axes | None, title: str, size: tuple[float, float] = (7, 4)) -> tuple[Figure, Axes]:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.set_title("\n".join(map(text, title.split("\n"))), fontsize=10, loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    figure = ax.figure.figure
    assert isinstance(figure, Figure)
    return figure, ax


def text(value: str) -> str:
    """Keep matplotlib from reading a name as mathematics."""
    return printable(value).replace("$", r"\$")


def percent_labels(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.4g}%"))


def labels_of(graph: Graph) -> str:
    if not graph.labelled:
        raise InputError(f"{graph.name}: this plot needs runtimes, and the graph has no labels")
    return f"labels {LABEL_SOURCES[graph.label_source]}"
