"""The weights that rank one kind of graph, and what they were trained on."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs.baselines.handmade.search_prior import add_search_prior
from tpugraphs.correction.measurements import Measurements
from tpugraphs.display import counted
from tpugraphs.evaluation.predictors import check_scores
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.model.ranks import Blend
from tpugraphs.nn.parts import Part, weighted_sum
from tpugraphs.nn.scorer import Member, Posterior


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
class Vote:
    """One model's say in a blend of ranks. It is made of the next so many members, and may be a blend itself."""

    weight: float
    members: int
    votes: tuple["Vote", ...] = ()


@dataclass(frozen=True)
class Ranker:
    """Without `votes`, a score is the sum of the members' scaled scores. With them, it is a blend of their ranks."""

    members: tuple[Member, ...]
    provenance: Provenance = field(default_factory=Provenance)
    shipped: bool = False
    votes: tuple[Vote, ...] = ()
    # The graph among whose candidates a blend takes its plain ranks. Without it, that is the graph being scored.
    ranked_among: Graph | None = None

    @property
    def arch(self) -> str:
        return "+".join(dict.fromkeys(member.scorer.arch for member in self.members))

    @property
    def summary(self) -> str:
        trained = self.provenance.trained_on
        data = f", trained on {counted(len(trained), 'graph')} in all" if trained else ""
        return f"{self.arch}{' (shipped)' * self.shipped}{data}"

    @property
    def gives_seconds(self) -> bool:
        return not self.votes and all(member.scorer.gives_seconds for member in self.members)

    @property
    def _credentials(self) -> tuple[bool, bool]:
        """Whether any member gives seconds, and whether any is no outside predictor, whose scale is unknown."""
        return any(member.scorer.gives_seconds for member in self.members), self.has_a_unit

    @property
    def has_a_unit(self) -> bool:
        """Whether differences of scores are about those of log runtimes."""
        return any(member.scorer.storable for member in self.members)

    def doubt(self, graph: Graph) -> float:
        if not graph.num_configs:
            return 1.0
        weighted = self._voters if self.votes else [(member.scorer, abs(member.scale)) for member in self.members]
        return 1 - sum(weight * (1 - each.doubt(graph)) for each, weight in weighted)

    @classmethod
    def mean(cls, rankers: Sequence[Self], shares: Sequence[float]) -> Self:
        """Seconds are averaged as logs. Other scores have no common scale, so their ranks are. `shares` add up to 1."""
        if len(rankers) == 1:
            return rankers[0]
        weighted = list(zip(rankers, shares, strict=True))
        provenance = Provenance.union(ranker.provenance for ranker in rankers)
        shipped = all(ranker.shipped for ranker in rankers)
        if all(ranker.gives_seconds for ranker in rankers):
            scaled = (replace(each, scale=each.scale * share) for ranker, share in weighted for each in ranker.members)
            return cls(tuple(scaled), provenance, shipped)
        votes = tuple(Vote(share, len(ranker.members), ranker.votes) for ranker, share in weighted)
        return cls(tuple(member for ranker in rankers for member in ranker.members), provenance, shipped, votes)

    def among(self, graph: Graph) -> Self:
        """A ranker with the same plain scores of this graph, which judges any other config on its own."""
        return replace(self, ranked_among=graph) if self.votes and not self.ranked_among and graph.num_configs else self

    @property
    def has_search_prior(self) -> bool:
        """The general prior is in log runtime, and means nothing beside an outside predictor's scores."""
        return any(member.scorer.storable or member.scorer.takes_search_prior for member in self.members)

    @cached_property
    def _voters(self) -> list[tuple["Ranker", float]]:
        """Each vote's ranker and weight. The one whose scores are likeliest to be log runtimes leads."""
        members, voters = iter(self.members), []
        for vote in self.votes:
            own = tuple(itertools.islice(members, vote.members))
            voters.append((Ranker(own, votes=vote.votes, ranked_among=self.ranked_among), vote.weight))
        return sorted(voters, key=lambda voter: (*voter[0]._credentials, voter[1]), reverse=True)

    def _blend_of(self, candidates: list[np.ndarray]) -> Blend:
        return Blend.of(candidates, [weight for _, weight in self._voters])

    @cached_property
    def _candidates(self) -> list[np.ndarray]:
        """Each voter's plain scores of `ranked_among`."""
        assert self.ranked_among
        return [voter.score(self.ranked_among) for voter, _ in self._voters]

    @cached_property
    def _blend(self) -> Blend:
        return self._blend_of(self._candidates)

    def score(self, graph: Graph, search_prior: bool = False, candidates: int | None = None) -> np.ndarray:
        """With the search prior, only the first `candidates` configs count as made by the search."""
        if not graph.num_configs:
            return np.zeros(0)
        search_prior = search_prior and graph.kind == "layout"
        if not self.votes:
            return self._sum(graph, search_prior, candidates)
        if graph is self.ranked_among and not search_prior:
            return self._blend(self._candidates)
        scores = [voter.score(graph, search_prior and voter.has_search_prior, candidates) for voter, _ in self._voters]
        if self.ranked_among and not search_prior:
            return self._blend(scores)
        return self._blend_of([own[:candidates] for own in scores])(scores)

    def _sum(self, graph: Graph, search_prior: bool, candidates: int | None) -> np.ndarray:
        """Members with no search prior of their own get the general one."""
        if search_prior and (own := self.own_posterior(graph, None, search_prior)):
            return own.scores()
        total = np.zeros(graph.num_configs)
        for member in self.members:
            scores = member.scorer.score(graph, search_prior and member.scorer.takes_search_prior)
            total += member.scale * check_scores(scores, graph, f"the scores of {member.scorer.arch}")
        own_shares = [member.scale for member in self.members if member.scorer.takes_search_prior]
        if search_prior and len(own_shares) < len(self.members):
            assert isinstance(graph, LayoutGraph)
            add_search_prior(total, graph.knobs, 1 - sum(own_shares), candidates)
        return total

    def parts(self, pair: Graph) -> list[Part]:
        if not self.votes:
            return weighted_sum((member.scale, member.scorer.parts(pair)) for member in self.members)
        if not self.ranked_among:
            return self.among(pair).parts(pair)
        scores = [voter.score(pair) for voter, _ in self._voters]
        differences = [after - before for before, after in scores]
        factors = (share / (own or 1) for share, own in zip(self._blend.shares(scores), differences, strict=True))
        return weighted_sum(zip(factors, (voter.parts(pair) for voter, _ in self._voters), strict=True))

    def own_posterior(self, graph: Graph, measured: Measurements | None, search_prior: bool) -> Posterior | None:
        first, *others = {type(member.scorer) for member in self.members}
        return None if others or self.votes else first.own_posterior(self.members, graph, measured, search_prior)
