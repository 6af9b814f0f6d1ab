"""The features of the layout correction: the things that may make a layout config slow.

They are named by node and layout, and not by knob and option, so they mean the same in every graph of a program.

- An **assignment** is one tensor (the output, input or kernel) of one node in one layout.
- A **cause** is up to three assignments that hold together: some of one node's three layouts, or two connected
  tensors whose layouts disagree. It is **active** in a config that has all of its assignments.
- An **effect** is a group of causes that the graph's knobs always activate together, so that no measurement can tell
  them apart. It is one column of the regression, and its coefficient is called its **size**.

`graph/knobs.py` defines choices and slots, and `analytical/layout/regions.py` regions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from tpugraphs._base.arrays import distinct_rows, expand_pairs
from tpugraphs.analytical.layout.nesting import Nesting
from tpugraphs.analytical.layout.regions import Regions
from tpugraphs.analytical.layout.tensors import Tensors
from tpugraphs.graph import columns
from tpugraphs.graph.columns import MAX_RANK
from tpugraphs.graph.graphs import LayoutGraph
from tpugraphs.graph.knobs import Knobs
from tpugraphs.graph.operands import tensor_nodes
from tpugraphs.graph.program import Program

# The categories of cause, from the likeliest to the least likely to cost time.
OUTPUT_LAYOUT, OPERAND_LAYOUT, OPTION, TWO_LAYOUTS, DISAGREEMENT = range(5)
# Each cause within one node: its category, and its tensors (0 output, 1 input, 2 kernel), padded by repeating the last.
_NODE_CAUSE_PATTERNS = (
    (OUTPUT_LAYOUT, (0, 0, 0)),
    (OPERAND_LAYOUT, (1, 1, 1)),
    (OPERAND_LAYOUT, (2, 2, 2)),
    (OPTION, (0, 1, 2)),
    (TWO_LAYOUTS, (0, 1, 1)),
    (TWO_LAYOUTS, (0, 2, 2)),
    (TWO_LAYOUTS, (1, 2, 2)),
)
# A layout's code has one digit for each slot: the dimension plus 1, with the most minor one least significant.
# An assignment's key is `(3 * node + tensor) * _LAYOUT_CODES + code`.
_BASE = MAX_RANK + 1
_LAYOUT_CODES = _BASE**MAX_RANK
# Each tensor is paired with only this many following tensors of its region, so that the number of pairs is linear.
_PAIR_WINDOW = 3
# The most entries of the design matrix that are held at a time.
_ENTRIES_PER_BLOCK = 1 << 21


@dataclass(frozen=True)
class Effects:
    """The effects of a layout graph, and the causes and assignments that they consist of.

    Attributes:
        assignments: int64 (assignments,) sorted keys.
        causes: int64 (causes, 3) indices into `assignments`. A cause of fewer than three repeats its last.
        effect_of_cause: (causes,) the effect that each cause belongs to.
        cause_shares: (causes,) each cause's fraction of its effect. It matters on other candidates, which may
            activate only some of an effect's causes.
        categories: (effects,) the likeliest category among each effect's causes.
        elements: (effects,) the number of elements in all tensors of each effect's nodes.
        options: bool (effects, options) the options that activate each effect. A disagreement has none, as it takes
            two.
    """

    assignments: np.ndarray
    causes: np.ndarray
    effect_of_cause: np.ndarray
    cause_shares: np.ndarray
    categories: np.ndarray
    elements: np.ndarray
    options: csr_array

    def __len__(self) -> int:
        return len(self.categories)

    @classmethod
    def of(cls, graph: LayoutGraph) -> Self:
        """Find the effects that a graph's knobs can activate.

        Args:
            graph: Only its program and its knobs' options matter, and not which configs it lists.

        Returns:
            The effects, numbered in a way that does not depend on the order of the configs.
        """
        knobs = graph.knobs
        is_on_a_knob = knobs.knob_of_node[knobs.choice_owners] >= 0
        assignments, choice_assignments = np.unique(_assignment_keys(knobs)[is_on_a_knob], return_inverse=True)
        choice_assignments = choice_assignments.reshape(-1, 3)
        choice_options = knobs.choice_options[is_on_a_knob]

        # Two causes have the same hash just where the same options activate them.
        within = _causes_within_nodes(choice_assignments, choice_options, knobs)
        within_hashes = _hash_option_sets(within.link_causes, within.link_options, len(within.causes))
        pairs = _disagreements(graph, assignments)
        assignment_hashes = _hash_option_sets(
            choice_assignments.ravel(), np.repeat(choice_options, 3), len(assignments)
        )
        # A product does not depend on the pair's order, and odd factors lose no bits as it wraps around.
        pair_hashes = (assignment_hashes[pairs] | np.uint64(1)).prod(axis=1)
        causes = np.r_[within.causes, pairs[:, [0, 1, 1]]]
        cause_categories = np.r_[within.categories, np.full(len(pairs), DISAGREEMENT)]

        # Effects are numbered by their first cause, as the hashes depend on the order of the configs.
        _, first_cause, group = np.unique(np.r_[within_hashes, pair_hashes], return_index=True, return_inverse=True)
        num_effects = len(first_cause)
        _, effect_of_cause = np.unique(first_cause[group], return_inverse=True)
        categories = np.full(num_effects, DISAGREEMENT)
        np.minimum.at(categories, effect_of_cause, cause_categories)

        # An effect keeps only its causes of the likeliest category, which share it by the sizes of their tensors.
        is_likeliest = cause_categories == categories[effect_of_cause]
        cause_elements = _count_elements(graph.program, _node_of(assignments[causes[:, 0]])) * is_likeliest
        elements = np.bincount(effect_of_cause, cause_elements)
        shares = cause_elements / elements[effect_of_cause]
        kept = cause_elements > 0

        links = (effect_of_cause[within.link_causes], within.link_options)
        shape = (num_effects, knobs.option_counts.sum())
        options = csr_array((np.ones(len(within.link_causes), dtype=bool), links), shape)
        return cls(assignments, causes[kept], effect_of_cause[kept], shares[kept], categories, elements, options)

    @property
    def cause_nodes(self) -> np.ndarray:
        """The (causes, 2) first and last node of each cause. The two differ only for a disagreement."""
        return _node_of(self.assignments[self.causes[:, ::2]])

    def active_causes(self, knobs: Knobs, options: np.ndarray) -> np.ndarray:
        """Find the active causes of a few configs. `DesignMatrix` is the fast way for many.

        Args:
            knobs: The knobs of any graph of the program.
            options: (configs, knobs) the configs, as options of those knobs.

        Returns:
            bool (configs, causes).
        """
        keys_by_config = _assignment_keys(knobs)[knobs.choices(options)]
        return np.array([np.isin(self.assignments, keys)[self.causes].all(axis=1) for keys in keys_by_config])


class DesignMatrix:
    """The regression's design matrix, computed on demand: how much of each effect is active in a config.

    An entry is 0 or 1 on the knobs that the effects were found on, and may be a fraction on others.

    Args:
        effects: The columns.
        knobs: The knobs, of any graph of the program, whose options the methods take.
    """

    def __init__(self, effects: Effects, knobs: Knobs) -> None:
        self.knobs = knobs
        keys = _assignment_keys(knobs).ravel()
        key_options = np.repeat(knobs.choice_options, 3)
        is_known = np.isin(keys, effects.assignments)
        assignments = np.searchsorted(effects.assignments, keys[is_known])
        options = key_options[is_known]
        # An extra last option stands for the nodes that never change.
        num_options = knobs.option_counts.sum() + 1
        self._is_new_option = np.bincount(key_options, ~is_known, num_options)[:-1] > 0

        # Assignments that the same options activate are evaluated once, as one "switch".
        num_assignments = len(effects.assignments)
        hashes = _hash_option_sets(assignments, options, num_assignments)
        _, first_assignment, switch_of = np.unique(hashes, return_index=True, return_inverse=True)
        ones = np.ones(len(assignments), dtype=np.uint8)
        by_assignment = csr_array((ones, (assignments, options)), (num_assignments, num_options))
        self._switches = by_assignment[first_assignment]  # (switches, options)

        # So are causes with the same three switches.
        first_cause, triple_of_cause = distinct_rows(switch_of[effects.causes])
        self._triples = switch_of[effects.causes[first_cause]]  # (triples, 3)
        entries = (effects.effect_of_cause, triple_of_cause)
        self._shares = csr_array((effects.cause_shares, entries), (len(effects), len(self._triples)))

    def rows(self, options: np.ndarray) -> np.ndarray:
        """Compute the matrix's rows for some configs.

        Args:
            options: (configs, knobs) option of each knob.

        Returns:
            float64 (configs, effects), from 0 to 1.
        """
        return (self._shares @ self._active_triples(options, self._triples)).T.round(12)

    def totals(self, options: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Compute `rows(options) @ sizes` in little memory, skipping the effects of size 0.

        Args:
            options: (configs, knobs) option of each knob.
            sizes: (effects,) coefficients.

        Returns:
            float64 (configs,).
        """
        weights = self._shares.T @ sizes
        nonzero = np.flatnonzero(weights)
        totals = np.zeros(len(options))
        for block in self.blocks(options):
            active = self._active_triples(options[block], self._triples[nonzero])
            totals[block] = np.einsum("i,ij->j", weights[nonzero], active)
        return totals

    def has_new_assignments(self, options: np.ndarray) -> np.ndarray:
        """Find the configs that set a knob to a layout that the effects do not know.

        Args:
            options: (configs, knobs) option of each knob.

        Returns:
            bool (configs,).
        """
        starts = self.knobs.option_starts
        knobs = np.flatnonzero(np.add.reduceat(self._is_new_option, starts))
        return self._is_new_option[starts[knobs] + options[:, knobs]].any(axis=1)

    def blocks(self, options: np.ndarray) -> Iterator[slice]:
        """Split configs into blocks whose `rows` take little memory.

        Args:
            options: (configs, knobs) option of each knob.

        Returns:
            Consecutive slices that cover the configs.
        """
        step = 1 + _ENTRIES_PER_BLOCK // max(*self._shares.shape, *self._switches.shape)
        return (slice(start, start + step) for start in range(0, len(options), step))

    def _active_triples(self, options: np.ndarray, triples: np.ndarray) -> np.ndarray:
        """Return uint8 (triples, configs): 1 where all three switches are on."""
        counts = self.knobs.option_counts
        index_in_knob = (np.arange(counts.sum()) - np.repeat(self.knobs.option_starts, counts)).astype(options.dtype)
        selected = np.repeat(np.ascontiguousarray(options.T), counts, axis=0)
        one_hot = np.ones((self._switches.shape[1], len(options)), dtype=bool)
        np.equal(selected, index_in_knob[:, None], out=one_hot[:-1])
        is_on = self._switches @ one_hot.view(np.uint8)
        return is_on[triples[:, 0]] & is_on[triples[:, 1]] & is_on[triples[:, 2]]


