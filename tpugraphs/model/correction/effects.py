"""What a layout config may pay for, named by node and layout so that it means the same among any candidates.

A **term** is one tensor of one node in one layout. A **cause** is up to three terms that hold together: some of
one node's three layouts, or two tensors that meet and disagree. Causes that the graph's knobs always turn on
together are one **effect**.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from tpugraphs._base.arrays import distinct_rows, pairs_within
from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.analytical.layout.regions import Regions
from tpugraphs.analytical.layout.tensors import Tensors
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.operands import tensor_nodes
from tpugraphs.graph.program import Program

# The kinds of cause, the likeliest first. An effect is of the likeliest kind among its causes.
OUTPUT, OPERAND, OPTION, TWO_LAYOUTS, DISAGREEMENT = range(5)
# Which of a node's output, input and kernel each of its causes reads.
_WITHIN_A_NODE = (
    (OUTPUT, (0, 0, 0)),
    (OPERAND, (1, 1, 1)),
    (OPERAND, (2, 2, 2)),
    (OPTION, (0, 1, 2)),
    (TWO_LAYOUTS, (0, 1, 1)),
    (TWO_LAYOUTS, (0, 2, 2)),
    (TWO_LAYOUTS, (1, 2, 2)),
)
_BASE = MAX_RANK + 1
_LAYOUT_CODES = _BASE**MAX_RANK
# How many of the following tensors of its region each tensor meets, so that pairs grow as the tensors do.
_REACH = 3
_CELLS_AT_ONCE = 1 << 21


def _term_keys(knobs: Knobs) -> np.ndarray:
    """The three terms of each choice, as numbers that do not depend on the candidates: int64 (choices, 3)."""
    codes = (knobs.slots.reshape(-1, 3, MAX_RANK).astype(np.int64) + 1) @ _BASE ** np.arange(MAX_RANK)
    return (knobs.node_ids[knobs.choice_owners, None] * 3 + np.arange(3)) * _LAYOUT_CODES + codes


def _signatures(sets: np.ndarray, options: np.ndarray, count: int) -> np.ndarray:
    """A sum of random marks for each of `count` sets of options, which is equal just where the sets are."""
    marks = np.random.default_rng(0).integers(2**64, size=options.max(initial=0) + 1, dtype=np.uint64)
    sums = np.zeros(count, dtype=np.uint64)
    np.add.at(sums, sets, marks[options])
    return sums


@dataclass(frozen=True)
class Effects:
    terms: np.ndarray  # int64 (terms,): sorted keys
    causes: np.ndarray  # int64 (causes, 3): indices of terms, of which the last may repeat
    effect: np.ndarray  # (causes,)
    share: np.ndarray  # (causes,): of its effect, where other candidates turn on only some of the causes
    kind: np.ndarray  # (effects,)
    elements: np.ndarray  # (effects,): of all the tensors of its nodes
    options: csr_array  # (effects, options): the options that turn an effect on. None for a disagreement

    def __len__(self) -> int:
        return len(self.kind)

    @classmethod
    def of(cls, graph: LayoutGraph) -> Self:
        knobs = graph.knobs
        moving = knobs.knob_of_node[knobs.choice_owners] >= 0
        terms, of_choice = np.unique(_term_keys(knobs)[moving], return_inverse=True)
        of_choice, options = of_choice.reshape(-1, 3), knobs.choice_options[moving]
        causes, kinds, cause, option = _node_causes(of_choice, options, knobs)
        signatures = _signatures(cause, option, len(causes))

        term_signatures = _signatures(of_choice.ravel(), np.repeat(options, 3), len(terms))
        pairs = _disagreements(graph, terms)
        causes = np.r_[causes, pairs[:, [0, 1, 1]]]
        kinds = np.r_[kinds, np.full(len(pairs), DISAGREEMENT)]
        signatures = np.r_[signatures, (term_signatures[pairs] | np.uint64(1)).prod(axis=1)]

        # Effects are numbered by their first cause, as signatures depend on the order of the configs.
        _, first, group = np.unique(signatures, return_index=True, return_inverse=True)
        first, effect = np.unique(first[group], return_inverse=True)
        kind = np.full(len(first), DISAGREEMENT)
        np.minimum.at(kind, effect, kinds)
        nodes = terms[causes[:, 0]] // _LAYOUT_CODES // 3
        stakes = _elements(graph.program, nodes) * (kinds == kind[effect])
        elements, kept = np.bincount(effect, stakes), stakes > 0
        share = stakes / elements[effect]
        shape = (len(first), knobs.option_counts.sum())
        turned_on = csr_array((np.ones(len(cause), dtype=bool), (effect[cause], option)), shape)
        return cls(terms, causes[kept], effect[kept], share[kept], kind, elements, turned_on)

    @property
    def nodes(self) -> np.ndarray:
        """The first and the last node of each cause, which differ for a disagreement: (causes, 2)."""
        return self.terms[self.causes[:, ::2]] // _LAYOUT_CODES // 3

    def paid_causes(self, knobs: Knobs, options: np.ndarray) -> np.ndarray:
        """For a few rows of options: bool (configs, causes)."""
        held = _term_keys(knobs)[knobs.choices(options)]
        return np.array([np.isin(self.terms, keys)[self.causes].all(axis=1) for keys in held])


def _node_causes(of_choice: np.ndarray, options: np.ndarray, knobs: Knobs) -> tuple[np.ndarray, ...]:
    """The causes within one node and their kinds, then the pairs of a cause and an option that turns it on."""
    listed = np.concatenate([of_choice[:, tensors] for _, tensors in _WITHIN_A_NODE])
    first, cause = distinct_rows(listed)
    causes = listed[first]
    option = np.tile(options, len(_WITHIN_A_NODE))
    kinds = np.zeros(len(causes), dtype=np.int64)
    kinds[cause] = np.repeat([kind for kind, _ in _WITHIN_A_NODE], len(options))
    # What all of a knob's options turn on makes no difference.
    varies = np.bincount(cause)[cause] < np.repeat(knobs.option_counts, knobs.option_counts)[option]
    kept, cause = np.unique(cause[varies], return_inverse=True)
    return causes[kept], kinds[kept], cause, option[varies]


def _elements(program: Program, nodes: np.ndarray) -> np.ndarray:
    distinct, position = np.unique(nodes, return_inverse=True)
    holders = tensor_nodes(program, distinct)
    sizes = program.node_feat[holders, columns.SHAPE.product].astype(np.float64) * (holders >= 0)
    return sizes.sum(axis=1).clip(1)[position]


def _disagreements(graph: LayoutGraph, terms: np.ndarray) -> np.ndarray:
    """Pairs of terms of two knobs that force other minor dimensions on one region: (pairs, 2)."""
    program = graph.program.with_known_opcodes()
    regions = Regions.of(program, Tensors.of(program), Nesting.of(program))
    second, minor = np.divmod(terms % _BASE**2, _BASE)
    forced = np.flatnonzero(second > 0)
    tensors, counts = np.unique(terms[forced] // _LAYOUT_CODES, return_counts=True)
    holders = tensor_nodes(program, tensors // 3)[np.arange(len(tensors)), tensors % 3]
    cells = regions.region_cells(holders.repeat(counts), (minor[forced] - 1) * MAX_RANK + second[forced] - 1)

    knob_of_node = np.zeros(graph.num_nodes, dtype=np.int64)
    knob_of_node[graph.knobs.node_ids] = graph.knobs.knob_of_node
    knob, region = knob_of_node[tensors // 3], regions.region[holders]
    order = np.argsort(region, kind="stable")
    left, right = np.hstack([[order[:-step], order[step:]] for step in range(1, _REACH + 1)])
    meet = (region[left] == region[right]) & (holders[left] >= 0) & (knob[left] != knob[right])
    one, other, _ = pairs_within(counts, left[meet], right[meet])
    return forced[np.c_[one, other][cells[one] != cells[other]]]


class Design:
    """How much of each effect the configs of one graph's knobs pay."""

    def __init__(self, effects: Effects, knobs: Knobs) -> None:
        self.knobs = knobs
        keys, options = _term_keys(knobs).ravel(), np.repeat(knobs.choice_options, 3)
        known = np.isin(keys, effects.terms)
        term, option = np.searchsorted(effects.terms, keys[known]), options[known]
        # Terms that the same options turn on are one switch. A last option stands for the nodes that never change.
        signatures = _signatures(term, option, len(effects.terms))
        _, first, switch = np.unique(signatures, return_index=True, return_inverse=True)
        shape = (len(effects.terms), knobs.option_counts.sum() + 1)
        self._switches = csr_array((np.ones(len(term), dtype=np.uint8), (term, option)), shape)[first]
        self._new = np.bincount(options, ~known, shape[1])[:-1] > 0
        first, triple = distinct_rows(switch[effects.causes])
        self._triples = switch[effects.causes[first]]
        self._shares = csr_array((effects.share, (effects.effect, triple)), (len(effects), len(self._triples)))

    def rows(self, options: np.ndarray) -> np.ndarray:
        """For these rows of options: float64 (configs, effects)."""
        return (self._shares @ self._held(options, self._triples)).T.round(12)

    def has_new_terms(self, options: np.ndarray) -> np.ndarray:
        """For each row of options, whether it turns a knob to a layout that the effects do not know."""
        knobs = np.flatnonzero(np.add.reduceat(self._new, self.knobs.option_starts))
        return self._new[self.knobs.option_starts[knobs] + options[:, knobs]].any(axis=1)

    def blocks(self, options: np.ndarray) -> Iterator[slice]:
        """Slices of `options` whose rows take little memory."""
        step = 1 + _CELLS_AT_ONCE // max(*self._shares.shape, *self._switches.shape)
        return (slice(start, start + step) for start in range(0, len(options), step))

    def totals(self, options: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """`rows(options) @ sizes`, without the effects of size 0."""
        weights = self._shares.T @ sizes
        paid = np.flatnonzero(weights)
        totals = np.zeros(len(options))
        for block in self.blocks(options):
            totals[block] = np.einsum("i,ij->j", weights[paid], self._held(options[block], self._triples[paid]))
        return totals

    def _held(self, options: np.ndarray, triples: np.ndarray) -> np.ndarray:
        counts = self.knobs.option_counts
        numbers = (np.arange(counts.sum()) - np.repeat(self.knobs.option_starts, counts)).astype(options.dtype)
        chosen = np.ones((self._switches.shape[1], len(options)), dtype=bool)
        np.equal(np.repeat(np.ascontiguousarray(options.T), counts, axis=0), numbers[:, None], out=chosen[:-1])
        switched = self._switches @ chosen.view(np.uint8)
        return switched[triples[:, 0]] & switched[triples[:, 1]] & switched[triples[:, 2]]
