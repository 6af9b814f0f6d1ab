"""The runtime of a program under layout configs.

A site's terms depend only on its knob and on the knobs of its regions' leaders, and a program has many sites that are
alike. So `Pricing.totals` prices each distinct situation once, with the help of `tpugraphs.graph.sharing`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from tpugraphs._base.arrays import concat_ranges, row_keys
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.arithmetic import mxu_seconds
from tpugraphs.analytical.layout.choices import Choices
from tpugraphs.analytical.layout.hints import drop_ignored_layouts
from tpugraphs.analytical.layout.leaders import MAX_LEADERS, find_leaders
from tpugraphs.analytical.layout.pins import Pins
from tpugraphs.analytical.layout.site_tables import (
    RegionTables,
    Sites,
    charge_through_broadcasts,
    fill_tables,
    region_traffic,
)
from tpugraphs.analytical.layout.situations import Situations
from tpugraphs.analytical.layout.tensors import UNFORCED
from tpugraphs.analytical.layout.terms import LAYOUT_TERMS, term_seconds, term_weights
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.sharing.colours import ColourRefinement
from tpugraphs.graph.sharing.dependencies import NO_PARTITION
from tpugraphs.graph.sharing.states import states_of

_MAX_SITUATIONS_PER_BATCH = 1 << 17


@dataclass(frozen=True)
class Pricing:
    """Everything that is needed to price a graph's configs. It holds only arrays, so that it can be cached on disk.

    Attributes:
        sites: What each layout would cost each site.
        regions: What each layout would cost each region, and the regions' leaders.
        choices: What each option forces, and what the compiler accepts of that.
        weights: (terms,) weight of each term.
        fixed_seconds: (1,) time that no layout changes.
        is_mandatory: (1,) whether forced layouts are mandatory, and not hints.
        situations_type: The class that prices a site. An older revision of the rules substitutes a subclass.
    """

    sites: Sites
    regions: RegionTables
    choices: Choices
    weights: np.ndarray
    fixed_seconds: np.ndarray
    is_mandatory: np.ndarray

    situations_type: ClassVar[type[Situations]] = Situations

    @classmethod
    def of(cls, analysis: ProgramAnalysis, knobs: Knobs) -> Self:
        """Fill the tables for a program, by the current rules.

        Args:
            analysis: The program's sites and regions, and the chip.
            knobs: The options to price. Its nodes must be the configurable sites of `analysis`.

        Returns:
            A pricing for any config that is made of those options.
        """
        pins = Pins.of(analysis)
        traffic = charge_through_broadcasts(region_traffic(analysis), analysis, pins)
        sites, regions = fill_tables(analysis, pins, traffic, mxu_seconds(analysis), find_leaders(analysis))
        choices = drop_ignored_layouts(Choices.of(analysis, knobs), analysis, sites, pins)
        return cls.from_tables(analysis, sites, regions, choices, term_weights(analysis.target))

    @classmethod
    def from_tables(
        cls, analysis: ProgramAnalysis, sites: Sites, regions: RegionTables, choices: Choices, weights: np.ndarray
    ) -> Self:
        """Assemble a pricing from tables that are already filled.

        Args:
            analysis: Gives the fixed time, and whether layouts are mandatory.
            sites: What each layout would cost each site.
            regions: What each layout would cost each region.
            choices: What each option forces, and what the compiler accepts of that.
            weights: (terms,) weight of each term.

        Returns:
            A pricing that holds no reference to `analysis`.
        """
        return cls(sites, regions, choices, weights, np.array([analysis.fixed_seconds]), np.array([analysis.mandatory]))

    @property
    def mandatory(self) -> bool:
        """Whether forced layouts are mandatory, and not hints."""
        return bool(self.is_mandatory[0])

    @cached_property
    def default_terms(self) -> np.ndarray:
        """(sites, terms) seconds of each term when nothing is forced, before the weights."""
        all_sites = np.arange(len(self.sites))
        leader_cells = np.full((MAX_LEADERS, 3, len(self.sites)), UNFORCED)
        unforced = leader_cells[0]
        return term_seconds(self._resolve(all_sites, unforced, unforced, leader_cells))

    @cached_property
    def default_seconds(self) -> float:
        """The program's runtime when nothing is forced."""
        regions = self.regions
        # No site is charged for a region without leaders, which always has its default layout.
        leaderless = np.flatnonzero(regions.leaders[:, 0] < 0)
        cells = regions.default[leaderless]
        leaderless_seconds = regions.traffic[leaderless, cells].sum() + regions.copies[leaderless, cells].sum()
        return float(self.fixed_seconds[0] + leaderless_seconds + (self.default_terms @ self.weights).sum())

    def situations(self, site: np.ndarray, config: np.ndarray, by_knob: np.ndarray) -> Situations:
        """Resolve the layouts of some sites, each under one config.

        Args:
            site: (situations,) site numbers.
            config: (situations,) columns of `by_knob`.
            by_knob: (knobs + 1, configs) options, as `Choices.by_knob` returns them.

        Returns:
            One situation for each pair of a site and a config.
        """
        choices = self.choices
        choice = choices.lookup(site, config, by_knob)
        forced = choices.cells.T.take(choice, axis=1)
        accepted = choices.accepted.T.take(choice, axis=1)
        leader_site, leader_slot = np.divmod(self.regions.leaders_of(site), 3)
        leader_cells = choices.accepted.take(3 * choices.lookup(leader_site, config, by_knob) + leader_slot)
        return self._resolve(site, forced, accepted, leader_cells)

    def under(self, options: np.ndarray) -> Situations:
        """Resolve the layouts of every site under one config.

        Args:
            options: (knobs,) option of each knob.

        Returns:
            One situation for each site, in order.
        """
        all_sites = np.arange(len(self.sites))
        return self.situations(all_sites, np.zeros_like(all_sites), self.choices.by_knob(options[None]))

    def changes(self, situations: Situations) -> np.ndarray:
        """Return how much each term of some situations exceeds its value when nothing is forced.

        Args:
            situations: Some sites of this program, each under a config.

        Returns:
            (situations, terms) seconds, before the weights.
        """
        return term_seconds(situations) - self.default_terms[situations.site]

    def totals(self, options: np.ndarray) -> np.ndarray:
        """Return what each term adds to `default_seconds` under some configs, summed over the sites.

        Args:
            options: (configs, knobs) option of each knob.

        Returns:
            (configs, terms) seconds, after the weights.
        """
        if not len(self.sites) or not len(options):
            return np.zeros((len(options), len(LAYOUT_TERMS)))
        by_knob = self.choices.by_knob(options)
        totals = []
        for states in states_of(self.classes(), by_knob, _MAX_SITUATIONS_PER_BATCH):
            changes = self.changes(self.situations(states.node, states.config, by_knob))
            totals.append(np.column_stack([states.bins.totals(term) for term in changes.T]))
        return np.concatenate(totals) * self.weights

    def seconds(self, options: np.ndarray) -> np.ndarray:
        """Return the program's runtime under some configs.

        Args:
            options: (configs, knobs) option of each knob.

        Returns:
            (configs,) seconds.
        """
        return self.default_seconds + self.totals(options).sum(axis=1)

    def move_seconds(self, options: np.ndarray) -> np.ndarray:
        """Return the runtime after each move from one config. A move sets one knob to one of its options.

        This is a fast form of `seconds(knobs.moves(options))`: a move reprices only the sites that depend on its knob.

        Args:
            options: (knobs,) the config to move from.

        Returns:
            (options of all knobs,) seconds.
        """
        knobs = self.choices.knobs
        equivalent = self.classes().colourings[0]
        representatives = equivalent.representatives

        # Pair each group of equivalent sites with the knobs that it depends on, and then with each of their options.
        deciding_sites = np.vstack([representatives, *(self.regions.leaders_of(representatives) // 3)])
        deciding_knobs = self.choices.knob[deciding_sites]
        pair_codes = np.arange(len(representatives)) * len(knobs) + deciding_knobs
        group, knob = np.divmod(np.unique(pair_codes[deciding_knobs < len(knobs)]), len(knobs))
        group = group.repeat(knobs.option_counts[knob])
        move = concat_ranges(knobs.option_starts[knob], knobs.option_counts[knob])

        after_move = self.situations(representatives[group], move, self.choices.by_knob(knobs.moves(options)))
        seconds_before = self.changes(self.under(options)) @ self.weights
        seconds_after = self.changes(after_move) @ self.weights
        group_sizes = np.bincount(equivalent.of_node)
        added_by_group = (seconds_after - seconds_before[after_move.site]) * group_sizes[group]
        added_by_move = np.bincount(move, added_by_group, knobs.option_counts.sum())
        return self.default_seconds + seconds_before.sum() + added_by_move

    def classes(self, *site_features: np.ndarray, others: np.ndarray | None = None) -> ColourRefinement:
        """Group the sites that are in the same situation as each other under every config.

        A site depends on its knob, and on its regions' leaders up to the first one that every option forces.

        Args:
            *site_features: Further arrays with a row for each site. Sites are grouped only if these rows are equal too.
            others: (other nodes,) keys of nodes that are not sites and depend on no knob, to be grouped after them.

        Returns:
            The groups and what each depends on, from which `tpugraphs.graph.sharing` finds the distinct situations.
        """
        choices = self.choices
        facets, facet_of_tensor = choices.facets()
        can_be_unforced = np.logical_or.reduceat(choices.accepted == UNFORCED, choices.starts).ravel()
        leaders = self.regions.leaders_of(np.arange(len(self.sites)))
        can_decide = np.ones(leaders.shape, dtype=bool)
        can_decide[1:] = np.logical_and.accumulate(can_be_unforced[leaders[:-1]])

        site_knob = np.where(choices.option_counts[choices.knob] > 1, choices.knob, NO_PARTITION)[:-1]
        leader_facets = np.where(can_decide, facet_of_tensor[leaders], NO_PARTITION)
        dependencies = np.vstack([site_knob, *leader_facets]).T  # (sites, 1 + 3 * MAX_LEADERS)
        keys = row_keys(self.sites.keys(), self._tensor_keys().reshape(-1, 3), *site_features)
        return ColourRefinement.of(keys, dependencies, facets, others)

    def _resolve(
        self, site: np.ndarray, forced: np.ndarray, accepted: np.ndarray, leader_cells: np.ndarray
    ) -> Situations:
        return self.situations_type.of(self.sites, self.regions, self.mandatory, site, forced, accepted, leader_cells)

    def _tensor_keys(self) -> np.ndarray:
        """Hash what is forced on each tensor and on its region's leaders, and the region's times if it leads."""
        regions = self.regions
        forced_keys = self.choices.tensor_keys
        region_keys = row_keys(forced_keys[regions.leaders])[regions.of_tensor]
        leads = self.sites.leads
        led_regions = regions.of_tensor[leads]
        region_keys[leads] += row_keys(regions.traffic[led_regions], regions.copies[led_regions])
        return row_keys(forced_keys[: len(region_keys)], region_keys)
