"""A labelled graph as training sees it: the features of its distinct configs, and their runtimes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from tpugraphs.data.collections import is_genetic_search
from tpugraphs.graph.graphs import Graph, Kind, damaged_runtimes, program_of
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.nn.features.user_columns import UserColumns

# All the code that computes features, relative to the package's folder. An edit to any of it invalidates the cache.
_SOURCES = (
    "_base/arrays.py",
    "graph/**/*.py",
    "data/*.py",
    "analytical/**/*.py",
    "nn/features/*.py",
    "nn/baselines/handmade/*.py",
)


@functools.cache
def _source_digest() -> bytes:
    """Hash the files of `_SOURCES`. A pattern that matches nothing, as after a folder is moved, is an error."""
    package = Path(__file__).parents[2]
    digest = xxhash.xxh3_64()
    for pattern in _SOURCES:
        files = sorted(package.glob(pattern))
        if not files:
            raise FileNotFoundError(f"{package / pattern} matches no file, so edits would not renew the feature cache")
        for file in files:
            digest.update(file.read_bytes())
    return digest.digest()


@dataclass(frozen=True)
class FeatureSet:
    """What an architecture reads of a graph: a class of features for each kind, and the arguments to compute them with.

    Each class is a frozen dataclass whose fields are arrays, or further such dataclasses. It has a classmethod
    `of(graph, *arguments)`, which must look at neither the graph's name nor its collection, as the cache is keyed by a
    file's content alone.

    A field with a `default_factory` is not written to the cache. It is for what a network works out from the arrays, or
    it is `user_columns`: the user's columns for the nodes that the dataclass's `node_ids` lists.

    Attributes:
        name: The start of the cache key.
        layout: The class of a layout graph's features.
        tile: The class of a tile graph's features.
        arguments: What their `of` takes after the graph, such as a chip's figures. Its `repr` is part of the key.
        user_columns: The user's `node_features`, if there is one.
    """

    name: str
    layout: Any
    tile: Any
    arguments: tuple[Any, ...] = ()
    user_columns: UserColumns | None = None

    @functools.cached_property
    def key(self) -> str:
        """The part of a cache key that changes with the name, with the arguments, and with the package's code."""
        digest = xxhash.xxh3_64_hexdigest(repr(self.arguments).encode() + _source_digest())
        return f"{self.name}-{digest}"

    def features_class(self, kind: Kind) -> Any:
        """Choose between `layout` and `tile`.

        Args:
            kind: A graph's kind.

        Returns:
            The dataclass that holds the features of such a graph.
        """
        return self.layout if kind == "layout" else self.tile

    def of(self, graph: Graph) -> Any:
        """Compute a graph's features, without the cache.

        Args:
            graph: A graph of either kind. All its configs are encoded, repeats included.

        Returns:
            An instance of `layout` or `tile`, with the user's columns if there are any.
        """
        features = self.features_class(graph.kind).of(graph, *self.arguments)
        if self.user_columns is None:
            return features
        return replace(features, user_columns=self.user_columns.of(graph)[features.node_ids])


@dataclass(frozen=True)
class _NoFeatures:
    @classmethod
    def of(cls, graph: Graph) -> Self:
        return cls()


# For an architecture that learns nothing from features.
NO_FEATURES = FeatureSet("none", _NoFeatures, _NoFeatures)


@dataclass(frozen=True)
class ExampleSummary:
    """What is known of an example without reading its arrays. It depends on the content of its file alone.

    Attributes:
        kind: "layout" or "tile".
        fingerprint: The program's fingerprint.
        label_source: "measured", "estimated" or "simulated".
        configs: The number of distinct configs.
        spread: The slowest runtime over the fastest, which is 1 if there is nothing to rank.
        content: A hash of the program, the configs and their runtimes.
        damaged: Whether repeats of one config disagree so much that the runtimes cannot all be right.
    """

    kind: Kind
    fingerprint: str
    label_source: str
    configs: int
    spread: float
    content: str
    damaged: bool


@dataclass(frozen=True)
class ExampleArrays:
    """The features and labels of one example. A **row** is one distinct config.

    Attributes:
        features: What `FeatureSet.of` returns for the distinct configs.
        log_runtimes: (rows,) the log of the mean runtime over a config's repeats, minus that of the fastest row.
        hashes: (rows,) the hash of each config, which breaks ties in a submission.
        rows: (configs,) the row of each of the graph's configs.
        runtimes: (configs,) the graph's `runtimes`.
    """

    features: Any
    log_runtimes: np.ndarray
    hashes: np.ndarray
    rows: np.ndarray
    runtimes: np.ndarray

    def sample(self, count: int) -> np.ndarray:
        """Pick a pseudo-random subset of the rows, which does not depend on the order of the configs in the file.

        Args:
            count: How many rows to pick. If there are fewer, all are picked.

        Returns:
            The rows with the smallest hashes.
        """
        return np.argsort(self.hashes)[:count]


@dataclass(frozen=True)
class Example:
    """One graph to train or validate on. Its arrays may stay on disk until they are read.

    Attributes:
        name: The graph's name.
        collection: The graph's collection, or None.
        summary: What is known without the arrays.
        read: A function without arguments that returns the arrays.
        source: The graph, or the path of its file.
    """

    name: str
    collection: str | None
    summary: ExampleSummary
    read: Callable[[], ExampleArrays]
    source: Any = None

    @property
    def program_name(self) -> str:
        """The name that all graphs of one program share."""
        return program_of(self.summary.kind, self.name)

    @property
    def user_columns(self) -> np.ndarray:
        """The (nodes, columns) values of the user's `node_features`, for the nodes that the features cover."""
        return self.read().features.user_columns

    @property
    def searched(self) -> bool:
        """Whether a genetic search made the configs, so that the search prior applies."""
        return is_genetic_search(self.collection)

    @classmethod
    def of(cls, graph: Graph, features: FeatureSet) -> Self:
        """Make an example that is held in memory.

        Args:
            graph: A graph with one or more configs. Repeated configs are merged, at their mean runtime.
            features: What to compute for the distinct configs.

        Returns:
            The example, whose `log_runtimes` are all 0 if the graph has no labels.
        """
        first, rows = graph.repeats()
        distinct = graph.select(first)
        runtimes = graph.runtimes
        if graph.labelled:
            log_runtimes = np.log(np.bincount(rows, runtimes) / np.bincount(rows))
        else:
            log_runtimes = np.zeros(len(first))
        hashes = config_hashes(distinct)

        content = xxhash.xxh3_64(graph.program.digest.encode())
        content.update(hashes[rows].tobytes() + runtimes.tobytes())
        has_repeats = len(first) < len(rows)
        summary = ExampleSummary(
            kind=graph.kind,
            fingerprint=graph.program.fingerprint,
            label_source=graph.label_source,
            configs=len(first),
            spread=float(np.exp(np.ptp(log_runtimes))),
            content=content.hexdigest(),
            damaged=has_repeats and damaged_runtimes(graph) is not None,
        )
        arrays = ExampleArrays(
            features=features.of(distinct),
            log_runtimes=log_runtimes - log_runtimes.min(),
            hashes=hashes,
            rows=rows.astype(np.int32),
            runtimes=runtimes,
        )
        return cls(graph.name, graph.collection, summary, functools.partial(_identity, arrays), graph)


def _identity(arrays: ExampleArrays) -> ExampleArrays:
    """Return the argument. Unlike a lambda, this can be pickled and so sent to a loader's workers."""
    return arrays