def _assignment_keys(knobs: Knobs) -> np.ndarray:
    """Return int64 (choices, 3): the keys of each choice's assignments, which do not depend on the candidates."""
    digits = knobs.slots.reshape(-1, 3, MAX_RANK).astype(np.int64) + 1
    codes = digits @ _BASE ** np.arange(MAX_RANK)
    tensors = knobs.node_ids[knobs.choice_owners, None] * 3 + np.arange(3)
    return tensors * _LAYOUT_CODES + codes


def _node_of(keys: np.ndarray) -> np.ndarray:
    return keys // _LAYOUT_CODES // 3


def _hash_option_sets(sets: np.ndarray, options: np.ndarray, num_sets: int) -> np.ndarray:
    """Hash sets of options, where `options[i]` is in the set `sets[i]`, by summing a random uint64 for each option."""
    option_hashes = np.random.default_rng(0).integers(2**64, size=options.max(initial=0) + 1, dtype=np.uint64)
    hashes = np.zeros(num_sets, dtype=np.uint64)
    np.add.at(hashes, sets, option_hashes[options])
    return hashes


class _NodeCauses(NamedTuple):
    """The causes within one node. A link is a pair of a cause and an option that activates it."""

    causes: np.ndarray  # (causes, 3) indices of assignments
    categories: np.ndarray  # (causes,)
    link_causes: np.ndarray  # (links,)
    link_options: np.ndarray  # (links,)


