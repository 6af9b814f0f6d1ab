"""How the costs of single layouts add up into tables over knobs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tpugraphs.baselines.handmade.geometry import ranges
from tpugraphs.baselines.handmade.tables import Tables, exact
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.knobs import Knobs

_LAYOUT_CODES = (MAX_RANK + 1) ** MAX_RANK


@dataclass(frozen=True)
class Terms:
    """A **term** is one tensor of one configurable node in one layout, the compiler's default included."""

    keys: np.ndarray  # names the node, the tensor and the layout, whatever the candidates
    tensor: np.ndarray  # three a configurable node, in ascending order
    slots: np.ndarray  # (terms, 6)
    of_choice: np.ndarray  # (choices, 3)

    @classmethod
    def of(cls, knobs: Knobs) -> Self:
        slots = knobs.slots.reshape(-1, MAX_RANK)
        codes = ((slots + 1).astype(np.float32) @ np.float32(MAX_RANK + 1) ** np.arange(MAX_RANK)).astype(int)
        tensors = (knobs.choice_owners[:, None] * 3 + np.arange(3)).ravel()
        _, first, inverse = np.unique(tensors * _LAYOUT_CODES + codes, return_index=True, return_inverse=True)
        tensor = tensors[first]
        keys = (knobs.node_ids[tensor // 3] * 3 + tensor % 3) * _LAYOUT_CODES + codes[first]
        return cls(keys, tensor, slots[first], inverse.reshape(-1, 3))

    def __len__(self) -> int:
        return len(self.keys)


@dataclass(frozen=True)
class Wiring:
    """Costs of terms and of pairs of terms go into **switches**, and switches into the cells of tables.

    Terms that the same options turn on share a switch, and so do pairs of them.
    """

    switch: np.ndarray  # for each term, then for each pair of terms
    spread: np.ndarray  # (2, entries): a switch, and a cell that it adds to
    tables: np.ndarray  # as in `Tables.places`
    sizes: np.ndarray  # how many switches, cells and options

    @classmethod
    def of(cls, knobs: Knobs, terms: Terms, pairs: np.ndarray) -> Self:
        # Nodes that never change are wired as a last knob with one option, whose cell no table reads.
        counts = np.append(knobs.option_counts, 1)
        starts = np.cumsum(counts) - counts
        knob_of_option = np.repeat(np.arange(len(counts)), counts)

        # A sum of random 64-bit marks tells sets of options apart.
        marks = np.random.default_rng(0).integers(2**64, size=len(knob_of_option), dtype=np.uint64)
        signatures = np.zeros(len(terms), dtype=np.uint64)
        used_terms, used_options = terms.of_choice.ravel(), np.repeat(knobs.choice_options, 3)
        np.add.at(signatures, used_terms, marks[used_options])
        _, example, switch = np.unique(signatures, return_index=True, return_inverse=True)
        kept = np.flatnonzero(example[switch[used_terms]] == used_terms)
        kept = kept[np.argsort(switch[used_terms[kept]], kind="stable")]
        entry_switch, entry_option = switch[used_terms[kept]], used_options[kept]
        entry_counts = np.bincount(entry_switch, minlength=len(example))
        entry_starts = np.cumsum(entry_counts) - entry_counts

        both = np.sort(switch[pairs], axis=0)
        joint, pair_switch = np.unique(both[0] * len(example) + both[1], return_inverse=True)
        left, right = np.divmod(joint, max(len(example), 1))
        lefts, owner = ranges(entry_starts[left], entry_counts[left])
        rights, back = ranges(entry_starts[right[owner]], entry_counts[right[owner]])
        low, high = np.sort([entry_option[lefts[back]], entry_option[rights]], axis=0)
        owner, first, second = owner[back] + len(example), knob_of_option[low], knob_of_option[high]
        # A pair within one knob, or with a node that never changes, belongs in a knob's own table.
        single = (low == high) | (second == len(knobs))
        double = (first != second) & ~single
        met, table = np.unique(first[double] * len(counts) + second[double], return_inverse=True)
        firsts, seconds = np.divmod(met, len(counts))
        areas = counts[firsts] * counts[seconds]
        table_starts = len(knob_of_option) + np.cumsum(areas) - areas
        cells = (low - starts[first]) * counts[second] + high - starts[second]
        own = np.arange(len(knobs))
        return cls(
            switch=np.r_[switch, pair_switch + len(example)],
            spread=np.stack(
                [
                    np.r_[entry_switch, owner[single], owner[double]],
                    np.r_[entry_option, low[single], table_starts[table] + cells[double]],
                ]
            ),
            tables=np.c_[[starts[:-1], own, 0 * own, own], [table_starts, firsts, counts[seconds], seconds]],
            sizes=np.array([len(example) + len(joint), len(knob_of_option) + areas.sum(), starts[-1]]),
        )

    def fill(self, costs: np.ndarray) -> Tables:
        """The tables, for a cost of each term and then of each pair of terms."""
        by_switch = np.bincount(self.switch, exact(costs), self.sizes[0])
        cells = np.bincount(self.spread[1], by_switch[self.spread[0]], self.sizes[1]).astype(np.float64)
        # The cell of the nodes that never change follows those of the knobs' own tables.
        return Tables(self.tables, cells, float(cells[self.sizes[2]]))
