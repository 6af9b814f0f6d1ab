"""A labelled graph as training sees it: the features of its distinct configs, and their runtimes."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash

from tpugraphs.data.collections import is_searched
from tpugraphs.graph.damage import damaged_runtimes
from tpugraphs.graph.graphs import Graph, Kind, program_of
from tpugraphs.graph.ordering import config_hashes
from tpugraphs.nn.features.user_columns import OwnColumns

# All the code that features are made by, from the package's folder. An edit to any of it renews the cache.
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
    """What an architecture reads. For each kind it is a frozen dataclass of arrays, or of such dataclasses, with
    a classmethod `of(graph, *arguments)` that looks at neither the graph's name nor its collection.

    A field with a default is not cached with them. It is for what a scorer works out from the arrays, or is `own`:
    a user's columns, for the nodes that the dataclass's `node_ids` name.
    """

    name: str
    layout: Any
    tile: Any
    arguments: tuple[Any, ...] = ()
    own: OwnColumns | None = None

    @functools.cached_property
    def key(self) -> str:
        """For the cache. It changes with the arguments, such as a chip's figures, and with the code."""
        return f"{self.name}-{xxhash.xxh3_64_hexdigest(repr(self.arguments).encode() + _source_digest())}"

    def type(self, kind: Kind) -> Any:
        return self.layout if kind == "layout" else self.tile

    def of(self, graph: Graph) -> Any:
        features = self.type(graph.kind).of(graph, *self.arguments)
        return replace(features, own=self.own.of(graph)[features.node_ids]) if self.own else features


@dataclass(frozen=True)
class _Nothing:
    @classmethod
    def of(cls, graph: Graph) -> Self:
        return cls()


NO_FEATURES = FeatureSet("none", _Nothing, _Nothing)


@dataclass(frozen=True)
class Summary:
    """What can be known of an example without its arrays. It depends on a file's content alone."""

    kind: Kind
    fingerprint: str
    label_source: str
    configs: int  # distinct
    spread: float  # the slowest runtime over the fastest; 1 where there is nothing to rank
    content: str  # a digest of the program, the configs and their runtimes
    damaged: bool  # whether its runtimes cannot all be right


@dataclass(frozen=True)
class Labelled:
    """A **row** is one distinct config."""

    features: Any
    log_runtimes: np.ndarray  # (rows,): of the mean over its repeats, less the fastest's
    hashes: np.ndarray  # (rows,): what breaks ties in a submission
    rows: np.ndarray  # (configs,): the row of each of the graph's configs
    runtimes: np.ndarray  # (configs,)

    def sample(self, count: int) -> np.ndarray:
        """The rows whose hashes are least, which does not depend on their order in the file."""
        return np.argsort(self.hashes)[:count]


@dataclass(frozen=True)
class Example:
    name: str
    collection: str | None
    summary: Summary
    read: Callable[[], Labelled]
    source: Any = None  # the graph, or its file

    @property
    def program_name(self) -> str:
        return program_of(self.summary.kind, self.name)

    @property
    def own_columns(self) -> np.ndarray:
        return self.read().features.own

    @property
    def searched(self) -> bool:
        """Whether a genetic search made its configs."""
        return is_searched(self.collection)

    @classmethod
    def of(cls, graph: Graph, features: FeatureSet) -> Self:
        """Repeated configs are merged, at their mean runtime."""
        first, rows = graph.repeats()
        distinct, runtimes = graph.select(first), graph.runtimes
        logs = np.log(np.bincount(rows, runtimes) / np.bincount(rows)) if graph.labelled else np.zeros(len(first))
        hashes = config_hashes(distinct)
        content = xxhash.xxh3_64(graph.program.digest.encode())
        content.update(hashes[rows].tobytes() + runtimes.tobytes())
        summary = Summary(
            kind=graph.kind,
            fingerprint=graph.program.fingerprint,
            label_source=graph.label_source,
            configs=len(first),
            spread=float(np.exp(np.ptp(logs))),
            content=content.hexdigest(),
            damaged=len(first) < len(rows) and damaged_runtimes(graph) is not None,
        )
        labelled = Labelled(features.of(distinct), logs - logs.min(), hashes, rows.astype(np.int32), runtimes)
        return cls(graph.name, graph.collection, summary, functools.partial(_held, labelled), graph)


def _held(labelled: Labelled) -> Labelled:
    """Unlike a lambda, this can be sent to a loader's workers."""
    return labelled
