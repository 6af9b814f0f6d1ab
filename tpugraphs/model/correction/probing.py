"""Estimating each effect's size under a scorer, by scoring configs that differ in one knob."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.graphs import Graph, LayoutGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.model.correction.effects import DesignMatrix, Effects

# From a graph to its (configs,) scores.
ScoreFunction = Callable[[Graph], np.ndarray]


def with_options(graph: LayoutGraph, options: np.ndarray) -> LayoutGraph:
    """Replace the configs of a layout graph.

    Args:
        graph: The graph whose program and knobs are kept.
        options: (configs, knobs) option of each knob.

    Returns:
        A graph of those configs, with no labels and no default config.
    """
    no_labels = np.zeros(len(options), dtype=np.int64)
    return replace(graph, knobs=graph.knobs.with_options(options), config_runtime=no_labels, default_config=None)


def best_options(knobs: Knobs, costs: np.ndarray) -> np.ndarray:
    """Choose each knob's cheapest option.

    A tie goes to the option that forces the fewest layouts, and then by its slots, so never by the order in the file.

    Args:
        knobs: The knobs to set.
        costs: (options,) cost of each option, numbered through all knobs.

    Returns:
        (knobs,) the chosen option's index within each knob.
    """
    forced_by_choice = (knobs.slots[:, 1::MAX_RANK] >= 0).sum(axis=1)
    forced = np.bincount(knobs.choice_options, forced_by_choice)[: len(costs)]
    first_choice = np.unique(knobs.choice_options, return_index=True)[1][: len(costs)]
    slot_keys = -knobs.slots[first_choice].T[::-1]
    order = np.lexsort((*slot_keys, forced, costs, knobs.knob_of_option))
    return order[knobs.option_starts] - knobs.option_starts


@dataclass(frozen=True)
class Probes:
    """A scorer's scores of every one-knob change of a good config.

    They depend neither on measurements nor on which configs the graph lists.

    Attributes:
        effects: The graph's effects.
        design: Their design matrix on the graph's knobs.
        centre: (knobs,) the options of a config that the scorer finds fast.
        centre_score: That config's score.
        scores: (options,) the score of the centre with each option set in turn.
    """

    effects: Effects
    design: DesignMatrix
    centre: np.ndarray
    centre_score: float
    scores: np.ndarray

    @classmethod
    def of(cls, graph: LayoutGraph, score: ScoreFunction) -> Self:
        """Probe a scorer on a graph's knobs.

        Args:
            graph: Its knobs give the options to try.
            score: The scorer. It is called twice, on one config for each option.

        Returns:
            The probes of the second call.
        """
        knobs = graph.knobs
        effects = Effects.of(graph)
        scores = np.zeros(knobs.option_counts.sum())
        # The first round only finds a good centre, as a cost is best seen where no other cost hides it.
        for _ in range(2):
            centre = best_options(knobs, scores.round(7))
            if len(knobs):
                scores = np.asarray(score(with_options(graph, knobs.moves(centre))), dtype=np.float64)
        centre_score = scores[centre[0]] if len(knobs) else score(with_options(graph, knobs.options[:1]))[0]
        return cls(effects, DesignMatrix(effects, knobs), centre, float(centre_score), scores)

    def effect_sizes(self, times: np.ndarray) -> np.ndarray:
        """Attribute the probes' extra time to the effects.

        Effects go in order, those that most options activate first. Each takes the extra time that all of its options
        still have in common.

        Args:
            times: (options,) `scores`, converted to times.

        Returns:
            (effects,) non-negative sizes, in the unit of `times`. A disagreement gets 0.
        """
        sizes = np.zeros(len(self.effects))
        if not len(times):
            return sizes
        knobs = self.design.knobs
        fastest_in_knob = np.minimum.reduceat(times, knobs.option_starts)
        unexplained = times - np.repeat(fastest_in_knob, knobs.option_counts)
        activation = self.effects.options
        option_counts = np.diff(activation.indptr)
        order = np.lexsort((self.effects.categories, -option_counts))
        for effect in order[: np.count_nonzero(option_counts)]:
            options = activation.indices[activation.indptr[effect] : activation.indptr[effect + 1]]
            sizes[effect] = unexplained[options].min()
            unexplained[options] -= sizes[effect]
        return sizes
