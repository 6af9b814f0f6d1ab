"""The layouts that each option of each knob forces on the sites."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs._base.arrays import group_by_key, row_keys, scramble_keys, segment_starts
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.tensors import UNFORCED
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.sharing.dependencies import KnobPartitions

# More than the number of cells, so that an option and a cell fit in one integer.
_CODES_PER_OPTION = 64


@dataclass(frozen=True)
class Choices:
    """The choices of all sites. A **choice** is what one option forces on the three tensors of one site.

    A site's choices are consecutive, in the order of its knob's options. After the real sites comes a dummy one, on
    which nothing is ever forced. It stands for a missing leader: tensor -1 belongs to it.

    Attributes:
        knobs: The graph's knobs and configs.
        knob: (sites + 1,) knob of each site. The sites that never change share an extra last knob with one option.
        cells: (choices, 3) cell that is forced on each tensor, in its region's dimensions, or `UNFORCED`.
        accepted: (choices, 3) the same as `cells`, but `UNFORCED` where the compiler ignores the forced layout.
    """

    knobs: Knobs
    knob: np.ndarray
    cells: np.ndarray
    accepted: np.ndarray

    @classmethod
    def of(cls, analysis: ProgramAnalysis, knobs: Knobs) -> Self:
        """Convert the layouts of the knobs' options to cells. One that does not fit its tensor's rank is dropped.

        Args:
            analysis: The program's sites and regions.
            knobs: The options to convert. Its nodes must be the configurable sites of `analysis`.

        Returns:
            Choices in which every forced layout is accepted. `hints.drop_ignored_layouts` corrects that.
        """
        holders = analysis.matmuls.holders[knobs.choice_owners]
        minor = knobs.slots[:, ::MAX_RANK].astype(np.int64)
        second = knobs.slots[:, 1::MAX_RANK]
        fits = (second >= 0) & (np.maximum(minor, second) < analysis.tensors.rank[holders])
        cells = analysis.regions.region_cells(holders, np.where(fits, minor * MAX_RANK + second, UNFORCED))

        # The sites that are not configurable, and the dummy, have one choice each.
        num_unconfigurable = len(analysis.site_nodes) + 1 - len(knobs.node_ids)
        cells = np.vstack([cells, np.full((num_unconfigurable, 3), UNFORCED)])
        knob = np.append(knobs.knob_of_node, np.full(num_unconfigurable, -1))
        knob = np.where(knob < 0, len(knobs), knob)
        return cls(knobs, knob, cells, cells)

    @cached_property
    def option_counts(self) -> np.ndarray:
        """(knobs + 1,) number of options of each knob."""
        return np.append(self.knobs.option_counts, 1)

    @cached_property
    def starts(self) -> np.ndarray:
        """(sites + 1,) index of each site's first choice."""
        return segment_starts(self.option_counts[self.knob])

    @cached_property
    def site(self) -> np.ndarray:
        """(choices,) site of each choice."""
        return np.repeat(np.arange(len(self.knob)), self.option_counts[self.knob])

    @cached_property
    def option(self) -> np.ndarray:
        """(choices,) option of each choice, with the options of all knobs numbered consecutively."""
        first_option = segment_starts(self.option_counts)[self.knob]
        return np.arange(len(self.cells)) + (first_option - self.starts)[self.site]

    @cached_property
    def tensor_keys(self) -> np.ndarray:
        """(tensors + 3,) keys, equal for tensors that have the same knob, and the same layout under each option."""
        option_of_knob = np.arange(len(self.cells)) - self.starts[self.site]
        codes = (option_of_knob[:, None] * _CODES_PER_OPTION + self.cells) * 2 + (self.accepted == UNFORCED)
        hash_of_all_options = np.add.reduceat(scramble_keys(codes), self.starts).ravel()
        return row_keys(hash_of_all_options, np.repeat(self.knob, 3))

    def by_knob(self, options: np.ndarray) -> np.ndarray:
        """Transpose configs to one row for each knob, and add the row of the extra knob.

        Args:
            options: (configs, knobs) option of each knob.

        Returns:
            (knobs + 1, configs) options.
        """
        by_knob = np.zeros((len(self.option_counts), len(options)), dtype=options.dtype)
        by_knob[:-1] = options.T
        return by_knob

    def lookup(self, site: np.ndarray, config: np.ndarray, by_knob: np.ndarray) -> np.ndarray:
        """Look up the choice that each of some sites has under its config.

        Args:
            site: Sites, in an array that broadcasts with `config`.
            config: For each site, a column of `by_knob`.
            by_knob: (knobs + 1, configs) options, as `by_knob` returns them.

        Returns:
            Rows of `cells` and `accepted`.
        """
        return self.starts[site] + by_knob.take(self.knob[site] * by_knob.shape[1] + config)

    def facets(self) -> tuple[KnobPartitions, np.ndarray]:
        """Group each knob's options by the accepted layout that they give a tensor.

        The other sites in a tensor's region cannot tell the options of one group apart, and so can share work.

        Returns:
            The distinct groupings, and the (tensors + 3,) number of each tensor's grouping.
        """
        option_counts = self.option_counts.tolist()
        facets = KnobPartitions(option_counts)
        distinct_tensors, distinct_of_tensor = group_by_key(self.tensor_keys)
        sites, slots = np.divmod(distinct_tensors, 3)
        numbers = []
        for knob, start, slot in zip(
            self.knob[sites].tolist(), self.starts[sites].tolist(), slots.tolist(), strict=True
        ):
            cell_by_option = self.accepted[start : start + option_counts[knob], slot].tolist()
            numbers.append(facets.add(knob, cell_by_option))
        return facets, np.array(numbers)[distinct_of_tensor]
