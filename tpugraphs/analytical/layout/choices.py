"""What each option of each knob forces on the sites."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tpugraphs._base.arrays import mixed, numbered, row_keys, starts_of
from tpugraphs.analytical.layout.analysis import ProgramAnalysis
from tpugraphs.analytical.layout.tensors import UNFORCED
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.sharing.scopes import Facets


@dataclass(frozen=True)
class Choices:
    """After the sites comes one more, which stands for a missing leader. Nothing is ever forced on it."""

    knobs: Knobs
    knob: np.ndarray  # (sites + 1,). Sites that never change share a last knob, of one option
    cells: np.ndarray  # (choices, 3): what each forces, in its regions' dimensions
    accepted: np.ndarray  # the same, but UNFORCED where the compiler ignores the request

    @classmethod
    def of(cls, analysis: ProgramAnalysis, knobs: Knobs) -> Self:
        holders, others = (
            analysis.matmuls.holders[knobs.choice_owners],
            len(analysis.site_nodes) + 1 - len(knobs.node_ids),
        )
        minor, second = knobs.slots[:, ::MAX_RANK].astype(np.int64), knobs.slots[:, 1::MAX_RANK]
        fits = (second >= 0) & (np.maximum(minor, second) < analysis.tensors.rank[holders])
        cells = analysis.regions.region_cells(holders, np.where(fits, minor * MAX_RANK + second, UNFORCED))
        knob = np.append(knobs.knob_of_node, np.full(others, -1)) % (len(knobs) + 1)
        cells = np.vstack([cells, np.full((others, 3), UNFORCED)])
        return cls(knobs, knob, cells, cells)

    @cached_property
    def option_counts(self) -> np.ndarray:
        return np.append(self.knobs.option_counts, 1)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each site's first choice."""
        return starts_of(self.option_counts[self.knob])

    @cached_property
    def site(self) -> np.ndarray:
        """Of each choice."""
        return np.repeat(np.arange(len(self.knob)), self.option_counts[self.knob])

    @cached_property
    def option(self) -> np.ndarray:
        """Of each choice, with the options of all knobs numbered through."""
        return np.arange(len(self.cells)) + (starts_of(self.option_counts)[self.knob] - self.starts)[self.site]

    def by_knob(self, options: np.ndarray) -> np.ndarray:
        """Rows of options as (knobs + 1, configs)."""
        by_knob = np.zeros((len(self.option_counts), len(options)), dtype=options.dtype)
        by_knob[:-1] = options.T
        return by_knob

    def made(self, site: np.ndarray, config: np.ndarray, by_knob: np.ndarray) -> np.ndarray:
        """The choice of each of these sites under its config."""
        return self.starts[site] + by_knob.take(self.knob[site] * by_knob.shape[1] + config)

    @cached_property
    def signals(self) -> np.ndarray:
        """A key for each tensor: of its knob, and of the layout that each option asks for and gets."""
        option = np.arange(len(self.cells)) - self.starts[self.site]
        marks = mixed((option[:, None] * 64 + self.cells) * 2 + (self.accepted == UNFORCED))
        return row_keys(np.add.reduceat(marks, self.starts).ravel(), np.repeat(self.knob, 3))

    def facets(self) -> tuple[Facets, np.ndarray]:
        """All facets, and each tensor's: what the other sites in its region see of its knob."""
        facets, (examples, signal) = Facets(counts := self.option_counts.tolist()), numbered(self.signals)
        site, tensor = np.divmod(examples, 3)
        listed = zip(self.knob[site].tolist(), self.starts[site].tolist(), tensor.tolist(), strict=True)
        found = [
            facets.add(knob, self.accepted[start : start + counts[knob], it].tolist()) for knob, start, it in listed
        ]
        return facets, np.array(found)[signal]
