"""What a scorer thinks each effect costs, found by scoring moves of one knob."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.model.correction.effects import Design, Effects

Score = Callable[[Graph], np.ndarray]


def with_options(graph: LayoutGraph, options: np.ndarray) -> LayoutGraph:
    """`graph` with these rows of options for its configs, and no labels."""
    blank = np.zeros(len(options), dtype=np.int64)
    return replace(graph, knobs=graph.knobs.with_options(options), config_runtime=blank, default_config=None)


def best_options(knobs: Knobs, costs: np.ndarray) -> np.ndarray:
    """Each knob's cheapest option. Ties go to the one that forces least, and never by the order in the file."""
    forced = np.bincount(knobs.choice_options, (knobs.slots[:, 1::MAX_RANK] >= 0).sum(axis=1))[: len(costs)]
    first_choice = np.unique(knobs.choice_options, return_index=True)[1][: len(costs)]
    order = np.lexsort((*-knobs.slots[first_choice].T[::-1], forced, costs, knobs.knob_of_option))
    return order[knobs.option_starts] - knobs.option_starts


@dataclass(frozen=True)
class Probes:
    """A scorer's view of a graph's knobs. It does not depend on any measurement, or on the listed configs."""

    effects: Effects
    design: Design
    centre: np.ndarray  # a row of options that the scorer likes
    centre_score: float
    scores: np.ndarray  # of the moves from there

    @classmethod
    def of(cls, graph: LayoutGraph, score: Score) -> Self:
        knobs, effects = graph.knobs, Effects.of(graph)
        scores = np.zeros(knobs.option_counts.sum())
        # The first round finds a good centre, as a cost is best seen where no other one hides it.
        for _ in range(2):
            centre = best_options(knobs, scores.round(7))
            if len(knobs):
                scores = np.asarray(score(with_options(graph, knobs.moves(centre))), dtype=np.float64)
        centre_score = scores[centre[0]] if len(knobs) else score(with_options(graph, knobs.options[:1]))[0]
        return cls(effects, Design(effects, knobs), centre, float(centre_score), scores)

    def sizes(self, times: np.ndarray) -> np.ndarray:
        """Split the `times` of the moves among the effects: each takes what all of its options have in common."""
        knobs, options = self.design.knobs, self.effects.options
        sizes, breadth = np.zeros(len(self.effects)), np.diff(options.indptr)
        if len(times):
            left = times - np.repeat(np.minimum.reduceat(times, knobs.option_starts), knobs.option_counts)
            for effect in np.lexsort((self.effects.kind, -breadth))[: np.count_nonzero(breadth)]:
                own = options.indices[options.indptr[effect] : options.indptr[effect + 1]]
                sizes[effect] = left[own].min()
                left[own] -= sizes[effect]
        return sizes
