"""The time that a program takes under a layout config.

The compiler gives each region one layout: the first that is forced on it, going down from the costliest op. Any
other tensor that is forced otherwise needs a copy.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.physics.layout.flow import Flow
from tpugraphs.physics.layout.site_tables import fill_sites
from tpugraphs.physics.layout.sites import TERMS, WEIGHTS, Sites
from tpugraphs.physics.layout.tensors import UNFORCED
from tpugraphs.physics.target import V3, Target

# Sites times configs.
_SITUATIONS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class LayoutPhysics:
    """`sites` alone is enough to price a config. `flow` says where the time goes."""

    flow: Flow
    sites: Sites
    knobs: Knobs

    @classmethod
    def of(cls, graph: LayoutGraph, target: Target = V3) -> Self:
        flow = Flow.of(graph.program, graph.knobs.node_ids, target)
        return cls(flow, fill_sites(flow, graph.obeyed), graph.knobs)

    def choice_cells(self) -> np.ndarray:
        """The cells that each of the knobs' choices forces, in their regions' dimensions: (choices, 3)."""
        holders, slots = self.flow.products.holders[self.knobs.choice_owners], self.knobs.slots
        minor, second = slots[:, ::MAX_RANK].astype(np.int64), slots[:, 1::MAX_RANK]
        fits = (second >= 0) & (np.maximum(minor, second) < self.flow.tensors.rank[holders])
        return self.flow.regions.region_cells(holders, np.where(fits, minor * MAX_RANK + second, UNFORCED))

    def forced_by(self, options: np.ndarray) -> np.ndarray:
        """The cells that rows of options force on every site: (configs, sites, 3)."""
        forced = np.full((len(options), len(self.sites), 3), UNFORCED)
        forced[:, : self.flow.configurable] = self.choice_cells()[self.knobs.choices(options)]
        return forced

    def totals(self, options: np.ndarray) -> np.ndarray:
        """The seconds that rows of options add to the default's, by term and before its weight: (configs, terms).

        This is the plain way, site by site and config by config.
        """
        step, totals = 1 + _SITUATIONS_AT_ONCE // (len(self.sites) + 1), np.zeros((len(options), len(TERMS)))
        for start in range(0, len(options), step):
            forced = self.forced_by(options[start : start + step])
            changes = self.sites.changes(self.sites.situations_under(forced))
            totals[start : start + step] = changes.reshape(len(forced), len(self.sites), len(TERMS)).sum(axis=1)
        return totals

    def seconds(self, options: np.ndarray) -> np.ndarray:
        """The program's time under each row of options."""
        return self.sites.default_seconds + self.totals(options) @ WEIGHTS
