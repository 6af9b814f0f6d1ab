"""The scorers that rank one kind of graph together, and what they were trained on."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from typing_extensions import override

from tpugraphs._base.display import pluralize
from tpugraphs.data.collections import JAX_CORPUS
from tpugraphs.evaluation.predictors import Predictor, check_scores, scores_of, takes_search_prior
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.model.correction.measurements import with_common_knobs
from tpugraphs.model.correction.probing import with_options
from tpugraphs.model.ranks import RankBlend
from tpugraphs.model.training_summary import TrainingSummary
from tpugraphs.nn.features.examples import Example
from tpugraphs.nn.features.search_prior import SearchPrior
from tpugraphs.nn.parts import Part, weighted_sum
from tpugraphs.nn.scorer import Scorer

# Above 1, so that the best config with an abandoned option does not tie with the worst of the others.
_PENALTY_OVER_SPREAD = 1.01


@dataclass(frozen=True)
class Provenance:
    """The data that some weights have seen. The field names are keys in `run.json`.

    Attributes:
        trained_on: Fingerprints of the training graphs.
        selected_on: Fingerprints of the validation graphs that selected the weights.
        programs: Names of the training graphs' programs.
        collections: The collections of the training graphs.
        label_sources: How their runtimes were obtained, as in `Graph.label_source`.
    """

    trained_on: frozenset[str] = frozenset()
    selected_on: frozenset[str] = frozenset()
    programs: frozenset[str] = frozenset()
    collections: frozenset[str] = frozenset()
    label_sources: frozenset[str] = frozenset()

    @classmethod
    def of(cls, trained_on: Sequence[Example], selected_on: Sequence[Example] = ()) -> Self:
        """Note what one training has seen.

        Args:
            trained_on: Its training graphs.
            selected_on: The graphs that selected its weights.

        Returns:
            The provenance.
        """
        return cls(
            trained_on=frozenset(example.summary.fingerprint for example in trained_on),
            selected_on=frozenset(example.summary.fingerprint for example in selected_on),
            programs=frozenset(example.program_name for example in trained_on),
            collections=frozenset(example.collection for example in trained_on if example.collection),
            label_sources=frozenset(example.summary.label_source for example in trained_on),
        )

    @classmethod
    def union(cls, parts: Iterable[Self]) -> Self:
        """Merge provenances.

        Args:
            parts: Those of an ensemble's members, or of successive trainings.

        Returns:
            The union of each field.
        """
        by_field = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(frozenset().union(*sets) for sets in by_field))


@dataclass(frozen=True)
class Ensemble:
    """One or more scorers that rank one kind of graph together. A single network is an ensemble of one.

    There are two forms. In a **sum**, the members are scorers, and a score is the weighted sum of theirs. In a
    **blend**, the members are ensembles with no common scale, and their ranks are averaged (see `ranks.py`).

    Attributes:
        members: All `Scorer`s, or all `Ensemble`s.
        weights: One for each member. In a sum, a weight also turns the scorer's unit into log runtime.
        provenance: The data that the members have seen.
        shipped: Whether these are the weights that come with the package.
        candidates: The graph whose configs the search prior and the ranks are computed from. If it is None, that is
            the graph being scored.
        by_collection: The ensembles that rank some collections in this one's place, as those of `compete` do.
    """

    members: tuple[Any, ...]
    weights: tuple[float, ...] = (1.0,)
    provenance: Provenance = field(default_factory=Provenance)
    shipped: bool = False
    candidates: Graph | None = None
    by_collection: Mapping[str, "Ensemble"] = field(default_factory=dict)
    # The cache of `_fitted_blend`, by `search_prior`.
    _blends: dict[bool, tuple[RankBlend, list[np.ndarray]]] = field(default_factory=dict, init=False)

    @classmethod
    def mean(cls, ensembles: Sequence["Ensemble"], weights: Sequence[float]) -> "Ensemble":
        """Average several ensembles.

        Args:
            ensembles: Ensembles for one kind of graph.
            weights: A positive weight for each. They add up to 1.

        Returns:
            A sum of all their scorers if all give seconds, which averages log seconds, and otherwise a blend.
        """
        if len(ensembles) == 1:
            return ensembles[0]
        if collections := sorted({name for ensemble in ensembles for name in ensemble.by_collection}):
            general = cls.mean([ensemble.for_collection(None) for ensemble in ensembles], weights)
            by_collection = {
                name: cls.mean([ensemble.for_collection(name) for ensemble in ensembles], weights)
                for name in collections
            }
            return replace(general, by_collection=by_collection)
        provenance = Provenance.union(ensemble.provenance for ensemble in ensembles)
        shipped = all(ensemble.shipped for ensemble in ensembles)
        if not all(ensemble.gives_seconds for ensemble in ensembles):
            return cls(tuple(ensembles), tuple(weights), provenance, shipped)
        scorers: list[Scorer] = []
        scorer_weights: list[float] = []
        for ensemble, outer_weight in zip(ensembles, weights, strict=True):
            scorers.extend(ensemble.members)
            scorer_weights.extend(weight * outer_weight for weight in ensemble.weights)
        return cls(tuple(scorers), tuple(scorer_weights), provenance, shipped)

    def for_collection(self, collection: str | None) -> "Ensemble":
        """Choose the ensemble that ranks a collection.

        Args:
            collection: Its name, or None for a graph of no collection.

        Returns:
            The one in `by_collection`, and else this one without those.
        """
        if not self.by_collection:
            return self
        return self.by_collection.get(collection or "") or replace(self, by_collection={})

    def score(self, graph: Graph, search_prior: bool = False) -> np.ndarray:
        """Score each config of a graph.

        Args:
            graph: A graph of this ensemble's kind.
            search_prior: Whether to use the search prior. It is ignored for a tile graph.

        Returns:
            float64 (configs,) scores, lower for a faster config.

        Raises:
            InputError: A scorer did not give a finite number for each config.
        """
        if not graph.num_configs:
            return np.zeros(0)
        search_prior = search_prior and graph.kind == "layout"
        if self.is_blend:
            return self.with_candidates(graph)._score_by_ranks(graph, search_prior)
        if search_prior:
            return self.with_candidates(graph)._score_with_search_prior(graph)
        return self._sum_scores(graph, [scorer.score(graph) for scorer in self.members])

    def parts(self, pair: Graph) -> list[Part]:
        """Split the difference between two configs' scores, without the search prior.

        Args:
            pair: A graph of two configs. The difference is the second's score less the first's.

        Returns:
            The members' parts, scaled so that they add up to the difference.
        """
        if not self.is_blend:
            return weighted_sum((weight, scorer.parts(pair)) for scorer, weight in self._weighted_members)
        fixed = self.with_candidates(pair)
        member_scores = fixed._member_scores(pair, search_prior=False)
        blend, _ = fixed._fitted_blend(search_prior=False)
        contributions = blend.contributions(member_scores)
        scaled_parts = []
        for (member, _), contribution, scores in zip(
            fixed._weighted_members, contributions, member_scores, strict=True
        ):
            difference = scores[1] - scores[0]
            scaled_parts.append((contribution / (difference or 1), member.parts(pair)))
        return weighted_sum(scaled_parts)

    def doubt(self, graph: Graph) -> float:
        """Return a factor on the expected errors of a graph's scores.

        Args:
            graph: A graph of this ensemble's kind.

        Returns:
            1, less the weighted sum of what each member takes off. A graph with no configs gets 1.
        """
        if not graph.num_configs:
            return 1
        return 1 - sum(abs(weight) * (1 - member.doubt(graph)) for member, weight in self._weighted_members)

    def network_share(self, graph: Graph) -> float | None:
        """Return how far the gates let the networks count in a graph's scores.

        Args:
            graph: A graph of this ensemble's kind, with at least one config.

        Returns:
            The weighted mean, from 0 to 1, over the members that have a gate, or None if none has.
        """
        shares = [(member.network_share(graph), abs(weight)) for member, weight in self._weighted_members]
        gated = [(share, weight) for share, weight in shares if share is not None and weight]
        if not gated:
            return None
        return sum(share * weight for share, weight in gated) / sum(weight for _, weight in gated)

    def with_scorers(self, scorers: Iterator[Scorer]) -> Self:
        """Replace the scorers, and keep the structure and the weights.

        Args:
            scorers: One for each of `self.scorers`, in that order. Just so many are consumed.

        Returns:
            The new ensemble.
        """
        if self.is_blend:
            return replace(self, members=tuple(member.with_scorers(scorers) for member in self.members))
        return replace(self, members=tuple(next(scorers) for _ in self.members))

    def with_candidates(self, graph: Graph) -> Self:
        """Fix `candidates`, unless they are fixed already.

        Args:
            graph: Its configs are the candidates. A graph with none fixes nothing.

        Returns:
            An ensemble with the same scores of `graph`, in which no config's score depends on the others in the call.
        """
        if self.candidates or not graph.num_configs:
            return self
        members = self.members
        if self.is_blend:
            members = tuple(member.with_candidates(graph) for member in members)
        return replace(self, members=members, candidates=graph)

    @cached_property
    def ungated(self) -> Self:
        """The ensemble with every member's gate fully open."""
        by_collection = {name: ensemble.ungated for name, ensemble in self.by_collection.items()}
        return replace(self.with_scorers(scorer.ungated() for scorer in self.scorers), by_collection=by_collection)

    @property
    def is_blend(self) -> bool:
        """Whether it blends the ranks of ensembles, and is not a sum of scorers."""
        return isinstance(self.members[0], Ensemble)

    @property
    def scorers(self) -> list[Scorer]:
        """Its scorers, depth first, without those in `by_collection`."""
        if self.is_blend:
            return [scorer for member in self.members for scorer in member.scorers]
        return list(self.members)

    @property
    def arch(self) -> str:
        """The names of its distinct architectures, as in "gnn+sage"."""
        return "+".join(dict.fromkeys(scorer.arch for scorer in self.scorers))

    @property
    def summary(self) -> str:
        """Its architecture and its training data, in words."""
        text = f"{self.arch} (shipped)" if self.shipped else self.arch
        if self.provenance.trained_on:
            text += f", trained on {pluralize(len(self.provenance.trained_on), 'graph')}"
        if JAX_CORPUS in self.provenance.collections:
            text += f", {'most of them' if self.shipped else 'including'} small generated programs"
        if self.by_collection:
            text += f", with weights of their own for {pluralize(len(self.by_collection), 'collection')}"
        return text

    @property
    def trainings(self) -> list[TrainingSummary]:
        """How each of its scorers was trained, for those that say."""
        return [TrainingSummary(**scorer.training_summary) for scorer in self.scorers if scorer.training_summary]

    @property
    def is_trained(self) -> bool:
        """Whether its weights have learned anything. Those from a user's own loop may not say from which graphs."""
        return bool(self.provenance.trained_on or self.trainings)

    @property
    def gives_seconds(self) -> bool:
        """Whether its scores can be converted to seconds. A blend's cannot."""
        return not self.is_blend and all(_gives_seconds(scorer) for scorer in self.members)

    @property
    def has_scale(self) -> bool:
        """Whether differences of scores estimate those of log runtime. A blend has the scale of its leader."""
        if self.is_blend:
            leader, _ = self._weighted_members[0]
            return leader.has_scale
        return all(scorer.has_scale for scorer in self.members)

    @property
    def is_external(self) -> bool:
        """Whether all its scorers are external predictors, of which nothing is known but their scores."""
        return not any(scorer.storable for scorer in self.scorers)

    @cached_property
    def _weighted_members(self) -> list[tuple[Any, float]]:
        """Each member and its weight. A blend's leader, whose scores are likeliest to be log runtimes, is first."""
        pairs = list(zip(self.members, self.weights, strict=True))
        if not self.is_blend:
            return pairs

        def priority(pair: tuple[Ensemble, float]) -> tuple[bool, bool, bool, float]:
            member, weight = pair
            any_gives_seconds = any(_gives_seconds(scorer) for scorer in member.scorers)
            return any_gives_seconds, member.has_scale, not member.is_external, weight

        return sorted(pairs, key=priority, reverse=True)

    # Scoring as a sum.

    def _sum_scores(self, graph: Graph, member_scores: list[np.ndarray]) -> np.ndarray:
        """Check each scorer's scores, and return their weighted sum."""
        total = np.zeros(1)
        for scorer, weight, scores in zip(self.members, self.weights, member_scores, strict=True):
            total = total + weight * check_scores(scores, graph, f"the scores of {scorer.arch}")
        return total

    @cached_property
    def _search_prior(self) -> SearchPrior:
        assert isinstance(self.candidates, LayoutGraph)
        return SearchPrior(self.candidates.knobs)

    @cached_property
    def _candidate_scores(self) -> dict[int, np.ndarray]:
        """The candidates' scores by each scorer that has no search prior of its own, under its index in `members`."""
        assert self.candidates
        return {
            index: check_scores(scorer.score(self.candidates), self.candidates, f"the scores of {scorer.arch}")
            for index, scorer in enumerate(self.members)
            if not scorer.takes_search_prior
        }

    def _score_with_search_prior(self, graph: Graph) -> np.ndarray:
        """Pass the prior to the scorers that take it. The others rank as `with_search_prior` does, in their unit."""
        assert self.candidates and isinstance(graph, LayoutGraph)
        prior = self._search_prior
        if graph.knobs.slots is not prior.candidates.slots:
            candidates, graph = with_common_knobs(self.candidates, graph)
            return replace(self, candidates=candidates)._score_with_search_prior(graph)

        member_scores = []
        for index, scorer in enumerate(self.members):
            if scorer.takes_search_prior:
                member_scores.append(scorer.score_searched(graph, prior))
            else:
                member_scores.append(self._candidate_scores[index] if graph is self.candidates else scorer.score(graph))
        total = self._sum_scores(graph, member_scores)
        if not self._candidate_scores:
            return total
        # This penalty puts a config behind all candidates, by the scorers without a prior.
        spreads = [abs(self.weights[index]) * np.ptp(scores) or 1 for index, scores in self._candidate_scores.items()]
        return total + _PENALTY_OVER_SPREAD * float(sum(spreads)) * prior.has_abandoned_option(graph.knobs)

    # Scoring as a blend.

    def _score_by_ranks(self, graph: Graph, search_prior: bool) -> np.ndarray:
        blend, candidate_scores = self._fitted_blend(search_prior)
        if graph is self.candidates:
            return blend(candidate_scores)
        return blend(self._member_scores(graph, search_prior))

    def _member_scores(self, graph: Graph, search_prior: bool) -> list[np.ndarray]:
        """Return each member's scores, the leader's first."""
        return [member.score(graph, search_prior) for member, _ in self._weighted_members]

    def _fitted_blend(self, search_prior: bool) -> tuple[RankBlend, list[np.ndarray]]:
        """Return the blend as fitted to the candidates, and the members' scores of those."""
        assert self.candidates
        if search_prior not in self._blends:
            member_scores = self._member_scores(self.candidates, search_prior)
            weights = [weight for _, weight in self._weighted_members]
            self._blends[search_prior] = (RankBlend.fit(member_scores, weights), member_scores)
        return self._blends[search_prior]


class ExternalScorer(Scorer):
    """An external predictor in the place of a scorer. Its scores have no known scale, and it cannot be saved.

    Args:
        predictor: Any object with `predict(graph)`, which may also take `search_prior`.
    """

    storable = False
    has_scale = False

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.arch = type(predictor).__name__
        self.takes_search_prior = takes_search_prior(predictor)
        # Inside a tuple, a predictor that is a torch module does not become a submodule of this one.
        self.predictor = (predictor,)

    @override
    def score(self, graph: Graph) -> np.ndarray:
        return scores_of(self.predictor[0], graph)

    @override
    def score_searched(self, graph: Graph, prior: SearchPrior) -> np.ndarray:
        assert isinstance(graph, LayoutGraph)
        if graph.knobs is prior.candidates:
            return scores_of(self.predictor[0], graph, True)
        # A predictor takes the configs in its call for the candidates, so other configs are scored beside those.
        both = with_options(graph, np.r_[prior.candidates.options, graph.knobs.options])
        return scores_of(self.predictor[0], both, True)[-graph.num_configs :]


def _gives_seconds(scorer: Scorer) -> bool:
    """Return whether the architecture gives seconds, and training has kept that scale."""
    return scorer.gives_seconds and scorer.has_scale
