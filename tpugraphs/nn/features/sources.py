"""From the graphs or files that a user gives to examples."""

from collections.abc import Iterable
from pathlib import Path

from tpugraphs._base.errors import wrong_kind
from tpugraphs.data.dataset import GraphFiles
from tpugraphs.graph.graphs import Graph, check_graph
from tpugraphs.nn.features.cache import cached_examples
from tpugraphs.nn.features.examples import Example, FeatureSet

Graphs = Iterable[Graph | Path]

_EXPECTED = "graphs, as `load` and `Dataset.graphs` return"


def sources(graphs: Graphs) -> list[Graph | Path]:
    """Graphs, or the npz files of those that need not be read until the cache lacks them."""
    if isinstance(graphs, Graph):
        return [graphs]
    if not isinstance(graphs, Iterable):
        raise wrong_kind(_EXPECTED, graphs)
    listed = list(graphs.paths if isinstance(graphs, GraphFiles) else graphs)
    if strangers := [source for source in listed if not isinstance(source, Graph | Path)]:
        raise wrong_kind(_EXPECTED, strangers[0])
    return listed


def examples_of(graphs: Graphs, features: FeatureSet, skip_bad: bool = False) -> list[Example]:
    """The examples of the files, and then of the graphs."""
    listed = sources(graphs)
    files = [source for source in listed if isinstance(source, Path)]
    held = [check_graph(source, needs_configs=True) for source in listed if isinstance(source, Graph)]
    examples = [Example.of(graph, features) for graph in held]
    return cached_examples(files, features, skip_bad) + examples
