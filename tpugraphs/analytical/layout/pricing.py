"""The time that a program takes under layout configs."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from tpugraphs._base.arrays import row_keys, spans
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.arithmetic import mxu_seconds
from tpugraphs.analytical.layout.choices import Choices
from tpugraphs.analytical.layout.hints import with_ignored_requests
from tpugraphs.analytical.layout.leaders import find_leaders
from tpugraphs.analytical.layout.pins import Pins
from tpugraphs.analytical.layout.site_tables import fill_tables, passed_through_broadcasts, region_traffic
from tpugraphs.analytical.layout.sites import LEADERS, RegionTables, Sites, Situations
from tpugraphs.analytical.layout.tensors import UNFORCED
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS, term_seconds, term_weights
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.sharing.colours import Classes
from tpugraphs.graph.sharing.scopes import NONE
from tpugraphs.graph.sharing.states import states_of

_SITUATIONS_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Pricing:
    """All that prices a config. It holds only arrays, so that it can be cached."""

    sites: Sites
    regions: RegionTables
    choices: Choices
    weights: np.ndarray  # of the terms
    fixed_seconds: np.ndarray  # one number
    is_mandatory: np.ndarray  # one flag

    situations_type: ClassVar[type[Situations]] = Situations

    @classmethod
    def of(cls, analysis: ProgramAnalysis, knobs: Knobs) -> Self:
        """Fill the tables for a program.

        Args:
            analysis: Of the program.
            knobs: The options to price. Its nodes must be those that `analysis` takes for configurable.
        """
        pins = Pins.of(analysis)
        traffic = passed_through_broadcasts(region_traffic(analysis), analysis, pins)
        sites, regions = fill_tables(analysis, pins, traffic, mxu_seconds(analysis), find_leaders(analysis))
        choices = with_ignored_requests(Choices.of(analysis, knobs), analysis, sites, pins)
        weights = term_weights(analysis.target)
        return cls(sites, regions, choices, weights, np.array([analysis.fixed_seconds]), np.array([analysis.mandatory]))

    @property
    def mandatory(self) -> bool:
        return bool(self.is_mandatory[0])

    def situations(self, site: np.ndarray, config: np.ndarray, by_knob: np.ndarray) -> Situations:
        """Each of these sites under its config, which is a column of `by_knob`."""
        choices, (leader, tensor) = self.choices, np.divmod(self.regions.leaders_of(site), 3)
        made = choices.made(site, config, by_knob)
        forced = choices.cells.T.take(made, axis=1)
        accepted = choices.accepted.T.take(made, axis=1)
        led = choices.accepted.take(3 * choices.made(leader, config, by_knob) + tensor)
        return self.situations_type.of(self.sites, self.regions, self.mandatory, site, forced, accepted, led)

    def under(self, options: np.ndarray) -> Situations:
        """Every site under one row of options."""
        every = np.arange(len(self.sites))
        return self.situations(every, 0 * every, self.choices.by_knob(options[None]))

    @cached_property
    def default_terms(self) -> np.ndarray:
        """Each site's terms where nothing is forced."""
        free = np.full((LEADERS, 3, len(self.sites)), UNFORCED)
        every = np.arange(len(self.sites))
        return term_seconds(
            self.situations_type.of(self.sites, self.regions, self.mandatory, every, free[0], free[0], free)
        )

    @cached_property
    def default_seconds(self) -> float:
        """The program's time where nothing is forced."""
        regions = self.regions
        alone = np.flatnonzero(regions.leaders[:, 0] < 0)
        unled = sum(table[alone, regions.default[alone]].sum() for table in (regions.traffic, regions.copies))
        return float(self.fixed_seconds[0] + unled + (self.default_terms @ self.weights).sum())

    def changes(self, given: Situations) -> np.ndarray:
        """The terms before their weights, less what they are where nothing is forced: (situations, terms)."""
        return term_seconds(given) - self.default_terms[given.site]

    def totals(self, options: np.ndarray) -> np.ndarray:
        """The seconds that each term adds to the default's time under each row of options: (configs, terms)."""
        if not len(self.sites) or not len(options):
            return np.zeros((len(options), len(LAYOUT_TERMS)))
        by_knob, totals = self.choices.by_knob(options), []
        for states in states_of(self.classes(), by_knob, _SITUATIONS_AT_ONCE):
            changes = self.changes(self.situations(states.node, states.config, by_knob))
            totals.append(np.column_stack([states.bins.totals(term) for term in changes.T]))
        return np.concatenate(totals) * self.weights

    def seconds(self, options: np.ndarray) -> np.ndarray:
        return self.default_seconds + self.totals(options).sum(axis=1)

    def move_seconds(self, options: np.ndarray) -> np.ndarray:
        """`seconds` of `knobs.moves(options)`. Each move prices only the sites that can see its knob."""
        knobs, like = self.choices.knobs, self.classes().levels[0]
        seen = self.choices.knob[np.vstack([like.examples, *self.regions.leaders_of(like.examples) // 3])]
        pairs = np.unique((np.arange(len(like.examples)) * len(knobs) + seen)[seen < len(knobs)])
        kind, knob = np.divmod(pairs, len(knobs))
        kind, move = kind.repeat(knobs.option_counts[knob]), spans(knobs.option_starts[knob], knobs.option_counts[knob])
        moved = self.situations(like.examples[kind], move, self.choices.by_knob(knobs.moves(options)))
        before = self.changes(self.under(options)) @ self.weights
        added = (self.changes(moved) @ self.weights - before[moved.site]) * np.bincount(like.of_node)[kind]
        return self.default_seconds + before.sum() + np.bincount(move, added, knobs.option_counts.sum())

    def classes(self, *also: np.ndarray, others: np.ndarray | None = None) -> Classes:
        """The sites that are in like situations under every config, and whose rows of `also` are the same.

        A site depends on its own knob, and on its regions' leaders up to the first that every option forces.
        """
        choices, (facets, facet) = self.choices, self.choices.facets()
        sometimes_free = np.logical_or.reduceat(choices.accepted == UNFORCED, choices.starts).ravel()
        leaders = self.regions.leaders_of(np.arange(len(self.sites)))
        asked = np.ones(leaders.shape, dtype=bool)
        asked[1:] = np.logical_and.accumulate(sometimes_free[leaders[:-1]])
        own = np.where(choices.option_counts[choices.knob] > 1, choices.knob, NONE)[:-1]
        reads = np.vstack([own, *np.where(asked, facet[leaders], NONE)]).T
        return Classes.of(row_keys(self.sites.keys(), self._tensor_keys().reshape(-1, 3), *also), reads, facets, others)

    def _tensor_keys(self) -> np.ndarray:
        """Of what is forced on each tensor and on its region's leaders, and of the region's times if it leads."""
        regions, signals, leads = self.regions, self.choices.signals, self.sites.leads
        keys, led = row_keys(signals[regions.leaders])[regions.of_tensor], regions.of_tensor[leads]
        keys[leads] += row_keys(regions.traffic[led], regions.copies[led])
        return row_keys(signals[: len(keys)], keys)