def _causes_within_nodes(choice_assignments: np.ndarray, choice_options: np.ndarray, knobs: Knobs) -> _NodeCauses:
    """Apply every pattern to every choice, given its (choices, 3) assignments and its option."""
    triples = np.concatenate([choice_assignments[:, tensors] for _, tensors in _NODE_CAUSE_PATTERNS])
    first, link_causes = distinct_rows(triples)
    causes = triples[first]
    link_options = np.tile(choice_options, len(_NODE_CAUSE_PATTERNS))
    categories = np.zeros(len(causes), dtype=np.int64)
    categories[link_causes] = np.repeat([category for category, _ in _NODE_CAUSE_PATTERNS], len(choice_options))

    # A cause that all of a knob's options activate is constant, and is dropped.
    options_in_knob = np.repeat(knobs.option_counts, knobs.option_counts)[link_options]
    varies = np.bincount(link_causes)[link_causes] < options_in_knob
    kept, link_causes = np.unique(link_causes[varies], return_inverse=True)
    return _NodeCauses(causes[kept], categories[kept], link_causes, link_options[varies])


def _count_elements(program: Program, nodes: np.ndarray) -> np.ndarray:
    """Return the number of elements in each node's output, input and kernel together, and at least 1."""
    distinct, position = np.unique(nodes, return_inverse=True)
    producers = tensor_nodes(program, distinct)
    elements = program.node_feat[producers, columns.SHAPE.product].astype(np.float64) * (producers >= 0)
    return elements.sum(axis=1).clip(1)[position]


