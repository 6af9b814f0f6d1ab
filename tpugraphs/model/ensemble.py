"""The scorers that rank one kind of graph together, and what they were trained on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tpugraphs._base.display import counted
from tpugraphs.data.collections import CORPUS
from tpugraphs.evaluation.predictors import check_scores
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.model.correction.measurements import joined
from tpugraphs.model.ranks import Blend
from tpugraphs.nn.features.search_prior import SearchPrior
from tpugraphs.nn.parts import Part, weighted_sum
from tpugraphs.nn.scorer import Scorer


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
class Ensemble:
    """If its members are scorers, a score is the weighted sum of theirs, and a weight also turns a scorer's own unit
    into log runtime. If they are ensembles, it is a blend of their ranks."""

    members: tuple[Any, ...]
    weights: tuple[float, ...] = (1.0,)
    provenance: Provenance = field(default_factory=Provenance)
    shipped: bool = False
    # Whose configs ranks are taken among, and the search prior counts. Without it, that is the graph being scored.
    candidates: Graph | None = None
    _blends: dict[bool, tuple[Blend, list[np.ndarray]]] = field(default_factory=dict, init=False)

    @classmethod
    def mean(cls, ensembles: Sequence[Self], shares: Sequence[float]) -> Self:
        """Seconds are averaged as logs. Other scores have no common scale, so their ranks are. `shares` add up to 1."""
        if len(ensembles) == 1:
            return ensembles[0]
        provenance = Provenance.union(each.provenance for each in ensembles)
        shipped = all(each.shipped for each in ensembles)
        if not all(each.gives_seconds for each in ensembles):
            return cls(tuple(ensembles), tuple(shares), provenance, shipped)
        weights = (weight * share for each, share in zip(ensembles, shares, strict=True) for weight in each.weights)
        return cls(tuple(scorer for each in ensembles for scorer in each.members), tuple(weights), provenance, shipped)

    @property
    def is_blend(self) -> bool:
        return isinstance(self.members[0], Ensemble)

    @property
    def scorers(self) -> list[Scorer]:
        return [scorer for each in self.members for scorer in (each.scorers if self.is_blend else [each])]

    def with_scorers(self, scorers: Iterator[Scorer]) -> Self:
        """With these in the places of `self.scorers`."""
        members = (each.with_scorers(scorers) if self.is_blend else next(scorers) for each in self.members)
        return replace(self, members=tuple(members))

    def among(self, graph: Graph) -> Self:
        """With the same scores of this graph, it judges any other config of the program on its own."""
        if self.candidates or not graph.num_configs:
            return self
        members = tuple(each.among(graph) for each in self.members) if self.is_blend else self.members
        return replace(self, members=members, candidates=graph)

    @property
    def arch(self) -> str:
        return "+".join(dict.fromkeys(scorer.arch for scorer in self.scorers))

    @property
    def summary(self) -> str:
        trained = self.provenance.trained_on
        data = f", trained on {counted(len(trained), 'graph')}" if trained else ""
        if CORPUS in self.provenance.collections:
            data += f", {'most of them' if self.shipped else 'including'} small generated programs"
        return f"{self.arch}{' (shipped)' * self.shipped}{data}"

    @property
    def gives_seconds(self) -> bool:
        return not self.is_blend and all(scorer.gives_seconds and scorer.has_scale for scorer in self.members)

    @property
    def has_scale(self) -> bool:
        """Whether differences of scores estimate those of log runtime. A blend has the scale of its leader."""
        return self._ranked[0][0].has_scale if self.is_blend else all(scorer.has_scale for scorer in self.members)

    @property
    def is_outside(self) -> bool:
        """Whether all its members are outside predictors, of which nothing is known but their scores."""
        return not any(scorer.storable for scorer in self.scorers)

    @property
    def has_search_prior(self) -> bool:
        return not self.is_outside or any(scorer.takes_search_prior for scorer in self.scorers)

    def doubt(self, graph: Graph) -> float:
        return 1 - sum(abs(weight) * (1 - each.doubt(graph)) for each, weight in self._ranked if graph.num_configs)

    def network_share(self, graph: Graph) -> float | None:
        """The weighted mean of the network's share in `graph`, over the members that have a gate, or else None."""
        shares = [(each.network_share(graph), abs(weight)) for each, weight in self._ranked]
        gated = [(share, weight) for share, weight in shares if share is not None and weight]
        if not gated:
            return None
        return sum(share * weight for share, weight in gated) / sum(weight for _, weight in gated)

    @cached_property
    def ungated(self) -> Self:
        """The ensemble with every member's gate fully open."""
        return self.with_scorers(scorer.ungated() for scorer in self.scorers)

    def score(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        if not graph.num_configs:
            return np.zeros(0)
        search_prior = search_prior and graph.kind == "layout"
        if self.is_blend:
            return self.among(graph)._blended(graph, search_prior)
        if search_prior:
            return self.among(graph)._searched(graph)
        return self._sum(graph, [scorer.score(graph) for scorer in self.members])

    def parts(self, pair: Graph) -> list[Part]:
        if not self.is_blend:
            return weighted_sum((weight, scorer.parts(pair)) for scorer, weight in self._ranked)
        fixed = self.among(pair)
        votes = fixed._votes(pair, False)
        by_member = zip(fixed._ranked, fixed._blend(False)[0].shares(votes), votes, strict=True)
        return weighted_sum((share / (own[1] - own[0] or 1), each.parts(pair)) for (each, _), share, own in by_member)

    def _sum(self, graph: Graph, scores: list[np.ndarray]) -> np.ndarray:
        named = zip(self.members, scores, strict=True)
        checked = (check_scores(own, graph, f"the scores of {scorer.arch}") for scorer, own in named)
        return sum((weight * own for weight, own in zip(self.weights, checked, strict=True)), np.zeros(1))

    @cached_property
    def _search_prior(self) -> SearchPrior:
        assert isinstance(self.candidates, LayoutGraph)
        return SearchPrior(self.candidates.knobs)

    def _searched(self, graph: Graph) -> np.ndarray:
        """The prior's costs are added for the share of the members that make no use of it themselves."""
        assert self.candidates and isinstance(graph, LayoutGraph)
        prior = self._search_prior
        if graph.knobs.slots is not prior.candidates.slots:
            candidates, graph = joined(self.candidates, graph)
            return replace(self, candidates=candidates)._searched(graph)
        scores = [it.score_searched(graph, prior) if it.takes_search_prior else it.score(graph) for it in self.members]
        own = [weight for scorer, weight in self._ranked if scorer.takes_search_prior]
        share = 1 - sum(own) if len(own) < len(self.members) else 0
        return self._sum(graph, scores) + share * graph.knobs.totals(prior.costs)

    @cached_property
    def _ranked(self) -> list[tuple[Any, float]]:
        """Each member and its weight. A blend is led by the one whose scores are likeliest to be log runtimes."""

        def credentials(weighted: tuple[Ensemble, float]) -> tuple[bool, bool, bool, float]:
            member, weight = weighted
            in_seconds = any(scorer.gives_seconds and scorer.has_scale for scorer in member.scorers)
            return in_seconds, member.has_scale, not member.is_outside, weight

        weighted = list(zip(self.members, self.weights, strict=True))
        return sorted(weighted, key=credentials, reverse=True) if self.is_blend else weighted

    def _votes(self, graph: Graph, search_prior: bool) -> list[np.ndarray]:
        return [each.score(graph, search_prior and each.has_search_prior) for each, _ in self._ranked]

    def _blend(self, search_prior: bool) -> tuple[Blend, list[np.ndarray]]:
        """As fitted to the candidates, and the members' scores of those."""
        assert self.candidates
        if search_prior not in self._blends:
            votes = self._votes(self.candidates, search_prior)
            self._blends[search_prior] = Blend.of(votes, [weight for _, weight in self._ranked]), votes
        return self._blends[search_prior]

    def _blended(self, graph: Graph, search_prior: bool) -> np.ndarray:
        blend, votes = self._blend(search_prior)
        return blend(votes if graph is self.candidates else self._votes(graph, search_prior))
