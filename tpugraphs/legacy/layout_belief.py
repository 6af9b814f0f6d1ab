"""A layout graph's tables as the network sees them, and as measurements correct them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from tpugraphs.baselines.handmade import search_prior
from tpugraphs.baselines.handmade.layout import LayoutFeatures
from tpugraphs.baselines.handmade.search_prior import SearchPrior
from tpugraphs.baselines.handmade.tables import Tables, cell_indices, exact
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.legacy.layout_head import LayoutHead
from tpugraphs.legacy.regression import States, fit_effects
from tpugraphs.nn.scorer import Member

# The chance that an effect is not what the network says, by what it is the effect of.
_DOUBT = {"output": 0.15, "operand": 0.04, "clash": 0.005, "option": 0.02}
# The sizes of such an effect, in log runtime. Large ones are slowdowns; small ones go either way.
_SLOWDOWNS = np.array([2e-3, 1e-2, 5e-2, 0.2, 0.8])
_NUDGES = np.array([3e-4, 1e-3, 3e-3, 1e-2, 5e-2])
_COSTLY = 1e-4


class LayoutBelief:
    """An **effect** is a cost that some configs pay: one for each switch of the wiring, then one for each
    option, for whatever its nodes' three layouts do together. `prior` holds their sizes before measuring."""

    def __init__(self, members: Sequence[Member], graph: LayoutGraph, search: SearchPrior | None = None) -> None:
        self.graph, self.search = graph, search
        self.features = it = LayoutFeatures.of(graph)
        self.costs = np.zeros(len(it.wiring.switch))  # of each term, then of each clash
        for member in members:
            assert isinstance(member.scorer, LayoutHead)
            terms, clashes = member.scorer.costs(it)
            self.costs[it.live] += member.scale * terms
            self.costs[len(it.terms) :] += member.scale * clashes
        self.costs = exact(self.costs)
        self.switches, self.cells, self.options = map(int, it.wiring.sizes)
        self.prior = np.r_[np.bincount(it.wiring.switch, self.costs, self.switches), np.zeros(self.options)]
        if search:
            self.prior *= ~self._kept
            self.prior[self.switches :] = search.costs

    def tables(self, sizes: np.ndarray) -> Tables:
        """The tables for these sizes of the effects."""
        effect, cell = self._spread
        cells = np.bincount(cell, exact(sizes)[effect], self.cells).astype(np.float64)
        return Tables(self.features.wiring.tables, cells, float(cells[self.options]))

    def active(self, options: np.ndarray) -> np.ndarray:
        """Which effects these rows of options pay: bool (configs, effects)."""
        cells = cell_indices(self.features.wiring.tables, np.ascontiguousarray(options.T)).T
        rows = np.repeat(np.arange(len(options)), cells.shape[1])
        reads = csr_array((np.ones(cells.size, np.int8), (rows, cells.ravel())), (len(options), self.cells))
        return (reads @ self._by_cell).toarray() > 0

    def given(self, options: np.ndarray, runtimes: np.ndarray, random: np.random.Generator | None = None) -> np.ndarray:
        """The effects' likeliest sizes after these measurements, or with `random` a draw of them.

        Effects that the measurements cannot tell apart are fitted as one, and share the result. So the answer
        does not depend on how the other candidates happen to tie nodes together.
        """
        if not len(options) and not random:
            return self.prior
        active = self.active(options)
        seen = active.any(axis=0) & ~active.all(axis=0)
        sizes = self.prior.copy()
        if random:
            states = _states(self.prior[~seen], self._doubt[~seen])
            state = (states.log_prior + random.gumbel(size=states.mean.shape)).argmax(axis=1)
            picked = np.arange(len(state)), state
            drawn = random.normal(states.mean[picked], np.sqrt(states.variance[picked]))
            # What the network finds costly may turn out free, but is not where a gain is looked for.
            sizes[~seen] = np.where(self.prior[~seen] > _COSTLY, np.abs(drawn), drawn)
        if not seen.any():
            return sizes
        packed = np.ascontiguousarray(np.packbits(active[:, seen], axis=0).T)
        _, first, group = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
        prior, doubt = np.bincount(group, self.prior[seen]), np.zeros(len(first))
        np.maximum.at(doubt, group, self._doubt[seen])
        design = active[:, np.flatnonzero(seen)[first]].astype(np.float64)
        fitted = fit_effects(design, np.log(runtimes), _states(prior, doubt), random)
        # A cost that the network predicted is scaled. A new one goes to the effects that were most in doubt.
        shares = np.where(prior[group] > _COSTLY, self.prior[seen], self._stakes[seen])
        sizes[seen] = fitted[group] * shares / np.bincount(group, shares)[group]
        if self.search:
            self._refit_search_weight(sizes, active)
        return sizes

    def part_costs(self, sizes: np.ndarray) -> np.ndarray:
        """The effects' sizes shared out among their parts, without the search prior."""
        effect = self.part_doubts[0]
        own = np.r_[self.costs, np.zeros(len(effect) - len(self.costs))]
        prior, change = np.append(self.prior, 0), np.append(sizes - self.prior, 0)
        shares = np.where(prior[effect] > _COSTLY, own, self.part_stakes)
        return own + change[effect] * shares / np.bincount(effect, shares)[effect]

    def _refit_search_weight(self, sizes: np.ndarray, active: np.ndarray) -> None:
        """Price the rare options that nobody measured as the measured ones turned out, on a log scale."""
        assert self.search
        rarity, tried = self.search.rarity, active[:, self.switches :].any(axis=0)
        cells = self.tables(sizes).cells[: self.options]
        knobs = self.graph.knobs
        excess = cells - np.repeat(np.minimum.reduceat(cells, knobs.option_starts), knobs.option_counts)
        found = excess[tried & (rarity > 0)].clip(1e-3) / rarity[tried & (rarity > 0)].clip(0.3)
        weight = np.exp(np.log(np.r_[found, search_prior.WEIGHT]).mean())
        sizes[self.switches :] += ~tried * (weight - search_prior.WEIGHT) * rarity

    @cached_property
    def _spread(self) -> np.ndarray:
        own = np.arange(self.options)
        return np.c_[self.features.wiring.spread, [self.switches + own, own]]

    @cached_property
    def _by_cell(self) -> csr_array:
        effect, cell = self._spread
        return csr_array((np.ones(len(cell), np.int8), (cell, effect)), (self.cells, self.switches + self.options))

    @cached_property
    def _kept(self) -> np.ndarray:
        """The effects of an option that the search kept, which therefore cannot be slow."""
        assert self.search
        effect, cell = self._spread
        kept = np.r_[self.search.kept, np.zeros(self.cells - self.options)]
        return np.bincount(effect, kept[cell], self.switches + self.options) > 0

    @cached_property
    def part_doubts(self) -> tuple[np.ndarray, np.ndarray]:
        """The **parts** are the terms, the clashes and the choices. Each one's effect, and its doubt."""
        it, knobs = self.features, self.graph.knobs
        terms = np.where(it.terms.tensor % 3 == 0, _DOUBT["output"], _DOUBT["operand"])
        doubt = np.r_[terms, np.full(len(it.clash_pair), _DOUBT["clash"]), np.full(len(knobs.slots), _DOUBT["option"])]
        return np.r_[it.wiring.switch, self.switches + knobs.choice_options], doubt

    @cached_property
    def part_stakes(self) -> np.ndarray:
        """How much of a new cost each part takes: more for a doubtful one, and for a node with large tensors."""
        it, knobs = self.features, self.graph.knobs
        weights = it.tensor_share
        by_node = weights.reshape(-1, 3).sum(axis=1)
        sizes = np.r_[
            by_node[it.terms.tensor // 3],
            weights[it.pair_tensors[1, it.clash_pair]],
            by_node[knobs.choice_owners],
        ]
        return self.part_doubts[1] ** 3 * (sizes + 1e-12)

    @cached_property
    def _stakes(self) -> np.ndarray:
        return np.bincount(self.part_doubts[0], self.part_stakes, len(self.prior) + 1)[:-1]

    @cached_property
    def _doubt(self) -> np.ndarray:
        doubt = np.zeros(len(self.prior) + 1)
        np.maximum.at(doubt, *self.part_doubts)
        return doubt[:-1]


def _states(costs: np.ndarray, doubt: np.ndarray) -> States:
    """An effect is zero, or about what the network says, or a slowdown or a nudge of some other size."""
    costs, doubt = costs[:, None], doubt[:, None]
    costly, ones = costs > _COSTLY, np.ones_like(costs)
    mean = np.c_[costs * ~costly, costs, ones * _SLOWDOWNS, ones * _NUDGES * 0]
    deviation = np.c_[0 * ones, costs * costly, ones * _SLOWDOWNS * 0.7, ones * _NUDGES]
    doubt = np.where(costly, 0.3, doubt)
    chances = np.c_[
        np.where(costly, 0.2, 1 - doubt),
        np.where(costly, 0.5, 1e-12),
        doubt * np.full(len(_SLOWDOWNS), 0.5 / len(_SLOWDOWNS)),
        doubt * np.full(len(_NUDGES), 0.5 / len(_NUDGES)),
    ]
    return States(mean, deviation**2, np.log(chances))
