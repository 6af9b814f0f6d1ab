"""A layer of message passing, as a bipartite graph between the states before it and the states after it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from tpugraphs._base.arrays import segment_starts


@dataclass(frozen=True)
class BlockChunk:
    """Consecutive targets of a `BipartiteBlock`, in the form that a PyG conv takes.

    A conv is called as `conv((x[chunk.sources], x[chunk.root]), edge_index)`. There are no self-loops and no weights:
    an edge is listed as often as it occurs in the graph, so that any aggregation is right.

    Attributes:
        sources: (sources,) the states before the layer that send to these targets.
        root: (targets,) the state that each target's node had before the layer.
        edge_index: (2, edges) positions in `sources` and in `root`.
        edge_type: (edges,) the type of each edge, from 0.
    """

    sources: np.ndarray
    root: np.ndarray
    edge_index: np.ndarray
    edge_type: np.ndarray


@dataclass(frozen=True)
class BipartiteBlock:
    """One layer of message passing as a weighted bipartite graph, with its edges sorted by target.

    The targets are the states after the layer. The sources are the states before it, each listed once for every
    relation, as source `state * num_relations + relation`. Relation 0 is the self-loop, and any other is an edge's type
    plus 1. So a relational layer maps each state once for each relation, and then takes one weighted sum.

    Attributes:
        root: (targets,) the state that each target's node had before the layer: its root node, in PyG's terms.
        edge_index: (2, edges) sources and targets.
        edge_weight: (edges,) weights for a mean: those of one target and relation add up to 1.
        offsets: (targets + 1,) where each target's edges start, as in the CSR format.
        num_sources: The number of states before the layer, times `num_relations`.
        num_relations: The number of edge types, plus 1 for the self-loop.
        repeats: (edges,) how many of the graph's edges each edge stands for, or one number for all.
    """

    root: np.ndarray
    edge_index: np.ndarray
    edge_weight: np.ndarray
    offsets: np.ndarray
    num_sources: int
    num_relations: int = 1
    repeats: np.ndarray | int = 1

    def chunks(self, edges_per_chunk: int) -> Iterator[BlockChunk]:
        """Split the block into unweighted pieces that any bipartite conv can run on.

        Args:
            edges_per_chunk: About how many edges a chunk should have. A target's edges are never split.

        Yields:
            The chunks, in the order of their targets.
        """
        senders = self.edge_index[0] // self.num_relations
        edge_types = self.edge_index[0] - senders * self.num_relations - 1
        # A self-loop has the type -1 here, and is listed zero times.
        repeats = self.repeats * (edge_types >= 0)

        edges_before_target = segment_starts(repeats)[self.offsets[:-1]]
        cuts = np.arange(0, edges_before_target[-1] + 1, edges_per_chunk)
        first_targets = np.unique(edges_before_target.searchsorted(cuts)).tolist()

        scratch = np.empty(self.num_sources // self.num_relations, dtype=np.int64)
        for start, stop in pairwise([*first_targets, len(self.root)]):
            first_edge, end_edge = self.offsets[[start, stop]]
            edges = np.repeat(np.arange(first_edge, end_edge), repeats[first_edge:end_edge])
            sources, local_senders = _unique_unsorted(senders.take(edges), scratch)
            local_targets = self.edge_index[1].take(edges) - start
            edge_index = np.stack([local_senders, local_targets])
            yield BlockChunk(sources, self.root[start:stop], edge_index, edge_types.take(edges))

    @cached_property
    def by_source(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The transpose, for a backward pass: targets and weights sorted by source, and each source's offset."""
        from scipy.sparse import csr_array

        shape = (len(self.offsets) - 1, self.num_sources)
        transpose = csr_array((self.edge_weight, self.edge_index[0], self.offsets), shape).tocsc()
        return transpose.indices, transpose.data, transpose.indptr


def _unique_unsorted(values: np.ndarray, scratch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values and each value's position among them, as `np.unique` does but without a sort.

    Args:
        values: Whole numbers from 0 up.
        scratch: An array to overwrite, which every value can index.

    Example:
        >>> [part.tolist() for part in _unique_unsorted(np.array([4, 1, 4, 0]), np.empty(5, int))]
        [[1, 4, 0], [1, 0, 1, 2]]
    """
    positions = np.arange(len(values))
    scratch[values] = positions
    distinct = values[scratch.take(values) == positions]
    scratch[distinct] = positions[: len(distinct)]
    return distinct, scratch.take(values)