def _disagreements(graph: LayoutGraph, assignments: np.ndarray) -> np.ndarray:
    """Return (pairs, 2) indices of assignments, of two knobs, that force different minor dimensions on one region."""
    program = graph.program.with_known_opcodes()
    regions = Regions.of(program, Tensors.of(program), Nesting.of(program))

    # Only an assignment that forces its two most minor dimensions can disagree. Its last two digits are those.
    second_digit, minor_digit = np.divmod(assignments % _BASE**2, _BASE)
    forced = np.flatnonzero(second_digit > 0)
    tensors, assignment_counts = np.unique(assignments[forced] // _LAYOUT_CODES, return_counts=True)
    producers = tensor_nodes(program, tensors // 3)[np.arange(len(tensors)), tensors % 3]
    tensor_cells = (minor_digit[forced] - 1) * MAX_RANK + second_digit[forced] - 1
    cells = regions.region_cells(producers.repeat(assignment_counts), tensor_cells)

    # Pair each tensor with the next few in its region, if they are on other knobs.
    knob_of_node = np.zeros(graph.num_nodes, dtype=np.int64)
    knob_of_node[graph.knobs.node_ids] = graph.knobs.knob_of_node
    knob = knob_of_node[tensors // 3]
    region = regions.region[producers]
    order = np.argsort(region, kind="stable")
    left, right = np.hstack([[order[:-step], order[step:]] for step in range(1, _PAIR_WINDOW + 1)])
    connected = (region[left] == region[right]) & (producers[left] >= 0) & (knob[left] != knob[right])

    one, other, _ = expand_pairs(assignment_counts, left[connected], right[connected])
    return forced[np.c_[one, other][cells[one] != cells[other]]]
