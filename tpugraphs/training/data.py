"""From graphs or files to the examples that are worth training and validating on."""

from collections.abc import Iterable
from pathlib import Path

from tpugraphs.display import counted, some_names
from tpugraphs.errors import InputError
from tpugraphs.features.cache import cached_examples
from tpugraphs.features.examples import Example
from tpugraphs.graph.graphs import Graph
from tpugraphs.io.dataset import GraphFiles
from tpugraphs.progress import log

Graphs = Iterable[Graph | Path]

# Below these, a graph's tau is mostly noise, and would select weights by chance.
_VALID_CONFIGS, _VALID_SPREAD = 10, 1.05


def sources(graphs: Graphs) -> list[Graph | Path]:
    """Graphs, or the npz files of those that need not be read until the cache lacks them."""
    if isinstance(graphs, Graph):
        return [graphs]
    listed = list(graphs.paths if isinstance(graphs, GraphFiles) else graphs)
    if strangers := [it for it in listed if not isinstance(it, Graph | Path)]:
        raise InputError(f"expected graphs, as `load` and `Dataset.graphs` return, not {type(strangers[0]).__name__}")
    return listed


def examples_of(graphs: Graphs, arch: str, skip_bad: bool = False) -> list[Example]:
    listed = sources(graphs)
    files = [it for it in listed if isinstance(it, Path)]
    return cached_examples(files, arch, skip_bad) + [Example.of(it, arch) for it in listed if isinstance(it, Graph)]


def rankable(examples: list[Example]) -> list[Example]:
    if flat := [it.name for it in examples if it.summary.spread == 1]:
        log.warning(
            "Skipped %s with nothing to rank (no labels, one config, or all tied): %s",
            counted(len(flat), "graph"),
            some_names(flat),
        )
    return [it for it in examples if it.summary.spread > 1]


def useful_for_validation(examples: list[Example], trained_on: frozenset[str]) -> list[Example]:
    return [
        it
        for it in examples
        if it.summary.configs >= _VALID_CONFIGS
        and it.summary.spread >= _VALID_SPREAD
        and it.summary.fingerprint not in trained_on
    ]
