"""The weights that rank one kind of graph, and what they were trained on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tpugraphs.display import counted
from tpugraphs.graph.graphs import Graph
from tpugraphs.models.scorer import Scorer


@dataclass(frozen=True)
class Member:
    """`scale` turns this scorer's scores into its share of an ensemble's log runtime."""

    scorer: Scorer
    scale: float = 1.0


@dataclass(frozen=True)
class Provenance:
    trained_on: frozenset[str] = frozenset()  # fingerprints
    selected_on: frozenset[str] = frozenset()
    programs: frozenset[str] = frozenset()  # the names of the programs trained on
    collections: frozenset[str] = frozenset()
    label_sources: frozenset[str] = frozenset()

    @classmethod
    def union(cls, parts: Iterable[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(frozenset().union(*column) for column in columns))


@dataclass(frozen=True)
class Ranker:
    members: tuple[Member, ...]
    provenance: Provenance = field(default_factory=Provenance)
    shipped: bool = False

    @property
    def arch(self) -> str:
        return "+".join(dict.fromkeys(member.scorer.arch for member in self.members))

    @property
    def summary(self) -> str:
        trained = self.provenance.trained_on
        data = f", trained on {counted(len(trained), 'graph')} in all" if trained else ""
        return f"{self.arch}{' (shipped)' * self.shipped}{data}"

    @classmethod
    def mean(cls, rankers: Sequence[Self]) -> Self:
        members = tuple(replace(it, scale=it.scale / len(rankers)) for part in rankers for it in part.members)
        return cls(members, Provenance.union(it.provenance for it in rankers), all(it.shipped for it in rankers))

    def score(self, graph: Graph) -> np.ndarray:
        return np.sum([member.scale * member.scorer.score(graph) for member in self.members], axis=0)
